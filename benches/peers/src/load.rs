//! What is sent, and the tally that proves that the same came back.

use std::hash::BuildHasher;
use std::ops::AddAssign;

use bytes::Bytes;

/// Each task sends a batch and waits for its confirmation, over and over. Connections take the
/// topics in turn.
#[derive(Clone, Copy)]
pub struct Shape {
    /// Of a value, in bytes.
    pub size: usize,
    pub topics: usize,
    /// In each topic.
    pub segments: usize,
    pub connections: usize,
    /// On each connection.
    pub tasks: usize,
    pub batch: usize,
}

impl Shape {
    pub const ONE: Self =
        Self { size: 100, topics: 1, segments: 1, connections: 1, tasks: 1, batch: 1 };
}

/// Random values, which do not compress.
pub fn values(count: usize, size: usize) -> Vec<Bytes> {
    let mut noise = vec![0; count * size];
    fastrand::fill(&mut noise);
    let noise = Bytes::from(noise);
    (0..count).map(|nth| noise.slice(nth * size..(nth + 1) * size)).collect()
}

/// Sums over values, in any order, because segments interleave.
#[derive(Clone, Copy, Default, Debug, PartialEq, Eq)]
pub struct Tally {
    pub messages: u64,
    pub bytes: u64,
    /// Of each value's first eight bytes.
    heads: u64,
    /// Of each whole value's hash.
    digest: u64,
}

impl Tally {
    pub fn of(values: &[Bytes]) -> Self {
        let mut tally = Self::default();
        values.iter().for_each(|value| tally.add(value));
        tally
    }

    pub fn add(&mut self, value: &[u8]) {
        self.glance(value);
        let hash = foldhash::quality::FixedState::default().hash_one(value);
        self.digest = self.digest.wrapping_add(hash);
    }

    /// Leaves out the digest, and so is cheap enough to do while the clock runs.
    pub fn glance(&mut self, value: &[u8]) {
        let head = value.first_chunk().map_or(0, |head| u64::from_le_bytes(*head));
        *self += Self { messages: 1, bytes: value.len() as u64, heads: head, digest: 0 };
    }

    /// What a glance at each of the same values gives.
    pub fn at_a_glance(self) -> Self {
        Self { digest: 0, ..self }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
        self.heads = self.heads.wrapping_add(other.heads);
        self.digest = self.digest.wrapping_add(other.digest);
    }
}
