//! What becomes of an offered message: by its member's word, by a deadline, or by a departure.

use std::ops::Range;
use std::time::Duration;

use foldhash::HashSet;
use tokio::time::Instant;

use super::attempts::Attempt;
use super::in_flight::Offered;
use super::{Doomed, Now, Place, Work};
use crate::model::error::{Error, Result};
use crate::model::ids::Generation;
use crate::model::ranges::HashRanges;
use crate::model::retry::{LONGEST_WAIT, millis};
use crate::model::settlement::{Rejection, Sequel, Settlement, Ticket, Tickets, brief};

/// How a member went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Left,
    /// It may have crashed, over a message that it had not yet reported as taken.
    Lost,
}

/// The tickets that one member loses in one step.
struct Withdrawal {
    member: Generation,
    tickets: Tickets,
    /// The keys whose buffered messages must not overtake one that came back.
    stopped_keys: HashSet<u32>,
}

impl Withdrawal {
    fn new(member: Generation) -> Self {
        Self { member, tickets: Tickets::default(), stopped_keys: HashSet::default() }
    }
}

impl Work {
    /// Returns the tickets that the member no longer had. Nothing changes for those.
    pub fn settle(
        &mut self,
        member: Generation,
        settlement: Settlement,
        now: Now,
    ) -> Result<Tickets> {
        if !self.holders.contains_key(&member) {
            return Err(Error::stale_job());
        }
        let Settlement { extend, ack, take, reject, give_back } = settlement;
        let (mut stale, mut withdrawal) = (Tickets::default(), Withdrawal::new(member));
        let acked = ack.ranges().filter_map(|mut range| range.next_back());
        if let Some(last) = acked.chain(reject.iter().map(|rejection| rejection.ticket)).max() {
            self.confirm_told(member, last);
        }
        for range in extend.sorted().ranges() {
            note_missing(range.clone(), self.renew(member, range, now), &mut stale);
        }
        for range in ack.ranges() {
            let acked = self.remove_tickets(member, range.clone());
            note_missing(range, acked.iter().map(|(ticket, _)| *ticket), &mut stale);
            for run in
                acked.chunk_by(|(_, a), (_, b)| a.place.log.at(a.place.offset + 1) == b.place)
            {
                self.forget(run[0].1.place, run.len());
            }
            acked.iter().for_each(|(_, offered)| self.land(offered.hash));
        }
        take.sorted().ranges().for_each(|range| drop(self.renew(member, range, now)));
        for Rejection { ticket, error, then } in reject {
            let range = ticket..ticket.saturating_add(1);
            self.renew(member, range.clone(), now);
            // Named even if stale, since the client holds the key back until it hears.
            withdrawal.tickets.push(ticket);
            match self.remove_tickets(member, range).pop() {
                Some((_, offered)) => {
                    self.suspects.remove(offered.place);
                    withdrawal.stopped_keys.insert(offered.hash);
                    self.fail(offered, then, &error, now);
                }
                None => stale.push(ticket),
            }
        }
        for range in give_back.ranges() {
            let given = self.withdraw(range.clone(), &mut withdrawal);
            note_missing(range, given, &mut stale);
        }
        self.finish(withdrawal);
        self.expire(now);
        Ok(stale.sorted())
    }

    /// Takes back a member's messages. Each that its application had costs an attempt.
    pub fn dismiss(&mut self, member: Generation, exit: Exit, now: Now) {
        let held = self.remove_tickets(member, 0..Ticket::MAX);
        self.holders.remove(&member);
        let told = self.told.remove(&member).into_iter().flatten();
        told.for_each(|(_, missed)| self.untold += missed);
        self.has_news = true;
        let (then, error) = match exit {
            Exit::Left => (Sequel::RetryAfterMs(0), "its consumer was dropped"),
            Exit::Lost => (Sequel::Backoff, "its consumer's connection was lost"),
        };
        for (_, offered) in held {
            if exit == Exit::Lost {
                self.suspects.insert(offered.place);
            }
            match offered.is_taken {
                true => self.fail(offered, then, error, now),
                false => self.put_back(offered),
            }
        }
        self.expire(now);
    }

