//! What a work consumer's handles and the driver share.

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use foldhash::fast::FixedState;
use tokio::sync::watch;
use tokio::time::Instant;

use super::buffer::{Buffer, Claim, KeyOrder, Offered};
use super::demand::{Demand, MOST_BUFFERED};
use super::unsent::{Draft, SettledSlot, Unsent};
use crate::client::received::{Event, Origin, Unpacker};
use crate::client::slot::{Slot, Waiter};
use crate::model::error::{Error, Result};
use crate::model::ids::Generation;
use crate::model::info::{Gap, GapCause};
use crate::model::ranges::HashRanges;
use crate::model::settlement::{Rejection, Sequel, Ticket, Tickets, brief};
use crate::protocol::native::{ConsumerEvent, OfferHeader};

/// A message that follows a longer pause is handed out only once its attempt is on disk. The wait
/// then costs the application a few percent at most.
const BRISK: Duration = Duration::from_millis(20);
/// How long a message is kept for an application that asked for it and has not come back.
const PATIENCE: Duration = Duration::from_secs(5);

/// What the application says about a message.
pub enum Verdict<'a> {
    Ack,
    Reject(Sequel, &'a str),
    GiveBack,
    Extend,
}

#[derive(Clone, Copy)]
pub struct DeskSettings {
    pub order: KeyOrder,
    pub prefetch: u32,
    pub lease: Duration,
    pub confirms_every_attempt: bool,
}

pub struct Desk {
    /// Why it receives no more.
    pub closed: Option<Error>,
    pub is_connected: bool,
    /// Its latest share of keys. Empty while it is not connected.
    pub share: watch::Sender<HashRanges>,
    settings: DeskSettings,
    topics: BTreeMap<Generation, Arc<str>>,
    buffer: Buffer,
    gaps: VecDeque<Gap>,
    /// The next message, while its take is on its way to the disk.
    confirming: Option<(Offered, Waiter<Result<Tickets>>)>,
    demand: Demand,
    unsent: Unsent,
    /// The credit of the messages in the buffer, and of those that have left it.
    held: usize,
    spent: usize,
    last_handed: Option<Instant>,
    /// When keys stop waiting for jobs from before the last reconnect.
    old_leases_end: Option<Instant>,
    /// Since when the application has not looked, though it was woken.
    woken_at: Option<Instant>,
    driver_woken: bool,
    waker: Option<Waker>,
}

impl Desk {
    pub fn new(settings: DeskSettings) -> Self {
        Self {
            closed: None,
            is_connected: false,
            share: watch::Sender::default(),
            settings,
            topics: BTreeMap::default(),
            buffer: Buffer::new(settings.order),
            gaps: VecDeque::new(),
            confirming: None,
            demand: Demand::default(),
            unsent: Unsent::default(),
            held: 0,
            spent: 0,
            last_handed: None,
            old_leases_end: None,
            woken_at: None,
            driver_woken: false,
            waker: None,
        }
    }

    /// With no `cx` it takes only what is at hand, and asks the server for nothing.
    #[inline]
    pub fn poll_event(&mut self, mut cx: Option<&mut Context<'_>>) -> Poll<Result<Event<Offered>>> {
        if let Some(gap) = self.gaps.pop_front() {
            return Poll::Ready(Ok(Event::Gap(gap)));
        }
        self.woken_at = None;
        loop {
            if let Some((_, take)) = &mut self.confirming {
                let outcome = match &mut cx {
                    Some(cx) => take.poll(cx),
                    None => take.slot.get().map_or(Poll::Pending, Poll::Ready),
                };
                let Poll::Ready(outcome) = outcome else { break };
                // A withdrawal comes before the answer, and would have removed it.
                let is_taken = outcome.is_ok();
                match self.confirming.take() {
                    Some((offered, _)) if is_taken => {
                        return self.hand_out(offered, Instant::now());
                    }
                    unconfirmed => self.give_back(unconfirmed.map(|(offered, _)| offered)),
                }
            }
            let Some(mut offered) = self.buffer.pop() else {
                self.demand.is_starved |= cx.is_some();
                break;
            };
            self.demand.is_starved = false;
            self.release_credit(std::mem::take(&mut offered.cost));
            let (Claim { generation, ticket, .. }, now) = (offered.claim, Instant::now());
            let draft = self.unsent.draft(generation, 0);
            draft.settlement.take.push(ticket);
            let is_brisk = self.last_handed.is_some_and(|at| now - at < BRISK);
            if is_brisk && !offered.is_suspect && !self.settings.confirms_every_attempt {
                return self.hand_out(offered, now);
            }
            self.confirming = Some((offered, Waiter::new(&draft.slot)));
        }
        self.waker = cx.map(|cx| cx.waker().clone());
        self.closed.clone().map_or(Poll::Pending, |error| Poll::Ready(Err(error)))
    }

