//! The results of the latest disk reads, for members that read a segment close behind each other.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::model::batch::Batch;
use crate::storage::lru::Lru;
use crate::storage::recent::leading;
use crate::storage::store::{SegmentKey, StoredBatch};

/// A chunk's slot in the cache, and its allocations' own.
const CHUNK_OVERHEAD: usize = 256;
const BATCH_OVERHEAD: usize = size_of::<StoredBatch>() + 32;

type Chunk = Arc<[StoredBatch]>;

/// Chunks by segment and first offset. A batch never changes, so none goes stale.
pub struct Chunks(Mutex<Lru<(SegmentKey, u64), Chunk>>);

impl Chunks {
    pub fn new(capacity: usize) -> Self {
        Self(Mutex::new(Lru::new(capacity)))
    }

    pub fn insert(&self, segment: SegmentKey, batches: &[StoredBatch]) {
        let Some(first) = batches.first() else { return };
        // Slices of a dense read keep up to a third more than their own bytes alive.
        let cost = size(batches) * 4 / 3 + batches.len() * BATCH_OVERHEAD + CHUNK_OVERHEAD;
        let chunk = batches.into();
        self.0.lock().insert((segment, first.start.offset), chunk, cost);
    }

    /// The offset after the chunk that holds `offset`, if it is here.
    pub fn end_of(&self, segment: SegmentKey, offset: u64) -> Option<u64> {
        self.find(segment, offset)?.last().map(StoredBatch::end_offset)
    }

    /// Batches from the one that holds `offset`, if it is here.
    pub fn read(
        &self,
        segment: SegmentKey,
        offset: u64,
        max_bytes: usize,
    ) -> Option<Vec<StoredBatch>> {
        let chunk = self.find(segment, offset)?;
        let first = chunk.partition_point(|stored| stored.end_offset() <= offset);
        let mut batches = leading(chunk[first..].iter(), max_bytes);
        // The caller counts only what it is given, and a small part must not pin the whole.
        if size(&batches) < size(&chunk) / 2 {
            for stored in &mut batches {
                stored.batch = Batch::parse(Bytes::copy_from_slice(stored.batch.bytes())).ok()?;
            }
        }
        Some(batches)
    }

    pub fn clear(&self) {
        self.0.lock().remove(..);
    }

    fn find(&self, segment: SegmentKey, offset: u64) -> Option<Chunk> {
        let chunk = self.0.lock().last_in((segment, 0)..=(segment, offset))?;
        (chunk.last()?.end_offset() > offset).then_some(chunk)
    }
}

pub fn size(batches: &[StoredBatch]) -> usize {
    batches.iter().map(|stored| stored.batch.size()).sum()
}
