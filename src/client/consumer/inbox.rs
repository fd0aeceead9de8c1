//! A consumer's prefetched messages: one first-in, first-out queue for all its topics.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;

use super::unacked::{AckSlot, PendingAck, Unacked};
use crate::client::received::{DeliveryId, Event, Origin, ReceivedMessage, Stub, Unpacker};
use crate::client::slot::Slot;
use crate::model::error::{Error, Result};
use crate::model::ids::{Generation, Mark, SegmentId};
use crate::model::info::{Gap, GapCause};
use crate::model::ranges::HashRanges;
use crate::protocol::native::{BatchHeader, delivery_cost};

pub struct Inbox {
    /// Why it receives no more.
    pub closed: Option<Error>,
    /// Whether the server has it as a member now.
    pub is_connected: bool,
    instance: u64,
    queue: VecDeque<Item>,
    registrations: HashMap<Generation, Registration>,
    unacked: Unacked,
    /// Events up to this ordinal came over an earlier connection.
    void_through: u64,
    /// Messages up to this ordinal came before a seek, a handover or a topic's departure.
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    pub doubtful_through: u64,
    /// Credit to give back, and how much of it is worth a command.
    spent: usize,
    refund_at: usize,
    driver_woken: bool,
    waker: Option<Waker>,
}

struct Registration {
    topic: Arc<str>,
    share: HashRanges,
    /// How far the application has come, not counting the queue's front batch.
    received: Mark,
    /// Events up to this ordinal came before a seek.
    void_through: u64,
}

struct Item {
    generation: Generation,
    delivery: u64,
    /// The credit that it returns. A frame's batches share memory, so the last returns it all.
    cost: usize,
    /// The last offset that was handed out of it.
    reached: Option<u64>,
    content: Content,
}

enum Content {
    Batch(Unpacker),
    Gap(Gap),
}

impl Inbox {
    pub fn new(instance: u64, prefetch: u32) -> Self {
        Self {
            closed: None,
            is_connected: false,
            instance,
            queue: VecDeque::new(),
            registrations: HashMap::new(),
            unacked: Unacked::default(),
            void_through: 0,
            doubtful_through: 0,
            spent: 0,
            refund_at: (prefetch as usize / 4).max(1),
            driver_woken: false,
            waker: None,
        }
    }

