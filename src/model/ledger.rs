//! The part of a group that its members share: the topic's shape and the floors.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::ids::SegmentId;
use super::layout::{Layout, Segment};
use super::progress::{Floors, Progress};
use super::ranges::HashRanges;
use super::work::{Log, PagedPlaces};

#[derive(Debug)]
pub struct Ledger {
    pub layout: Arc<Layout>,
    /// Has an entry for exactly the layout's segments.
    pub progress: Progress,
    /// On a stream subscription, the messages that are acknowledged above their floors.
    pub acked_ahead: PagedPlaces,
    ends: BTreeMap<SegmentId, u64>,
    unsaved: BTreeSet<SegmentId>,
}

impl Ledger {
    pub fn new(layout: Arc<Layout>, progress: Progress) -> Self {
        let mut ledger = Self {
            layout,
            progress,
            acked_ahead: PagedPlaces::default(),
            ends: BTreeMap::new(),
            unsaved: BTreeSet::new(),
        };
        ledger.match_layout();
        ledger
    }

    pub fn set_layout(&mut self, layout: Arc<Layout>) {
        self.layout = layout;
        self.match_layout();
    }

    pub fn replace_progress(&mut self, progress: Progress) {
        self.progress = progress;
        self.acked_ahead = PagedPlaces::default();
        self.unsaved.clear();
        self.match_layout();
    }

    pub fn grew(&mut self, segment: SegmentId, end: u64) {
        if let Some(known) = self.ends.get_mut(&segment) {
            *known = end.max(*known);
        }
    }

    pub fn end(&self, segment: SegmentId) -> u64 {
        self.ends.get(&segment).copied().unwrap_or(0)
    }

    /// Whether a reader at `offset` will never get anything more from the segment.
    pub fn is_finished(&self, segment: SegmentId, offset: u64) -> bool {
        self.layout.get(segment).is_none_or(|s| s.sealed_at.is_some_and(|end| offset >= end))
    }

    /// The segments that are active or have a backlog.
    pub fn undrained(&self) -> impl Iterator<Item = (&Segment, &Floors)> {
        let all = self.layout.segments.iter().zip(self.progress.values());
        all.filter(|(segment, floors)| segment.sealed_at.is_none_or(|end| floors.lowest() < end))
    }

    pub fn raise_floors(&mut self, segment: SegmentId, hashes: &HashRanges, before: u64) {
        if let Some(floors) = self.progress.get_mut(&segment) {
            floors.raise_in_place(hashes, before);
            if !self.acked_ahead.places().is_empty() {
                self.acked_ahead.remove_before(Log::Segment(segment).at(floors.lowest()));
            }
            self.unsaved.insert(segment);
        }
    }

    pub fn level_floors(&mut self, segment: SegmentId, offset: u64) {
        if let Some(floors) = self.progress.get_mut(&segment) {
            *floors = Floors::level(&floors.covered(), offset);
            self.unsaved.insert(segment);
        }
    }

    pub fn ack_ahead(&mut self, segment: SegmentId, offsets: Range<u64>) {
        let Some(floors) = self.progress.get(&segment) else { return };
        let start = offsets.start.max(floors.lowest());
        if start < offsets.end {
            self.acked_ahead.insert_range(Log::Segment(segment), start..offsets.end);
        }
    }

    pub fn take_unsaved(&mut self) -> Vec<(SegmentId, Floors)> {
        let unsaved = std::mem::take(&mut self.unsaved).into_iter();
        unsaved.filter_map(|id| Some((id, self.progress.get(&id)?.joined_up()))).collect()
    }

    fn match_layout(&mut self) {
        self.progress.retain(|id, _| self.layout.get(*id).is_some());
        self.ends.retain(|id, _| self.layout.get(*id).is_some());
        for segment in &self.layout.segments {
            let unread = || Floors::level(&segment.hashes().into(), 0);
            self.progress.entry(segment.id).or_insert_with(unread);
            let end = self.ends.entry(segment.id).or_default();
            *end = segment.sealed_at.unwrap_or(*end);
        }
    }
}
