//! The local store: one write-ahead log for a region. `docs/storage.md` is its manual.
//!
//! The writer thread commits. The preparer makes its next file, the housekeeper writes indexes
//! and checkpoints and returns space, and reader threads serve what is no longer in memory. They
//! meet in the [`catalog`], whose lock is never held over a disk operation.

mod catalog;
mod check;
mod dir;
mod format;
mod read;
mod recovery;
mod region;
mod shared;
mod snapshot;
mod space;
mod state;
mod steps;
#[cfg(test)]
mod tests;
mod upkeep;
mod write;

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::clock::Clock;
use super::disk::{BLOCK, Disk};
use super::store::{
    Change, Extent, Frozen, Located, OnCommit, SegmentKey, StateRecords, Store, StoreError,
    StoredBatch, Target, Usage,
};
pub use check::Inspection;
use dir::RegionDir;
use shared::Shared;

/// How a [`Wal`] uses the disk and memory. They may differ from one opening to the next.
#[derive(Clone, Debug)]
pub struct WalOptions {
    /// The size of each log file: 64 MiB by default, and at least [`Self::MIN_FILE_SIZE`].
    /// About three files' worth of the disk is kept in reserve.
    pub file_size: u64,
    /// The memory for recently committed batches: 24 MiB by default.
    pub cache_size: usize,
    /// The memory for batches just read from the disk, which readers share: 12 MiB by default.
    pub read_cache_size: usize,
    /// Stamps the batches.
    pub clock: Clock,
}

impl WalOptions {
    /// The smallest [`file_size`](Self::file_size).
    pub const MIN_FILE_SIZE: u64 = 1 << 20;

    fn checked(self) -> Result<Self, StoreError> {
        if self.file_size < Self::MIN_FILE_SIZE {
            return Err(StoreError::Io(format!(
                "a WAL file size of {} bytes is below the least allowed, 1 MiB",
                self.file_size
            )));
        }
        Ok(Self { file_size: self.file_size - self.file_size % BLOCK as u64, ..self })
    }
}

impl Default for WalOptions {
    fn default() -> Self {
        Self {
            file_size: 64 << 20,
            cache_size: 24 << 20,
            read_cache_size: 12 << 20,
            clock: Clock::default(),
        }
    }
}

/// A region's [`Store`] on a local disk.
///
/// Dropping it starts a [`close`](Store::close) and does not wait for it. A store that fails lets
/// go of its files and threads by itself.
pub struct Wal {
    shared: Arc<Shared>,
}

impl Wal {
    /// Durably makes an empty region in `dir`, or does nothing if one is there. Blocks.
    ///
    /// It finishes a creation that was interrupted, and refuses the remains of a used region.
    pub fn create(disk: Arc<dyn Disk>, dir: &Path, options: WalOptions) -> Result<(), StoreError> {
        region::create(&RegionDir::new(disk, dir), &options.checked()?)
    }

    /// Recovers the region in `dir`, and gives it with its state records. Blocks.
    ///
    /// A directory with no region is refused, and so is a region that another store has open,
    /// after two seconds in which one that failed or was dropped can let go.
    pub fn open(
        disk: Arc<dyn Disk>,
        dir: &Path,
        options: WalOptions,
    ) -> Result<(Arc<Self>, StateRecords), StoreError> {
        let (opened, state) = region::open(RegionDir::new(disk, dir), options.checked()?)?;
        let shared = Arc::clone(&opened.shared);
        region::start_threads(opened)?;
        Ok((Arc::new(Self { shared }), state))
    }

    /// As [`Self::open`], for a simulation: it starts no thread, and works while the future is polled.
    pub fn open_stepped(
        disk: Arc<dyn Disk>,
        dir: &Path,
        options: WalOptions,
    ) -> Result<(Arc<Self>, StateRecords, impl Future<Output = ()> + use<>), StoreError> {
        let (opened, state) = region::open(RegionDir::new(disk, dir), options.checked()?)?;
        Ok((Arc::new(Self { shared: Arc::clone(&opened.shared) }), state, steps::run(opened)))
    }

    /// Durably removes a closed region's files, and leaves the directory and all else in it.
    /// Blocks. If it is interrupted, the region is unusable until it is called again.
    pub fn destroy(disk: Arc<dyn Disk>, dir: &Path) -> Result<(), StoreError> {
        region::destroy(&RegionDir::new(disk, dir))
    }
}

impl Store for Wal {
    fn commit(&self, changes: Vec<Change>, done: OnCommit) {
        let commit = write::Commit::new(changes, done);
        self.shared.space.expect(commit.size);
        self.shared.queue.push(commit);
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
        self.shared.extent(segment)
    }

    fn hole_at(&self, segment: SegmentKey, offset: u64) -> Option<Range<u64>> {
        self.shared.catalog.lock().segments.get(&segment)?.hole_at(offset)
    }

    fn freeze(&self) -> Option<Frozen<'_>> {
        Some(snapshot::freeze(&self.shared))
    }

    fn has_room(&self) -> bool {
        self.shared.space.has_room()
    }

    fn usage(&self) -> Usage {
        let room = self.shared.space.room();
        self.shared.meter.lock().usage(room)
    }

    fn stopped(&self) -> BoxFuture<'static, StoreError> {
        self.shared.queue.stopped()
    }

    fn close(&self) -> BoxFuture<'static, Result<(), StoreError>> {
        self.shared.queue.close();
        self.shared.closed.get()
    }
}

impl Drop for Wal {
    fn drop(&mut self) {
        self.shared.queue.close();
    }
}

impl fmt::Debug for Wal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Wal").field(&self.shared.dir.path()).finish()
    }
}
