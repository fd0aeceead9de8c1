//! Each kind of report, beside the nearest history that must pass.

use std::time::Duration;

use braidmq::MessageId;
use braidmq::SubscriptionKind::{self, Keyed, Queue, Stream};

use super::{Kind, check};
use crate::history::{Event, Group, Index, Keeps, Move, Number, Verdict};

const GROUP: Group = ("t", "s");
const A: Index = 0;
const B: Index = 1;

/// Each event takes a millisecond.
#[derive(Clone)]
struct Script(Vec<(Duration, Event)>);

impl Script {
    fn new(keeps: Keeps, kind: SubscriptionKind) -> Self {
        let mut script = Self(Vec::new());
        script.push(Event::Created { topic: "t", keeps });
        script.push(Event::Subscribed { group: GROUP, kind, max_attempts: 3 });
        script
    }

    /// With two confirmed messages of one key.
    fn with_two(keeps: Keeps, kind: SubscriptionKind) -> (Self, Number, Number) {
        let mut script = Self::new(keeps, kind);
        let (first, second) = (script.publish(None), script.publish(None));
        (script, first, second)
    }

    fn push(&mut self, event: Event) -> Index {
        self.0.push((Duration::from_millis(self.0.len() as u64), event));
        self.0.len() - 1
    }

    fn send(&mut self, delay: Option<Duration>) -> Number {
        self.push(Event::Sent { topic: "t", producer: 0, key: Some(7), delay })
    }

    fn publish(&mut self, delay: Option<Duration>) -> Number {
        let message = self.send(delay);
        self.push(Event::Confirmed { message, place: Some(place(message)) });
        message
    }

    fn receive(&mut self, consumer: Index, message: Number) -> Index {
        self.push(Event::Received { consumer, group: GROUP, message, place: Some(place(message)) })
    }

    fn settle(&mut self, delivery: Index, verdict: Verdict) {
        self.push(Event::Settling { delivery, verdict });
        self.push(Event::Settled { delivery });
    }

    fn finish(&mut self, consumer: Index, message: Number) -> &mut Self {
        let delivery = self.receive(consumer, message);
        self.settle(delivery, Verdict::Ack);
        self
    }

    fn go(&mut self, to: Move) -> &mut Self {
        let began = self.push(Event::Moving { group: GROUP, to });
        self.and(Event::Moved { began, is_confirmed: true })
    }

    fn read(&mut self, messages: &[Number]) -> &mut Self {
        let reader = self.push(Event::Opening("reader".into()));
        for &message in messages {
            self.push(Event::Read { reader, message, place: place(message) });
        }
        self.and(Event::ReadToEnd { reader, topic: "t", opened: reader })
    }

    fn dead(&mut self, letters: &[(Number, u32)]) -> &mut Self {
        self.and(Event::DeadLetters { group: GROUP, letters: letters.into() })
    }

    fn drain(&mut self) -> &mut Self {
        self.and(Event::Drained { group: GROUP })
    }

    fn and(&mut self, event: Event) -> &mut Self {
        self.push(event);
        self
    }

    #[track_caller]
    fn gives(&self, kinds: &[Kind]) {
        let reports = check(&self.0);
        assert!(reports.iter().map(|report| &report.kind).eq(kinds), "{reports:#?}");
    }
}

fn place(message: Number) -> MessageId {
    MessageId { segment: 0, offset: message as u64 }
}

#[test]
fn a_message_is_lost_only_if_it_was_confirmed_or_seen() {
    let (mut script, first, second) = Script::with_two(Keeps::Everything, Stream);
    let unanswered = script.send(None);
    script.clone().read(&[first, second]).gives(&[]);
    script.clone().read(&[first]).gives(&[Kind::Lost]);
    script.clone().finish(A, unanswered).read(&[first, second]).gives(&[Kind::Lost]);
    script
        .and(Event::Confirmed { message: unanswered, place: Some(place(first)) })
        .gives(&[Kind::Lost]);
}

#[test]
fn a_second_copy_or_a_message_that_nobody_sent_is_reported() {
    let (mut script, first, _) = Script::with_two(Keeps::WhatIsHeld, Stream);
    script.clone().read(&[first, first]).gives(&[Kind::Duplicate]);
    script.clone().finish(A, 99).gives(&[Kind::Phantom]);
    script.clone().dead(&[(first, 3), (first, 3)]).gives(&[Kind::Duplicate]);
    script
        .and(Event::Read { reader: 0, message: first, place: place(50) })
        .gives(&[Kind::Duplicate]);
}

#[test]
fn key_order_binds_readers_streams_and_keyed_members() {
    for (kind, reports) in
        [(Stream, &[Kind::KeyOrder][..]), (Keyed, &[Kind::KeyOrder]), (Queue, &[])]
    {
        let (mut script, first, second) = Script::with_two(Keeps::Everything, kind);
        script.clone().read(&[second, first]).gives(&[Kind::KeyOrder]);
        script.clone().finish(A, second).go(Move::ToEarliest).finish(A, first).gives(&[]);
        script.finish(A, second).finish(B, first).gives(reports);
    }
}

#[test]
fn with_no_confirmed_settlements_first_receipts_must_still_be_in_key_order() {
    for (kind, reports) in
        [(Stream, &[Kind::KeyOrder][..]), (Keyed, &[Kind::KeyOrder]), (Queue, &[])]
    {
        let (mut script, first, second) = Script::with_two(Keeps::Everything, kind);
        let [first, second] = [first, second].map(|message| Event::Received {
            consumer: A,
            group: GROUP,
            message,
            place: None,
        });
        script.clone().and(first.clone()).and(second.clone()).and(first.clone()).gives(&[]);
        script.and(second).and(first).gives(reports);
    }
}

