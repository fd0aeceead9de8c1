//! An open region.

mod life;
mod tenure;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::read;
use super::shared::Shared;
use super::write::Work;
use crate::storage::store::{
    Change, Extent, Frozen, Located, OnCommit, SegmentKey, Store, StoreError, StoredBatch, Target,
    Usage,
};
pub use life::open;
pub use tenure::Tenure;

/// A region's [`Store`] in a bucket.
///
/// Dropping it starts a [`close`](Store::close) and does not wait for it. A store that fails or is
/// fenced ends its tasks by itself.
pub struct BucketStore {
    pub(super) shared: Arc<Shared>,
}

impl Store for BucketStore {
    fn commit(&self, changes: Vec<Change>, done: OnCommit) {
        self.shared.queue.push(Work::Changes(changes), done);
    }

    fn read(
        &self,
        segment: SegmentKey,
        offset: u64,
        max_bytes: usize,
    ) -> BoxFuture<'static, Result<Vec<StoredBatch>, StoreError>> {
        read::read(&self.shared, segment, offset, max_bytes)
    }

    fn locate(
        &self,
        segment: SegmentKey,
        target: Target,
    ) -> BoxFuture<'static, Result<Located, StoreError>> {
        read::locate(&self.shared, segment, target)
    }

    fn extent(&self, segment: SegmentKey) -> Extent {
        let catalog = self.shared.catalog.lock();
        catalog.segments.get(&segment).map(|segment| segment.extent).unwrap_or_default()
    }

    fn hole_at(&self, segment: SegmentKey, offset: u64) -> Option<Range<u64>> {
        self.shared.catalog.lock().segments.get(&segment)?.hole_at(offset)
    }

    fn freeze(&self) -> Option<Frozen<'_>> {
        None
    }

    fn has_room(&self) -> bool {
        true
    }

    fn usage(&self) -> Usage {
        self.shared.meter.lock().usage(u64::MAX)
    }

    fn stopped(&self) -> BoxFuture<'static, StoreError> {
        self.shared.queue.stopped()
    }

    fn close(&self) -> BoxFuture<'static, Result<(), StoreError>> {
        self.shared.queue.close();
        self.shared.closed.get()
    }
}

impl Drop for BucketStore {
    fn drop(&mut self) {
        self.shared.queue.close();
    }
}

impl fmt::Debug for BucketStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BucketStore").field(&self.shared.database.directory.as_ref()).finish()
    }
}
