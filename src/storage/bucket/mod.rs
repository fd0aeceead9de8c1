//! The cluster's store: regions in an S3-compatible bucket. `docs/bucket.md` is its manual.
//!
//! A region's SlateDB database is its fenced log and its index, and holds small runs of batches
//! itself. Large runs are put once, as a pack, before the write that names them.

mod database;
mod format;
mod load;
mod pace;
mod read;
mod region;
mod service;
mod shared;
#[cfg(test)]
mod tests;
mod upkeep;
mod write;

use std::sync::Arc;

use object_store::ObjectStore;
use object_store::path::Path;

use super::clock::Clock;
use super::store::{SegmentKey, StateRecords, Store, StoreError};
use pace::Pace;
pub use region::BucketStore;
use service::marker::{self, ClusterMarker, RegionMarker};
pub use service::{BucketConfig, BucketError};
use service::{Gate, probe};

/// How a [`BucketStore`] uses memory. They may differ from one opening to the next.
#[derive(Clone, Debug)]
pub struct BucketOptions {
    /// The memory for recently committed batches.
    pub cache_size: usize,
    /// Stamps the batches.
    pub clock: Clock,
}

/// The part of a bucket that holds one cluster. Its futures need a Tokio runtime.
#[derive(Clone, Debug)]
pub struct Bucket {
    objects: Arc<dyn ObjectStore>,
    pace: Pace,
}

impl Bucket {
    /// Checks that the bucket can be reached and written, and that it can fence an owner.
    pub async fn connect(config: &BucketConfig) -> Result<Self, BucketError> {
        let bucket = Self { objects: config.client()?, pace: Pace::default() };
        probe::run(&bucket.gate(), bucket.pace.probe_litter).await?;
        Ok(bucket)
    }

    /// The cluster that has claimed the bucket, if any has.
    pub async fn cluster_id(&self) -> Result<Option<u64>, BucketError> {
        let found = marker::read::<ClusterMarker>(&self.gate(), &ClusterMarker::path()).await?;
        Ok(found.map(|(marker, _)| marker.cluster))
    }

    /// Claims the bucket for the cluster `id` unless one has claimed it, and gives the one that has.
    pub async fn claim(&self, id: u64) -> Result<u64, BucketError> {
        let marker = ClusterMarker { cluster: id };
        // Nodes race for it, and a loser need not wait for its refusal.
        Ok(marker::create(&self.brisk_gate(), &ClusterMarker::path(), &marker).await?.cluster)
    }

    /// The paths of its regions, in order.
    pub async fn regions(&self) -> Result<Vec<String>, StoreError> {
        Ok(RegionMarker::list(&self.gate()).await?)
    }

    /// Takes a region over from any earlier owner, and gives it with its state records. The store
    /// works on the current runtime, and may be used from any thread.
    pub async fn open(
        &self,
        path: &str,
        options: BucketOptions,
    ) -> Result<(Arc<BucketStore>, StateRecords), StoreError> {
        service::within(self.pace.open, region::open(self, path, options)).await
    }

    /// Makes an empty region, or does nothing if one is there.
    pub async fn create(&self, path: &str) -> Result<(), StoreError> {
        marker::create(&self.gate(), &RegionMarker::path(path), &RegionMarker::new()).await?;
        Ok(())
    }

    /// Removes a region and all its objects. If it is interrupted, call it again.
    pub async fn destroy(&self, path: &str) -> Result<(), StoreError> {
        let gate = self.brisk_gate();
        // The marker goes first, so that what an interruption leaves cannot pass for a region.
        gate.remove(vec![RegionMarker::path(path)]).await?;
        Ok(gate.remove_under(&RegionMarker::data(path), |_| true).await?)
    }

    /// Makes a new region of `segments` of `source`, as they are stamped there, and `records`.
    /// The region exists only once it is whole.
    pub async fn load(
        &self,
        path: &str,
        source: &dyn Store,
        segments: &[SegmentKey],
        records: StateRecords,
    ) -> Result<(), StoreError> {
        load::load(self, path, source, segments, records).await
    }

    fn gate(&self) -> Gate {
        Gate::new(Arc::clone(&self.objects), self.pace.sole_request)
    }

    /// For a caller that does better to ask again than to wait.
    fn brisk_gate(&self) -> Gate {
        Gate::new(Arc::clone(&self.objects), self.pace.request)
    }
}

fn damaged(place: &Path, what: impl std::fmt::Display) -> StoreError {
    StoreError::Damaged(format!("{place} in the bucket {what}"))
}
