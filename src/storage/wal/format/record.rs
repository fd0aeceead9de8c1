//! Records: the changes of a commit, as a frame holds them.

use crate::model::ids::TopicId;
use crate::storage::codec::{CHECKSUM_SIZE, Cursor, checksum, join};
use crate::storage::store::{Boundary, SegmentKey, StoredBatch};

const APPEND: u8 = 1;
const TRIM: u8 = 2;
const DROP: u8 = 3;
const PUT: u8 = 4;
const DELETE: u8 = 5;
const DELETE_PREFIX: u8 = 6;
const PADDING: u8 = 7;

const PLACE_SIZE: usize = 28;
const APPEND_FIELDS_SIZE: usize = PLACE_SIZE + 24;
/// What an append record holds before its batch.
pub const APPEND_HEADER_SIZE: usize = 1 + CHECKSUM_SIZE + APPEND_FIELDS_SIZE;
/// What a padding record holds before its filler.
pub const PADDING_HEADER_SIZE: usize = 5;

/// A batch with its place and stamps.
#[derive(Clone, Copy, Debug)]
pub struct Append<'a> {
    pub segment: SegmentKey,
    pub start: Boundary,
    pub sequence: u64,
    pub time_ms: u64,
    pub count: u32,
    pub batch: &'a [u8],
}

impl<'a> Append<'a> {
    pub fn of(segment: SegmentKey, stored: &'a StoredBatch) -> Self {
        let StoredBatch { start, sequence, time_ms, ref batch } = *stored;
        Self { segment, start, sequence, time_ms, count: batch.count(), batch: batch.bytes() }
    }

    pub fn end(&self) -> Boundary {
        Boundary {
            offset: self.start.offset + u64::from(self.count),
            bytes: self.start.bytes + self.batch.len() as u64,
        }
    }

    /// All of its record but the batch.
    pub fn header(&self) -> [u8; APPEND_HEADER_SIZE] {
        // Covering the batch's own checksum lets a read verify the record without its frame, in
        // one pass over the batch.
        let fields = self.fields();
        let covered: [u8; APPEND_FIELDS_SIZE + CHECKSUM_SIZE] =
            join(&[&fields, &self.batch[..CHECKSUM_SIZE]]);
        join(&[&[APPEND], &checksum(&covered).to_le_bytes(), &fields])
    }

    fn fields(&self) -> [u8; APPEND_FIELDS_SIZE] {
        join(&[
            &place(self.segment, self.start),
            &self.sequence.to_le_bytes(),
            &self.time_ms.to_le_bytes(),
            &self.count.to_le_bytes(),
            &length(self.batch),
        ])
    }

    fn decode(cursor: &mut Cursor<'a>) -> Option<Self> {
        let stored = cursor.u32()?;
        if stored != checksum(cursor.0.get(..APPEND_FIELDS_SIZE + CHECKSUM_SIZE)?) {
            return None;
        }
        Some(Self {
            segment: read_segment(cursor)?,
            start: read_boundary(cursor)?,
            sequence: cursor.u64()?,
            time_ms: cursor.u64()?,
            count: cursor.u32()?,
            batch: read_bytes(cursor)?,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Record<'a> {
    Append(Append<'a>),
    Trim { segment: SegmentKey, start: Boundary },
    Drop { segment: SegmentKey },
    Put { key: &'a [u8], value: &'a [u8] },
    Delete { key: &'a [u8] },
    DeletePrefix { prefix: &'a [u8] },
    Padding { filler: &'a [u8] },
}

impl<'a> Record<'a> {
    pub fn size(&self) -> usize {
        match self {
            Self::Append(append) => APPEND_HEADER_SIZE + append.batch.len(),
            _ => {
                let mut size = 0;
                self.encode(|part| size += part.len());
                size
            }
        }
    }

    /// Hands over the record's bytes in parts, so that a batch is copied only once.
    pub fn encode(&self, mut put: impl FnMut(&[u8])) {
        let mut put_all = |parts: &[&[u8]]| parts.iter().for_each(|part| put(part));
        match *self {
            Self::Append(append) => put_all(&[&append.header(), append.batch]),
            Self::Trim { segment, start } => put_all(&[&[TRIM], &place(segment, start)]),
            Self::Drop { segment } => put_all(&[&[DROP], &segment_bytes(segment)]),
            Self::Put { key, value } => {
                put_all(&[&[PUT], &length(key), key, &length(value), value]);
            }
            Self::Delete { key } => put_all(&[&[DELETE], &length(key), key]),
            Self::DeletePrefix { prefix } => put_all(&[&[DELETE_PREFIX], &length(prefix), prefix]),
            Self::Padding { filler } => put_all(&[&[PADDING], &length(filler), filler]),
        }
    }

    /// The record at the front of `bytes`, if it is well formed.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let cursor = &mut Cursor(bytes);
        Some(match cursor.u8()? {
            APPEND => Self::Append(Append::decode(cursor)?),
            TRIM => Self::Trim { segment: read_segment(cursor)?, start: read_boundary(cursor)? },
            DROP => Self::Drop { segment: read_segment(cursor)? },
            PUT => Self::Put { key: read_bytes(cursor)?, value: read_bytes(cursor)? },
            DELETE => Self::Delete { key: read_bytes(cursor)? },
            DELETE_PREFIX => Self::DeletePrefix { prefix: read_bytes(cursor)? },
            PADDING => Self::Padding { filler: read_bytes(cursor)? },
            _ => return None,
        })
    }
}

fn length(bytes: &[u8]) -> [u8; 4] {
    u32::try_from(bytes.len()).expect("no batch, key or value reaches 4 GiB").to_le_bytes()
}

fn segment_bytes(key: SegmentKey) -> [u8; 12] {
    join(&[&key.topic.0.to_le_bytes(), &key.segment.to_le_bytes()])
}

fn place(segment: SegmentKey, at: Boundary) -> [u8; PLACE_SIZE] {
    join(&[&segment_bytes(segment), &at.offset.to_le_bytes(), &at.bytes.to_le_bytes()])
}

fn read_segment(cursor: &mut Cursor) -> Option<SegmentKey> {
    Some(SegmentKey { topic: TopicId(cursor.u64()?), segment: cursor.u32()? })
}

fn read_boundary(cursor: &mut Cursor) -> Option<Boundary> {
    Some(Boundary { offset: cursor.u64()?, bytes: cursor.u64()? })
}

fn read_bytes<'a>(cursor: &mut Cursor<'a>) -> Option<&'a [u8]> {
    let length = cursor.u32()?;
    cursor.take(length as usize)
}
