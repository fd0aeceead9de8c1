//! A run: consecutive batches of one segment, with their stamps and the place of their bytes.

use std::ops::Range;

use bytes::Bytes;

use super::{PackId, Value};
use crate::model::batch::Batch;
use crate::storage::codec::{self, Cursor};
use crate::storage::store::{Boundary, StoredBatch, Target};

const INLINE: u8 = 0;
const PACKED: u8 = 1;
const LOST: u8 = 2;

#[derive(Clone)]
pub struct Run {
    pub start: Boundary,
    /// At least one.
    pub entries: Vec<Entry>,
    pub place: Place,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub end: Boundary,
    pub sequence: u64,
    pub time_ms: u64,
}

#[derive(Clone)]
pub enum Place {
    Inline(Bytes),
    Packed {
        pack: PackId,
        at: u64,
    },
    /// A hole, which has one entry.
    Lost,
}

impl Entry {
    pub fn of(stored: &StoredBatch) -> Self {
        let bytes = stored.start.bytes + stored.batch.size() as u64;
        let end = Boundary { offset: stored.end_offset(), bytes };
        Self { end, sequence: stored.sequence, time_ms: stored.time_ms }
    }

    /// Whether `target` names a later batch.
    pub fn is_before(&self, target: Target) -> bool {
        match target {
            Target::Offset(offset) => self.end.offset <= offset,
            Target::Time(time_ms) => self.time_ms < time_ms,
            Target::Bytes(bytes) => self.end.bytes <= bytes,
        }
    }
}

impl Run {
    pub fn end(&self) -> Boundary {
        self.start_of(self.entries.len())
    }

    pub fn size(&self) -> u64 {
        self.end().bytes - self.start.bytes
    }

    pub fn start_of(&self, index: usize) -> Boundary {
        self.entries[..index].last().map_or(self.start, |entry| entry.end)
    }

    /// How many of its batches come before the one that `target` names.
    pub fn count_before(&self, target: Target) -> usize {
        self.entries.partition_point(|entry| entry.is_before(target))
    }

    /// The run of only those batches, if there are any.
    pub fn part(&self, batches: Range<usize>) -> Option<Self> {
        let entries = self.entries.get(batches.clone()).filter(|part| !part.is_empty())?.to_vec();
        let [from, to] =
            [batches.start, batches.end].map(|at| self.start_of(at).bytes - self.start.bytes);
        let place = match self.place {
            Place::Inline(ref bytes) => Place::Inline(bytes.slice(from as usize..to as usize)),
            Place::Packed { pack, at } => Place::Packed { pack, at: at + from },
            Place::Lost => Place::Lost,
        };
        Some(Self { start: self.start_of(batches.start), entries, place })
    }

    /// Without the batches that end at or before `offset`.
    pub fn after(&self, offset: u64) -> Option<Self> {
        self.part(self.count_before(Target::Offset(offset))..self.entries.len())
    }

    /// Its batches, out of its bytes. One that fails its checks gives its offset.
    pub fn batches<'a>(
        &'a self,
        bytes: &'a Bytes,
    ) -> impl Iterator<Item = Result<StoredBatch, u64>> + 'a {
        self.entries.iter().enumerate().map(|(index, &Entry { end, sequence, time_ms })| {
            let start = self.start_of(index);
            let [from, to] = [start, end].map(|place| (place.bytes - self.start.bytes) as usize);
            let batch = (to <= bytes.len()).then(|| Batch::parse(bytes.slice(from..to)).ok());
            let stored =
                batch.flatten().map(|batch| StoredBatch { start, sequence, time_ms, batch });
            stored.filter(|stored| stored.end_offset() == end.offset).ok_or(start.offset)
        })
    }
}

/// Each entry is stored as its differences from the one before.
impl Value for Run {
    fn write(&self, out: &mut Vec<u8>) {
        codec::put_boundary(out, self.start);
        codec::put_varint(out, self.entries.len() as u64);
        let mut last = Entry { end: self.start, sequence: 0, time_ms: 0 };
        for entry in &self.entries {
            let (count, size) =
                (entry.end.offset - last.end.offset, entry.end.bytes - last.end.bytes);
            let stamps = (entry.sequence - last.sequence, entry.time_ms - last.time_ms);
            codec::put_varints(out, [count, size, stamps.0, stamps.1]);
            last = *entry;
        }
        match &self.place {
            Place::Inline(bytes) => {
                out.push(INLINE);
                out.extend_from_slice(bytes);
            }
            Place::Packed { pack, at } => {
                out.push(PACKED);
                codec::put_varints(out, [pack.epoch, pack.number, *at]);
            }
            Place::Lost => out.push(LOST),
        }
    }

    fn read(cursor: &mut Cursor) -> Option<Self> {
        let start = cursor.boundary()?;
        let mut last = Entry { end: start, sequence: 0, time_ms: 0 };
        let entries = cursor.list(|cursor| {
            let Entry { end, sequence, time_ms } = &mut last;
            for field in [&mut end.offset, &mut end.bytes, sequence, time_ms] {
                *field = field.checked_add(cursor.varint()?)?;
            }
            Some(last)
        })?;
        let place = match cursor.u8()? {
            // A copy, since a slice would keep all that was fetched with it in memory.
            INLINE => {
                let bytes = cursor.take((last.end.bytes - start.bytes) as usize)?;
                Place::Inline(Bytes::copy_from_slice(bytes))
            }
            PACKED => {
                let pack = PackId { epoch: cursor.varint()?, number: cursor.varint()? };
                Place::Packed { pack, at: cursor.varint()? }
            }
            LOST => Place::Lost,
            _ => return None,
        };
        (!entries.is_empty()).then_some(Self { start, entries, place })
    }
}
