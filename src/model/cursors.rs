//! A place in every segment for one set of key hashes, which moves through ancestors first.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::batch::Batch;
use super::ids::SegmentId;
use super::ledger::Ledger;
use super::progress::Floors;
use super::ranges::HashRanges;
use super::work::{Log, Places};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Read {
    pub segment: SegmentId,
    pub offset: u64,
}

/// Offsets that a read found to be no longer stored: a log's trimmed start, or a hole in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gone {
    pub start: u64,
    pub end: u64,
    /// Whether it is a hole that a repair left. What lies before one is still stored.
    pub is_damage: bool,
}

/// A member's part of one of the batches that were read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Picked {
    /// Which batch.
    pub index: usize,
    /// Which of its messages; `None` for all.
    pub messages: Option<Vec<u32>>,
}

/// What one step through a segment passed.
#[derive(Debug)]
pub struct Stretch {
    pub from: u64,
    pub end: u64,
    /// Messages that were deleted before `from`, unread.
    pub missed: u64,
    pub hashes: Arc<HashRanges>,
    pub picked: Vec<Picked>,
}

/// The place in one segment.
#[derive(Debug)]
struct Cursor {
    /// The next offset, for each hash that it reads.
    next: Floors,
    hashes: Arc<HashRanges>,
    /// Whether those are all of the segment's hashes.
    whole: bool,
}

#[derive(Debug, Default)]
pub struct Cursors {
    hashes: HashRanges,
    /// One for each segment that is not finished.
    by_segment: BTreeMap<SegmentId, Cursor>,
    /// The cursors with no unfinished ancestor. The front one has the next turn.
    readable: VecDeque<SegmentId>,
}

impl Cursors {
    pub fn hashes(&self) -> &HashRanges {
        &self.hashes
    }

    /// Starts on more hashes, from the ledger's floors.
    pub fn gain(&mut self, hashes: &HashRanges, ledger: &Ledger) {
        self.hashes = self.hashes.union(hashes);
        self.add(hashes, 0, ledger);
    }

    pub fn lose(&mut self, hashes: &HashRanges, ledger: &Ledger) {
        self.hashes = self.hashes.without(hashes);
        for (segment, cursor) in std::mem::take(&mut self.by_segment) {
            self.set(segment, cursor.next.within(&self.hashes), ledger);
        }
        self.find_readable(ledger);
    }

    pub fn follow_layout(&mut self, first_new: SegmentId, ledger: &Ledger) {
        self.add(&self.hashes.clone(), first_new, ledger);
    }

    pub fn next_read(&self, ledger: &Ledger) -> Option<Read> {
        self.reads().find(|read| read.offset < ledger.end(read.segment))
    }

    /// The next offset in each segment that is not finished.
    pub fn places(&self) -> impl Iterator<Item = (SegmentId, u64)> {
        self.by_segment.iter().map(|(segment, cursor)| (*segment, cursor.next.lowest()))
    }

    pub fn place(&self, segment: SegmentId) -> Option<u64> {
        self.by_segment.get(&segment).map(|cursor| cursor.next.lowest())
    }

    /// The place in each segment that has no unfinished ancestor, the one with the turn first.
    pub fn reads(&self) -> impl Iterator<Item = Read> {
        let read = |&segment| Read { segment, offset: self.by_segment[&segment].next.lowest() };
        self.readable.iter().map(read)
    }

    /// Moves past consecutive `(offset, batch)` pairs, if they are what comes next: hashes and
    /// positions may have changed during the read.
    pub fn advance(
        &mut self,
        segment: SegmentId,
        gone: Gone,
        batches: &[(u64, &Batch)],
        ledger: &Ledger,
    ) -> Option<Stretch> {
        let turn = self.readable.iter().position(|readable| *readable == segment)?;
        let cursor = self.by_segment.get_mut(&segment)?;
        let wanted = cursor.next.lowest();
        let from = batches.first().map_or(gone.end, |(offset, _)| *offset);
        let end =
            batches.last().map_or(gone.end, |(offset, last)| offset + u64::from(last.count()));
        let skips_stored = from > wanted && (wanted < gone.start || from > gone.end);
        if skips_stored || end <= wanted {
            return None;
        }

        let acked = (ledger.acked_ahead.places(), Log::Segment(segment));
        let picks =
            batches.iter().enumerate().filter_map(|(i, (at, b))| cursor.pick(i, *at, b, acked));
        let (picked, hashes) = (picks.collect(), Arc::clone(&cursor.hashes));
        cursor.next.raise_all(end);
        self.readable.rotate_left(turn + 1);
        if ledger.is_finished(segment, end) {
            self.find_readable(ledger);
        }
        Some(Stretch { from, end, missed: from.saturating_sub(wanted), hashes, picked })
    }

    fn add(&mut self, hashes: &HashRanges, first: SegmentId, ledger: &Ledger) {
        for (segment, floors) in ledger.undrained().filter(|(segment, _)| segment.id >= first) {
            let mut next = floors.within(hashes);
            if let Some(cursor) = self.by_segment.get(&segment.id) {
                next = next.joined(&cursor.next);
            }
            self.set(segment.id, next, ledger);
        }
        self.find_readable(ledger);
    }

    fn set(&mut self, segment: SegmentId, next: Floors, ledger: &Ledger) {
        let hashes = next.covered();
        if let Some(info) = ledger.layout.get(segment).filter(|_| !hashes.is_empty()) {
            let whole = hashes == info.hashes().into();
            self.by_segment.insert(segment, Cursor { next, hashes: hashes.into(), whole });
        }
    }

    fn find_readable(&mut self, ledger: &Ledger) {
        self.by_segment.retain(|id, cursor| !ledger.is_finished(*id, cursor.next.lowest()));
        self.readable = ledger.layout.readable(|s| self.by_segment.contains_key(&s.id)).into();
    }
}

impl Cursor {
    fn pick(
        &self,
        index: usize,
        offset: u64,
        batch: &Batch,
        (acked, log): (&Places, Log),
    ) -> Option<Picked> {
        let has_acked =
            acked.within(log, offset..offset + u64::from(batch.count())).next().is_some();
        let is_all_due = self.next.highest() <= offset && !has_acked;
        if self.whole && is_all_due {
            return Some(Picked { index, messages: None });
        }
        let mut messages = batch.indexes_within(&self.hashes);
        messages.retain(|&index| {
            let at = offset + u64::from(index);
            is_all_due
                || at >= self.next.get(batch.hash(index as usize))
                    && !(has_acked && acked.contains(log.at(at)))
        });
        let is_all = messages.len() == batch.count() as usize;
        (!messages.is_empty()).then(|| Picked { index, messages: (!is_all).then_some(messages) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::layout::Layout;

    #[test]
    fn a_hole_does_not_carry_along_a_cursor_that_was_set_back_during_the_read() {
        let ledger = Ledger::new(Layout::new(1).unwrap().into(), Default::default());
        let mut cursors = Cursors::default();
        cursors.gain(&ledger.layout.segments[0].hashes().into(), &ledger);
        let mut pass = |start, end| {
            let stretch = cursors.advance(0, Gone { start, end, is_damage: true }, &[], &ledger);
            stretch.map(|stretch| stretch.missed)
        };
        assert_eq!([pass(3, 5), pass(0, 3), pass(3, 5)], [None, Some(3), Some(2)]);
    }
}
