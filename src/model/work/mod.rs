//! Queue and keyed subscriptions: messages that are settled one by one.
//!
//! The subscription's floors say how far the log has been scanned, and the unacknowledged messages
//! behind them are the exceptions. Each of those is ready, in flight, in backoff, delayed, waiting
//! for its key, or doomed. Only places are kept; a message is read again whenever it is due.

mod attempts;
mod delays;
mod holder;
mod in_flight;
mod keys;
mod missed;
mod offer;
mod places;
mod retries;
mod settle;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

pub use self::attempts::AttemptPage;
use self::attempts::Attempts;
use self::delays::Delays;
use self::holder::Holder;
use self::keys::Keys;
pub use self::missed::Missed;
use self::missed::Told;
pub use self::offer::{Fetched, Offer, WorkRead};
use self::places::PAGE_SIZE;
pub use self::places::{Log, PagedPlaces, Place, Places, Runs};
use self::retries::Retries;
pub use self::settle::Exit;
use super::cursors::Cursors;
use super::ids::{Generation, MessageId, SegmentId};
use super::info::{WorkInfo, WorkLimit};
use super::ledger::Ledger;
use super::progress::Floors;
use super::ranges::HashRanges;
use super::retry::{LONGEST_WAIT, RetryRules};
use super::settlement::{Terms, Ticket, Tickets};

/// The wall clock can jump, so a far delivery time is looked at again.
const LONGEST_DELAY_SLEEP: Duration = Duration::from_secs(1);

/// Leases and backoffs run on the steady clock. Delivery times and stored times need the wall's.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub unix_ms: u64,
}

/// Reaching one pauses delivery, and forgets nothing.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub in_flight: usize,
    pub retrying: usize,
    pub unacked: u64,
    pub delay_runs: usize,
}

pub const LIMITS: Limits =
    Limits { in_flight: 200_000, retrying: 100_000, unacked: 16_000_000, delay_runs: 4_000_000 };

/// The stored part of a subscription's work.
#[derive(Debug, Default)]
pub struct StoredWork {
    /// `None` until the first member joins.
    pub rules: Option<RetryRules>,
    pub unacked: PagedPlaces,
    pub attempts: Attempts,
    pub parked: BTreeSet<u32>,
    /// What no application is known to have heard of.
    pub missed: Missed,
}

/// One change to [`StoredWork`].
#[derive(Clone, Debug)]
pub enum WorkChange {
    Rules(RetryRules),
    Unacked(Place, Runs),
    Attempts(Place, AttemptPage),
    Park(u32),
    UnparkAll,
    Missed(Missed),
}

/// A message that has had its last attempt, and is not yet copied to the dead letters.
#[derive(Clone, Debug)]
pub struct Doomed {
    pub hash: u32,
    pub attempts: u32,
    pub error: String,
}

#[derive(Debug)]
pub struct Work {
    limits: Limits,
    stored: StoredWork,
    unsaved: Vec<WorkChange>,
    /// `None` on a queue subscription.
    keys: Option<Keys>,
    /// On a queue subscription: the place that all members read from.
    cursors: Cursors,
    holders: BTreeMap<Generation, Holder>,
    in_flight: usize,
    ready: Places,
    /// The most that one offer takes of a queue's newest messages, so that all members get some.
    fair_part: usize,
    /// Rises when ready messages may have come ahead of a read in progress.
    epoch: u64,
    leases: BTreeSet<(Instant, Generation, Ticket)>,
    /// When members lose what they have buffered and not given back of their former shares.
    handovers: VecDeque<(Instant, Generation)>,
    retries: Retries,
    delays: Delays,
    doomed: BTreeMap<Place, Doomed>,
    suspects: Places,
    /// The part of the stored gap that no present member was told.
    untold: Missed,
    /// Only for the members that have any.
    told: BTreeMap<Generation, Told>,
    has_news: bool,
    /// Whether a limit may have kept a member from scanning.
    was_at_scan_limit: bool,
    withdrawn: Vec<(Generation, Tickets)>,
    jitter: fastrand::Rng,
}

impl StoredWork {
    /// The first unacknowledged offset behind a segment's floors.
    pub fn first_unacked(&self, segment: SegmentId) -> Option<u64> {
        self.unacked.places().within(Log::Segment(segment), 0..u64::MAX).next()
    }

