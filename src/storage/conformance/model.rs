//! A trivial store in memory, and the comparison of a real one with it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use fastrand::Rng;

use super::harness::{batch, key, put, wait};
use crate::model::batch::Batch;
use crate::storage::*;

/// Each commit stores its own number here, which tells how many a recovery kept.
const COUNTER: &str = "~commits";

#[derive(Clone, Default)]
pub struct Model {
    history: Vec<Vec<Change>>,
    segments: BTreeMap<SegmentKey, Log>,
    state: BTreeMap<Bytes, Bytes>,
    /// By sequence: the time that a batch was first seen with, which it must keep.
    times: Vec<Arc<OnceLock<u64>>>,
}

#[derive(Clone, Default)]
struct Log {
    /// Each batch that is held, with its start and sequence.
    batches: Vec<(Boundary, u64, Batch)>,
    end: Boundary,
}

impl Model {
    pub fn commits(&self) -> usize {
        self.history.len()
    }

    pub fn append(&self, topic: u64, size: usize) -> Change {
        let offset = self.boundary(topic, usize::MAX).offset;
        Change::Append { segment: key(topic), offset, batch: batch(self.commits() as u64, size) }
    }

    /// A trim of the `count` oldest batches that are held, or of all.
    pub fn trim(&self, topic: u64, count: usize) -> Change {
        Change::Trim { segment: key(topic), start: self.boundary(topic, count) }
    }

    pub fn boundary(&self, topic: u64, index: usize) -> Boundary {
        let Some(log) = self.segments.get(&key(topic)) else { return Boundary::default() };
        log.batches.get(index).map_or(log.end, |(start, ..)| *start)
    }

    /// Takes the changes in, and gives the commit to send.
    pub fn commit(&mut self, mut changes: Vec<Change>) -> Vec<Change> {
        self.history.push(changes.clone());
        changes.push(put(COUNTER, &self.commits().to_string()));
        for change in changes.clone() {
            match change {
                Change::Append { segment, batch, .. } => {
                    let log = self.segments.entry(segment).or_default();
                    let start = log.end;
                    log.end.offset += u64::from(batch.count());
                    log.end.bytes += batch.size() as u64;
                    log.batches.push((start, self.times.len() as u64, batch));
                    self.times.push(Arc::default());
                }
                Change::Trim { segment, start } => {
                    let log = self.segments.entry(segment).or_default();
                    log.batches.retain(|(at, ..)| at.offset >= start.offset);
                }
                Change::Drop { segment } => _ = self.segments.insert(segment, Log::default()),
                Change::Put { key, value } => _ = self.state.insert(key, value),
                Change::Delete { key } => _ = self.state.remove(&key),
                Change::DeletePrefix { prefix } => {
                    self.state.retain(|key, _| !key.starts_with(&prefix))
                }
            }
        }
        changes
    }

    /// This model after only the commits that `state` shows, of which there are at least `confirmed`.
    #[track_caller]
    pub fn as_recovered(&self, state: &StateRecords, confirmed: usize) -> Self {
        let counter = state.iter().find(|(key, _)| key == COUNTER);
        let kept = counter.map_or(0, |(_, value)| str::from_utf8(value).unwrap().parse().unwrap());
        assert!(kept >= confirmed, "{confirmed} commits were confirmed, and {kept} are left");
        let mut model = Self::default();
        for changes in &self.history[..kept] {
            model.commit(changes.clone());
        }
        model.times = self.times[..model.times.len()].to_vec();
        assert_eq!(*state, Vec::from_iter(model.state.clone()));
        model
    }

    #[track_caller]
    pub fn check(&self, store: &dyn Store) {
        for segment in self.segments.keys() {
            self.check_segment(store, segment.topic.0).unwrap();
        }
        let times: Vec<_> = self.times.iter().filter_map(|time| time.get()).collect();
        assert!(times.is_sorted(), "time fell within the region");
    }

