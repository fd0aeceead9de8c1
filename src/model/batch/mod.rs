//! The batch: the unit that travels unchanged from a producer, through the WAL, to consumers.
//! `docs/protocol.md` gives its layout.

mod builder;

use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use self::builder::BatchBuilder;
use super::error::{Error, ErrorKind, Result};
use super::ids::ProducerId;
use super::ranges::HashRanges;
use super::record;

/// The most messages that one batch may hold.
pub const MAX_BATCH_MESSAGES: usize = 65_536;
/// How far a batch may exceed the message size limit.
pub const BATCH_ALLOWANCE: usize = 1 << 20;
/// The highest message size limit that a server can be given.
pub const MESSAGE_SIZE_CEILING: usize = 64 << 20;
/// No batch is larger than this, compressed or not.
pub const BATCH_SIZE_CEILING: usize = MESSAGE_SIZE_CEILING + BATCH_ALLOWANCE;
/// A batch this large is best kept at an address that is a multiple of [`BATCH_ALIGNMENT`]. A store
/// can then hand it to the disk as it lies.
pub const LARGE_BATCH: usize = 128 << 10;
pub const BATCH_ALIGNMENT: usize = 4096;

const VERSION: u8 = 1;
const NATIVE_RECORDS: u8 = 0;
/// Spares a work subscription from looking inside the batches that have no delayed message.
const HAS_DELAYS: u8 = 1;

const CHECKSUM: Range<usize> = 0..4;
const VERSION_AT: usize = 4;
const FORMAT_AT: usize = 5;
const COMPRESSION_AT: usize = 6;
const FLAGS_AT: usize = 7;
const COUNT: Range<usize> = 8..12;
const PAYLOAD_SIZE: Range<usize> = 12..16;
const PRODUCER: Range<usize> = 16..24;
const SEQUENCE: Range<usize> = 24..32;
const HEADER_SIZE: usize = 32;

/// How a producer compresses its batches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    /// Bytes are stored as they are.
    #[default]
    None = 0,
    /// LZ4: the faster one.
    Lz4 = 1,
    /// Zstandard: the smaller one.
    Zstd = 2,
}

/// A batch whose envelope is well formed and matches its checksum. Cloning shares the bytes.
#[derive(Clone, Debug)]
pub struct Batch(Bytes, Option<Arc<Index>>);

/// Finds a few of a batch's messages with no pass over the rest. Each part is made when it is first
/// needed.
#[derive(Debug, Default)]
pub struct Index {
    /// Each message's key hash in the high half and its index in the low, sorted.
    by_hash: OnceLock<Vec<u64>>,
    /// Where each record starts in the payload, and where the last ends.
    bounds: OnceLock<Vec<u32>>,
}

impl PartialEq for Batch {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Batch {}

impl Batch {
    /// Checks the envelope and the checksum, and does not look inside the payload.
    pub fn parse(bytes: Bytes) -> Result<Self> {
        if bytes.len() < HEADER_SIZE {
            return Err(corrupt(format!("{} bytes are too few for its header", bytes.len())));
        }
        let batch = Self(bytes, None);
        if batch.u32_at(CHECKSUM) != crc_fast::crc32_iscsi(&batch.0[CHECKSUM.end..]) {
            return Err(corrupt("its checksum does not match its bytes"));
        }
        let [version, format, compression, flags] =
            [VERSION_AT, FORMAT_AT, COMPRESSION_AT, FLAGS_AT].map(|at| batch.0[at]);
        if version != VERSION || format != NATIVE_RECORDS || compression > 2 || flags > HAS_DELAYS {
            return Err(corrupt(format!(
                "version {version}, format {format}, compression {compression} and flags {flags} \
                 are not a known combination"
            )));
        }
        let count = batch.count() as usize;
        if !(1..=MAX_BATCH_MESSAGES).contains(&count) || batch.payload_start() > batch.size() {
            return Err(corrupt(format!("it cannot hold the {count} messages that it claims")));
        }
        Ok(batch)
    }

    /// The encoded batch.
    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// The encoded batch's length.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// How many messages it holds: at least one.
    #[inline]
    pub fn count(&self) -> u32 {
        self.u32_at(COUNT)
    }

    /// Who numbered it.
    pub fn producer(&self) -> ProducerId {
        ProducerId(self.u64_at(PRODUCER))
    }

    /// Its number among its producer's batches, from 0.
    pub fn sequence(&self) -> u64 {
        self.u64_at(SEQUENCE)
    }