    /// Ends the leases, handovers, backoffs and delays whose time has come.
    pub fn expire(&mut self, now: Now) {
        let mut overdue = Vec::new();
        while let Some(&(_, member, ticket)) = self.leases.first().filter(|l| l.0 <= now.instant) {
            self.leases.pop_first();
            overdue.push((member, ticket));
        }
        overdue.sort_unstable();
        for tickets in overdue.chunk_by(|a, b| a.0 == b.0) {
            let mut withdrawal = Withdrawal::new(tickets[0].0);
            for &(member, ticket) in tickets {
                for (_, offered) in self.remove_tickets(member, ticket..ticket + 1) {
                    withdrawal.tickets.push(ticket);
                    withdrawal.stopped_keys.insert(offered.hash);
                    self.fail(offered, Sequel::RetryAfterMs(0), "its lease ran out", now);
                }
            }
            self.finish(withdrawal);
        }

        while let Some((_, member)) = self.handovers.pop_front_if(|(at, _)| *at <= now.instant) {
            let Some(holder) = self.holders.get(&member) else { continue };
            let hashes = holder.tickets.iter().map(|(_, offered)| offered.hash);
            let stopped_keys =
                hashes.filter(|hash| !holder.cursors.hashes().contains(*hash)).collect();
            self.finish(Withdrawal { stopped_keys, ..Withdrawal::new(member) });
        }
        self.has_news |= self.retries.expire(now.instant);
        for (log, offsets) in self.delays.take_due(now.unix_ms) {
            self.make_ready(log, offsets);
        }
    }

    /// Readies the due retries with these hashes.
    pub(super) fn start_retries(&mut self, hashes: &HashRanges) {
        for (hash, place) in self.retries.take_due(hashes) {
            match self.keys {
                Some(_) => self.unblock(hash),
                None => drop(self.ready.insert(place)),
            }
        }
    }

    /// Takes back every message in flight, at no cost.
    pub(super) fn recall_all(&mut self) {
        for member in self.holders.keys().copied().collect::<Vec<_>>() {
            self.withdraw(0..Ticket::MAX, &mut Withdrawal::new(member));
        }
    }

    pub(super) fn back_off(&mut self, place: Place, hash: u32, until: Instant) {
        self.retries.add(place, hash, until);
        if let Some(keys) = &mut self.keys {
            keys.block(hash);
            keys.put_back(hash, place);
        }
    }

    pub(super) fn doom(&mut self, place: Place, hash: u32, error: &str) {
        let (attempts, error) = (self.stored.attempts.count(place), brief(error).to_owned());
        self.doomed.insert(place, Doomed { hash, attempts, error });
        self.block(hash);
    }

    /// Starts the leases of these tickets afresh, and counts the attempt of each that was not yet
    /// taken. Returns those that the member has.
    fn renew(&mut self, member: Generation, range: Range<Ticket>, now: Now) -> Vec<Ticket> {
        let Some(holder) = self.holders.get_mut(&member) else { return Vec::new() };
        let lease_ends = holder.lease.map(|lease| now.instant + lease);
        let renew = |(ticket, offered): (Ticket, &mut Offered)| {
            if !std::mem::replace(&mut offered.is_taken, true) {
                let count = self.stored.attempts.count(offered.place).saturating_add(1);
                let attempt = Attempt { hash: offered.hash, count, retry_at_ms: None };
                self.stored.attempts.set(offered.place, attempt);
            }
            if let Some(old) = std::mem::replace(&mut offered.lease_ends, lease_ends) {
                self.leases.remove(&(old, member, ticket));
            }
            self.leases.extend(lease_ends.map(|at| (at, member, ticket)));
            ticket
        };
        holder.tickets.within(range).map(renew).collect()
    }

