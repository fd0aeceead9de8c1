//! Choosing what a member is offered.

use std::ops::Range;

use super::in_flight::Offered;
use super::places::PAGE_SIZE;
use super::{Log, Missed, Now, Place, Work};
use crate::model::batch::Batch;
use crate::model::cursors::{Gone, Picked};
use crate::model::error::Result;
use crate::model::ids::{Generation, SegmentId};
use crate::model::ledger::Ledger;
use crate::model::settlement::{Repeat, Ticket};

/// How far past a ready message one read goes for others.
const READY_SPAN: u64 = 8192;

/// What to read for a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkRead {
    pub place: Place,
    /// Whether it lies past the floors, and is read for the first time.
    pub is_scan: bool,
    epoch: u64,
}

/// A batch that was read.
#[derive(Clone, Copy, Debug)]
pub struct Fetched<'a> {
    pub offset: u64,
    pub time_ms: u64,
    pub batch: &'a Batch,
}

impl Fetched<'_> {
    fn offsets(&self) -> Range<u64> {
        self.offset..self.offset + u64::from(self.batch.count())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offer {
    /// The messages have consecutive tickets.
    pub tickets: Range<Ticket>,
    pub missed: Missed,
    pub batches: Vec<Picked>,
    pub repeats: Vec<Repeat>,
}

impl Work {
    /// Retries go when it is their turn, or when the member has nothing else.
    pub fn next_read(&mut self, member: Generation, ledger: &Ledger) -> Option<WorkRead> {
        if self.retries.len() > self.retries.in_backoff() {
            if self.retries.is_their_turn() {
                self.start_retries(&(0..=u32::MAX).into());
            } else if self.first_place(member, ledger).is_none() {
                let own = self.holders.get(&member).filter(|_| self.is_keyed()).map(|h| &h.cursors);
                self.start_retries(&own.unwrap_or(&self.cursors).hashes().clone());
            }
        }
        self.first_place(member, ledger)
    }

    /// Ready messages come before any that are not scanned, and in the order of their places.
    fn first_place(&mut self, member: Generation, ledger: &Ledger) -> Option<WorkRead> {
        let (is_paused, may_scan) =
            (self.limit_on_offers().is_some(), self.limit_on_scans().is_none());
        self.was_at_scan_limit |= !may_scan;
        let holder = self.holders.get_mut(&member).filter(|_| !is_paused)?;
        let (ready, cursors) = match self.keys {
            Some(_) => (holder.first_unseen(&self.ready), &holder.cursors),
            None => (self.ready.first(), &self.cursors),
        };
        let scan = || {
            let read = cursors.next_read(ledger).filter(|_| may_scan)?;
            Some(Log::Segment(read.segment).at(read.offset))
        };
        let place = ready.or_else(scan)?;
        Some(WorkRead { place, is_scan: ready.is_none(), epoch: self.epoch })
    }

    /// How many offsets of the log are worth reading, for a member with room for `room` messages.
    pub fn span(&self, read: WorkRead, room: usize) -> u64 {
        let Place { log, offset } = read.place;
        if read.is_scan {
            return (room * if self.is_keyed() { self.holders.len() } else { 1 }) as u64;
        }
        let last = self.ready.within(log, offset..offset + READY_SPAN).take(room).last();
        last.map_or(1, |last| last - offset + 1)
    }

    /// Offers a member up to `room` of the messages in consecutive `batches`. Anything may have
    /// changed during the read.
    pub fn offer(
        &mut self,
        member: Generation,
        (read, gone, batches): (WorkRead, Gone, &[Fetched<'_>]),
        room: usize,
        ledger: &mut Ledger,
        now: Now,
    ) -> Result<Option<Offer>> {
        let Some(holder) = self.holders.get(&member).filter(|_| read.epoch == self.epoch) else {
            return Ok(None);
        };
        let mut offer =
            Offer { tickets: holder.next_ticket..holder.next_ticket, ..Offer::default() };
        let Place { log, offset: wanted } = read.place;
        let from = batches.first().map_or(gone.end, |first| first.offset);
        match log {
            Log::Segment(segment) if read.is_scan => {
                self.scan(member, segment, gone, batches, ledger)
            }
            _ if from > wanted => self.lose(log, Gone { end: from, ..gone }),
            _ => {}
        }

        if self.ready.len() > self.fair_part.saturating_mul(self.holders.len()) as u64 {
            self.fair_part = usize::MAX;
        }
        let in_flight_room = self.limits.in_flight.saturating_sub(self.in_flight);
        let room = room.min(self.fair_part).min(in_flight_room) as u64;
        let mut end = from;
        for (index, fetched) in batches.iter().enumerate() {
            let left = room - (offer.tickets.end - offer.tickets.start);
            let messages;
            (messages, end) = self.pick(member, (log, fetched), left as usize, &mut offer, now)?;
            if !messages.is_empty() {
                let is_all = messages.len() == fetched.batch.count() as usize;
                offer.batches.push(Picked { index, messages: (!is_all).then_some(messages) });
            }
            if end < fetched.offsets().end {
                break;
            }
        }
        let retries = offer.repeats.iter().filter(|repeat| repeat.attempts > 0).count();
        self.retries.passed_by(offer.tickets.clone().count() - retries);
        self.holders.entry(member).and_modify(|holder| holder.looked(log, from, end));
        if self.ready.is_empty() {
            self.fair_part = usize::MAX;
        }
        offer.missed = self.tell(member, offer.tickets.start);
        Ok((offer.missed.messages > 0 || !offer.batches.is_empty()).then_some(offer))
    }

    /// Notes that these messages of `log` are gone. Those that are in flight or
    /// wait for a time are noticed when they are next due.
    pub fn lose(&mut self, log: Log, Gone { start, end, is_damage }: Gone) {
        let (waiting, turns) =
            self.keys.as_mut().map(|keys| keys.drop_within(log, start..end)).unwrap_or_default();
        let doomed: Vec<_> =
            self.doomed.extract_if(log.at(start)..log.at(end), |_, _| true).collect();
        let ready: Vec<_> =
            self.ready.within(log, start..end).map(|offset| log.at(offset)).collect();
        let before = self.stored.unacked.places().len();
        for place in ready.into_iter().chain(waiting).chain(doomed.iter().map(|(at, _)| *at)) {
            self.ready.remove(place);
            self.forget(place, 1);
        }
        self.count_missed(before - self.stored.unacked.places().len(), is_damage);
        turns.into_iter().for_each(|(hash, place)| self.take_turn(hash, vec![place]));
        doomed.into_iter().for_each(|(_, doomed)| self.unblock(doomed.hash));
    }

    /// Raises the floors over the batches, and makes their messages ready exceptions.
    fn scan(
        &mut self,
        member: Generation,
        segment: SegmentId,
        gone: Gone,
        batches: &[Fetched<'_>],
        ledger: &mut Ledger,
    ) {
        let (members, log) = (self.holders.len(), Log::Segment(segment));
        let Some(holder) = self.holders.get_mut(&member) else { return };
        let cursors = if self.keys.is_some() { &mut holder.cursors } else { &mut self.cursors };
        let offsets: Vec<_> =
            batches.iter().map(|fetched| (fetched.offset, fetched.batch)).collect();
        let Some(stretch) = cursors.advance(segment, gone, &offsets, ledger) else { return };
        ledger.raise_floors(segment, &stretch.hashes, stretch.end);
        let is_caught_up = cursors.next_read(ledger).is_none();

        for Picked { index, messages } in stretch.picked {
            let all = batches[index].offsets();
            if self.keys.is_some() {
                holder.look_at(log.at(all.start));
                let later_pages =
                    (all.start.next_multiple_of(PAGE_SIZE)..all.end).step_by(PAGE_SIZE as usize);
                later_pages.for_each(|offset| holder.look_at(log.at(offset)));
            }
            let mut add = |offsets: Range<u64>| {
                self.stored.unacked.insert_range(log, offsets.clone());
                self.ready.insert_range(log, offsets);
            };
            match messages {
                None => add(all),
                Some(messages) => messages.chunk_by(|a, b| a + 1 == *b).for_each(|run| {
                    let first = all.start + u64::from(run[0]);
                    add(first..first + run.len() as u64);
                }),
            }
        }
        self.count_missed(stretch.missed, gone.is_damage);
        if self.keys.is_none() && is_caught_up {
            self.fair_part = (self.ready.len() as usize).div_ceil(members);
        }
    }

    /// Gives tickets to a batch's ready messages that may go now. Returns their indexes, and the
    /// offset at which it ran out of messages or room.
    fn pick(
        &mut self,
        member: Generation,
        (log, fetched): (Log, &Fetched<'_>),
        room: usize,
        offer: &mut Offer,
        now: Now,
    ) -> Result<(Vec<u32>, u64)> {
        let (mut picks, mut delayed, mut end) = (Vec::new(), Vec::new(), fetched.offsets().end);
        let ready: Vec<_> = self.ready.within(log, fetched.offsets()).collect();
        let Some(holder) = self.holders.get_mut(&member).filter(|_| !ready.is_empty()) else {
            return Ok((picks, end));
        };
        let due_times = fetched.batch.due_times(fetched.time_ms)?;
        let has_repeats =
            !self.suspects.is_empty() || self.stored.attempts.any_within(log, fetched.offsets());
        let mut passed = 0..0;
        for offset in ready {
            let (place, index) = (log.at(offset), (offset - fetched.offset) as usize);
            let hash = fetched.batch.hash(index);
            if self.keys.is_some() && !holder.cursors.hashes().contains(hash) {
                continue;
            }
            let due_ms = due_times.get(index).copied().filter(|due_ms| *due_ms > now.unix_ms);
            if due_ms.is_none() && picks.len() == room {
                end = offset;
                break;
            }
            if passed.end != offset {
                self.ready.remove_range(log, std::mem::replace(&mut passed, offset..offset));
            }
            passed.end += 1;
            if let Some(due_ms) = due_ms {
                delayed.push((offset, due_ms));
            } else if self.keys.as_mut().is_none_or(|keys| keys.admit(hash, place, member)) {
                let ticket = holder.next_ticket;
                holder
                    .tickets
                    .push(ticket, Offered { place, hash, is_taken: false, lease_ends: None });
                holder.next_ticket += 1;
                picks.push(index as u32);
                let repeat = has_repeats.then(|| Repeat {
                    ticket,
                    attempts: self.stored.attempts.count(place),
                    is_suspect: self.suspects.contains(place),
                });
                offer
                    .repeats
                    .extend(repeat.filter(|repeat| repeat.attempts > 0 || repeat.is_suspect));
            }
        }
        self.ready.remove_range(log, passed);
        self.delays.extend(log, &delayed);
        self.in_flight += picks.len();
        offer.tickets.end = holder.next_ticket;
        Ok((picks, end))
    }
}
