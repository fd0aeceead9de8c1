//! Progress: a subscription passes only what its application settled, or was told that it missed.

use std::collections::{HashMap, HashSet};

use braidmq::SubscriptionKind;

use super::{Facts, Kind, Report, Subscription};
use crate::history::{Event, Group, Index, Keeps, Move, Number, Verdict};

pub fn check(facts: &Facts) -> Vec<Report> {
    let mut reports = Vec::new();
    for (&group, subscription) in &facts.groups {
        let mut progress = Progress { facts, group, subscription, seen: Seen::default() };
        for (at, event) in facts.all() {
            let found = progress.follow(at, event).into_iter();
            reports.extend(found.map(|(kind, detail)| Report {
                kind,
                at,
                detail: format!("on {group:?}, {detail}"),
            }));
        }
    }
    reports
}

struct Progress<'a> {
    facts: &'a Facts<'a>,
    group: Group,
    subscription: &'a Subscription,
    seen: Seen,
}

#[derive(Default)]
struct Seen {
    received: HashSet<Number>,
    /// When the application last asked to acknowledge each message.
    acked: HashMap<Number, Index>,
    condemned: HashSet<Number>,
    dead: HashSet<Number>,
}

impl Progress<'_> {
    fn follow(&mut self, at: Index, event: &Event) -> Vec<(Kind, String)> {
        match *event {
            Event::Received { group, message, .. } if group == self.group => {
                self.seen.received.insert(message);
            }
            Event::Settling { delivery, verdict } => {
                match (&self.facts.events[delivery].1, verdict) {
                    (Event::Received { group, .. }, _) if *group != self.group => {}
                    (Event::Received { message, .. }, Verdict::Ack) => {
                        _ = self.seen.acked.insert(*message, at)
                    }
                    (Event::Received { message, .. }, Verdict::DeadLetter) => {
                        _ = self.seen.condemned.insert(*message)
                    }
                    _ => {}
                }
            }
            Event::Missed { group, count }
                if group == self.group && self.keeps() != Keeps::TheNewest =>
            {
                return vec![(Kind::DeletedHeldData, format!("{count} messages were missed"))];
            }
            Event::DeadLetters { group, ref letters } if group == self.group => {
                return self.listed(at, letters);
            }
            Event::Drained { group } if group == self.group => return self.drained(at),
            _ => {}
        }
        Vec::new()
    }

    fn keeps(&self) -> Keeps {
        self.facts.topics[self.group.0]
    }

    fn listed(&mut self, at: Index, letters: &[(Number, u32)]) -> Vec<(Kind, String)> {
        let mut found = Vec::new();
        self.seen.dead.clear();
        for &(message, attempts) in letters {
            if !self.facts.was_sent(message, self.group.0) {
                found.push((Kind::Phantom, format!("dead letter #{message} was not sent there")));
            }
            if attempts < self.subscription.max_attempts && !self.seen.condemned.contains(&message)
            {
                found.push((
                    Kind::AckNobodyMade,
                    format!("#{message} is dead after {attempts} attempts"),
                ));
            }
            if !self.seen.dead.insert(message)
                && !self.subscription.may_have_moved(Move::ToEarliest, message, at)
            {
                found.push((Kind::Duplicate, format!("#{message} is two dead letters")));
            }
        }
        found
    }

    fn drained(&self, at: Index) -> Vec<(Kind, String)> {
        let moves = || self.subscription.moves.iter().filter(|moved| moved.began < at);
        let skips = moves().filter(|moved| moved.to == Move::ToLatest);
        let skipped = skips.map(|moved| moved.ended).max().unwrap_or(0);
        // Only where nothing is deleted must a rewind bring everything again.
        let replays = moves().filter(|moved| moved.to == Move::ToEarliest && moved.is_confirmed);
        let replays = replays.filter(|_| self.keeps() == Keeps::Everything);
        let replayed = replays.map(|moved| moved.began).max().unwrap_or(0);

        let is_owed = |&(stored_at, message): &(Index, Number)| {
            let is_acked = self.seen.acked.get(&message).is_some_and(|acked| *acked > replayed);
            let is_due = stored_at < at && (message > skipped || replayed > skipped);
            (is_due && !is_acked && !self.seen.dead.contains(&message)).then_some(message)
        };
        let passed: Vec<_> = self.facts.stored(self.group.0).iter().filter_map(is_owed).collect();
        if self.keeps() == Keeps::TheNewest {
            // Any seek voids the notice of what was dropped before it.
            let sought = moves().filter(|moved| moved.to != Move::Redrive);
            let sought = sought.map(|moved| moved.ended).max().unwrap_or(0);
            let lost = passed.iter().filter(|message| **message > sought).count() as u64;
            let told = self.told(at);
            let detail = format!("{lost} messages were dropped, and the consumers heard of {told}");
            return Vec::from_iter((lost > told).then_some((Kind::DeletedHeldData, detail)));
        }
        let explain = |message| match (self.seen.received.contains(&message), self.keeps()) {
            (true, _) => (Kind::AckNobodyMade, format!("#{message} was passed with no ack")),
            (_, Keeps::Everything) => (Kind::AckNobodyMade, format!("#{message} was passed over")),
            _ => (Kind::DeletedHeldData, format!("#{message} was never delivered")),
        };
        passed.into_iter().map(explain).collect()
    }

    /// What the notices add up to. Only on a stream is one part of the backlog; on the other kinds
    /// it can come after the drain, until the run ends.
    fn told(&self, drained: Index) -> u64 {
        let is_stream = self.subscription.kind == SubscriptionKind::Stream;
        let in_time = self.facts.all().take_while(|(at, _)| *at < drained || !is_stream);
        let count = |(_, event): (Index, &Event)| match *event {
            Event::Missed { group, count } if group == self.group => count,
            _ => 0,
        };
        in_time.map(count).sum()
    }
}