    /// The first offset of a segment that the subscription needs.
    pub fn held_from(&self, segment: SegmentId, floors: &Floors) -> u64 {
        floors.lowest().min(self.first_unacked(segment).unwrap_or(u64::MAX))
    }
}

impl Work {
    pub fn new(
        is_keyed: bool,
        stored: StoredWork,
        limits: Limits,
        ledger: &Ledger,
        now: Now,
    ) -> Self {
        let mut work = Self {
            limits,
            ready: stored.unacked.places().clone(),
            untold: stored.missed,
            told: BTreeMap::new(),
            stored,
            unsaved: Vec::new(),
            keys: is_keyed.then(Keys::default),
            cursors: Cursors::default(),
            holders: BTreeMap::new(),
            in_flight: 0,
            fair_part: usize::MAX,
            epoch: 0,
            leases: BTreeSet::new(),
            handovers: VecDeque::new(),
            retries: Retries::default(),
            delays: Delays::default(),
            doomed: BTreeMap::new(),
            suspects: Places::default(),
            has_news: false,
            was_at_scan_limit: false,
            withdrawn: Vec::new(),
            jitter: fastrand::Rng::with_seed(now.unix_ms),
        };
        if !is_keyed {
            work.cursors.gain(&(0..=u32::MAX).into(), ledger);
        }
        work.stored.parked.clone().into_iter().for_each(|hash| work.block(hash));
        for (place, attempt) in work.stored.attempts.all() {
            work.ready.remove(place);
            let wait = match attempt.retry_at_ms {
                Some(at_ms) => Duration::from_millis(at_ms.saturating_sub(now.unix_ms)),
                None if work.rules().is_exhausted(attempt.count) => {
                    work.doom(place, attempt.hash, "the server restarted during its last attempt");
                    continue;
                }
                None => {
                    work.suspects.insert(place);
                    Duration::ZERO
                }
            };
            work.back_off(place, attempt.hash, now.instant + wait.min(LONGEST_WAIT));
        }
        work.expire(now);
        work
    }

    pub fn is_keyed(&self) -> bool {
        self.keys.is_some()
    }

    /// A reconnect leaves the rules alone, so that it cannot undo a newer member's.
    pub fn admit(&mut self, member: Generation, terms: &Terms, is_reconnect: bool) {
        let rules = match self.stored.rules {
            Some(rules) if is_reconnect => rules,
            Some(rules) => rules.changed(terms.retry),
            None => RetryRules::default().changed(terms.retry_if_new).changed(terms.retry),
        };
        if self.stored.rules.replace(rules) != Some(rules) {
            self.unsaved.push(WorkChange::Rules(rules));
        }
        let is_alone = self.holders.is_empty();
        if let Some(keys) = &mut self.keys {
            keys.are_overlapped = terms.overlap_keys || keys.are_overlapped && !is_alone;
        }
        self.holders.entry(member).or_default().lease = terms.lease_ms.map(Duration::from_millis);
    }

    /// Gives a member of a keyed subscription its share.
    pub fn set_share(
        &mut self,
        member: Generation,
        share: &HashRanges,
        deadline: Instant,
        ledger: &Ledger,
    ) {
        let Some(holder) = self.holders.get_mut(&member).filter(|h| h.cursors.hashes() != share)
        else {
            return;
        };
        let (gained, lost) =
            (share.without(holder.cursors.hashes()), holder.cursors.hashes().without(share));
        if !lost.is_empty() {
            holder.cursors.lose(&lost, ledger);
            self.handovers.extend((!holder.tickets.is_empty()).then_some((deadline, member)));
        }
        if !gained.is_empty() {
            holder.cursors.gain(&gained, ledger);
            self.ready.page_heads().for_each(|place| holder.look_at(place));
        }
        self.epoch += 1;
    }

    pub fn follow_layout(&mut self, first_new: SegmentId, ledger: &Ledger) {
        let own = self.holders.values_mut().map(|holder| &mut holder.cursors);
        own.chain([&mut self.cursors]).for_each(|cursors| cursors.follow_layout(first_new, ledger));
    }