    /// Each message's key hash, in order.
    pub fn hashes(&self) -> impl ExactSizeIterator<Item = u32> + '_ {
        self.hash_table().iter().map(|hash| u32::from_le_bytes(*hash))
    }

    /// The key hash of the message at `index`.
    #[inline]
    pub fn hash(&self, index: usize) -> u32 {
        u32::from_le_bytes(self.hash_table()[index])
    }

    /// The rising indexes of the messages whose key hashes are in `ranges`.
    pub fn indexes_within(&self, ranges: &HashRanges) -> Vec<u32> {
        let Some(index) = &self.1 else {
            let within = (0..).zip(self.hashes()).filter(|(_, hash)| ranges.contains(*hash));
            return within.map(|(index, _)| index).collect();
        };
        let mut later = &index.by_hash.get_or_init(|| {
            let entry = |(hash, index)| u64::from(hash) << 32 | index;
            let mut entries: Vec<_> = self.hashes().zip(0..).map(entry).collect();
            entries.sort_unstable();
            entries
        })[..];
        let (hash, mut indexes) = (|entry: &u64| (entry >> 32) as u32, Vec::new());
        for &(low, high) in ranges.as_slice() {
            later = &later[later.partition_point(|entry| hash(entry) < low)..];
            let within = later.iter().take_while(|entry| hash(entry) <= high);
            indexes.extend(within.map(|entry| *entry as u32));
        }
        indexes.sort_unstable();
        indexes
    }

    /// Shares an index, which must be new or that of the same bytes.
    pub fn use_index(&mut self, index: Arc<Index>) {
        self.1 = Some(index);
    }

    /// The records, decompressed if need be.
    pub fn payload(&self) -> Result<Bytes> {
        let stored = self.0.slice(self.payload_start()..);
        let size = self.u32_at(PAYLOAD_SIZE) as usize;
        if size > BATCH_SIZE_CEILING {
            return Err(corrupt(format!("it claims a payload of {size} bytes")));
        }
        let payload = match self.compression() {
            Compression::None => Ok(stored),
            Compression::Lz4 => lz4_flex::block::decompress(&stored, size)
                .map(Bytes::from)
                .map_err(|cause| corrupt(format!("its LZ4 data is malformed: {cause}"))),
            Compression::Zstd => zstd::bulk::decompress(&stored, size)
                .map(Bytes::from)
                .map_err(|cause| corrupt(format!("its Zstandard data is malformed: {cause}"))),
        }?;
        if payload.len() != size {
            return Err(corrupt("its payload is not the size that its header gives"));
        }
        Ok(payload)
    }

    /// Checks everything that a consumer will rely on, so that a stored batch can always be read.
    /// Returns how many of its messages have a key.
    pub fn check_records(&self, max_message_size: usize) -> Result<u32> {
        let size = self.size().max(self.u32_at(PAYLOAD_SIZE) as usize);
        let max_batch_size = max_message_size + BATCH_ALLOWANCE;
        if size > max_batch_size {
            return Err(too_large("batch", size, max_batch_size));
        }
        let payload = self.payload()?;
        let (mut at, mut keyed, mut has_delays) = (0, 0, false);
        for index in 0..self.count() {
            let record = record::read(&payload, at).ok_or_else(|| malformed_record(index))?;
            if record.size > max_message_size {
                return Err(too_large("message", record.size, max_message_size));
            }
            has_delays |= record::is_delayed(&payload[at..]);
            at = record.whole.end;
            keyed += u32::from(record.key.is_some());
        }
        if has_delays != self.has_delays() {
            return Err(corrupt("its flag for delayed messages does not match its records"));
        }
        if at == payload.len() { Ok(keyed) } else { Err(corrupt("bytes follow its last record")) }
    }

    /// Whether every key hash lies in `range`.
    pub fn hashes_within(&self, range: &RangeInclusive<u32>) -> bool {
        let (low, high) =
            self.hashes().fold((u32::MAX, 0), |(low, high), hash| (low.min(hash), high.max(hash)));
        range.contains(&low) && range.contains(&high)
    }

    /// Whether any of its messages has a delivery time.
    pub fn has_delays(&self) -> bool {
        self.0[FLAGS_AT] & HAS_DELAYS != 0
    }

