//! A queue or keyed subscription, with reads that go out of date and replies that come late.

use super::*;
use crate::model::batch::{BatchBuilder, Compression};
use crate::model::cursors::Gone;
use crate::model::ids::ProducerId;
use crate::model::layout::Segment;
use crate::model::message::{Message, key_hash};
use crate::model::retry::{RetryPolicy, RetryRules};
use crate::model::settlement::{Rejection, Sequel, Settlement, Ticket};
use crate::model::work::{AttemptPage, Fetched, LIMITS, Limits, Runs, StoredWork, Work, WorkRead};

const MAX_ATTEMPTS: u32 = 3;
const TIGHT_LIMITS: Limits = Limits { in_flight: 6, retrying: 4, unacked: 100, delay_runs: 3 };

pub fn run(seed: u64, kind: SubscriptionKind) {
    let mut world = World::new(seed, kind);
    (0..500).for_each(|_| world.step());
    world.drain();
}

/// A published message, or a dead letter.
#[derive(Clone, Copy, Debug, Default)]
struct Known {
    hash: u32,
    /// Acknowledged, buried or passed by a seek; or a dead letter that is not redriven.
    is_done: bool,
    attempts: u32,
    /// When its delay ends, if it has one.
    due_ms: Option<u64>,
    retry_at_ms: u64,
}

#[derive(Default)]
struct Consumer {
    reading: Option<WorkRead>,
    /// It had nothing to read, and the group has had no news since.
    is_resting: bool,
    /// Each message, and whether the application has it.
    tickets: BTreeMap<Ticket, (Place, bool)>,
    next_ticket: Ticket,
}

#[derive(Default)]
struct Disk {
    members: BTreeMap<MemberName, MemberRecord>,
    progress: Progress,
    rules: Option<RetryRules>,
    unacked: BTreeMap<Place, Runs>,
    attempts: BTreeMap<Place, AttemptPage>,
    parked: BTreeSet<u32>,
}

impl Disk {
    fn work(&self) -> StoredWork {
        let mut work =
            StoredWork { rules: self.rules, parked: self.parked.clone(), ..StoredWork::default() };
        self.unacked.iter().for_each(|(page, runs)| work.unacked.load(*page, runs));
        self.attempts.iter().for_each(|(start, page)| work.attempts.load(*start, page));
        work
    }
}

struct World {
    random: fastrand::Rng,
    now: Now,
    limits: Limits,
    parks: bool,
    group: Group,
    /// Each batch, with its time.
    batches: BTreeMap<Place, (u64, Batch)>,
    messages: BTreeMap<Place, Known>,
    first_listed: u64,
    consumers: BTreeMap<Generation, Consumer>,
    generations: u64,
    disk: Disk,
}

impl World {
    fn new(seed: u64, kind: SubscriptionKind) -> Self {
        let (mut random, now) =
            (fastrand::Rng::with_seed(seed), Now { instant: Instant::now(), unix_ms: 1 });
        let (layout, limits) = (
            Layout::new(random.u32(1..4)).unwrap(),
            [LIMITS, LIMITS, TIGHT_LIMITS][random.usize(..3)],
        );
        let group = Group::new(TIMING, layout.into(), Progress::new(), Vec::new(), now.instant);
        let group = group.of_kind(kind, StoredWork::default(), limits, now);
        let parks = kind == SubscriptionKind::Keyed && random.bool();
        let (batches, messages, consumers, disk) = Default::default();
        Self {
            random,
            now,
            limits,
            parks,
            group,
            batches,
            messages,
            first_listed: 0,
            consumers,
            generations: 0,
            disk,
        }
    }

    fn step(&mut self) {
        let member = self.random.choice(self.consumers.keys().copied());
        match (self.random.u32(..100), member) {
            (0..8, _) => self.publish(),
            (8..10, _) => {
                let layout = reshaped(&mut self.random.fork(), self.group.layout(), |id| {
                    self.end(Log::Segment(id))
                });
                self.group.set_layout(layout, self.now.instant);
            }
            (10..14, _) => self.join(),
            (14, _) => self.crash(),
            (15..20, _) => {
                let ms = [5, 300, 40_000][self.random.usize(..3)];
                self.wait(ms);
            }
            (20, _) if self.random.bool() => self.seek(),
            (21, _) if self.random.u8(..3) == 0 => self.become_a_stream_and_back(),
            (21..25, _) => self.bury(),
            (25, _) => {
                let redrives = self.random.bool();
                self.dispose(redrives);
            }
            (26, Some(member)) => {
                drop((self.consumers.remove(&member), self.group.leave(member, self.now)))
            }
            (27, Some(member)) => {
                self.consumers.remove(&member);
                self.group.disconnect(member, self.now);
            }
            (28..60, Some(member)) => self.read(member),
            (60..97, Some(member)) => self.work_on(member),
            (97.., Some(member)) => self.reply_late(member),
            _ => {}
        }
        self.save();
    }