    /// The caller lands each message, once it has been put where its key's next cannot pass it.
    fn remove_tickets(
        &mut self,
        member: Generation,
        range: Range<Ticket>,
    ) -> Vec<(Ticket, Offered)> {
        let Some(holder) = self.holders.get_mut(&member) else { return Vec::new() };
        let removed = holder.tickets.remove(range);
        self.in_flight -= removed.len();
        for (ticket, offered) in &removed {
            offered.lease_ends.map(|at| self.leases.remove(&(at, member, *ticket)));
        }
        removed
    }

    #[inline]
    fn land(&mut self, hash: u32) {
        if let Some(turn) = self.keys.as_mut().map(|keys| keys.land(hash)) {
            self.take_turn(hash, turn);
        }
    }

    fn fail(&mut self, Offered { place, hash, .. }: Offered, then: Sequel, error: &str, now: Now) {
        let (rules, count) = (self.rules(), self.stored.attempts.count(place));
        let wait = match then {
            Sequel::Backoff => Some(rules.backoff(count, self.jitter.f64())),
            Sequel::RetryAfterMs(ms) => Some(Duration::from_millis(ms).min(LONGEST_WAIT)),
            Sequel::DeadLetter => None,
        };
        match wait.filter(|_| !rules.is_exhausted(count)) {
            Some(wait) => {
                let retry_at_ms = Some(now.unix_ms + millis(wait));
                self.stored.attempts.set(place, Attempt { hash, count, retry_at_ms });
                self.back_off(place, hash, now.instant + wait);
            }
            None => self.doom(place, hash, error),
        }
        self.land(hash);
    }

    /// Makes a message due again, at no cost.
    fn put_back(&mut self, Offered { place, hash, is_taken, .. }: Offered) {
        if is_taken {
            let count = self.stored.attempts.count(place).saturating_sub(1);
            self.stored.attempts.set(place, Attempt { hash, count, retry_at_ms: Some(0) });
        }
        match &mut self.keys {
            Some(keys) => keys.put_back(hash, place),
            None => drop(self.ready.insert(place)),
        }
        self.land(hash);
    }

    /// Returns those of the tickets that the member had.
    fn withdraw(&mut self, range: Range<Ticket>, withdrawal: &mut Withdrawal) -> Vec<Ticket> {
        withdrawal.tickets.push_range(range.clone());
        let removed = self.remove_tickets(withdrawal.member, range).into_iter();
        let put_back = |(ticket, offered): (Ticket, Offered)| {
            withdrawal.stopped_keys.insert(offered.hash);
            self.put_back(offered);
            ticket
        };
        removed.map(put_back).collect()
    }

    /// Takes back the buffered messages of the stopped keys, and tells the member.
    fn finish(&mut self, mut withdrawal: Withdrawal) {
        if let Some((keys, holder)) = self.keys.as_ref().zip(self.holders.get(&withdrawal.member))
            && withdrawal.stopped_keys.iter().any(|hash| keys.is_in_flight(*hash))
        {
            let follows = |(_, offered): &(Ticket, &Offered)| {
                !offered.is_taken && withdrawal.stopped_keys.contains(&offered.hash)
            };
            let followers: Vec<_> = holder.tickets.iter().filter(follows).map(|(t, _)| t).collect();
            for ticket in followers {
                self.withdraw(ticket..ticket + 1, &mut withdrawal);
            }
            for &hash in &withdrawal.stopped_keys {
                if self.holders[&withdrawal.member].cursors.hashes().contains(hash)
                    && let Some(turn) = self.keys.as_ref().map(|keys| keys.resume(hash))
                {
                    self.take_turn(hash, turn);
                }
            }
        }
        if !withdrawal.tickets.is_empty() {
            self.withdrawn.push((withdrawal.member, withdrawal.tickets.sorted()));
        }
    }
}

/// Adds the tickets of `range` that are not among the rising `found`.
fn note_missing(
    range: Range<Ticket>,
    found: impl IntoIterator<Item = Ticket>,
    missing: &mut Tickets,
) {
    let mut next = range.start;
    for ticket in found {
        missing.push_range(next..ticket);
        next = ticket + 1;
    }
    missing.push_range(next..range.end);
}