    /// Starts again from the ledger's floors, after a seek. Redriven dead letters stay due, since
    /// no segment has them. Members must be given their shares again.
    pub fn rewind(&mut self, ledger: &Ledger, now: Now) {
        self.recall_all();
        self.unpark();
        let mut stored = std::mem::take(&mut self.stored);
        stored.unacked.keep_only_dead_letters();
        stored.attempts.keep_only_dead_letters();
        stored.missed = Missed::default();
        let rewound = Self::new(self.is_keyed(), stored, self.limits, ledger, now);
        let old = std::mem::replace(self, rewound);
        (self.unsaved, self.epoch, self.withdrawn) = (old.unsaved, old.epoch + 1, old.withdrawn);
        if let Some((keys, old)) = self.keys.as_mut().zip(old.keys) {
            keys.are_overlapped = old.are_overlapped;
        }
        for (member, old) in old.holders {
            let holder = self.holders.entry(member).or_default();
            (holder.lease, holder.next_ticket) = (old.lease, old.next_ticket);
            let mut all = Tickets::default();
            all.push_range(0..old.next_ticket);
            self.withdrawn.push((member, all));
        }
    }

    /// Delivers these dead letters again, ahead of their keys' other messages.
    pub fn redrive(&mut self, letters: Range<u64>) {
        self.stored.unacked.insert_range(Log::DeadLetters, letters.clone());
        self.make_ready(Log::DeadLetters, letters);
        self.epoch += 1;
        self.unpark();
    }

    /// Lets every parked key move on.
    pub fn unpark(&mut self) {
        let parked = std::mem::take(&mut self.stored.parked);
        self.unsaved.extend((!parked.is_empty()).then_some(WorkChange::UnparkAll));
        parked.into_iter().for_each(|hash| self.unblock(hash));
    }

    pub fn has_redriven(&self) -> bool {
        self.stored.unacked.places().first().is_some_and(|first| first.log == Log::DeadLetters)
    }

    pub fn doomed(&self) -> &BTreeMap<Place, Doomed> {
        &self.doomed
    }

    /// Acknowledges a doomed message. Its copy must go in the same commit as that.
    pub fn bury(&mut self, place: Place) {
        let Some(doomed) = self.doomed.remove(&place) else { return };
        self.forget(place, 1);
        if self.is_keyed() && self.rules().park && self.stored.parked.insert(doomed.hash) {
            self.unsaved.push(WorkChange::Park(doomed.hash));
        } else {
            self.unblock(doomed.hash);
        }
    }

