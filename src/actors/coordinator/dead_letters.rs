//! A subscription's dead letters: copies in a log of their own, so that they hold no other data.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use actix::{Context, Handler};
use tokio::time::Instant;

use super::offers::{size_of_span, within_memory};
use super::{Coordinator, now_or_later};
use crate::actors::budget::Lease;
use crate::actors::environment::Task;
use crate::actors::records::{DeadLetterRecord, Key};
use crate::actors::request::{Reply, notices};
use crate::actors::topic::{READ_SIZE, TopicStore};
use crate::model::cursors::Gone;
use crate::model::dead_letter::{Letter, Note};
use crate::model::error::{Error, Result};
use crate::model::ids::{MessageId, Stamp};
use crate::model::names::SubscriptionName;
use crate::model::work::{Doomed, Log, Place};
use crate::storage::{Boundary, Change, SegmentKey, StoredBatch};

/// How long a copy waits after a failed read, or on a full disk.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How far past a doomed message one read goes for others.
const DOOMED_SPAN: u64 = 8192;

#[derive(Default)]
pub struct DeadLetters {
    /// `None` until the first.
    record: Option<DeadLetterRecord>,
    /// The log's start and end, with the commits that are queued.
    start: Boundary,
    end: Boundary,
    reading: Option<Task>,
    pub postponed_until: Option<Instant>,
    /// Rejections, which are confirmed once their messages are dead letters.
    pub waiting: Vec<Reply<()>>,
}

/// Where a subscription's listed dead letters are stored.
pub struct DeadLetterView {
    pub store: Arc<TopicStore>,
    pub listed: Option<(SegmentKey, Range<u64>)>,
}

/// What happens to every listed dead letter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Disposal {
    Redrive,
    Purge,
}

/// The read from this place, and the memory for its copies.
struct DoomedLoaded(Place, Result<(Gone, Vec<StoredBatch>)>, Lease);

notices!(DoomedLoaded);

impl DeadLetters {
    pub fn recover(store: &TopicStore, name: &SubscriptionName) -> Self {
        let record = store.dead_letter_log(name);
        let extent = record.map(|record| store.extent_of(record.key())).unwrap_or_default();
        Self { record, start: extent.start, end: extent.end, ..Self::default() }
    }

    pub fn listed(&self) -> Range<u64> {
        self.record.map_or(0, |record| record.listed_from)..self.end.offset
    }
}

impl Coordinator {
    pub(super) fn log_key(&self, log: Log) -> Option<SegmentKey> {
        match log {
            Log::Segment(segment) => Some(self.view.store.key(segment)),
            Log::DeadLetters => self.dead_letters.record.map(|record| record.key()),
        }
    }

    pub(super) fn show_dead_letters(&mut self, reply: Reply<DeadLetterView>) {
        let listed = self.log_key(Log::DeadLetters).map(|key| (key, self.dead_letters.listed()));
        self.waiting
            .push(reply.with(DeadLetterView { store: Arc::clone(&self.view.store), listed }));
    }

    /// Answers with how many there were.
    pub(super) fn dispose(
        &mut self,
        disposal: Disposal,
        reply: Reply<u64>,
        ctx: &mut Context<Self>,
    ) {
        let (listed, end) = (self.dead_letters.listed(), self.dead_letters.end);
        self.waiting.push(reply.with(listed.end - listed.start));
        let Some((work, record)) = self.group.work_mut().zip(self.dead_letters.record.as_mut())
        else {
            return;
        };
        match disposal {
            Disposal::Redrive => work.redrive(listed),
            Disposal::Purge => work.unpark(),
        }
        (record.listed_from, record.listed_from_bytes) = (end.offset, end.bytes);
        let change = Key::dead_letters(self.view.store.id, &self.name).put(record);
        self.save_with(vec![change], ctx);
    }

    /// Lets go of what is purged, or redriven and settled.
    pub(super) fn trim_dead_letters(&mut self) -> Option<Change> {
        let record = self.dead_letters.record?;
        let start = Boundary { offset: record.listed_from, bytes: record.listed_from_bytes };
        if start == self.dead_letters.start || self.group.work()?.has_redriven() {
            return None;
        }
        self.dead_letters.start = start;
        Some(Change::Trim { segment: record.key(), start })
    }

