//! Indexes of the batches that a group's members are passing, so that each finds its part of one
//! with no pass over the others' parts.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::model::batch::Index;
use crate::model::work::{Log, Place};
use crate::storage::StoredBatch;

/// Below either of these, an index costs more than the passes that it spares.
const FEWEST_MEMBERS: usize = 8;
const FEWEST_MESSAGES: u32 = 32;
/// An index takes 12 bytes a message.
const MOST_MESSAGES: u32 = 262_144;

#[derive(Default)]
pub struct Indexes {
    by_start: BTreeMap<Place, Arc<Index>>,
    /// Each batch's start and count, oldest first.
    order: VecDeque<(Place, u32)>,
    messages: u32,
}

impl Indexes {
    /// A batch's first reader goes without, since members that are far apart share nothing.
    pub fn share(&mut self, log: Log, batches: &mut [StoredBatch], members: usize) {
        let is_worth_it = |stored: &&mut StoredBatch| {
            members >= FEWEST_MEMBERS && stored.batch.count() >= FEWEST_MESSAGES
        };
        for StoredBatch { start, batch, .. } in batches.iter_mut().filter(is_worth_it) {
            let start = log.at(start.offset);
            match self.by_start.get(&start) {
                Some(index) => batch.use_index(Arc::clone(index)),
                None => self.add(start, batch.count()),
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    fn add(&mut self, start: Place, count: u32) {
        while self.messages + count > MOST_MESSAGES
            && let Some((oldest, count)) = self.order.pop_front()
        {
            self.by_start.remove(&oldest);
            self.messages -= count;
        }
        self.by_start.insert(start, Arc::default());
        self.order.push_back((start, count));
        self.messages += count;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::batch::{BatchBuilder, Compression};
    use crate::model::ids::ProducerId;
    use crate::model::message::Message;
    use crate::model::ranges::HashRanges;
    use crate::storage::Boundary;

    #[test]
    fn every_member_cuts_the_part_that_it_would_with_no_index_and_old_indexes_go() {
        let (mut random, mut indexes) = (fastrand::Rng::with_seed(3), Indexes::default());
        let points = [0, 1, 2, 77, 1 << 31, u32::MAX - 1, u32::MAX];
        for nth in 0..300 {
            let mut builder = BatchBuilder::default();
            for _ in 0..random.usize(1..3000) {
                let message = Message::new(vec![random.u8(..); random.usize(..9)]);
                builder.push(points[random.usize(..points.len())], &message);
            }
            let compression = [Compression::None, Compression::Lz4][random.usize(..2)];
            let plain = builder.finish(ProducerId(1), 0, compression);
            // Two segments have a batch at each offset.
            let (log, start) =
                (Log::Segment(nth % 2), Boundary { offset: u64::from(nth / 2), bytes: 0 });
            for _ in 0..4 {
                let mut read =
                    [StoredBatch { start, sequence: 0, time_ms: 0, batch: plain.clone() }];
                indexes.share(log, &mut read, FEWEST_MEMBERS);
                let mut point = || points[random.usize(..points.len())];
                let share: HashRanges = (0..3).map(|_| (point(), point())).collect();
                let picks = read[0].batch.indexes_within(&share);
                assert_eq!(picks, plain.indexes_within(&share));
                assert_eq!(read[0].batch.records(&picks), plain.records(&picks));
            }
        }
        assert!((MOST_MESSAGES - 3000..=MOST_MESSAGES).contains(&indexes.messages));
        assert_eq!(indexes.by_start.len(), indexes.order.len());
    }
}