    /// When [`Self::expire`] next has something to do.
    pub fn next_deadline(&self, now: Now) -> Option<Instant> {
        if self.holders.is_empty() {
            return None;
        }
        let delay = self.delays.next_due_ms().map(|due_ms| due_ms.saturating_sub(now.unix_ms));
        let deadlines = [
            self.leases.first().map(|lease| lease.0),
            self.handovers.front().map(|handover| handover.0),
            self.retries.next().map(|(until, _)| until),
            delay.map(|ms| now.instant + Duration::from_millis(ms).min(LONGEST_DELAY_SLEEP)),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// See [`Group::take_news`](super::group::Group::take_news).
    pub fn take_news(&mut self) -> bool {
        let is_released = self.was_at_scan_limit && self.limit_on_scans().is_none();
        self.was_at_scan_limit &= !is_released;
        std::mem::take(&mut self.has_news) || is_released
    }

    /// Whether one member's having nothing to read shows that none has.
    pub fn is_alike_for_all(&self) -> bool {
        !self.is_keyed() || self.limit_on_offers().is_some()
    }

    /// The tickets that members no longer have, and must be told of.
    pub fn take_withdrawn(&mut self) -> Vec<(Generation, Tickets)> {
        std::mem::take(&mut self.withdrawn)
    }

    pub fn take_unsaved(&mut self) -> Vec<WorkChange> {
        let StoredWork { unacked, attempts, .. } = &mut self.stored;
        let unacked =
            unacked.take_unsaved().into_iter().map(|(at, runs)| WorkChange::Unacked(at, runs));
        let attempts =
            attempts.take_unsaved().into_iter().map(|(at, page)| WorkChange::Attempts(at, page));
        self.unsaved.drain(..).chain(unacked).chain(attempts).collect()
    }

    pub fn into_stored(self) -> StoredWork {
        self.stored
    }

    pub fn stored(&self) -> &StoredWork {
        &self.stored
    }

    /// How many unacknowledged messages lie behind the floors of `log`, from `start` on.
    pub fn count_unacked(&self, log: Log, start: u64) -> u64 {
        self.stored.unacked.places().count(log, start)
    }

    pub fn in_flight_at(&self, member: Generation) -> u64 {
        self.holders.get(&member).map_or(0, |holder| holder.tickets.len() as u64)
    }

    pub fn describe(&self, dead_letters: u64, now: Now) -> WorkInfo {
        let until = |at: Instant| at.saturating_duration_since(now.instant).as_millis() as u64;
        let (retrying, waiting) =
            (self.retries.len() as u64, self.keys.as_ref().map(Keys::waiting));
        WorkInfo {
            retry: self.rules(),
            in_flight: self.in_flight as u64,
            retrying,
            next_retry_ms: self.retries.next().map(|backoff| until(backoff.0)),
            delayed: self.delays.messages(),
            waiting_behind_keys: waiting.unwrap_or(0).saturating_sub(retrying),
            parked_keys: self.stored.parked.len() as u64,
            dead_letters,
            at_limit: self.limit_on_offers().or(self.limit_on_scans()),
        }
    }

    /// The message whose backoff ends first, unless it is a redriven one.
    pub fn next_retry(&self) -> Option<MessageId> {
        match self.retries.next()?.1 {
            Place { log: Log::Segment(segment), offset } => Some(MessageId { segment, offset }),
            Place { log: Log::DeadLetters, .. } => None,
        }
    }

    fn rules(&self) -> RetryRules {
        self.stored.rules.unwrap_or_default()
    }

    fn limit_on_offers(&self) -> Option<WorkLimit> {
        let failing = self.retries.in_backoff() + self.doomed.len() + self.stored.parked.len();
        let in_flight = (self.in_flight >= self.limits.in_flight).then_some(WorkLimit::InFlight);
        in_flight.or((failing >= self.limits.retrying).then_some(WorkLimit::Retrying))
    }

    fn limit_on_scans(&self) -> Option<WorkLimit> {
        let sparse = self.keys.as_ref().map_or(0, Keys::overhead);
        let is_full = self.stored.unacked.places().len() + sparse >= self.limits.unacked;
        let delayed = (self.delays.runs() >= self.limits.delay_runs).then_some(WorkLimit::Delayed);
        delayed.or(is_full.then_some(WorkLimit::Unacked))
    }

    /// Readies messages whose keys are not known.
    fn make_ready(&mut self, log: Log, offsets: Range<u64>) {
        if self.is_keyed() {
            let first_page = log.at(offsets.start).page(PAGE_SIZE).offset;
            for page in (first_page..offsets.end).step_by(PAGE_SIZE as usize) {
                let head = log.at(page.max(offsets.start));
                self.holders.values_mut().for_each(|holder| holder.look_at(head));
            }
        }
        self.ready.insert_range(log, offsets);
        self.has_news = true;
    }

    /// Readies the messages of a key whose turn has come.
    #[inline]
    fn take_turn(&mut self, hash: u32, places: Vec<Place>) {
        if places.is_empty() {
            return;
        }
        self.has_news = true;
        let mut owner = self.holders.values_mut().find(|h| h.cursors.hashes().contains(hash));
        for place in places {
            self.ready.insert(place);
            owner.iter_mut().for_each(|owner| owner.look_at(place));
        }
    }

    fn block(&mut self, hash: u32) {
        self.keys.iter_mut().for_each(|keys| keys.block(hash));
    }

    fn unblock(&mut self, hash: u32) {
        let turn = self.keys.as_mut().map(|keys| keys.unblock(hash));
        self.take_turn(hash, turn.unwrap_or_default());
    }

    /// These consecutive messages need no more work.
    fn forget(&mut self, Place { log, offset }: Place, count: usize) {
        let offsets = offset..offset + count as u64;
        self.stored.unacked.remove_range(log, offsets.clone());
        self.stored.attempts.remove_range(log, offsets.clone());
        self.suspects.remove_range(log, offsets);
    }
}
