//! A segment's write end: gives each batch its offset, once.
//!
//! It is a lock and no actor, so that a publish reaches the store from its connection's own thread.

use std::ops::RangeInclusive;
use std::sync::Arc;

use actix::Addr;
use parking_lot::Mutex;

use super::records::Key;
use super::request::{Reply, stopped};
use super::topic::{Grew, SegmentGrew, Topic, TopicStore};
use crate::model::batch::Batch;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::ids::{ProducerId, SegmentId};
use crate::model::names::Label;
use crate::model::sequences::{LastBatch, Sequences, Verdict};
use crate::protocol::native::Placed;
use crate::storage::{Change, Clock};

/// A checked batch.
pub struct Publish {
    pub batch: Batch,
    pub keyed_messages: u32,
    pub serials: Option<(Label, u64)>,
}

enum State {
    /// With its hashes.
    Active(RangeInclusive<u32>),
    /// Publishes wait, because "sealed, not stored" would be false if a crash undid the seal.
    Sealing(Vec<(Publish, Reply<Placed>)>),
    Sealed,
    Stopped,
}

pub struct Segment {
    id: SegmentId,
    store: Arc<TopicStore>,
    topic: Addr<Topic>,
    clock: Clock,
    /// Held until a commit is queued, so that commits are in the order of their offsets.
    head: Mutex<Head>,
    /// What became durable since the topic last asked. While there is any, the topic is due to.
    growth: Mutex<Option<Grew>>,
}

struct Head {
    state: State,
    end: u64,
    sequences: Sequences,
}

impl Segment {
    pub fn new(
        id: SegmentId,
        active_hashes: Option<RangeInclusive<u32>>,
        sequences: Sequences,
        (store, topic, clock): (Arc<TopicStore>, Addr<Topic>, Clock),
    ) -> Arc<Self> {
        let state = active_hashes.map_or(State::Sealed, State::Active);
        let head = Mutex::new(Head { state, end: store.extent(id).end.offset, sequences });
        Arc::new(Self { id, store, topic, clock, head, growth: Mutex::default() })
    }

    /// Answers with the batch's place, which a duplicate may no longer have.
    pub fn publish(
        self: &Arc<Self>,
        publish: Publish,
        answer: impl FnOnce(Result<Placed>) + Send + 'static,
    ) {
        self.judge(&mut self.head.lock(), publish, answer);
    }

    /// Stops taking batches, and gives the final offset.
    pub fn seal(&self) -> u64 {
        let mut head = self.head.lock();
        head.state = State::Sealing(Vec::new());
        head.end
    }

    /// The seal is durable.
    pub fn sealed(self: &Arc<Self>) {
        let mut head = self.head.lock();
        if let State::Sealing(waiting) = std::mem::replace(&mut head.state, State::Sealed) {
            for (publish, reply) in waiting {
                self.judge(&mut head, publish, |placed| reply.send(placed));
            }
        }
    }

    /// The producer will never retry.
    pub fn forget(&self, producer: ProducerId) {
        let mut head = self.head.lock();
        if !matches!(head.state, State::Stopped) && head.sequences.forget(producer) {
            self.store.commit(vec![self.key(producer).delete()], Reply::ignore());
        }
    }

    /// Until when a retry may still come.
    pub fn needed_until_ms(&self) -> u64 {
        self.head.lock().sequences.needed_until_ms().unwrap_or(0)
    }

    /// It queues no commit after this.
    pub fn stop(&self) {
        self.head.lock().state = State::Stopped;
    }

    pub fn take_growth(&self) -> Option<Grew> {
        self.growth.lock().take()
    }

    fn judge(
        self: &Arc<Self>,
        head: &mut Head,
        publish: Publish,
        answer: impl FnOnce(Result<Placed>) + Send + 'static,
    ) {
        let verdict = head.sequences.judge(publish.batch.producer(), publish.batch.sequence());
        match (verdict, &mut head.state) {
            (_, State::Stopped) => answer(Err(stopped())),
            // The original may still be on its way to the disk.
            (Verdict::Duplicate(offset), _) => self.store.commit_then(Vec::new(), move |outcome| {
                answer(outcome.map(|()| Placed { offset, order: None }));
            }),
            (_, State::Sealing(waiting)) => waiting.push((publish, Reply::new(answer))),
            (_, State::Sealed) => answer(Err(sealed_error(self.id))),
            (Verdict::Skips { expected }, State::Active(_)) => {
                let sequence = publish.batch.sequence();
                let message = format!("batch {sequence} was not stored: batch {expected} is next");
                answer(Err(Error::new(ErrorKind::OutOfSequence, message)));
            }
            (Verdict::Next, State::Active(_)) => match self.store.admit(publish.batch.size()) {
                Ok(()) => self.append(head, publish, answer),
                Err(error) => answer(Err(error)),
            },
        }
    }

    fn append(
        self: &Arc<Self>,
        head: &mut Head,
        Publish { batch, keyed_messages, serials }: Publish,
        answer: impl FnOnce(Result<Placed>) + Send + 'static,
    ) {
        let (offset, producer, time_ms) = (head.end, batch.producer(), self.clock.now_ms());
        head.end += u64::from(batch.count());
        let grew = Grew {
            segment: self.id,
            end: head.end,
            messages: batch.count().into(),
            bytes: batch.size(),
            keyed_messages: keyed_messages.into(),
            keyed_bytes: batch.size() * keyed_messages as usize / batch.count() as usize,
        };

        let last = LastBatch { sequence: batch.sequence(), offset, time_ms };
        head.sequences.record(producer, last);
        let mut changes = vec![
            Change::Append { segment: self.store.key(self.id), offset, batch },
            self.key(producer).put(&last),
        ];
        changes.extend(head.sequences.sweep(time_ms).into_iter().map(|id| self.key(id).delete()));

        let this = Arc::clone(self);
        let done = move |outcome: Result<u64>| {
            if outcome.is_ok() {
                // Before the answer, so that whatever the producer asks next already counts it.
                this.announce(grew);
            }
            answer(outcome.map(|order| Placed { offset: Some(offset), order: Some(order) }));
        };
        match (serials, &head.state) {
            (Some(serials), State::Active(hashes)) => {
                self.store.append_raising(changes, (serials, hashes.clone(), time_ms), done);
            }
            _ => self.store.append_then(changes, done),
        }
    }

    /// Batches that become durable before the topic has looked share one notice.
    fn announce(self: &Arc<Self>, grew: Grew) {
        let mut growth = self.growth.lock();
        let earlier = growth.take();
        *growth = Some(earlier.map_or(grew, |earlier| earlier.then(grew)));
        drop(growth);
        if earlier.is_none() {
            self.topic.do_send(SegmentGrew(Arc::clone(self)));
        }
    }

    fn key(&self, producer: ProducerId) -> Key {
        Key::sequence(self.store.id, self.id, producer)
    }
}

pub fn sealed_error(segment: SegmentId) -> Error {
    Error::new(
        ErrorKind::Sealed,
        format!("segment {segment} is sealed and did not store the batch"),
    )
}
