//! Reads planned batches from their file, in as few reads as pay off, and verifies each.

use std::io;
use std::ops::Range;

use bytes::Bytes;

use super::plan::{self, Plan};
use super::pool::BufferPool;
use crate::model::batch::Batch;
use crate::storage::Courtesy;
use crate::storage::disk::{BLOCK, OpenMode};
use crate::storage::store::{SegmentKey, StoreError, StoredBatch, Target};
use crate::storage::wal::dir::Name;
use crate::storage::wal::format::aligned::{AlignedBuffer, round_down, round_up};
use crate::storage::wal::format::record::{APPEND_HEADER_SIZE, Record};
use crate::storage::wal::format::runs::Entry;
use crate::storage::wal::shared::Shared;

/// Reading through a gap up to this size costs less than another read.
const WIDEST_GAP: u64 = 16 << 10;
/// One read covers at most this much, unless a single batch is larger.
const LONGEST_STRETCH: u64 = 2 << 20;
/// A call ends early once it has read this much, so that sparse batches hold up no other reader.
const MOST_READ: u64 = 16 << 20;
/// From this size a read bypasses the page cache. Below it the disk's latency would dominate, and
/// the kernel's read-ahead serves the segments that are interleaved with this one too.
const SMALLEST_DIRECT_READ: u64 = 16 << 10;

/// One thread's means of reading batches from the disk.
#[derive(Default)]
pub struct Fetcher {
    scratch: AlignedBuffer,
    courtesy: Courtesy,
    buffers: BufferPool,
}

impl Fetcher {
    /// Batches from the one at `offset`, all from one file. Stops before damage, if it is not first.
    pub fn read(
        &mut self,
        shared: &Shared,
        segment: SegmentKey,
        offset: u64,
        max_bytes: usize,
    ) -> Result<Vec<StoredBatch>, StoreError> {
        let wanted = (segment, Target::Offset(offset));
        plan::with_plan(shared, wanted, max_bytes, |_| Vec::new(), |plan| self.fetch(shared, &plan))
    }

    pub fn fetch(&mut self, shared: &Shared, plan: &Plan) -> Result<Vec<StoredBatch>, StoreError> {
        let mut batches = Vec::with_capacity(plan.entries.len());
        let mut total_read = 0;
        while batches.len() < plan.entries.len() && total_read < MOST_READ {
            let entries = first_stretch(&plan.entries[batches.len()..]);
            let (before, length) = (batches.len(), length(&span(entries)));
            let is_large = length >= SMALLEST_DIRECT_READ;
            let mode = if is_large { OpenMode::ReadDirect } else { OpenMode::Read };
            let mut outcome = self.read_stretch(shared, plan, entries, mode, &mut batches);
            // Read-ahead that raced a direct write can leave a stale page in the cache. Only what
            // the disk itself shows counts as damage.
            if batches.len() < before + entries.len() && !is_large {
                batches.truncate(before);
                outcome =
                    self.read_stretch(shared, plan, entries, OpenMode::ReadDirect, &mut batches);
            }
            if batches.is_empty() {
                outcome.map_err(|cause| plan::read_error(shared, plan.piece.file, cause))?;
                return Err(damaged(shared, plan));
            } else if batches.len() < before + entries.len() {
                break;
            }
            total_read += length;
        }
        Ok(batches)
    }

    /// Adds the batches of `entries` up to the first that is not sound.
    fn read_stretch(
        &mut self,
        shared: &Shared,
        plan: &Plan,
        entries: &[Entry],
        mode: OpenMode,
        batches: &mut Vec<StoredBatch>,
    ) -> io::Result<()> {
        let mut span = span(entries);
        if mode == OpenMode::ReadDirect {
            span = round_down(span.start)..round_up(span.end);
        }
        let name = Name::Data(plan.piece.file);
        let file = shared.files.open(name, mode)?;
        // A commit waits for the read that the disk has begun.
        let slice = self.courtesy.slice(shared.catalog.lock().head.next_sequence);
        self.courtesy.moved(length(&span) as usize);
        let read = |buffer: &mut [u8]| {
            let mut count = 0;
            for part in buffer.chunks_mut(slice) {
                let read = file.read_at(part, span.start + count as u64);
                let read = read.map_err(|cause| shared.dir.explain(name, cause))?;
                count += read;
                if read < part.len() {
                    break;
                }
            }
            io::Result::Ok(count)
        };
        let length = length(&span) as usize;
        let useful: usize = entries.iter().map(Entry::batch_size).sum();
        let check = |bytes: &[u8], entry: &Entry| {
            check_record(bytes, (entry.position - span.start) as usize, plan.search.segment, entry)
        };

        // Each sound record's sequence, and where its batch is in `bytes`.
        let mut found = Vec::with_capacity(entries.len());
        let is_dense = useful >= (length + BLOCK) / 4 * 3;
        let bytes = if is_dense {
            let mut buffer = self.buffers.take(length);
            let count = read(&mut buffer[..length])?;
            found.extend(entries.iter().map_while(|entry| check(&buffer[..count], entry)));
            self.buffers.lend(buffer)
        } else {
            self.scratch.grow(length.next_power_of_two(), 0);
            let count = read(&mut self.scratch[..length])?;
            let (scratch, mut packed) = (&self.scratch[..count], Vec::with_capacity(useful));
            for (sequence, range) in entries.iter().map_while(|entry| check(scratch, entry)) {
                found.push((sequence, packed.len()..packed.len() + range.len()));
                packed.extend_from_slice(&scratch[range]);
            }
            Bytes::from(packed)
        };
        batches.extend(entries.iter().zip(found).map_while(|(entry, (sequence, range))| {
            let batch = Batch::parse(bytes.slice(range)).ok()?;
            Some(StoredBatch { start: entry.start, sequence, time_ms: entry.reach.time_ms, batch })
        }));
        Ok(())
    }
}

/// The leading entries that lie close enough together for one read.
fn first_stretch(entries: &[Entry]) -> &[Entry] {
    let joins = |pair: &&[Entry]| {
        pair[1].position - pair[0].record_end() <= WIDEST_GAP
            && pair[1].record_end() - entries[0].position <= LONGEST_STRETCH
    };
    &entries[..1 + entries.windows(2).take_while(joins).count()]
}

fn span(entries: &[Entry]) -> Range<u64> {
    entries[0].position..entries[entries.len() - 1].record_end()
}

fn length(span: &Range<u64>) -> u64 {
    span.end - span.start
}

/// The record must be the very one that was planned: a reused file holds sound records of others.
pub fn check_record(
    bytes: &[u8],
    at: usize,
    segment: SegmentKey,
    entry: &Entry,
) -> Option<(u64, Range<usize>)> {
    let Record::Append(append) = Record::decode(bytes.get(at..)?)? else { return None };
    let is_planned =
        (append.segment, append.start, append.end()) == (segment, entry.start, entry.reach.end);
    let start = at + APPEND_HEADER_SIZE;
    is_planned.then_some((append.sequence, start..start + append.batch.len()))
}

fn damaged(shared: &Shared, plan: &Plan) -> StoreError {
    let (SegmentKey { topic, segment }, entry) = (plan.search.segment, plan.entries[0]);
    let how = format!(
        "has a bad batch at byte {}: offsets {} to {} of segment {segment} in topic {}",
        entry.position,
        entry.start.offset,
        entry.reach.end.offset - 1,
        topic.0
    );
    shared.dir.damaged(Name::Data(plan.piece.file), how)
}
