//! Deliveries: in their key's order, at one member at a time, and never after their ack.
//!
//! A delivery counts as current from its receipt to a settlement that the server then confirmed.

use std::collections::{HashMap, HashSet};

use braidmq::SubscriptionKind;

use super::{Delivery, Facts, Kind, Report, Subscription};
use crate::history::{Event, Group, Index, Keeps, Move, Number, Topic, Verdict};

pub fn check(facts: &Facts) -> Vec<Report> {
    let mut reports = Vec::new();
    for (group, subscription) in &facts.groups {
        let rules = Rules { facts, subscription, dead: Dead::gather(facts, *group) };
        let mut report = |kind, delivery: &Delivery, detail: String| {
            let detail = format!("on {group:?}, #{} {detail}", delivery.message);
            reports.push(Report { kind, at: delivery.received, detail });
        };
        rules.one_holder(&mut report);
        rules.key_order(&mut report);
        rules.first_receipts(group.0, &mut report);
        rules.no_return(&mut report);
        rules.not_early(&mut report);
    }
    reports
}

/// The messages that may have been dead letters.
#[derive(Default)]
struct Dead {
    listed: HashSet<Number>,
    all_before: Index,
}

impl Dead {
    fn gather(facts: &Facts, own: Group) -> Self {
        let mut dead = Self::default();
        for (at, event) in facts.all() {
            match event {
                Event::DeadLetters { group, letters } if *group == own => {
                    dead.listed.extend(letters.iter().map(|(message, _)| message));
                }
                Event::RedroveUnseen { group } if *group == own => dead.all_before = at,
                _ => {}
            }
        }
        dead
    }

    fn may_include(&self, message: Number) -> bool {
        message < self.all_before || self.listed.contains(&message)
    }
}

struct Rules<'a> {
    facts: &'a Facts<'a>,
    subscription: &'a Subscription,
    dead: Dead,
}

type Reporter<'a> = &'a mut dyn FnMut(Kind, &Delivery, String);

impl Rules<'_> {
    /// Each with the event until which it was current.
    fn current(&self) -> impl Iterator<Item = (&Delivery, Index)> {
        let confirmed = self.subscription.deliveries.iter().filter(|d| d.settled.is_some());
        confirmed.filter_map(|delivery| Some((delivery, delivery.settling?.0)))
    }

    fn is_stream(&self) -> bool {
        self.subscription.kind == SubscriptionKind::Stream
    }

    fn may_be_redriven(&self, delivery: &Delivery) -> bool {
        self.dead.may_include(delivery.message)
            && self.subscription.may_have_moved(Move::Redrive, delivery.message, delivery.received)
    }

    fn one_holder(&self, report: Reporter) {
        let mut holders: HashMap<Result<u32, Number>, (&Delivery, Index)> = HashMap::new();
        for (delivery, until) in self.current() {
            let key = self.facts.messages[&delivery.message].key;
            let key = key.filter(|_| self.subscription.kind != SubscriptionKind::Queue);
            // A seek can put a message in the log's line while its dead letter is redriven.
            if key.is_none() && self.may_be_redriven(delivery) {
                continue;
            }
            let holder = holders.entry(key.ok_or(delivery.message)).or_insert((delivery, 0));
            let may_share = self.is_stream() && holder.0.consumer == delivery.consumer;
            if delivery.received < holder.1 && !may_share {
                let detail = format!("came while delivery #{} was in hand", holder.0.received);
                report(Kind::InFlightTwice, delivery, detail);
            }
            if until > holder.1 {
                *holder = (delivery, until);
            }
        }
    }

    /// The producer and key among whose messages the delivery must keep its place, if any.
    fn lane(&self, delivery: &Delivery) -> Option<(Index, u32)> {
        let sent = &self.facts.messages[&delivery.message];
        let is_exempt = self.subscription.kind == SubscriptionKind::Queue
            || sent.delay.is_some() && !self.is_stream()
            || self.may_be_redriven(delivery);
        sent.lane().filter(|_| !is_exempt)
    }

    /// A client that reports no places confirms no settlements either, so it may not be current.
    /// Even so, a key's messages must first appear in order, unless one can be passed over.
    fn first_receipts(&self, topic: Topic, report: Reporter) {
        if self.facts.topics[topic] == Keeps::TheNewest || !self.subscription.moves.is_empty() {
            return;
        }
        let (mut seen, mut latest) = (HashSet::new(), HashMap::new());
        for delivery in self.subscription.deliveries.iter().filter(|d| seen.insert(d.message)) {
            let is_placeless = matches!(
                self.facts.events[delivery.received].1,
                Event::Received { place: None, .. }
            );
            let before = self.lane(delivery).and_then(|lane| latest.insert(lane, delivery.message));
            if let Some(later) = before.filter(|before| is_placeless && *before > delivery.message)
            {
                report(Kind::KeyOrder, delivery, format!("first came after #{later}"));
            }
        }
    }

    fn key_order(&self, report: Reporter) {
        let mut latest = HashMap::new();
        for (delivery, until) in self.current() {
            let Some(lane) = self.lane(delivery) else { continue };
            if let Some((later, since)) = latest.insert(lane, (delivery.message, until))
                && later > delivery.message
                && !self.subscription.may_have_moved(Move::ToEarliest, since, delivery.received)
            {
                report(Kind::KeyOrder, delivery, format!("came after #{later}"));
            }
        }
    }

    fn no_return(&self, report: Reporter) {
        let mut finished: HashMap<Number, (Index, Verdict, Index)> = HashMap::new();
        for delivery in &self.subscription.deliveries {
            let may_have =
                |to, after| self.subscription.may_have_moved(to, after, delivery.received);
            if let Some(&(asked, verdict, confirmed)) = finished.get(&delivery.message) {
                // Otherwise it may come from the buffer of a member that has lost its place.
                let is_fresh = delivery.settled.is_some() || delivery.consumer > confirmed;
                let has_letter = verdict == Verdict::DeadLetter
                    || self.dead.may_include(delivery.message) && may_have(Move::ToEarliest, 0);
                let is_excused = may_have(Move::ToEarliest, asked)
                    || has_letter && may_have(Move::Redrive, asked);
                let has_twin = self.may_be_redriven(delivery) && may_have(Move::ToEarliest, 0);
                if is_fresh && !is_excused && !has_twin {
                    report(
                        Kind::CameBack,
                        delivery,
                        format!("was settled for good at #{confirmed}"),
                    );
                }
            }
            if let Some(((asked, verdict), confirmed)) = delivery.settling.zip(delivery.settled)
                && verdict != Verdict::Return
            {
                finished.insert(delivery.message, (asked, verdict, confirmed));
            }
        }
    }

    fn not_early(&self, report: Reporter) {
        for delivery in self.subscription.deliveries.iter().filter(|_| !self.is_stream()) {
            let waited =
                self.facts.events[delivery.received].0 - self.facts.events[delivery.message].0;
            // The server counts whole milliseconds.
            let delay = self.facts.messages[&delivery.message].delay;
            if delay.is_some_and(|delay| waited.as_millis() + 1 < delay.as_millis()) {
                report(Kind::Early, delivery, format!("came after only {waited:?}"));
            }
        }
    }
}