    #[inline]
    pub fn settle(&mut self, claim: Claim, verdict: Verdict<'_>) -> SettledSlot {
        if !self.topics.contains_key(&claim.generation) {
            if !matches!(verdict, Verdict::Extend) {
                self.let_go(claim);
            }
            return Slot::with(Err(self.closed.clone().unwrap_or_else(Error::stale_job)));
        }
        let error = if let Verdict::Reject(_, error) = verdict { brief(error) } else { "" };
        let Draft { settlement, slot, .. } = self.unsent.draft(claim.generation, error.len());
        let (slot, ticket) = (Arc::clone(slot), claim.ticket);
        match verdict {
            Verdict::Ack => settlement.ack.push(ticket),
            Verdict::Extend => settlement.extend.push(ticket),
            Verdict::GiveBack => settlement.give_back.push(ticket),
            Verdict::Reject(then, _) => {
                settlement.reject.push(Rejection { ticket, error: error.into(), then })
            }
        }
        match verdict {
            Verdict::Ack => self.buffer.finish(claim),
            Verdict::Extend => {}
            Verdict::GiveBack | Verdict::Reject(..) => self.stop_key(claim),
        }
        if self.buffer.order() == KeyOrder::OneAtATime && self.buffer.len() > 0 {
            self.wake();
        }
        slot
    }

    /// The application no longer has this job, and the server will not hear of that.
    pub fn let_go(&mut self, claim: Claim) {
        if self.topics.contains_key(&claim.generation) {
            return self.buffer.dropped(claim);
        }
        self.buffer.finish(claim);
        self.wake();
    }

    /// Before leaving: gives back what the application never got, or else everything unsettled.
    pub fn give_back_before_leaving(&mut self, everything: bool) {
        let unseen = self.confirming.take().map(|(offered, _)| offered);
        self.give_back(unseen);
        for generation in self.topics.keys().filter(|_| everything) {
            self.unsent.draft(*generation, 0).settlement.give_back.push_range(0..Ticket::MAX);
        }
    }

    /// True once each time that there is something new to send.
    #[inline]
    pub fn needs_driver(&mut self) -> bool {
        !self.driver_woken && {
            self.driver_woken = !self.unsent.is_empty() || self.is_flow_due();
            self.driver_woken
        }
    }

    #[inline]
    pub fn is_flow_due(&self) -> bool {
        self.demand.change(self.buffer.len()) != 0 || self.is_refund_due()
    }

    /// The credit to give back and the change in the messages asked for, if either is due.
    pub fn take_flow(&mut self) -> Option<(u32, i32)> {
        self.driver_woken = false;
        (self.is_connected && self.is_flow_due()).then(|| {
            (std::mem::take(&mut self.spent) as u32, self.demand.take_change(self.buffer.len()))
        })
    }

    pub fn take_unsent(&mut self) -> Vec<Draft> {
        self.unsent.take()
    }

    pub fn receive(
        &mut self,
        generation: Generation,
        event: ConsumerEvent,
        body: Bytes,
    ) -> Result<()> {
        match event {
            ConsumerEvent::Attached { topic, share } => {
                self.topics.insert(generation, topic.into());
                self.share.send_replace(share);
            }
            ConsumerEvent::Assigned { share } => {
                let moved =
                    self.buffer.remove(|c| c.generation == generation && !share.contains(c.hash));
                self.give_back(moved);
                self.share.send_replace(share);
            }
            ConsumerEvent::Offer(offer) => self.accept(generation, offer, body)?,
            ConsumerEvent::Withdrawn { tickets } => self.withdraw(generation, &tickets.sorted()),
            ConsumerEvent::Detached {} => {
                self.withdraw(generation, &Tickets::all());
                self.topics.remove(&generation);
            }
            // A seek withdraws every ticket.
            ConsumerEvent::Rewound {} => {}
            ConsumerEvent::Deliver { .. } | ConsumerEvent::Revoke { .. } => {
                return Err(Error::protocol("a work consumer was sent a stream's event"));
            }
        }
        self.wake();
        Ok(())
    }

    /// Gives back what the application will not come to soon, so that others can.
    pub fn tick(&mut self, now: Instant) {
        if self.old_leases_end.take_if(|end| *end <= now).is_some() {
            self.buffer.open_gates(|(generation, _)| !self.topics.contains_key(&generation));
            self.wake();
        }
        let is_waited_for = self.demand.is_starved || self.confirming.is_some();
        let has_nothing = self.demand.is_starved && self.buffer.len() == 0;
        let handed = self.demand.tick(has_nothing || self.confirming.is_some());
        if self.confirming.as_ref().is_some_and(|(_, take)| take.slot.get().is_some()) {
            self.woken_at.get_or_insert(now);
        }
        let patience = PATIENCE.min(self.settings.lease / 2);
        if is_waited_for && self.woken_at.is_some_and(|at| now.duration_since(at) > patience) {
            self.demand.is_starved = false;
            self.give_back_before_leaving(false);
        }
        let is_full = self.buffer.len() >= MOST_BUFFERED / 2
            || self.held >= self.settings.prefetch as usize / 2;
        let is_stuck = self.demand.is_starved && self.waker.is_some() && (handed == 0 || is_full);
        let unwanted = if is_stuck && self.buffer.order() != KeyOrder::None {
            // All of it waits for busy keys, and takes the room of other keys' messages.
            self.buffer.remove(|_| true)
        } else {
            self.buffer.shorten_to(2 * self.demand.window() + usize::from(self.demand.is_starved))
        };
        self.give_back(unwanted);
    }