    /// When each message is due, in Unix milliseconds. Empty if none is delayed.
    pub fn due_times(&self, stored_ms: u64) -> Result<Vec<u64>> {
        let mut times = Vec::new();
        if self.has_delays() {
            let due_ms =
                |encoded: &[u8]| record::due(encoded).map(|due| due.unix_millis(stored_ms));
            self.for_each_record(|_, _, encoded| times.push(due_ms(encoded).unwrap_or(0)))?;
        }
        Ok(times)
    }

    /// The memory that it takes once it is decompressed.
    pub fn opened_size(&self) -> usize {
        self.payload_start() + self.u32_at(PAYLOAD_SIZE) as usize
    }

    /// How the payload is stored.
    pub fn compression(&self) -> Compression {
        match self.0[COMPRESSION_AT] {
            0 => Compression::None,
            1 => Compression::Lz4,
            _ => Compression::Zstd,
        }
    }

    /// Calls `visit` with each message's index, key hash and encoded record.
    pub fn for_each_record(&self, mut visit: impl FnMut(u32, u32, &[u8])) -> Result<()> {
        let payload = self.payload()?;
        let mut at = 0;
        for (index, hash) in (0..).zip(self.hashes()) {
            let record = record::read(&payload, at).ok_or_else(|| malformed_record(index))?;
            at = record.whole.end;
            visit(index, hash, &payload[record.whole]);
        }
        Ok(())
    }

    /// An uncompressed batch of only the messages at the rising, non-empty `indexes`.
    pub fn select(&self, indexes: &[u32]) -> Result<Self> {
        let mut builder = BatchBuilder::default();
        self.for_each_of(indexes, |index, payload, record| {
            builder.push_encoded(self.hash(index as usize), &payload[record]);
        })?;
        Ok(builder.finish(self.producer(), self.sequence(), Compression::None))
    }

    /// The encoded records at the rising `indexes`.
    pub fn records(&self, indexes: &[u32]) -> Result<Vec<Bytes>> {
        let mut records = Vec::with_capacity(indexes.len());
        self.for_each_of(indexes, |_, payload, record| records.push(payload.slice(record)))?;
        Ok(records)
    }

    fn for_each_of(
        &self,
        indexes: &[u32],
        mut visit: impl FnMut(u32, &Bytes, Range<usize>),
    ) -> Result<()> {
        let Some(&last) = indexes.last() else { return Ok(()) };
        let (payload, mut wanted, mut at) = (self.payload()?, indexes.iter().peekable(), 0);
        if let Some(index) = &self.1 {
            let bounds = index.bounds.get_or_init(|| {
                let next = |at: &u32| Some(record::read(&payload, *at as usize)?.whole.end as u32);
                std::iter::successors(Some(0), next).take(self.count() as usize + 1).collect()
            });
            for &index in indexes {
                let &[start, end] = bounds
                    .get(index as usize..)
                    .and_then(<[_]>::first_chunk)
                    .ok_or_else(|| malformed_record(index))?;
                visit(index, &payload, start as usize..end as usize);
            }
            return Ok(());
        }
        for index in 0..=last {
            let record = record::read(&payload, at).ok_or_else(|| malformed_record(index))?;
            at = record.whole.end;
            if wanted.next_if_eq(&&index).is_some() {
                visit(index, &payload, record.whole);
            }
        }
        Ok(())
    }

    #[inline]
    fn hash_table(&self) -> &[[u8; 4]] {
        self.0[HEADER_SIZE..self.payload_start()].as_chunks().0
    }

    #[inline]
    fn payload_start(&self) -> usize {
        HEADER_SIZE + 4 * self.count() as usize
    }

    #[inline]
    fn u32_at(&self, field: Range<usize>) -> u32 {
        u32::from_le_bytes(self.0[field].try_into().expect("the field is four bytes"))
    }

    fn u64_at(&self, field: Range<usize>) -> u64 {
        u64::from_le_bytes(self.0[field].try_into().expect("the field is eight bytes"))
    }
}

/// The error for a `what` of `size` bytes that is over `limit`.
pub fn too_large(what: &str, size: usize, limit: usize) -> Error {
    Error::new(
        ErrorKind::TooLarge,
        format!("a {what} of {size} bytes is over the limit of {limit} bytes"),
    )
}

/// The error for a record that cannot be read.
pub fn malformed_record(index: u32) -> Error {
    corrupt(format!("its record {index} is malformed"))
}

fn corrupt(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::CorruptBatch, format!("the batch is not valid: {cause}"))
}
