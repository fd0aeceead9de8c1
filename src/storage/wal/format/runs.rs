//! Runs: where a segment's consecutive batches lie in one file, at a few bytes a batch.

use std::collections::BTreeMap;

use super::record::{APPEND_HEADER_SIZE, Append};
use crate::storage::codec::{self, Cursor};
use crate::storage::store::{Boundary, SegmentKey, Target};

/// A run takes no batch beyond this many bytes of entries, which bounds a search within it.
const RUN_SIZE: usize = 1024;

/// The end of some batches, and the time of the last. All of it rises through a segment, so a
/// list of these can be searched for any [`Target`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reach {
    pub end: Boundary,
    pub time_ms: u64,
}

impl Reach {
    pub fn of(append: &Append) -> Self {
        Self { end: append.end(), time_ms: append.time_ms }
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        codec::put_boundary(out, self.end);
        codec::put_varint(out, self.time_ms);
    }

    pub(super) fn decode(cursor: &mut Cursor) -> Option<Self> {
        Some(Self { end: cursor.boundary()?, time_ms: cursor.varint()? })
    }
}

/// Asks for the first batch that a target names, among those that end after `floor`.
#[derive(Clone, Copy, Debug)]
pub struct Search {
    pub segment: SegmentKey,
    pub target: Target,
    pub floor: u64,
}

impl Search {
    /// Whether batches that reach this far all come before the one wanted.
    pub fn is_beyond(&self, reach: Reach) -> bool {
        reach.end.offset <= self.floor
            || match self.target {
                Target::Offset(offset) => reach.end.offset <= offset,
                Target::Time(time_ms) => reach.time_ms < time_ms,
                Target::Bytes(bytes) => reach.end.bytes <= bytes,
            }
    }

    /// The same, in a list that is sorted by segment first.
    pub fn is_after(&self, segment: SegmentKey, reach: Reach) -> bool {
        segment < self.segment || (segment == self.segment && self.is_beyond(reach))
    }
}

/// One batch's record in a file.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub position: u64,
    pub start: Boundary,
    pub reach: Reach,
}

impl Entry {
    pub fn batch_size(&self) -> usize {
        (self.reach.end.bytes - self.start.bytes) as usize
    }

    pub fn record_end(&self) -> u64 {
        self.position + (APPEND_HEADER_SIZE + self.batch_size()) as u64
    }
}

#[derive(Clone, Debug)]
pub struct Run {
    pub segment: SegmentKey,
    start: Boundary,
    pub reach: Reach,
    last_position: u64,
    /// For each batch: the rise in position, its size, its count, and the rise in time.
    entries: Vec<u8>,
}

impl Run {
    fn starting_at(segment: SegmentKey, start: Boundary) -> Self {
        let reach = Reach { end: start, time_ms: 0 };
        Self { segment, start, reach, last_position: 0, entries: Vec::new() }
    }

    fn push(&mut self, position: u64, append: &Append) {
        let (step, wait) = (position - self.last_position, append.time_ms - self.reach.time_ms);
        let entry = [step, append.batch.len() as u64, append.count.into(), wait];
        codec::put_varints(&mut self.entries, entry);
        (self.last_position, self.reach) = (position, Reach::of(append));
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        let mut cursor = Cursor(&self.entries);
        let (mut position, mut reach) = (0, Reach { end: self.start, time_ms: 0 });
        std::iter::from_fn(move || {
            let start = reach.end;
            position += cursor.varint()?;
            reach.end.bytes += cursor.varint()?;
            reach.end.offset += cursor.varint()?;
            reach.time_ms += cursor.varint()?;
            Some(Entry { position, start, reach })
        })
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        codec::put_segment(out, self.segment);
        codec::put_boundary(out, self.start);
        codec::put_bytes(out, &self.entries);
    }

    /// Passes a run with no look at its entries.
    pub(super) fn skip<'a>(cursor: &mut Cursor<'a>) -> Option<(SegmentKey, Boundary, &'a [u8])> {
        Some((cursor.segment()?, cursor.boundary()?, cursor.bytes()?))
    }

    pub(super) fn decode(cursor: &mut Cursor) -> Option<Self> {
        let (segment, start, entries) = Self::skip(cursor)?;
        let mut run = Self { entries: entries.to_vec(), ..Self::starting_at(segment, start) };
        let last = run.entries().last()?;
        (run.last_position, run.reach) = (last.position, last.reach);
        Some(run)
    }
}

/// The entries in sorted `runs` from the one that `search` asks for, within its segment.
pub fn entries_from(runs: &[Run], search: Search) -> impl Iterator<Item = Entry> {
    let first = runs.partition_point(|run| search.is_after(run.segment, run.reach));
    let own = runs[first..].iter().take_while(move |run| run.segment == search.segment);
    own.flat_map(Run::entries).skip_while(move |entry| search.is_beyond(entry.reach))
}

/// A whole file's runs, in memory until its index is written.
#[derive(Clone, Debug, Default)]
pub struct FileRuns(BTreeMap<SegmentKey, Vec<Run>>);

impl FileRuns {
    /// Adds a record that lies after all those added so far.
    pub fn add(&mut self, position: u64, append: &Append) {
        let runs = self.0.entry(append.segment).or_insert_with(|| Vec::with_capacity(1));
        match runs.last_mut() {
            Some(run) if run.reach.end == append.start && run.entries.len() < RUN_SIZE => {
                run.push(position, append);
            }
            full => {
                if let Some(run) = full {
                    run.entries.shrink_to_fit();
                }
                let mut run = Run::starting_at(append.segment, append.start);
                run.push(position, append);
                runs.push(run);
            }
        }
    }

    pub fn of(&self, segment: SegmentKey) -> &[Run] {
        self.0.get(&segment).map_or(&[], Vec::as_slice)
    }

    /// Every run, by segment and then by offset.
    pub fn iter(&self) -> impl Iterator<Item = &Run> {
        self.0.values().flatten()
    }
}