    /// Forgets everything that belonged to the connection.
    pub fn reset(&mut self) {
        (self.is_connected, self.confirming, self.held, self.spent) = (false, None, 0, 0);
        self.buffer.reset();
        // The server repeats them.
        self.gaps.clear();
        self.old_leases_end = Instant::now().checked_add(self.settings.lease);
        self.topics.clear();
        self.share.send_replace(HashRanges::default());
        self.demand.reset();
        let error = self.closed.clone().unwrap_or_else(Error::stale_job);
        self.unsent.take().into_iter().for_each(|draft| draft.slot.set(Err(error.clone())));
        self.wake();
    }

    pub fn close(&mut self, error: Error) {
        self.closed.get_or_insert(error);
        self.reset();
    }

    #[inline]
    fn hand_out(&mut self, offered: Offered, now: Instant) -> Poll<Result<Event<Offered>>> {
        self.last_handed = Some(now);
        self.demand.handed_out();
        Poll::Ready(Ok(Event::Message(offered)))
    }

    fn accept(&mut self, generation: Generation, offer: OfferHeader, body: Bytes) -> Result<()> {
        let OfferHeader {
            tickets: (first, end),
            mut cost,
            missed,
            damaged,
            segments,
            batches,
            repeats,
        } = offer;
        let mismatch = || Error::protocol("an offer's tickets do not match its messages");
        let count = end.checked_sub(first).ok_or_else(mismatch)?;
        self.demand.offered(count);
        let Some(topic) = self.topics.get(&generation).cloned() else {
            self.spent += cost;
            return Ok(());
        };
        if missed > 0 {
            let (topic, cause) = (topic.to_string(), GapCause::DropOldest.unless_damaged(damaged));
            self.gaps.push_back(Gap { topic, messages: missed, cause });
        }

        let (mut tickets, mut repeats) = (first..end, repeats.into_iter().peekable());
        let topic_hash = FixedState::default().hash_one(&topic);
        let cost_of_each = cost / count.max(1) as usize;
        let origins = segments.into_iter().map(|segment| Origin {
            topic: Arc::clone(&topic),
            segment,
            delivery: None,
        });
        for mut batch in Unpacker::split_among(origins, batches, body)? {
            while !batch.is_exhausted() {
                let ((message, hash), ticket) =
                    (batch.next()?, tickets.next().ok_or_else(mismatch)?);
                let repeat = repeats.next_if(|repeat| repeat.ticket == ticket);
                self.buffer.push(Offered {
                    message,
                    claim: Claim { generation, ticket, topic: topic_hash, hash },
                    attempt: repeat.map_or(1, |repeat| repeat.attempts.saturating_add(1)),
                    is_suspect: repeat.is_some_and(|repeat| repeat.is_suspect),
                    cost: cost_of_each,
                });
                (self.held, cost) = (self.held + cost_of_each, cost - cost_of_each);
            }
        }
        self.spent += cost;
        tickets.next().map_or(Ok(()), |_| Err(mismatch()))
    }

    fn withdraw(&mut self, generation: Generation, tickets: &Tickets) {
        self.confirming.take_if(|(offered, _)| {
            offered.claim.generation == generation && tickets.contains(offered.claim.ticket)
        });
        let gone = self.buffer.withdraw(generation, tickets);
        self.release_credit(gone.iter().map(|offered| offered.cost).sum());
    }

    fn give_back(&mut self, unwanted: impl IntoIterator<Item = Offered>) {
        for Offered { claim, cost, .. } in unwanted {
            self.release_credit(cost);
            self.unsent.draft(claim.generation, 0).settlement.give_back.push(claim.ticket);
            self.stop_key(claim);
        }
    }

    fn stop_key(&mut self, claim: Claim) {
        self.buffer.stop_key(claim);
        let follows = |(next, _): &mut (Offered, _)| {
            next.claim.key() == claim.key() && next.claim.ticket > claim.ticket
        };
        if self.buffer.order() != KeyOrder::None
            && let Some((next, _)) = self.confirming.take_if(follows)
        {
            self.give_back([next]);
        }
    }

    #[inline]
    fn release_credit(&mut self, cost: usize) {
        (self.held, self.spent) = (self.held - cost, self.spent + cost);
    }

    #[inline]
    fn is_refund_due(&self) -> bool {
        self.spent > self.settings.prefetch as usize / 4
    }

    #[inline]
    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            self.woken_at = Some(Instant::now());
            waker.wake();
        }
    }
}