    /// Reads the doomed messages, with or without members, and moves them to the dead letters.
    pub(super) fn bury_doomed(&mut self, ctx: &mut Context<Self>) {
        while self.dead_letters.reading.is_none()
            && let Some(work) = self.group.work()
        {
            let Some((&first, _)) = work.doomed().first_key_value() else {
                return self.waiting.append(&mut self.dead_letters.waiting);
            };
            let key =
                self.log_key(first.log).filter(|_| self.dead_letters.postponed_until.is_none());
            let Some(key) = key else { return };
            let near = work.doomed().range(first..first.log.at(first.offset + DOOMED_SPAN));
            let span = near.map(|(place, _)| place.offset - first.offset + 1).next_back();
            let (store, memory) = (Arc::clone(&self.view.store), self.env.deliveries.clone());
            let loading = async move {
                let extent = store.extent_of(key);
                let memory = memory.take(READ_SIZE.max(extent.largest_batch)).await;
                let loaded =
                    store.read_on(key, first.offset, size_of_span(extent, span.unwrap_or(1))).await;
                DoomedLoaded(first, loaded, memory)
            };
            if let Some(loaded) =
                now_or_later(&self.env, &mut self.dead_letters.reading, ctx, loading)
            {
                self.bury(loaded, ctx);
            }
        }
    }

    fn bury(
        &mut self,
        DoomedLoaded(first, loaded, mut memory): DoomedLoaded,
        ctx: &mut Context<Self>,
    ) {
        let letters = self.view.store.check_room().and(loaded).and_then(|(gone, batches)| {
            if batches.first().is_none_or(|stored| stored.start.offset > first.offset) {
                self.group.work_mut().into_iter().for_each(|work| work.lose(first.log, gone));
            }
            self.write_letters(first.log, within_memory(&batches))
        });
        let letters = match letters {
            Ok(letters) if letters.is_empty() => return,
            Ok(letters) => letters,
            Err(error) => return self.postpone_burial(&error),
        };

        let (store, mut changes) = (&self.view.store, Vec::new());
        let record = *self.dead_letters.record.get_or_insert_with(|| {
            let record = store.add_dead_letter_log(&self.name);
            changes.push(Key::dead_letters(store.id, &self.name).put(&record));
            record
        });
        let before = self.dead_letters.end;
        for (place, letter) in letters {
            let (batch, end) = (letter.seal(), self.dead_letters.end);
            self.dead_letters.end =
                Boundary { offset: end.offset + 1, bytes: end.bytes + batch.size() as u64 };
            changes.push(Change::Append { segment: record.key(), offset: end.offset, batch });
            self.group.work_mut().into_iter().for_each(|work| work.bury(place));
        }
        memory.resize((self.dead_letters.end.bytes - before.bytes) as usize);
        self.waiting.push(Reply::new(|_| drop(memory)));
        self.save_with(changes, ctx);
    }

    /// A dead letter for each doomed message of these batches.
    fn write_letters(&self, log: Log, batches: &[StoredBatch]) -> Result<Vec<(Place, Letter)>> {
        let mut letters = Vec::new();
        let Some(work) = self.group.work() else { return Ok(letters) };
        for stored in batches {
            let places = log.at(stored.start.offset)..log.at(stored.end_offset());
            let doomed: Vec<_> = work.doomed().range(places).collect();
            let index = |place: &Place| (place.offset - stored.start.offset) as u32;
            let indexes: Vec<_> = doomed.iter().map(|(place, _)| index(place)).collect();
            let records = stored.batch.records(&indexes)?;
            for ((&place, Doomed { hash, attempts, error }), record) in
                doomed.into_iter().zip(records)
            {
                let (origin, stamp, publish_time_ms, record) = match log {
                    Log::Segment(segment) => {
                        let stamp = Stamp {
                            order: stored.sequence,
                            index: (place.offset - stored.start.offset) as u32,
                        };
                        (MessageId { segment, offset: place.offset }, stamp, stored.time_ms, record)
                    }
                    Log::DeadLetters => {
                        let Letter { note, record, .. } = Letter::open(&stored.batch)?;
                        (note.origin, note.stamp, note.publish_time_ms, record)
                    }
                };
                let note = Note {
                    origin,
                    stamp,
                    publish_time_ms,
                    attempts: *attempts,
                    error: error.clone(),
                };
                letters.push((place, Letter { note, hash: *hash, record }));
            }
        }
        Ok(letters)
    }

    fn postpone_burial(&mut self, error: &Error) {
        let (topic, subscription) = (&self.view.store.name, &self.name);
        tracing::warn!(%topic, %subscription, %error, "cannot store a dead letter yet");
        self.dead_letters.postponed_until = Some(Instant::now() + RETRY_DELAY);
        self.dead_letters.waiting.drain(..).for_each(|reply| reply.send(Err(error.clone())));
    }
}

impl Handler<DoomedLoaded> for Coordinator {
    type Result = ();

    fn handle(&mut self, loaded: DoomedLoaded, ctx: &mut Context<Self>) {
        // The subscription may have ended during the read.
        if self.dead_letters.reading.take().is_some() {
            self.bury(loaded, ctx);
            self.carry_on(ctx);
        }
    }
}
