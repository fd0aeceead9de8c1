//! Which of a named producer's messages are new, and what it is told of its last sequence id.
//!
//! Sequence ids are the native producer's serials, which are stored for each interval of hashes.
//! A crash can keep id 10 in one segment and lose id 9 in another. Receipts wait until every
//! interval is raised past them, so the lowest floor is past all receipts and before any such hole.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::client::Admin;
use crate::model::error::Result;
use crate::model::names::TopicName;

/// More ids than a client can have used while it had no receipt.
const LEAP: u64 = 1 << 32;

/// Who opens the producer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Opener {
    /// It numbers on from what it is told, whether it resumes old messages or sends others.
    New,
    /// It was open before, and sends again what has no receipt.
    Returning,
    /// Likewise. But if it has never had a receipt, it also numbers on from what it is told, and so
    /// would use the ids of its pending messages again.
    Renumbering,
}

pub struct Deduplication {
    /// What was stored when the producer opened.
    stored: Vec<((u32, u32), u64)>,
    /// The lowest sequence id that has not been seen since.
    next: u64,
    /// The id that a new producer was told to go on from, until its first message.
    told: Option<u64>,
}

/// Records how far a producer's messages are all stored.
pub struct Marker {
    pub admin: Admin,
    pub topic: TopicName,
    pub name: String,
}

impl Deduplication {
    /// Also returns the last sequence id to report. A producer that `is_pinned` to one segment
    /// leaves no holes.
    pub async fn open(marker: &Marker, opener: Opener, is_pinned: bool) -> Result<(Self, i64)> {
        let stored = marker.admin.serials(marker.topic.as_str(), &marker.name).await?;
        let floors = || stored.iter().map(|(_, until)| *until);
        let highest = floors().max().unwrap_or(0);
        let whole = floors().min().filter(|_| !is_pinned).unwrap_or(highest);
        let told = (opener == Opener::New && whole < highest).then_some(whole);
        if told.is_some() {
            // Its ids from there on may be new messages', also when it resends them later.
            marker.admin.set_serials(marker.topic.as_str(), &marker.name, whole, true).await?;
        }
        let next = if opener == Opener::Renumbering { highest.saturating_add(LEAP) } else { whole };
        Ok((Self { stored, next: 0, told }, next.min(i64::MAX as u64) as i64 - 1))
    }

    pub fn is_new(&mut self, hash: u32, sequence_id: u64) -> bool {
        // Only one that starts further back shows that it repeats its predecessor's messages.
        if let Some(told) = self.told.take().filter(|told| sequence_id >= *told) {
            (self.stored, self.next) = (Vec::new(), told);
        }
        let interval = self.stored.partition_point(|((_, high), _)| *high < hash);
        sequence_id >= self.stored.get(interval).map_or(0, |(_, until)| *until).max(self.next)
    }

    /// An entry was taken whose new messages lie below `next`.
    pub fn passed(&mut self, next: u64) {
        self.next = self.next.max(next);
    }
}

impl Marker {
    pub fn raise(&self, until: u64) -> BoxFuture<'static, Result<()>> {
        let (admin, topic, name) = (self.admin.clone(), self.topic.clone(), self.name.clone());
        async move { admin.set_serials(topic.as_str(), &name, until, false).await }.boxed()
    }
}