    fn work(&mut self) -> &mut Work {
        self.group.work_mut().unwrap()
    }

    fn end(&self, log: Log) -> u64 {
        self.messages
            .range(log.at(0)..log.at(u64::MAX))
            .next_back()
            .map_or(0, |(last, _)| last.offset + 1)
    }

    fn append(&mut self, log: Log, messages: &[Known]) {
        let (first, mut batch) = (self.end(log), BatchBuilder::default());
        for (offset, known) in (first..).zip(messages) {
            let delay = known.due_ms.map(|due_ms| Duration::from_millis(due_ms - self.now.unix_ms));
            batch.push(known.hash, &delay.into_iter().fold(Message::default(), Message::delay));
            self.messages.insert(log.at(offset), *known);
        }
        self.batches.insert(
            log.at(first),
            (self.now.unix_ms, batch.finish(ProducerId(0), 0, Compression::None)),
        );
    }

    fn publish(&mut self) {
        let new = |_| {
            let due_ms =
                (self.random.u8(..12) == 0).then(|| self.now.unix_ms + self.random.u64(1..1000));
            Known { hash: key_hash(&[self.random.u8(..12)]), due_ms, ..Known::default() }
        };
        let all: Vec<_> = (0..8).map(new).collect();
        for segment in Arc::clone(self.group.layout()).active() {
            let own: Vec<_> =
                all.iter().filter(|m| segment.hashes().contains(&m.hash)).copied().collect();
            if !own.is_empty() {
                self.append(Log::Segment(segment.id), &own);
                self.group.grew(segment.id, self.end(Log::Segment(segment.id)));
            }
        }
    }

    fn join(&mut self) {
        self.generations += 1;
        let generation = Generation(self.generations);
        let mut applicant = applicant(&mut self.random, generation, self.group.kind());
        let retry =
            RetryPolicy::new().max_attempts(MAX_ATTEMPTS).backoff(Duration::from_millis(100));
        applicant.terms.retry = retry.park(self.parks);
        self.group.join(applicant, generation, self.now).unwrap();
        self.consumers.insert(generation, Consumer::default());
    }

    fn crash(&mut self) {
        self.consumers.clear();
        let (layout, members) =
            (Arc::clone(self.group.layout()), self.disk.members.clone().into_iter().collect());
        let group = Group::new(
            TIMING,
            Arc::clone(&layout),
            self.disk.progress.clone(),
            members,
            self.now.instant,
        );
        self.group = group.of_kind(self.group.kind(), self.disk.work(), self.limits, self.now);
        for segment in &layout.segments {
            self.group.grew(segment.id, self.end(Log::Segment(segment.id)));
        }
    }

    fn wait(&mut self, ms: u64) {
        let now = Now {
            instant: self.now.instant + Duration::from_millis(ms),
            unix_ms: self.now.unix_ms + ms,
        };
        self.now = now;
        self.group.expire(now.instant);
        self.work().expire(now);
    }

    /// To the earliest message or the latest.
    fn seek(&mut self) {
        for (place, is_taken) in self.consumers.values().flat_map(|c| c.tickets.values()) {
            self.messages.get_mut(place).unwrap().attempts -= u32::from(*is_taken);
        }
        let is_latest = self.random.bool();
        for (_, known) in self.messages.range_mut(Log::Segment(0).at(0)..) {
            *known = Known { is_done: is_latest, attempts: 0, retry_at_ms: 0, ..*known };
        }
        let floors = |segment: &Segment| {
            let offset = if is_latest { self.end(Log::Segment(segment.id)) } else { 0 };
            (segment.id, Floors::level(&segment.hashes().into(), offset))
        };
        self.disk.progress = self.group.layout().segments.iter().map(floors).collect();
        self.disk.unacked.retain(|page, _| page.log == Log::DeadLetters);
        self.disk.attempts.retain(|page, _| page.log == Log::DeadLetters);
        self.group.seek(self.disk.progress.clone(), self.now);
    }

    fn become_a_stream_and_back(&mut self) {
        let (kind, stream) = (self.group.kind(), SubscriptionKind::Stream);
        let has_letters = self.end(Log::DeadLetters) > 0 || !self.work().doomed().is_empty();
        if has_letters || !self.group.can_become(stream, LIMITS) {
            return;
        }
        self.crash();
        self.group.change_kind(stream, self.limits, self.now);
        for (place, known) in &mut self.messages {
            let Log::Segment(segment) = place.log else { continue };
            let is_passed = place.offset < self.group.progress()[&segment].get(known.hash);
            assert_eq!(
                is_passed || self.group.ledger.acked_ahead.places().contains(*place),
                known.is_done
            );
            (known.attempts, known.retry_at_ms) = (0, 0);
        }
        assert!(
            self.group.can_become(kind, LIMITS)
                && self.group.change_kind(kind, self.limits, self.now)
        );
        (self.disk.unacked, self.disk.attempts) = Default::default();
    }