    #[inline]
    pub fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        let mut next = None;
        self.take_messages(1, |message| next = Some(message))?;
        match next {
            Some(message) => Poll::Ready(Ok(Event::Message(message))),
            None => self.poll_gap(cx).map_ok(Event::Gap),
        }
    }

    /// Hands out up to `most` messages, and stops at a gap.
    #[inline]
    pub fn take_messages(
        &mut self,
        mut most: usize,
        mut take: impl FnMut(ReceivedMessage),
    ) -> Result<()> {
        while most > 0
            && let Some(Item { generation, reached, content: Content::Batch(batch), .. }) =
                self.queue.front_mut()
        {
            let (mut message, hash) = batch.next()?;
            message.ordinal = self.unacked.hand_out(*generation, hash);
            *reached = Some(message.id().offset);
            take(message);
            most -= 1;
            if batch.is_exhausted() {
                self.pop_exhausted();
            }
        }
        Ok(())
    }

    /// The queue must not start with a batch.
    fn poll_gap(&mut self, cx: &mut Context<'_>) -> Poll<Result<Gap>> {
        let Some(Item { generation, cost, content: Content::Gap(gap), .. }) =
            self.queue.pop_front()
        else {
            self.waker = Some(cx.waker().clone());
            return self.closed.clone().map_or(Poll::Pending, |error| Poll::Ready(Err(error)));
        };
        // It takes a number, so that only a later message's ack can pass it.
        self.unacked.hand_out(generation, 0);
        self.spent += cost;
        self.pop_exhausted();
        Poll::Ready(Ok(gap))
    }

    pub fn ack(&mut self, message: Stub) -> AckSlot {
        let Some(id) = message.delivery.filter(|id| id.consumer == self.instance) else {
            return Slot::with(Err(Error::invalid("the message did not come from this consumer")));
        };
        if let Some(error) = &self.closed {
            return Slot::with(Err(error.clone()));
        }
        let registration = self.registrations.get(&id.generation);
        if message.ordinal <= registration.map_or(self.void_through, |known| known.void_through) {
            return Slot::with(Err(Error::stale_ack()));
        }
        let mark = Mark { delivery: id.number, offset: message.offset };
        self.unacked.ack(message.ordinal, registration.map(|_| (id.generation, mark)))
    }

    /// True once each time that there is something new to send.
    #[inline]
    pub fn needs_driver(&mut self) -> bool {
        let has_work = self.is_refund_due() || self.unacked.pending.is_some();
        has_work && !std::mem::replace(&mut self.driver_woken, true)
    }

    #[inline]
    pub fn is_refund_due(&self) -> bool {
        self.spent >= self.refund_at
    }

    /// The credit that is due back to the server.
    pub fn take_refund(&mut self) -> Option<u32> {
        self.driver_woken = false;
        self.is_refund_due().then(|| std::mem::take(&mut self.spent) as u32)
    }

    pub fn take_ack(&mut self) -> Option<PendingAck> {
        self.unacked.pending.take()
    }

    pub fn shares(&self) -> BTreeMap<String, HashRanges> {
        let share = |known: &Registration| (known.topic.to_string(), known.share.clone());
        self.registrations.values().map(share).collect()
    }

    pub fn attach(&mut self, generation: Generation, topic: &str, share: HashRanges) {
        let (topic, received, void_through) = (topic.into(), Mark::default(), 0);
        self.registrations
            .insert(generation, Registration { topic, share, received, void_through });
    }

    pub fn assign(&mut self, generation: Generation, share: HashRanges) {
        if let Some(registration) = self.registrations.get_mut(&generation) {
            registration.share = share;
        }
    }

    pub fn deliver(
        &mut self,
        (generation, delivery): (Generation, u64),
        (segment, missed, damaged): (SegmentId, u64, bool),
        headers: Vec<BatchHeader>,
        body: Bytes,
    ) -> Result<()> {
        let cost = delivery_cost(&headers);
        let Some(Registration { topic, .. }) = self.registrations.get(&generation) else {
            self.spent += cost;
            return Ok(());
        };
        let id = DeliveryId { consumer: self.instance, generation, number: delivery };
        let origin = Origin { topic: Arc::clone(topic), segment, delivery: Some(id) };
        let cause = GapCause::DropOldest.unless_damaged(damaged);
        let gap = || Gap { topic: topic.to_string(), messages: missed, cause };
        let gap = (missed > 0).then(gap).map(Content::Gap);
        let batches = Unpacker::split(&origin, headers, body)?.into_iter().map(Content::Batch);
        let item = |content| Item { generation, delivery, cost: 0, reached: None, content };
        self.queue.extend(gap.into_iter().chain(batches).map(item));
        *self.queue.back_mut().map_or(&mut self.spent, |last| &mut last.cost) += cost;
        self.wake();
        Ok(())
    }

    /// Drops the prefetched messages with these hashes. Returns how far the application has come,
    /// and the hashes that it has not acknowledged.
    pub fn revoke(
        &mut self,
        generation: Generation,
        hashes: &HashRanges,
    ) -> (Mark, Option<Vec<u32>>) {
        self.doubtful_through = self.unacked.received();
        for item in self.queue.iter_mut().filter(|item| item.generation == generation) {
            if let Content::Batch(batch) = &mut item.content {
                batch.revoke(hashes);
            }
        }
        let front = self.queue.front().filter(|item| item.generation == generation);
        let reached =
            front.and_then(|item| Some(Mark { delivery: item.delivery, offset: item.reached? }));
        let finished = || self.registrations.get(&generation).map(|known| known.received);
        (reached.or_else(finished).unwrap_or_default(), self.unacked.held(generation))
    }

    /// Passes the batches at the front that have nothing left to hand out.
    pub fn pop_exhausted(&mut self) {
        while let Some(Item { generation, delivery, cost, content: Content::Batch(batch), .. }) =
            self.queue.front()
            && batch.is_exhausted()
        {
            let mark = Mark { delivery: *delivery, offset: batch.last_offset() };
            self.unacked.finish(*generation, mark);
            if let Some(registration) = self.registrations.get_mut(generation) {
                registration.received = mark;
            }
            self.spent += cost;
            self.queue.pop_front();
        }
    }

    pub fn rewind(&mut self, generation: Generation) {
        self.discard(generation);
        if let Some(registration) = self.registrations.get_mut(&generation) {
            registration.void_through = self.unacked.received();
        }
    }

    pub fn detach(&mut self, generation: Generation) {
        self.discard(generation);
        self.registrations.remove(&generation);
    }

    /// Forgets everything that belonged to the connection.
    pub fn reset(&mut self) {
        (self.is_connected, self.doubtful_through) = (false, self.unacked.received());
        self.queue.clear();
        self.registrations.clear();
        (self.spent, self.void_through) = (0, self.unacked.received());
        if let Some(unsent) = self.unacked.forget_all() {
            unsent.slot.set(Err(self.closed.clone().unwrap_or_else(Error::stale_ack)));
        }
    }

    pub fn close(&mut self, error: Error) {
        self.closed.get_or_insert(error);
        self.reset();
        self.wake();
    }

    fn discard(&mut self, generation: Generation) {
        self.doubtful_through = self.unacked.received();
        let is_own = |item: &Item| item.generation == generation;
        self.spent += self.queue.iter().filter(|item| is_own(item)).map(|i| i.cost).sum::<usize>();
        self.queue.retain(|item| !is_own(item));
        self.unacked.forget(generation);
        self.pop_exhausted();
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}
