//! What clients asked, were told and received, in the order in which it happened.

use std::cell::RefCell;
use std::fmt::Write;
use std::time::Duration;

use braidmq::{MessageId, SegmentId, SubscriptionKind};
use tokio::time::Instant;

/// An event's place in its history.
pub type Index = usize;
/// A message is known by the index of its [`Event::Sent`].
pub type Number = Index;
pub type Topic = &'static str;
/// A topic, and a subscription on it.
pub type Group = (Topic, &'static str);

/// What a topic promises not to delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Keeps {
    Everything,
    WhatIsHeld,
    /// It has `backlog.policy=drop-oldest`.
    TheNewest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    Ack,
    DeadLetter,
    /// Rejected or given back.
    Return,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Move {
    ToEarliest,
    ToLatest,
    Redrive,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Created {
        topic: Topic,
        keeps: Keeps,
    },
    /// The subscription is owed every message of its topic.
    Subscribed {
        group: Group,
        kind: SubscriptionKind,
        max_attempts: u32,
    },

    Sent {
        topic: Topic,
        producer: Index,
        key: Option<u32>,
        delay: Option<Duration>,
    },
    Confirmed {
        message: Number,
        place: Option<MessageId>,
    },

    /// A producer, consumer or reader is about to be opened, and is known by this index.
    Opening(String),
    /// A delivery is known by this index. Only a native client knows the place.
    Received {
        consumer: Index,
        group: Group,
        message: Number,
        place: Option<MessageId>,
    },
    Settling {
        delivery: Index,
        verdict: Verdict,
    },
    /// The server confirmed it, which proves that the consumer was current until it asked.
    Settled {
        delivery: Index,
    },
    Missed {
        group: Group,
        count: u64,
    },
    /// Its close or unsubscribe was confirmed, and nobody takes the name again.
    Left {
        member: String,
    },
    /// Every consumer has closed, or has been dead for longer than the grace period.
    AllLeft,

    Read {
        reader: Index,
        message: Number,
        place: MessageId,
    },
    /// The reader came to where its topic ended at `opened`.
    ReadToEnd {
        reader: Index,
        topic: Topic,
        opened: Index,
    },

    Moving {
        group: Group,
        to: Move,
    },
    /// The move has happened by now, or never will.
    Moved {
        began: Index,
        is_confirmed: bool,
    },
    /// A redrive may have taken dead letters that no listing showed.
    RedroveUnseen {
        group: Group,
    },
    Sealed {
        topic: Topic,
        segment: SegmentId,
    },

    ActiveSegments {
        topic: Topic,
        segments: Vec<SegmentId>,
    },
    Members {
        group: Group,
        asked: Index,
        names: Vec<String>,
    },
    /// Each with its attempts.
    DeadLetters {
        group: Group,
        letters: Vec<(Number, u32)>,
    },
    /// With producers at rest, the server reported no backlog. The dead letters were just listed.
    Drained {
        group: Group,
    },

    /// With no fault left, this did not happen in time.
    Stalled(String),
    /// A panic, or an answer that no fault excuses.
    Unexpected(String),
    /// For people. The checker passes over it.
    Note(String),
}

pub struct History {
    start: Instant,
    events: RefCell<Vec<(Duration, Event)>>,
}

impl History {
    pub fn new() -> Self {
        Self { start: Instant::now(), events: RefCell::default() }
    }

    pub fn next_index(&self) -> Index {
        self.events.borrow().len()
    }

    pub fn record(&self, event: Event) -> Index {
        self.events.borrow_mut().push((self.start.elapsed(), event));
        self.next_index() - 1
    }

    pub fn note(&self, text: impl Into<String>) {
        self.record(Event::Note(text.into()));
    }

    #[allow(dead_code, reason = "tests/cluster uses it")]
    pub fn inspect<T>(&self, look: impl FnOnce(&[(Duration, Event)]) -> T) -> T {
        look(&self.events.borrow())
    }

    pub fn take(&self) -> Vec<(Duration, Event)> {
        self.events.take()
    }
}

/// One line for each event.
pub fn print(events: &[(Duration, Event)]) -> String {
    let mut text = String::new();
    for (index, (time, event)) in events.iter().enumerate() {
        writeln!(text, "#{index} {} ms {event:?}", time.as_millis()).unwrap();
    }
    text
}