    fn bury(&mut self) {
        for (place, doomed) in self.work().doomed().clone() {
            let known = self.messages.get_mut(&place).unwrap();
            assert_eq!((doomed.attempts, known.is_done), (known.attempts, false), "{place:?}");
            known.is_done = true;
            self.append(
                Log::DeadLetters,
                &[Known { hash: doomed.hash, is_done: true, ..Known::default() }],
            );
            self.work().bury(place);
        }
    }

    fn dispose(&mut self, redrives: bool) {
        let listed = self.first_listed..self.end(Log::DeadLetters);
        self.first_listed = listed.end;
        if !redrives {
            return self.work().unpark();
        }
        for offset in listed.clone() {
            self.messages.get_mut(&Log::DeadLetters.at(offset)).unwrap().is_done = false;
        }
        self.work().redrive(listed);
    }

    /// Starts a read, or finishes one that may be out of date by now.
    fn read(&mut self, member: Generation) {
        let Some(read) = self.consumers.get_mut(&member).unwrap().reading.take() else {
            let reading = self.group.next_work_read(member);
            let is_resting = reading.is_none() && !self.work().is_alike_for_all();
            self.consumers
                .entry(member)
                .and_modify(|c| (c.reading, c.is_resting) = (reading, is_resting));
            return;
        };
        let (log, first) =
            (read.place.log, *self.batches.range(..=read.place).next_back().unwrap().0);
        let stored = self.batches.range(first..log.at(u64::MAX)).take(self.random.usize(1..4));
        let batches: Vec<_> = stored
            .map(|(at, (time_ms, batch))| Fetched { offset: at.offset, time_ms: *time_ms, batch })
            .collect();
        let room = self.random.usize(1..10);
        let Some(offer) =
            self.group.offer(member, (read, Gone::default(), &batches), room, self.now).unwrap()
        else {
            return;
        };
        let mut places = Vec::new();
        for picked in offer.batches {
            let Fetched { offset, batch, .. } = batches[picked.index];
            let indexes = picked.messages.unwrap_or_else(|| (0..batch.count()).collect());
            places.extend(indexes.into_iter().map(|index| log.at(offset + u64::from(index))));
        }
        assert!(
            offer.missed.messages == 0
                && places.len() <= room
                && offer.tickets.clone().count() == places.len()
        );
        for (ticket, place) in offer.tickets.zip(places) {
            let attempts =
                offer.repeats.iter().find(|r| r.ticket == ticket).map_or(0, |r| r.attempts);
            self.check_offer(member, place, attempts);
            let consumer = self.consumers.get_mut(&member).unwrap();
            assert_eq!(std::mem::replace(&mut consumer.next_ticket, ticket + 1), ticket);
            consumer.tickets.insert(ticket, (place, false));
        }
    }

    fn check_offer(&self, member: Generation, place: Place, attempts: u32) {
        let holder = |place| {
            let has = |consumer: &Consumer| consumer.tickets.values().any(|(own, _)| *own == place);
            self.consumers.iter().find(|(_, consumer)| has(consumer)).map(|(holder, _)| *holder)
        };
        let known = self.messages[&place];
        assert!(!known.is_done && holder(place).is_none(), "{place:?} came twice");
        assert!(
            known.due_ms.unwrap_or(0).max(known.retry_at_ms) <= self.now.unix_ms,
            "{place:?} came early"
        );
        assert!(
            attempts == known.attempts && attempts < MAX_ATTEMPTS,
            "{place:?} after {attempts}: {known:?}"
        );
        if self.group.kind() != SubscriptionKind::Keyed {
            return;
        }
        assert!(!self.disk.parked.contains(&known.hash), "{place:?} is parked");
        for (&other, sibling) in
            self.messages.iter().filter(|(_, m)| m.hash == known.hash && !m.is_done)
        {
            let goes_first = other < place && sibling.due_ms.is_none();
            match holder(other) {
                Some(holder) => assert_eq!(holder, member, "{other:?} is in flight with {place:?}"),
                None => assert!(!goes_first, "{place:?} overtook {other:?}"),
            }
        }
    }