    /// Gives the store's errors, and panics at any wrong answer.
    pub fn check_segment(&self, store: &dyn Store, topic: u64) -> Result<(), StoreError> {
        let (segment, log) = (key(topic), &self.segments[&key(topic)]);
        let extent = store.extent(segment);
        assert_eq!((extent.start, extent.end), (self.boundary(topic, 0), log.end));
        let mut read = Vec::<StoredBatch>::new();
        for max_bytes in [1, 1 << 20, 5_000, 200_000].into_iter().cycle() {
            let offset = read.last().map_or(0, StoredBatch::end_offset);
            let batches = wait(store.read(segment, offset, max_bytes))?;
            let size: usize = batches.iter().map(|stored| stored.batch.size()).sum();
            assert!(size <= max_bytes || batches.len() == 1);
            if batches.is_empty() {
                break;
            }
            for stored in batches {
                let (start, sequence, batch) = &log.batches[read.len()];
                assert_eq!((stored.start, stored.sequence), (*start, *sequence));
                assert!(stored.batch == *batch && batch.size() <= extent.largest_batch);
                assert_eq!(
                    stored.time_ms,
                    *self.times[*sequence as usize].get_or_init(|| stored.time_ms)
                );
                read.push(stored);
            }
        }
        assert_eq!(read.len(), log.batches.len());
        assert!(read.last().is_none_or(|last| last.time_ms == extent.last_time_ms));
        check_searches(store, segment, &read, log.end)
    }
}

fn check_searches(
    store: &dyn Store,
    segment: SegmentKey,
    all: &[StoredBatch],
    end: Boundary,
) -> Result<(), StoreError> {
    let mut targets = vec![Target::Offset(0), Target::Time(0), Target::Bytes(u64::MAX)];
    for stored in all.iter().step_by(all.len() / 2 + 1) {
        let last_byte = stored.start.bytes + stored.batch.size() as u64 - 1;
        targets.extend([Target::Offset(stored.end_offset() - 1), Target::Bytes(last_byte)]);
        targets.extend([Target::Time(stored.time_ms), Target::Time(stored.time_ms + 1)]);
        let inside = wait(store.read(segment, stored.end_offset() - 1, 0))?;
        assert!(inside == [stored.clone()]);
    }
    for target in targets {
        let found = all.iter().find(|stored| match target {
            Target::Offset(offset) => stored.end_offset() > offset,
            Target::Time(time_ms) => stored.time_ms >= time_ms,
            Target::Bytes(bytes) => stored.start.bytes + stored.batch.size() as u64 > bytes,
        });
        let start = found.map_or(end, |stored| stored.start);
        let expected = Located { start, time_ms: found.map(|stored| stored.time_ms) };
        assert_eq!(wait(store.locate(segment, target))?, expected, "{target:?}");
    }
    Ok(())
}

pub fn random_changes(rng: &mut Rng, model: &Model, topics: &mut [u64; 5]) -> Vec<Change> {
    let slot = rng.usize(..topics.len());
    let topic = topics[slot];
    let name = format!("{}/{}", rng.u8(..3), rng.u8(..4));
    let mut changes = match rng.u8(..100) {
        // The first slot's batches are large and die young, which leaves sparse files to move.
        0..25 => vec![
            model.trim(topics[0], rng.usize(..4)),
            model.append(topics[0], rng.usize(..400_000)),
        ],
        25..65 => vec![model.append(topic, rng.usize(..3_000))],
        65..75 => topics.iter().map(|topic| model.append(*topic, rng.usize(..200))).collect(),
        75..83 => vec![model.trim(topic, rng.usize(..6))],
        83..85 => {
            topics[slot] += topics.len() as u64;
            vec![Change::Drop { segment: key(topic) }]
        }
        85..90 => vec![Change::Delete { key: Bytes::from(name.clone()) }],
        90..93 => vec![Change::DeletePrefix { prefix: Bytes::from(name[..2].to_owned()) }],
        _ => Vec::new(),
    };
    if rng.bool() {
        changes
            .push(put(&format!("{}/{}", rng.u8(..3), rng.u8(..4)), &name.repeat(rng.usize(..9))));
    }
    changes
}
