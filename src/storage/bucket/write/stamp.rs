//! Turns a group of commits into edits: checks each change against its segment, and stamps batches.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use bytes::Bytes;

use super::{Cargo, Loose, Upload, Work};
use crate::model::batch::Batch;
use crate::storage::bucket::database::Database;
use crate::storage::bucket::format::{Catalog, Edits, Entry, Head, Segment, Value, key};
use crate::storage::clock::Clock;
use crate::storage::store::{Boundary, Change, SegmentKey, StateRecords, StoreError, StoredBatch};

/// Commits that are written together, and what memory must show once they are durable.
#[derive(Default)]
pub struct Group {
    pub edits: Edits,
    /// The answer to each commit.
    pub sequences: Vec<u64>,
    pub head: Head,
    /// `None` for one that was dropped.
    pub segments: BTreeMap<SegmentKey, Option<Segment>>,
    pub batches: Vec<(SegmentKey, StoredBatch)>,
    pub loose: Vec<(u64, Loose)>,
    pub packed_size: usize,
    pub frees_space: bool,
    cargo: Cargo,
}

/// The region as it will be once every group so far is durable.
pub struct Stamper {
    catalog: Catalog,
    /// SlateDB deletes only single keys, so a prefix's are looked up here.
    state_keys: BTreeSet<Bytes>,
    clock: Clock,
}

impl Stamper {
    pub fn new(catalog: Catalog, records: &StateRecords, clock: Clock) -> Self {
        Self { catalog, state_keys: records.iter().map(|(key, _)| key.clone()).collect(), clock }
    }

    /// A change that breaks its contract is refused here, before it can reach the bucket.
    pub fn group(
        &mut self,
        commits: Vec<Work>,
        database: &Database,
    ) -> Result<(Group, Option<Upload>), StoreError> {
        let (mut group, now_ms) = (Group::default(), self.clock.now_ms());
        for commit in commits {
            group.sequences.push(self.catalog.head.next_sequence);
            match commit {
                Work::Edits(edits) => group.edits.extend(edits),
                Work::Changes(changes) => {
                    changes.into_iter().try_for_each(|one| self.apply(one, now_ms, &mut group))?;
                }
            }
        }
        group.head = self.catalog.head;
        group.edits.insert(key::only(key::HEAD), group.head.encoded());
        for (key, segment) in &mut group.segments {
            *segment = self.catalog.segments.get(key).cloned();
            group.edits.insert(key::segment(*key), segment.as_ref().and_then(Value::encoded));
        }
        let size = group.cargo.size;
        let (upload, loose) = std::mem::take(&mut group.cargo).stow(database, &mut group.edits);
        group.packed_size = size - loose.iter().map(|(_, loose)| loose.size).sum::<usize>();
        group.loose = loose;
        Ok((group, upload))
    }

    fn apply(&mut self, change: Change, now_ms: u64, group: &mut Group) -> Result<(), StoreError> {
        match change {
            Change::Append { segment, offset, batch } => {
                return self.append(segment, offset, batch, now_ms, group);
            }
            Change::Trim { segment, start } => return self.trim(segment, start, group),
            Change::Drop { segment } => {
                if let Some(dropped) = self.catalog.segments.remove(&segment) {
                    group.let_go(segment, &dropped, dropped.extent.end.offset);
                }
            }
            Change::Put { key, value } => {
                if !self.state_keys.contains(&key) {
                    self.state_keys.insert(Bytes::copy_from_slice(&key));
                }
                group.edits.insert(key::state(&key), Some(value));
            }
            Change::Delete { key } => {
                if self.state_keys.remove(&key) {
                    group.edits.insert(key::state(&key), None);
                }
            }
            Change::DeletePrefix { prefix } => {
                let from =
                    self.state_keys.range::<Bytes, _>((Bound::Included(&prefix), Bound::Unbounded));
                let keys: Vec<_> =
                    from.take_while(|key| key.starts_with(&prefix)).cloned().collect();
                for key in keys {
                    self.apply(Change::Delete { key }, now_ms, group)?;
                }
            }
        }
        Ok(())
    }

    fn append(
        &mut self,
        key: SegmentKey,
        offset: u64,
        batch: Batch,
        now_ms: u64,
        group: &mut Group,
    ) -> Result<(), StoreError> {
        let Catalog { head, segments } = &mut self.catalog;
        let Segment { log, extent, .. } = segments.entry(key).or_insert_with(|| head.new_segment());
        if offset != extent.end.offset {
            return Err(misplaced("an append", key, offset, extent.end));
        }
        let (sequence, time_ms) = (head.next_sequence, now_ms.max(head.time_ms));
        (head.next_sequence, head.time_ms) = (sequence + 1, time_ms);
        extent.largest_batch = extent.largest_batch.max(batch.size());
        let stored = StoredBatch { start: extent.end, sequence, time_ms, batch };
        (extent.end, extent.last_time_ms) = (Entry::of(&stored).end, time_ms);
        group.cargo.push(*log, stored.clone());
        group.batches.push((key, stored));
        group.segments.insert(key, None);
        Ok(())
    }

    fn trim(
        &mut self,
        key: SegmentKey,
        start: Boundary,
        group: &mut Group,
    ) -> Result<(), StoreError> {
        let Some(segment) = self.catalog.segments.get_mut(&key) else { return Ok(()) };
        if start.offset > segment.extent.end.offset {
            return Err(misplaced("a trim", key, start.offset, segment.extent.end));
        }
        if start.offset > segment.extent.start.offset {
            group.let_go(key, segment, start.offset);
            segment.extent.start = start;
            segment.holes.retain(|hole| hole.end > start.offset);
        }
        Ok(())
    }
}

impl Group {
    /// Leaves the deletion of the runs to upkeep, so that a trim costs the same at any size.
    fn let_go(&mut self, key: SegmentKey, segment: &Segment, until: u64) {
        let from = segment.extent.start.offset;
        if from < until {
            self.edits.insert(key::pair(key::DEAD, segment.log, until), from.encoded());
            self.frees_space = true;
        }
        self.segments.insert(key, None);
    }
}

fn misplaced(what: &str, key: SegmentKey, offset: u64, end: Boundary) -> StoreError {
    StoreError::OutcomeUnknown(key.misplaced(what, offset, end))
}