    /// Takes one of the member's messages, or settles it.
    fn work_on(&mut self, member: Generation) {
        let tickets = &mut self.consumers.get_mut(&member).unwrap().tickets;
        let Some((&ticket, (place, is_taken))) = self.random.choice(tickets.iter_mut()) else {
            return;
        };
        let (known, mut settlement) =
            (self.messages.get_mut(place).unwrap(), Settlement::default());
        let mut reject =
            |then| settlement.reject.push(Rejection { ticket, error: String::new(), then });
        match (self.random.u8(..20), *is_taken) {
            (0, _) => {
                known.attempts -= u32::from(*is_taken);
                settlement.give_back.push(ticket);
            }
            (_, false) => {
                (*is_taken, known.attempts) = (true, known.attempts + 1);
                settlement.take.push(ticket);
            }
            (1, true) => reject(Sequel::DeadLetter),
            (2..6, true) => {
                known.retry_at_ms = self.now.unix_ms + 80;
                reject(Sequel::Backoff);
            }
            (6, true) => settlement.extend.push(ticket),
            (_, true) => {
                known.is_done = true;
                tickets.remove(&ticket);
                settlement.ack.push(ticket);
            }
        }
        let now = self.now;
        assert!(self.work().settle(member, settlement, now).unwrap().is_empty());
    }

    fn reply_late(&mut self, member: Generation) {
        let Consumer { tickets, next_ticket, .. } = &self.consumers[&member];
        let gone: Vec<_> =
            (0..*next_ticket).filter(|ticket| !tickets.contains_key(ticket)).collect();
        let Some(ticket) = self.random.choice(gone) else { return };
        let (mut settlement, now) = (Settlement::default(), self.now);
        match self.random.bool() {
            true => settlement.ack.push(ticket),
            false => settlement.reject.push(Rejection {
                ticket,
                error: String::new(),
                then: Sequel::DeadLetter,
            }),
        }
        assert!(self.work().settle(member, settlement, now).unwrap().contains(ticket));
    }

    /// Does the coordinator's part. Now and then, checks that the disk covers exactly what is done.
    fn save(&mut self) {
        self.group.balance(self.now.instant);
        for (member, _) in
            self.group.take_notices().into_iter().filter(|(_, n)| *n == Notice::Replaced)
        {
            self.consumers.remove(&member);
        }
        for (member, gone) in self.work().take_withdrawn() {
            self.consumers
                .entry(member)
                .and_modify(|c| c.tickets.retain(|ticket, _| !gone.contains(*ticket)));
        }
        let has_news = self.group.take_news();
        for (member, consumer) in &mut self.consumers {
            consumer.is_resting &= !has_news;
            let sleeps_on = consumer.is_resting && self.group.next_work_read(*member).is_some();
            assert!(!sleeps_on, "{member:?} would sleep on");
        }
        let (Unsaved { members, progress, work, .. }, disk) =
            (self.group.take_unsaved(), &mut self.disk);
        disk.progress.extend(progress);
        for (name, record) in members {
            disk.members.remove(&name);
            disk.members.extend(record.map(|record| (name, record)));
        }
        for change in work {
            match change {
                WorkChange::Rules(rules) => disk.rules = Some(rules),
                WorkChange::Missed(missed) => panic!("nothing is deleted, yet {missed:?}"),
                WorkChange::Unacked(page, runs) => drop(disk.unacked.insert(page, runs)),
                WorkChange::Attempts(start, page) => drop(disk.attempts.insert(start, page)),
                WorkChange::Park(hash) => drop(disk.parked.insert(hash)),
                WorkChange::UnparkAll => disk.parked.clear(),
            }
        }
        if self.random.u8(..8) > 0 {
            return;
        }
        let stored = disk.work();
        for (place, known) in &self.messages {
            let is_scanned = match place.log {
                Log::Segment(id) => {
                    disk.progress.get(&id).is_some_and(|f| place.offset < f.get(known.hash))
                }
                Log::DeadLetters => true,
            };
            assert_eq!(
                is_scanned && !stored.unacked.places().contains(*place),
                known.is_done,
                "{place:?}"
            );
        }
    }

    /// The connected members finish everything, whatever limit was reached.
    fn drain(&mut self) {
        self.join();
        self.save();
        self.wait(TIMING.grace_period.as_millis() as u64);
        for _ in 0..5_000 {
            self.bury();
            self.dispose(false);
            self.wait(50);
            self.save();
            if self.messages.values().all(|known| known.is_done) {
                return assert_eq!(
                    self.work().describe(0, Now { instant: Instant::now(), unix_ms: 0 }).in_flight,
                    0
                );
            }
            for member in self.consumers.keys().copied().collect::<Vec<_>>() {
                self.read(member);
                for _ in 0..4 {
                    self.work_on(member);
                    self.save();
                }
            }
        }
        panic!("the group stalled");
    }
}
