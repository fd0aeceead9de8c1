//! The messages of a case, all made before the clock starts, and the proof that they arrived.

use std::hash::BuildHasher;
use std::ops::AddAssign;

use braidmq::Message;
use foldhash::fast::FixedState;

use crate::cases::{Case, Keys};

pub const NAMESPACE: &str = "public/default";
const DISTINCT_KEYS: usize = 16_000;
/// Producers go round this much, or one batch.
const PREPARED_BYTES: usize = 4 << 20;

/// A key and a value. Values are random letters and digits, which every interface can carry.
pub type Pair = (Option<String>, String);

/// How many values, and the sum of their hashes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub count: usize,
    sum: u64,
}

impl Tally {
    pub fn add(&mut self, value: &[u8]) {
        *self += Self { count: 1, sum: FixedState::default().hash_one(value) };
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        *self = Self { count: self.count + other.count, sum: self.sum.wrapping_add(other.sum) };
    }
}

pub struct Load {
    pub case: Case,
    pub batches: Vec<Vec<Pair>>,
    /// Of all that the producers send.
    pub tally: Tally,
}

impl Load {
    pub fn new(case: Case) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let mut pair = |index: usize| {
            let rank = match case.keys {
                Keys::Uniform => Some(index),
                Keys::Skewed => Some((DISTINCT_KEYS as f64).powf(random.f64()) as usize),
                Keys::Absent => None,
            };
            let value = (0..case.size).map(|_| random.alphanumeric()).collect();
            (rank.map(|rank| format!("{rank:08}")), value)
        };
        let count = (DISTINCT_KEYS.min(PREPARED_BYTES / case.size) / case.batch).max(1);
        let batch = |nth| (nth * case.batch..(nth + 1) * case.batch).map(&mut pair).collect();
        let mut load =
            Self { case, batches: (0..count).map(batch).collect(), tally: <_>::default() };
        let tallies = load.encode(|batch| {
            let mut tally = Tally::default();
            batch.iter().for_each(|(_, value)| tally.add(value.as_bytes()));
            tally
        });
        for turn in (0..case.producers).flat_map(|p| load.turns(p)).collect::<Vec<_>>() {
            load.tally += tallies[turn];
        }
        load
    }

    /// The batches that a producer sends, by index.
    pub fn turns(&self, producer: usize) -> impl Iterator<Item = usize> + use<> {
        let Case { messages, batch, producers, .. } = self.case;
        let count = self.batches.len();
        (0..messages / batch / producers).map(move |turn| (turn * producers + producer) % count)
    }

    /// The topics that a producer goes round, by index.
    pub fn topics(&self, producer: usize) -> impl Iterator<Item = usize> + use<> {
        (producer % self.case.topics..self.case.topics).step_by(self.case.producers)
    }

    /// A producer's topic, where the interface gives it only one.
    pub fn topic(&self, producer: usize) -> String {
        topic(producer % self.case.topics)
    }

    pub fn encode<T>(&self, encode: impl Fn(&[Pair]) -> T) -> Vec<T> {
        self.batches.iter().map(|batch| encode(batch)).collect()
    }
}

pub fn topic(index: usize) -> String {
    format!("t{index}")
}

pub fn subscription(index: usize) -> String {
    format!("s{index}")
}

pub fn to_messages(batch: &[Pair]) -> Vec<Message> {
    let message = |(key, value): Pair| key.into_iter().fold(Message::new(value), Message::key);
    batch.iter().cloned().map(message).collect()
}

/// Each is `KEY:VALUE`.
pub fn to_lines(batch: &[Pair]) -> String {
    let line = |(key, value): &Pair| format!("{}:{value}\n", key.as_deref().unwrap_or_default());
    batch.iter().map(line).collect()
}
