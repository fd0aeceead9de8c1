//! How far a subscription has come: in each segment, an offset for each interval of key hashes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ids::SegmentId;
use super::ranges::HashRanges;

/// Acknowledged floors by segment.
pub type Progress = BTreeMap<SegmentId, Floors>;

/// The floor of a hash that is not covered. No offset reaches it, and no minimum picks it.
const UNCOVERED: u64 = u64::MAX;

/// An offset for each covered hash: messages with that hash below it are behind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Floors {
    /// `(first hash, floor)`. The first starts at 0, and each holds until the next.
    steps: Vec<(u32, u64)>,
}

impl Floors {
    /// `offset` for every hash in `ranges`.
    pub fn level(ranges: &HashRanges, offset: u64) -> Self {
        let mut steps = Vec::with_capacity(2 * ranges.as_slice().len() + 1);
        if !ranges.contains(0) {
            steps.push((0, UNCOVERED));
        }
        for &(low, high) in ranges.as_slice() {
            steps.push((low, offset));
            steps.extend(high.checked_add(1).map(|next| (next, UNCOVERED)));
        }
        Self { steps }
    }

    pub fn get(&self, hash: u32) -> u64 {
        self.steps[self.steps.partition_point(|(first, _)| *first <= hash) - 1].1
    }

    /// Whether the steps can be searched. Stored floors are checked before use.
    pub fn is_well_formed(&self) -> bool {
        self.steps.first().is_some_and(|step| step.0 == 0)
            && self.steps.is_sorted_by(|a, b| a.0 < b.0)
    }

    /// How many intervals it has, covered or not.
    pub fn steps(&self) -> usize {
        self.steps.len()
    }

    pub fn lowest(&self) -> u64 {
        self.steps.iter().map(|step| step.1).min().unwrap_or(UNCOVERED)
    }

    pub fn highest(&self) -> u64 {
        self.intervals().map(|(_, floor)| floor).max().unwrap_or(0)
    }

    /// Each covered interval with its floor.
    pub fn intervals(&self) -> impl Iterator<Item = ((u32, u32), u64)> + '_ {
        let ends = self.steps.iter().skip(1).map(|step| step.0 - 1).chain([u32::MAX]);
        let intervals = self.steps.iter().zip(ends).map(|(step, end)| ((step.0, end), step.1));
        intervals.filter(|(_, floor)| *floor != UNCOVERED)
    }

    pub fn covered(&self) -> HashRanges {
        self.intervals().map(|(range, _)| range).collect()
    }

    /// Lifts the floors in `ranges` to at least `offset`.
    pub fn raise(&mut self, ranges: &HashRanges, offset: u64) {
        self.raise_in_place(ranges, offset);
        self.join_up();
    }

    /// [`Self::raise`] that leaves level steps apart. Raising the same ranges again then takes no
    /// longer for the thousands of steps that other members have made.
    pub fn raise_in_place(&mut self, ranges: &HashRanges, offset: u64) {
        for &(low, high) in ranges.as_slice() {
            let first = self.step_at(low);
            let end = high.checked_add(1).map_or(self.steps.len(), |next| self.step_at(next));
            self.steps[first..end].iter_mut().for_each(|step| step.1 = step.1.max(offset));
        }
    }

    /// Makes one step of each run of level ones.
    pub fn join_up(&mut self) {
        self.steps.dedup_by_key(|step| step.1);
    }

    pub fn joined_up(&self) -> Self {
        let mut floors = self.clone();
        floors.join_up();
        floors
    }

    /// Lifts every floor to at least `offset`.
    pub fn raise_all(&mut self, offset: u64) {
        self.steps.iter_mut().for_each(|step| step.1 = step.1.max(offset));
        self.join_up();
    }

    /// These floors, covering no more than `ranges`.
    pub fn within(&self, ranges: &HashRanges) -> Self {
        self.combine(&Self::level(ranges, 0), u64::max)
    }

    /// Also covers what `other` covers.
    pub fn joined(&self, other: &Self) -> Self {
        self.combine(other, u64::min)
    }

    /// The index of the step that starts at `hash`, which is made if need be.
    fn step_at(&mut self, hash: u32) -> usize {
        self.steps.binary_search_by_key(&hash, |step| step.0).unwrap_or_else(|at| {
            self.steps.insert(at, (hash, self.steps[at - 1].1));
            at
        })
    }

    fn combine(&self, other: &Self, pick: fn(u64, u64) -> u64) -> Self {
        let mut steps: Vec<(u32, u64)> = Vec::with_capacity(self.steps.len() + other.steps.len());
        let (mut ours, mut theirs) = (self.steps.iter().peekable(), other.steps.iter().peekable());
        let (mut our_floor, mut their_floor) = (UNCOVERED, UNCOVERED);
        while let Some(hash) = ours.peek().into_iter().chain(theirs.peek()).map(|s| s.0).min() {
            our_floor = ours.next_if(|step| step.0 == hash).map_or(our_floor, |step| step.1);
            their_floor = theirs.next_if(|step| step.0 == hash).map_or(their_floor, |step| step.1);
            let floor = pick(our_floor, their_floor);
            if steps.last().is_none_or(|last| last.1 != floor) {
                steps.push((hash, floor));
            }
        }
        Self { steps }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floors_rise_by_interval_and_join_up_again() {
        let mut floors = Floors::level(&(10..=99).into(), 0);
        floors.raise(&(0..=49).into(), 7);
        assert_eq!([9, 10, 49, 50, 100].map(|h| floors.get(h)), [UNCOVERED, 7, 7, 0, UNCOVERED]);
        assert_eq!((floors.lowest(), floors.highest()), (0, 7));
        assert_eq!(floors.within(&(40..=200).into()).covered(), (40..=99).into());

        let mut apart = floors.clone();
        apart.raise_in_place(&vec![(20, 20), (50, u32::MAX)].into(), 7);
        assert_eq!(
            [9, 19, 20, 21, 99, 100].map(|h| apart.get(h)),
            [UNCOVERED, 7, 7, 7, 7, UNCOVERED]
        );
        floors.raise(&(0..=u32::MAX).into(), 7);
        assert_eq!(apart.joined_up(), floors);
        assert_eq!(floors, Floors::level(&(10..=99).into(), 7));
    }
}
