//! Copies another store's segments into a new region, with their stamps.

use std::mem::take;

use tokio::sync::oneshot;

use super::Bucket;
use super::database::{Database, Merge};
use super::format::{Edits, Entry, Head, Place, Run, Segment, Value, key};
use super::service::marker::{self, RegionMarker};
use super::service::within;
use super::write::{Cargo, FULL_PACK};
use crate::storage::store::{SegmentKey, StateRecords, Store, StoreError, Target};

const READ_SIZE: usize = 1 << 20;

pub async fn load(
    bucket: &Bucket,
    region: &str,
    source: &dyn Store,
    segments: &[SegmentKey],
    records: StateRecords,
) -> Result<(), StoreError> {
    let (gate, path, marker) = (bucket.gate(), RegionMarker::path(region), RegionMarker::new());
    let taken = || StoreError::Io(format!("the bucket already has a region {region:?}"));
    if marker::read::<RegionMarker>(&gate, &path).await?.is_some() {
        return Err(taken());
    }
    let directory = marker.directory(region);
    let database = within(bucket.pace.open, Database::open(bucket, directory.clone())).await?;
    let marker = RegionMarker { epoch: database.epoch, ..marker };
    let copied = Loader::new(&database, source).copy(segments, records).await;
    drop(database);
    let outcome = match copied {
        Ok(()) if marker::create(&gate, &path, &marker).await?.id == marker.id => Ok(()),
        Ok(()) => Err(taken()),
        Err(cause) => Err(cause),
    };
    // Either this attempt's objects go, or those of the attempts that were interrupted.
    let is_void =
        |at: &object_store::ObjectMeta| at.location.prefix_matches(&directory) != outcome.is_ok();
    if let Err(error) = gate.remove_under(&RegionMarker::data(region), is_void).await {
        tracing::warn!(region, %error, "cannot remove what an unfinished load left");
    }
    outcome
}

struct Loader<'a> {
    database: &'a Database,
    source: &'a dyn Store,
    head: Head,
    cargo: Cargo,
    edits: Edits,
    /// The bytes of the state records among the edits.
    state_size: usize,
}

impl<'a> Loader<'a> {
    fn new(database: &'a Database, source: &'a dyn Store) -> Self {
        let (head, cargo, edits) = Default::default();
        Self { database, source, head, cargo, edits, state_size: 0 }
    }

    async fn copy(
        mut self,
        segments: &[SegmentKey],
        records: StateRecords,
    ) -> Result<(), StoreError> {
        let (sender, next_sequence) = oneshot::channel();
        self.source.commit(Vec::new(), Box::new(|outcome| _ = sender.send(outcome)));
        self.head.next_sequence = next_sequence.await.unwrap_or(Err(StoreError::Fenced))?;
        for &segment in segments {
            self.copy_segment(segment).await?;
        }
        for (name, value) in records {
            self.state_size += name.len() + value.len();
            self.edits.insert(key::state(&name), Some(value));
            self.write_if_full().await?;
        }
        self.write().await?;
        within(self.database.pace.open, self.database.flush_memtable()).await
    }

    async fn copy_segment(&mut self, key: SegmentKey) -> Result<(), StoreError> {
        let extent = self.source.extent(key);
        if extent.end.offset == 0 {
            return Ok(());
        }
        let mut segment = Segment { extent, ..self.head.new_segment() };
        self.head.time_ms = self.head.time_ms.max(extent.last_time_ms);
        let mut offset = extent.start.offset;
        while offset < extent.end.offset {
            let batches = self.source.read(key, offset, READ_SIZE).await?;
            offset = match batches.last() {
                Some(last) => last.end_offset(),
                None => self.copy_hole(key, offset, &mut segment).await?,
            };
            batches.into_iter().for_each(|stored| self.cargo.push(segment.log, stored));
            self.write_if_full().await?;
        }
        self.edits.insert(key::segment(key), segment.encoded());
        Ok(())
    }

    /// Gives the offset after the hole.
    async fn copy_hole(
        &mut self,
        key: SegmentKey,
        offset: u64,
        segment: &mut Segment,
    ) -> Result<u64, StoreError> {
        let hole = self.source.hole_at(key, offset).ok_or_else(|| {
            StoreError::Damaged(format!("the source has no batch for a segment's offset {offset}"))
        })?;
        let first = self.source.locate(key, Target::Offset(offset)).await?;
        let last = self.source.locate(key, Target::Offset(hole.end - 1)).await?;
        let end = self.source.locate(key, Target::Offset(hole.end)).await?.start;
        let entry = Entry { end, sequence: 0, time_ms: last.time_ms.unwrap_or_default() };
        let run = Run { start: first.start, entries: vec![entry], place: Place::Lost };
        self.edits.insert(key::run(segment.log, end.offset), run.encoded());
        segment.holes.push(hole);
        Ok(end.offset)
    }

    async fn write_if_full(&mut self) -> Result<(), StoreError> {
        if self.cargo.size + self.state_size >= FULL_PACK {
            self.write().await?;
        }
        Ok(())
    }

    /// Nothing reads the region yet, so a pack and the write that names it go up together.
    async fn write(&mut self) -> Result<(), StoreError> {
        let (database, mut edits) = (self.database, take(&mut self.edits));
        self.state_size = 0;
        edits.insert(key::only(key::HEAD), self.head.encoded());
        let (upload, _) = take(&mut self.cargo).stow(database, &mut edits);
        let put = async {
            match upload {
                Some(upload) => upload.put(database).await,
                None => Ok(()),
            }
        };
        // Each is given its time anew, so only an outage ends a load.
        let both = async { tokio::try_join!(put, database.write(edits)) };
        within(4 * database.pace.open, both).await?;
        within(20 * database.pace.open, database.compact(Merge::Newest)).await
    }
}
