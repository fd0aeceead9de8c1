//! A region's directory in the bucket: its SlateDB database, and the packs beside it.

mod cache;
mod compaction;
mod packs;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bytes::Bytes;
use object_store::path::Path;
use slatedb::config::{CloseOptions, FlushOptions, FlushType, ScanOptions, Settings};
use slatedb::{CloseReason, Db, DbIterator, ErrorKind, KeyValue, SstBlockSize, WriteBatch};
use tokio::runtime::Handle;

use super::format::{Edits, Value};
use super::pace::Pace;
use super::service::Gate;
use super::{Bucket, damaged};
use crate::storage::codec::Cursor;
use crate::storage::store::StoreError;
use cache::BlockCache;
pub use compaction::Merge;

/// Bounds the bytes that a closing flushes, and that an opening replays.
const MEMTABLE_SIZE: usize = 4 << 20;
const UNFLUSHED_SIZE: usize = 12 << 20;
const BLOCK_CACHE_SIZE: usize = 8 << 20;
/// What a scan of many keys fetches at a time from each table.
pub const SCAN_AHEAD: usize = 512 << 10;

pub struct Database {
    db: Db,
    pub gate: Gate,
    pub directory: Path,
    pub pace: Pace,
    pub runtime: Handle,
    /// Above that of every earlier owner.
    pub epoch: u64,
    next_pack: AtomicU64,
    compacting: tokio::sync::Mutex<()>,
}

/// Ends what an opening had started, if it fails or is dropped.
struct Opening(Option<Gate>);

impl Drop for Opening {
    fn drop(&mut self) {
        self.0.iter().for_each(Gate::shut);
    }
}

impl Database {
    /// Fences every earlier owner. Makes an empty database if there is none.
    pub async fn open(bucket: &Bucket, directory: Path) -> Result<Self, StoreError> {
        let (gate, pace) = (bucket.brisk_gate(), bucket.pace);
        let mut opening = Opening(Some(gate.clone()));
        let settings = Settings {
            flush_interval: None,
            manifest_poll_interval: pace.manifest_poll,
            // Nearly every lookup is a scan, which a filter does not help.
            min_filter_keys: u32::MAX,
            l0_sst_size_bytes: MEMTABLE_SIZE,
            max_unflushed_bytes: UNFLUSHED_SIZE,
            // The writer waits for compaction instead. A flush that did would hold up an opening,
            // which has no compactor yet, for ever.
            l0_max_ssts: u32::MAX as usize,
            l0_max_ssts_per_key: u32::MAX as usize,
            // Both run only while they have work, so an opening and an idle region pay for neither.
            compactor_options: None,
            garbage_collector_options: None,
            ..Settings::default()
        };
        let builder = Db::builder(directory.clone(), Arc::new(gate.clone()))
            .with_settings(settings)
            .with_sst_block_size(SstBlockSize::Block16Kib)
            .with_db_cache(Arc::new(BlockCache::new(BLOCK_CACHE_SIZE)), 0);
        let db = Box::pin(builder.build()).await?;
        opening.0 = None;
        let (epoch, runtime) = (db.manifest().writer_epoch(), Handle::current());
        let (next_pack, compacting) = Default::default();
        Ok(Self { db, gate, directory, pace, runtime, epoch, next_pack, compacting })
    }

    /// Returns once the object store has the edits, in a log object that no fence stood before.
    pub async fn write(&self, edits: Edits) -> Result<(), StoreError> {
        let mut batch = WriteBatch::new();
        for (key, value) in edits {
            match value {
                Some(value) => batch.put_bytes(key, value),
                None => batch.delete(key),
            }
        }
        self.db.write(batch).await?;
        Ok(self.db.flush().await?)
    }

    /// Writes the memtable out as a table, after which no log object so far is replayed.
    pub async fn flush_memtable(&self) -> Result<(), StoreError> {
        Ok(self.db.flush_with_options(FlushOptions { flush_type: FlushType::MemTable }).await?)
    }

    /// Fails with [`StoreError::Fenced`] if the region has another owner.
    pub async fn refresh(&self) -> Result<(), StoreError> {
        Ok(self.db.refresh_manifest().await?)
    }

    /// Reads also show a write that is not yet durable.
    pub async fn get<T: Value>(&self, key: &Bytes) -> Result<Option<T>, StoreError> {
        self.db.get(key).await?.map(|value| self.decode(key, &value)).transpose()
    }

    /// A row that another record names, and that must be there.
    pub async fn row(&self, key: &Bytes) -> Result<KeyValue, StoreError> {
        let missing = || damaged(&self.directory, format_args!("lacks the record {key:?}"));
        self.db.get_key_value(key).await?.ok_or_else(missing)
    }

    /// With no bytes `ahead`, it fetches single blocks, and caches them.
    pub async fn scan(&self, keys: Range<Bytes>, ahead: usize) -> Result<DbIterator, StoreError> {
        let options = ScanOptions {
            read_ahead_bytes: ahead.max(1),
            cache_blocks: ahead == 0,
            ..ScanOptions::default()
        };
        Ok(Box::pin(self.db.scan_with_options(keys, &options)).await?)
    }

    /// Takes the first rows off `keys`, about `size` bytes of them. None are left if it is empty.
    /// A long job goes by pages, since the tables under a scan are kept only for a while.
    pub async fn page(
        &self,
        keys: &mut Range<Bytes>,
        size: usize,
    ) -> Result<Vec<KeyValue>, StoreError> {
        let (mut rows, mut taken) = (Vec::new(), 0);
        if keys.is_empty() {
            return Ok(rows);
        }
        let mut scan = self.scan(keys.clone(), SCAN_AHEAD).await?;
        while taken < size {
            let Some(row) = scan.next().await? else {
                keys.start = keys.end.clone();
                break;
            };
            taken += size_of::<KeyValue>() + row.key.len() + row.value.len();
            keys.start = super::format::key::after(&row.key);
            rows.push(row);
        }
        Ok(rows)
    }

    pub fn decode<T: Value>(&self, key: &Bytes, value: &[u8]) -> Result<T, StoreError> {
        T::read(&mut Cursor(value)).ok_or_else(|| self.malformed(key))
    }

    pub fn malformed(&self, key: &Bytes) -> StoreError {
        damaged(&self.directory, format_args!("has a malformed record, {key:?}"))
    }

    /// Resolves once SlateDB has stopped by itself.
    pub async fn stopped(&self) -> StoreError {
        let mut status = self.db.subscribe();
        _ = status.wait_for(|status| status.close_reason.is_some()).await;
        self.refresh().await.err().unwrap_or(StoreError::Fenced)
    }

    /// Flushes the memtable if the gate lets it, which spares the next owner a replay.
    pub async fn close(&self) {
        // What fails here was either never confirmed, or is in the log.
        _ = self.db.close().await;
        self.gate.shut();
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.gate.shut();
        let (db, options) = (self.db.clone(), CloseOptions::default().with_flush_type(None));
        self.runtime.spawn(async move { db.close_with_options(options).await });
    }
}

impl From<slatedb::Error> for StoreError {
    fn from(error: slatedb::Error) -> Self {
        match error.kind() {
            ErrorKind::Closed(CloseReason::Clean | CloseReason::Fenced) => Self::Fenced,
            ErrorKind::Data => Self::Damaged(error.to_string()),
            _ => Self::Io(error.to_string()),
        }
    }
}
