//! What a region asks of its storage. No file path or file offset crosses this interface, but
//! for the names in a backup.

use std::collections::BTreeMap;
use std::ops::Range;

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::model::batch::Batch;
use crate::model::ids::{SegmentId, TopicId};

/// A segment within a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SegmentKey {
    /// The segment's topic.
    pub topic: TopicId,
    /// The segment within it.
    pub segment: SegmentId,
}

impl SegmentKey {
    /// Says that `what` breaks its contract, since the segment ends at `end`.
    pub(super) fn misplaced(self, what: &str, offset: u64, end: Boundary) -> String {
        format!(
            "{what} names offset {offset} of segment {} in topic {}, which ends at {}",
            self.segment, self.topic.0, end.offset
        )
    }
}

/// One part of a commit.
#[derive(Clone, Debug)]
pub enum Change {
    /// Adds a batch at a segment's end. A segment exists from its first append, at offset 0.
    Append {
        /// The segment.
        segment: SegmentKey,
        /// The offset of the batch's first message, which must be the segment's end.
        offset: u64,
        /// The batch.
        batch: Batch,
    },
    /// Lets go of a segment's batches before a boundary. An earlier boundary changes nothing.
    Trim {
        /// The segment.
        segment: SegmentKey,
        /// Its new start, as [`Store::locate`] or [`Store::extent`] gave it.
        start: Boundary,
    },
    /// Forgets a segment and all its batches.
    Drop {
        /// The segment.
        segment: SegmentKey,
    },
    /// Sets a state record.
    Put {
        /// The record's key.
        key: Bytes,
        /// The record's value.
        value: Bytes,
    },
    /// Removes a state record, if it exists.
    Delete {
        /// The record's key.
        key: Bytes,
    },
    /// Removes every state record whose key starts with `prefix`.
    DeletePrefix {
        /// The start of the keys.
        prefix: Bytes,
    },
}

/// A place between two batches of a segment, or at either end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Boundary {
    /// The messages ever appended before it.
    pub offset: u64,
    /// The sizes of all batches ever appended before it, added up.
    pub bytes: u64,
}

/// What a segment durably holds. All zero for a segment with no append.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// Where its oldest batch starts.
    pub start: Boundary,
    /// Where its next batch will start.
    pub end: Boundary,
    /// The time stamped on its newest batch.
    pub last_time_ms: u64,
    /// At least the size of its largest batch, so that a reader can set memory aside first.
    pub largest_batch: usize,
}

/// A batch with the stamps that its commit gave it. They never change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredBatch {
    /// Where it starts in its segment.
    pub start: Boundary,
    /// Its place among all the region's batches. Rises with each append.
    pub sequence: u64,
    /// The server's time at its commit, in Unix milliseconds. Never falls within a region.
    pub time_ms: u64,
    /// The batch, with its checksum verified.
    pub batch: Batch,
}

impl StoredBatch {
    /// The offset after its last message.
    pub fn end_offset(&self) -> u64 {
        self.start.offset + u64::from(self.batch.count())
    }
}

/// Which batch [`Store::locate`] looks for. The answer is always among those not trimmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The first batch that ends after this offset.
    Offset(u64),
    /// The first batch stamped at or after this time.
    Time(u64),
    /// The first batch that ends after this many bytes.
    Bytes(u64),
}

/// The batch that a [`Target`] names, or the segment's end if there is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Located {
    /// Where the batch starts.
    pub start: Boundary,
    /// The batch's time; `None` at the segment's end.
    pub time_ms: Option<u64>,
}

/// The upper ends of the classes in [`Usage::syncs`], in seconds.
pub const SYNC_BOUNDS: [f64; 12] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0];

/// How a store is doing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// The bytes that appends may still take.
    pub room: u64,
    /// What it wrote over the last minute.
    pub bytes_per_second: u64,
    /// Its syncs since it opened, by duration. The last class has no upper end.
    pub syncs: [u64; SYNC_BOUNDS.len() + 1],
    /// Their durations, added up.
    pub sync_time: Duration,
}

impl Usage {
    /// `None` for a store with no disk to fill.
    pub fn disk_room(&self) -> Option<u64> {
        Some(self.room).filter(|room| *room != u64::MAX)
    }
}