#[test]
fn delayed_and_redriven_messages_may_come_late_but_not_early() {
    let (mut script, first, second) = Script::with_two(Keeps::Everything, Keyed);
    script
        .clone()
        .dead(&[(first, 3)])
        .finish(A, second)
        .go(Move::Redrive)
        .finish(A, first)
        .gives(&[]);
    script.clone().finish(A, second).go(Move::Redrive).finish(A, first).gives(&[Kind::KeyOrder]);
    let (delayed, next) = (script.publish(Some(Duration::from_millis(7))), script.publish(None));
    script.clone().finish(A, next).finish(A, delayed).gives(&[]);
    script.finish(A, delayed).gives(&[Kind::Early]);
}

#[test]
fn a_key_is_in_flight_twice_only_if_both_members_were_current() {
    let (mut script, first, second) = Script::with_two(Keeps::Everything, Stream);
    let held = script.receive(A, first);
    let mut alone = script.clone();
    alone.finish(A, second).settle(held, Verdict::Ack);
    alone.gives(&[]);
    script
        .finish(B, second)
        .and(Event::Settling { delivery: held, verdict: Verdict::Ack })
        .gives(&[]);
    script.and(Event::Settled { delivery: held }).gives(&[Kind::InFlightTwice]);
}

#[test]
fn a_queue_may_share_a_key_but_not_a_message() {
    let (mut script, first, second) = Script::with_two(Keeps::Everything, Queue);
    let held = script.receive(A, first);
    for (other, reports) in [(second, &[][..]), (first, &[Kind::InFlightTwice])] {
        let mut script = script.clone();
        script.finish(B, other).settle(held, Verdict::Return);
        script.gives(reports);
    }
}

#[test]
fn only_the_application_or_the_last_attempt_settles_a_message() {
    let (mut script, first, second) = Script::with_two(Keeps::Everything, Queue);
    let delivery = script.finish(A, first).receive(A, second);
    script.clone().drain().gives(&[Kind::AckNobodyMade]);
    script.clone().dead(&[(second, 2)]).drain().gives(&[Kind::AckNobodyMade]);
    script.clone().dead(&[(second, 3)]).drain().gives(&[]);
    script.clone().go(Move::ToLatest).drain().gives(&[]);
    script.and(Event::Settling { delivery, verdict: Verdict::Ack }).drain().gives(&[]);
    script.go(Move::ToEarliest).finish(A, first).drain().gives(&[Kind::AckNobodyMade]);
}

#[test]
fn an_acknowledged_message_comes_back_only_by_a_seek_or_from_a_stale_buffer() {
    let (mut script, first, _) = Script::with_two(Keeps::Everything, Stream);
    script.finish(A, first);
    script.clone().finish(B, first).gives(&[Kind::CameBack]);
    script.clone().go(Move::ToEarliest).finish(B, first).gives(&[]);
    script.receive(B, first);
    script.gives(&[]);
    let newcomer = script.push(Event::Opening("consumer".into()));
    script.receive(newcomer, first);
    script.gives(&[Kind::CameBack]);
}

#[test]
fn held_data_goes_only_under_drop_oldest_and_with_notice() {
    let notice = Event::Missed { group: GROUP, count: 1 };
    let (mut script, _, second) = Script::with_two(Keeps::WhatIsHeld, Stream);
    script.clone().and(notice.clone()).gives(&[Kind::DeletedHeldData]);
    script.finish(A, second).drain().gives(&[Kind::DeletedHeldData]);
    for kind in [Stream, Queue, Keyed] {
        let (mut script, _, second) = Script::with_two(Keeps::TheNewest, kind);
        script.clone().and(notice.clone()).finish(A, second).drain().gives(&[]);
        script.clone().go(Move::ToEarliest).finish(A, second).drain().gives(&[]);
        script.finish(A, second).drain().gives(&[Kind::DeletedHeldData]);
        let if_late: &[_] = if kind == Stream { &[Kind::DeletedHeldData] } else { &[] };
        script.and(notice.clone()).gives(if_late);
    }
}

#[test]
fn a_member_is_a_ghost_if_it_had_left_before_the_question() {
    let mut script = Script::new(Keeps::Everything, Stream);
    let left = script.push(Event::Left { member: "a".into() });
    let members =
        |asked, name: &str| Event::Members { group: GROUP, asked, names: vec![name.into()] };
    script.and(members(left, "a")).and(members(left + 1, "b")).gives(&[]);
    script.clone().and(members(left + 1, "a")).gives(&[Kind::Ghost]);
    script.and(Event::AllLeft).and(members(99, "b")).gives(&[Kind::Ghost]);
}

#[test]
fn an_undone_split_a_stall_and_a_surprise_are_reported() {
    let mut script = Script::new(Keeps::Everything, Stream);
    let active = Event::ActiveSegments { topic: "t", segments: vec![0] };
    script.and(active.clone()).and(Event::Sealed { topic: "t", segment: 0 }).gives(&[]);
    script
        .and(active)
        .and(Event::Stalled("a drain".into()))
        .and(Event::Unexpected("a panic".into()));
    script.gives(&[Kind::LostChange, Kind::Stall, Kind::Unexpected]);
}
