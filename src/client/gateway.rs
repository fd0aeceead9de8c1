//! Requests that only the server's own gateways make.

use bytes::Bytes;

use futures_util::TryFutureExt;
use futures_util::future::try_join_all;

use super::{Acknowledger, Admin, Stub, unexpected_answer};
use crate::model::batch::MAX_BATCH_MESSAGES;
use crate::model::error::{ErrorKind, Result};
use crate::model::ids::{Mark, SegmentId, Span};
use crate::protocol::native::{AckPosition, AdminAnswer, AdminRequest, ClientCommand};

/// Fits the limits on a command's size and on the messages that it covers.
const SPANS_PER_COMMAND: usize = 256;

impl Acknowledger {
    /// Acknowledges these messages alone, for an exclusive consumer that has received `sent`. It
    /// is sent whether or not the result is awaited.
    pub(crate) fn ack_each(
        &self,
        sent: Stub,
        mut spans: Vec<Span>,
    ) -> impl Future<Output = Result<()>> + use<> {
        let delivery = sent.delivery.expect("a consumer's message came in a delivery");
        let through = Mark { delivery: delivery.number, offset: sent.offset };
        let sent = AckPosition { generation: delivery.generation, through };
        spans.dedup_by(|next, kept| {
            let joins = (next.segment, next.offset) == (kept.segment, kept.offsets().end)
                && kept.count + next.count <= MAX_BATCH_MESSAGES as u32;
            kept.count += if joins { next.count } else { 0 };
            joins
        });
        let send = |spans: &[Span]| {
            let spans = spans.to_vec();
            self.client.call(false, move |request_id| ClientCommand::AckEach {
                request_id,
                sent,
                spans: spans.clone(),
            })
        };
        try_join_all(spans.chunks(SPANS_PER_COMMAND).map(send).collect::<Vec<_>>()).map_ok(drop)
    }
}

impl Admin {
    /// Creates a missing topic as producing or subscribing would.
    pub(crate) async fn ensure_topic(&self, topic: &str) -> Result<()> {
        self.query(AdminRequest::EnsureTopic { topic: topic.into() }).await.map(drop)
    }

    /// A topic's notes whose names start with `prefix`, in order of name.
    pub(crate) async fn notes(&self, topic: &str, prefix: &str) -> Result<Vec<(String, Bytes)>> {
        let request = AdminRequest::ListNotes { topic: topic.into(), prefix: prefix.into() };
        match self.query(request).await? {
            AdminAnswer::Notes(notes) => Ok(notes),
            _ => Err(unexpected_answer()),
        }
    }

    /// Returns false if the note has changed from `old`, which is empty for none, to a third value.
    pub(crate) async fn replace_note(
        &self,
        (topic, name): (&str, &str),
        old: Bytes,
        value: Bytes,
    ) -> Result<bool> {
        let (topic, name, replaces) = (topic.into(), name.into(), Some(old));
        match self.query(AdminRequest::PutNote { topic, name, value, replaces }).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    /// All is acknowledged in the sealed segments before this one.
    pub(crate) async fn oldest_unacked_segment(
        &self,
        topic: &str,
        subscription: &str,
    ) -> Result<SegmentId> {
        let (topic, subscription) = (topic.into(), subscription.into());
        match self.query(AdminRequest::GetOldestUnackedSegment { topic, subscription }).await? {
            AdminAnswer::Segment(segment) => Ok(segment),
            _ => Err(unexpected_answer()),
        }
    }

    /// For each interval of hashes, the serial below which a named producer's messages are stored.
    pub(crate) async fn serials(&self, topic: &str, name: &str) -> Result<Vec<((u32, u32), u64)>> {
        let request = AdminRequest::GetSerials { topic: topic.into(), producer: name.into() };
        match self.query(request).await? {
            AdminAnswer::Serials(serials) => Ok(serials),
            _ => Err(unexpected_answer()),
        }
    }

    /// Says that all of them below `until` are stored, and with `may_lower` that no others are.
    pub(crate) async fn set_serials(
        &self,
        topic: &str,
        name: &str,
        until: u64,
        may_lower: bool,
    ) -> Result<()> {
        let (topic, producer) = (topic.into(), name.into());
        self.query(AdminRequest::SetSerials { topic, producer, until, may_lower }).await.map(drop)
    }
}