/// Why a store could not do what it was asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// A write or sync failed. The store takes no more commits; opening it again settles what
    /// became of those that were not confirmed.
    #[error("storage failed, and unconfirmed changes may or may not be stored: {0}")]
    OutcomeUnknown(String),
    /// The store was closed, or another owner took it over. The commit was not stored.
    #[error("the region's storage is closed")]
    Fenced,
    /// Confirmed data does not match its checksum, or is missing.
    #[error("stored data is damaged: {0}")]
    Damaged(String),
    /// A read failed, or the store could not be opened. Trying again may work.
    #[error("cannot use the region's storage: {0}")]
    Io(String),
}

/// Hears a commit's outcome. It runs on the store's own thread, so it must only pass a message
/// on. It may call [`Store::extent`]. Success carries the sequence that its first append has, or
/// would have had.
pub type OnCommit = Box<dyn FnOnce(Result<u64, StoreError>) + Send>;

/// A region's state records, in key order.
pub type StateRecords = Vec<(Bytes, Bytes)>;

/// The same, by key.
pub type StateMap = BTreeMap<Bytes, Bytes>;

/// A store that confirms nothing until this is called, which gives what it holds.
pub type Frozen<'a> = Box<dyn FnOnce() -> Box<dyn Snapshot> + 'a>;

/// A file's name, and its next bytes.
pub type SnapshotPart = (String, Bytes);

/// What a store durably held at one instant, as files that can be opened as a region.
pub trait Snapshot: Send {
    /// The copy's own state records, which can be changed until the first part is read.
    fn state_mut(&mut self) -> &mut StateMap;

    /// About how much is still to be read.
    fn bytes_left(&self) -> u64;

    /// At most `limit` bytes, which is whole blocks. Files come one after another. Blocks.
    fn next_part(&mut self, limit: usize) -> Result<Option<SnapshotPart>, StoreError>;
}

/// A region's durable log and state records.
pub trait Store: Send + Sync + 'static {
    /// Queues `changes` to be stored atomically, after every commit queued before. Never blocks.
    ///
    /// `done` is called exactly once, in commit order, when the changes would survive power loss
    /// and reads show them. With no changes, `done` tells when all earlier commits are durable and
    /// the region is still this store's. Once one commit fails, all later ones do.
    fn commit(&self, changes: Vec<Change>, done: OnCommit);

    /// Consecutive durable batches, from the one that [`Target::Offset`] finds for `offset`.
    ///
    /// Their sizes add up to at most `max_bytes`, except that the first is always given. It may
    /// stop early, and is empty only at the segment's end or in a [hole](Self::hole_at). Recent
    /// batches come from memory, with the future ready at once.
    fn read(
        &self,
        segment: SegmentKey,
        offset: u64,
        max_bytes: usize,
    ) -> BoxFuture<'static, Result<Vec<StoredBatch>, StoreError>>;

    /// Finds a batch without handing it over. A hole counts as one.
    fn locate(
        &self,
        segment: SegmentKey,
        target: Target,
    ) -> BoxFuture<'static, Result<Located, StoreError>>;

    /// What the segment durably holds. Answered from memory.
    fn extent(&self, segment: SegmentKey) -> Extent;

    /// The offsets around `offset` that a repair gave up as lost, if it is one. From memory.
    fn hole_at(&self, segment: SegmentKey, offset: u64) -> Option<Range<u64>>;

    /// The first step of a snapshot, so that those of several stores can show one instant. Blocks.
    /// `None` from a store that has no files to copy.
    fn freeze(&self) -> Option<Frozen<'_>>;

    /// False while the disk is down to the reserve that is kept for everything but appends.
    /// Cheap enough to ask for each batch.
    fn has_room(&self) -> bool;

    /// Its room, growth and sync times.
    fn usage(&self) -> Usage;

    /// Resolves with the cause once the store takes no more commits, because it failed or closed.
    fn stopped(&self) -> BoxFuture<'static, StoreError>;

    /// Finishes the queued commits, fences later ones, and lets go of every file and thread.
    fn close(&self) -> BoxFuture<'static, Result<(), StoreError>>;
}
