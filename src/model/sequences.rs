//! What a segment remembers of its producers, so that a retry stores no second copy.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::ids::ProducerId;

/// How long after its last batch a producer is remembered.
pub const DEDUPLICATION_WINDOW_MS: u64 = 24 * 60 * 60 * 1000;
/// The most producers that one segment remembers. Past it, the longest idle are forgotten.
pub const MAX_PRODUCERS: usize = 32_768;
/// How many of the segments that have left a topic's layout still remember their producers.
pub const MAX_RETIRED_SEGMENTS: usize = 256;

const FIRST_SWEEP_AT: usize = 16;

/// A producer's last stored batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastBatch {
    pub sequence: u64,
    pub offset: u64,
    pub time_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is the producer's next batch.
    Next,
    /// It is stored already, at this offset if it was the producer's last.
    Duplicate(Option<u64>),
    /// An earlier batch is missing.
    Skips { expected: u64 },
}

#[derive(Debug, Default)]
pub struct Sequences {
    last: HashMap<ProducerId, LastBatch>,
    sweep_at: usize,
}

impl Sequences {
    pub fn judge(&self, producer: ProducerId, sequence: u64) -> Verdict {
        let last = self.last.get(&producer);
        let expected = last.map_or(0, |last| last.sequence + 1);
        match last {
            _ if sequence == expected => Verdict::Next,
            Some(last) if sequence < expected => {
                Verdict::Duplicate((sequence == last.sequence).then_some(last.offset))
            }
            _ => Verdict::Skips { expected },
        }
    }

    pub fn record(&mut self, producer: ProducerId, batch: LastBatch) {
        self.last.insert(producer, batch);
    }

    /// Whether the producer was known.
    pub fn forget(&mut self, producer: ProducerId) -> bool {
        self.last.remove(&producer).is_some()
    }

    /// Forgets and returns idle producers. It looks only when the table has doubled, so the cost
    /// per batch is constant.
    pub fn sweep(&mut self, now_ms: u64) -> Vec<ProducerId> {
        if self.last.len() < self.sweep_at.max(FIRST_SWEEP_AT) {
            return Vec::new();
        }
        let mut by_age: Vec<_> = self.last.iter().map(|(id, last)| (last.time_ms, *id)).collect();
        by_age.sort_unstable();
        let expired =
            by_age.partition_point(|(time_ms, _)| time_ms + DEDUPLICATION_WINDOW_MS <= now_ms);
        let crowded = if by_age.len() >= MAX_PRODUCERS { MAX_PRODUCERS / 8 } else { 0 };
        let forgotten: Vec<_> = by_age[..expired.max(crowded)].iter().map(|(_, id)| *id).collect();
        for producer in &forgotten {
            self.last.remove(producer);
        }
        self.sweep_at = (self.last.len() * 2).min(MAX_PRODUCERS);
        forgotten
    }

    /// When the window of the last remembered producer ends.
    pub fn needed_until_ms(&self) -> Option<u64> {
        self.last.values().map(|last| last.time_ms + DEDUPLICATION_WINDOW_MS).max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_next_sequence_is_taken() {
        let (mut sequences, producer) = (Sequences::default(), ProducerId(7));
        assert_eq!(sequences.judge(producer, 1), Verdict::Skips { expected: 0 });
        sequences.record(producer, LastBatch { sequence: 4, offset: 90, time_ms: 0 });
        assert_eq!(sequences.judge(producer, 3), Verdict::Duplicate(None));
        assert_eq!(sequences.judge(producer, 4), Verdict::Duplicate(Some(90)));
        assert_eq!(sequences.judge(producer, 5), Verdict::Next);
        assert_eq!(sequences.judge(producer, 6), Verdict::Skips { expected: 5 });
    }

    #[test]
    fn the_table_is_bounded_and_keeps_the_most_recent() {
        let mut sequences = Sequences::default();
        for id in 0..3 * MAX_PRODUCERS as u64 {
            sequences.sweep(id);
            sequences.record(ProducerId(id), LastBatch { sequence: 0, offset: id, time_ms: id });
            assert!(sequences.last.len() <= MAX_PRODUCERS);
        }
        let recent = 5 * MAX_PRODUCERS as u64 / 2;
        assert_eq!(sequences.judge(ProducerId(recent), 0), Verdict::Duplicate(Some(recent)));
    }
}
