//! Batches fetched from the bucket, kept for the reads that follow and for other readers.

use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::search;
use crate::storage::bucket::database::Database;
use crate::storage::bucket::format::{Place, Segment};
use crate::storage::lru::Lru;
use crate::storage::recent::leading;
use crate::storage::store::{StoreError, StoredBatch};

const CAPACITY: usize = 24 << 20;
/// A reader that goes on in order gets twice as much each time, from the least to the most. One
/// whose chunk was pushed out starts over, so many readers settle on sizes that fit.
const LEAST_SIZE: usize = 256 << 10;
const MOST_SIZE: usize = 4 << 20;
const BATCH_OVERHEAD: usize = size_of::<StoredBatch>();
/// How many fetches may be under way.
const LANES: usize = 8;

#[derive(Clone)]
struct Chunk {
    batches: Arc<[StoredBatch]>,
    /// What was asked for.
    size: usize,
}

pub struct Chunks {
    /// By log and first offset.
    held: Mutex<Lru<(u64, u64), Chunk>>,
    /// A log always takes the same lane, so readers of the same place share one fetch.
    lanes: [tokio::sync::Mutex<()>; LANES],
}

impl Default for Chunks {
    fn default() -> Self {
        Self { held: Mutex::new(Lru::new(CAPACITY)), lanes: Default::default() }
    }
}

impl Chunks {
    pub fn cached(&self, log: u64, offset: u64, max_bytes: usize) -> Option<Vec<StoredBatch>> {
        let Chunk { batches, .. } = self.nearest(log, offset)?;
        let first = batches.partition_point(|stored| stored.end_offset() <= offset);
        (first < batches.len()).then(|| leading(batches[first..].iter(), max_bytes))
    }

    pub async fn read(
        &self,
        database: &Database,
        segment: &Segment,
        offset: u64,
        max_bytes: usize,
    ) -> Result<Vec<StoredBatch>, StoreError> {
        let _lane = self.lanes[segment.log as usize % LANES].lock().await;
        if let Some(batches) = self.cached(segment.log, offset, max_bytes) {
            return Ok(batches);
        }
        let ends_here =
            |chunk: &Chunk| chunk.batches.last().map(StoredBatch::end_offset) == Some(offset);
        let before = self.nearest(segment.log, offset).filter(ends_here);
        let size = before.map_or(0, |chunk| 2 * chunk.size).max(max_bytes);
        let size = size.clamp(LEAST_SIZE, MOST_SIZE);

        let mut runs = search::runs_from(database, segment, offset, size as u64).await?;
        runs.truncate(runs.iter().take_while(|run| !matches!(run.place, Place::Lost)).count());
        let mut batches = Vec::new();
        for (more, failure) in join_all(runs.iter().map(|run| database.fetch(run))).await {
            batches.extend(more);
            match failure {
                Some(cause) if batches.is_empty() => return Err(cause),
                Some(_) => break,
                None => {}
            }
        }
        let answer = leading(batches.iter(), max_bytes);
        if let Some(first) = batches.first().map(|stored| stored.start.offset) {
            let cost = batches.iter().map(|stored| stored.batch.size() + BATCH_OVERHEAD).sum();
            let chunk = Chunk { batches: batches.into(), size };
            self.held.lock().insert((segment.log, first), chunk, cost);
        }
        Ok(answer)
    }

    pub fn clear(&self) {
        self.held.lock().remove(..);
    }

    fn nearest(&self, log: u64, offset: u64) -> Option<Chunk> {
        self.held.lock().last_in((log, 0)..=(log, offset))
    }
}
