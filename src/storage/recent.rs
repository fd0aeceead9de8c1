//! The region's newest batches, kept for the readers that follow close behind the writer.

use std::collections::VecDeque;
use std::collections::btree_map::{BTreeMap, Entry};
use std::ops::Range;

use crate::storage::store::{SegmentKey, StoredBatch};

/// What a batch costs beyond its bytes: its place in two queues that may be half empty, the
/// shared count of its bytes, and the allocator's rounding.
const BATCH_OVERHEAD: usize = 2 * (size_of::<StoredBatch>() + size_of::<SegmentKey>()) + 64;

pub struct Recent {
    capacity: usize,
    cost: usize,
    segments: BTreeMap<SegmentKey, VecDeque<StoredBatch>>,
    /// The segment of each batch, oldest first.
    order: VecDeque<SegmentKey>,
}

impl Recent {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, cost: 0, segments: BTreeMap::new(), order: VecDeque::new() }
    }

    pub fn push(&mut self, segment: SegmentKey, stored: StoredBatch) {
        if cost(&stored) > self.capacity {
            return;
        }
        self.cost += cost(&stored);
        while self.cost > self.capacity {
            self.evict_oldest();
        }
        self.segments.entry(segment).or_default().push_back(stored);
        self.order.push_back(segment);
    }

    /// Batches from the one that holds the first of `offsets`, or none if that one is not here.
    pub fn read(
        &self,
        segment: SegmentKey,
        offsets: Range<u64>,
        max_bytes: usize,
    ) -> Vec<StoredBatch> {
        let Some(batches) = self.segments.get(&segment) else { return Vec::new() };
        let first = batches.partition_point(|stored| stored.end_offset() <= offsets.start);
        if batches.get(first).is_none_or(|stored| stored.start.offset > offsets.start) {
            return Vec::new();
        }
        leading(
            batches.range(first..).take_while(|stored| stored.start.offset < offsets.end),
            max_bytes,
        )
    }

    /// The first batch from the offset `start` on that is not `is_before`, if it is here and no
    /// batch that is missing here could come before it.
    #[cfg(feature = "cluster")]
    pub fn find(
        &self,
        segment: SegmentKey,
        start: u64,
        is_before: impl Fn(&StoredBatch) -> bool,
    ) -> Option<&StoredBatch> {
        let batches = self.segments.get(&segment)?;
        let index =
            batches.partition_point(|stored| stored.end_offset() <= start || is_before(stored));
        let passed =
            index.checked_sub(1).map_or(start, |last| batches[last].end_offset().max(start));
        batches.get(index).filter(|found| found.start.offset <= passed)
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.capacity);
    }

    fn evict_oldest(&mut self) {
        let oldest = self.order.pop_front().map(|segment| self.segments.entry(segment));
        let Some(Entry::Occupied(mut entry)) = oldest else {
            unreachable!("whatever has a cost is in both queues");
        };
        let batches = entry.get_mut();
        self.cost -= batches.pop_front().as_ref().map_or(0, cost);
        if batches.is_empty() {
            entry.remove();
        } else if batches.len() < batches.capacity() / 4 {
            batches.shrink_to(2 * batches.len());
        }
    }
}

/// Copies of `batches` from the first on, while they are consecutive and fit in `max_bytes`.
pub fn leading<'a>(
    batches: impl Iterator<Item = &'a StoredBatch>,
    max_bytes: usize,
) -> Vec<StoredBatch> {
    let (mut taken, mut size) = (Vec::<StoredBatch>::new(), 0);
    for stored in batches {
        size += stored.batch.size();
        if taken
            .last()
            .is_some_and(|last| size > max_bytes || last.end_offset() != stored.start.offset)
        {
            break;
        }
        taken.push(stored.clone());
    }
    taken
}

fn cost(stored: &StoredBatch) -> usize {
    stored.batch.size() + BATCH_OVERHEAD
}
