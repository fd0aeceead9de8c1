//! A data file's header and its frames. A frame is whole blocks, and is written once.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, IoSlice};
use std::mem;

use crc_fast::{CrcAlgorithm, Digest};

use super::VERSION;
use super::aligned::{AlignedBuffer, BLOCK_SIZE, round_up};
use super::record::{APPEND_HEADER_SIZE, PADDING_HEADER_SIZE, Record};
use crate::model::batch::{BATCH_ALIGNMENT, LARGE_BATCH};
use crate::storage::codec::{self, CHECKSUM_SIZE, Cursor, checksum, join};
use crate::storage::disk::{BLOCK, DiskFile};

const MAGIC: &[u8; 8] = b"BRAIDWAL";
const FILE_HEADER_SIZE: usize = 32;
/// The file's header has the first block to itself.
pub const FIRST_FRAME: u64 = BLOCK_SIZE;
pub const FRAME_HEADER_SIZE: usize = 29;
/// A longer frame is written in parts, to bound the buffer.
const LARGEST_WRITE: usize = 4 << 20;
/// Small parts are checksummed together, while they are still in the processor's cache.
const CHECKED_AT_ONCE: usize = 16 << 10;
const _: () = assert!(BATCH_ALIGNMENT.is_multiple_of(BLOCK));

/// Starts a data file, new or reused, and gives the salt that tells its frames from stale ones.
pub fn write_file_header(file: &dyn DiskFile, number: u64) -> io::Result<u64> {
    // The standard hasher's keys come from the system, so no payload can guess the salt.
    let salt = RandomState::new().hash_one(number);
    let mut header =
        [&MAGIC[..], &VERSION.to_le_bytes(), &number.to_le_bytes(), &salt.to_le_bytes()].concat();
    codec::seal(&mut header, 0, 0);
    let mut block = AlignedBuffer::zeroed(BLOCK);
    block[..FILE_HEADER_SIZE].copy_from_slice(&header);
    file.write_at(&block, 0)?;
    Ok(salt)
}

/// The file's salt, if it has a sound header with this number.
pub fn read_file_header(file: &dyn DiskFile, number: u64) -> io::Result<Option<u64>> {
    let mut block = AlignedBuffer::zeroed(BLOCK);
    file.read_at(&mut block, 0)?;
    Ok(codec::unseal(&block[..FILE_HEADER_SIZE], 0).and_then(|mut header| {
        let ours = header.take(MAGIC.len())? == MAGIC && header.u32()? == VERSION;
        (ours && header.u64()? == number).then(|| header.u64())?
    }))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    /// Whole commits, or moved batches.
    Records = 1,
    /// Nothing: it only vouches for the frames before it.
    Mark = 2,
    /// The log goes on in the next file, which durably exists.
    End = 3,
}

#[derive(Clone, Copy, Debug)]
pub struct FrameHeader {
    pub salt: u64,
    /// Where the frame starts. A log file was synced up to here before the frame was written.
    pub position: u64,
    pub body_size: u64,
    pub kind: FrameKind,
}

impl FrameHeader {
    /// Where the next frame starts.
    pub fn end(&self) -> u64 {
        self.position + frame_size(self.body_size)
    }

    pub fn body_position(&self) -> u64 {
        self.position + FRAME_HEADER_SIZE as u64
    }

    /// The header at the front of `bytes`, if it was written for this file and this position.
    pub fn decode(bytes: &[u8], salt: u64, position: u64) -> Option<Self> {
        let mut cursor = Cursor(bytes.get(..FRAME_HEADER_SIZE)?);
        let (stored, fields) = (cursor.u32()?, cursor.0);
        if cursor.u64()? != salt || cursor.u64()? != position || checksum(fields) != stored {
            return None;
        }
        let (body_size, tag) = (cursor.u64()?, cursor.u8()?);
        let kinds = [FrameKind::Records, FrameKind::Mark, FrameKind::End];
        let kind = kinds.into_iter().find(|kind| *kind as u8 == tag)?;
        Some(Self { salt, position, body_size, kind })
    }

    fn fields(&self) -> [u8; FRAME_HEADER_SIZE - CHECKSUM_SIZE] {
        join(&[
            &self.salt.to_le_bytes(),
            &self.position.to_le_bytes(),
            &self.body_size.to_le_bytes(),
            &[self.kind as u8],
        ])
    }
}

/// The space that a frame takes, padding included.
pub fn frame_size(body_size: u64) -> u64 {
    round_up(body_size + (FRAME_HEADER_SIZE + CHECKSUM_SIZE) as u64)
}

pub fn body_size(records: &[Record]) -> u64 {
    records.iter().map(|record| record.size() as u64).sum()
}

/// The most that [`padded`] puts before a batch of this size.
pub fn most_padding(batch_size: usize) -> usize {
    if batch_size >= LARGE_BATCH { PADDING_HEADER_SIZE + BLOCK } else { 0 }
}

/// A frame's records, with padding that starts each large batch on a block boundary.
pub fn padded<'a>(records: &[Record<'a>]) -> Vec<Record<'a>> {
    let (mut all, mut position) = (Vec::with_capacity(records.len()), FRAME_HEADER_SIZE);
    for record in records {
        if matches!(record, Record::Append(append) if most_padding(append.batch.len()) > 0) {
            let size = (position + PADDING_HEADER_SIZE + APPEND_HEADER_SIZE).wrapping_neg() % BLOCK;
            all.push(Record::Padding { filler: &[0; BLOCK][..size] });
            position += PADDING_HEADER_SIZE + size;
        }
        all.push(*record);
        position += record.size();
    }
    all
}

/// Writes frames through one reused buffer, which grows as needed.
#[derive(Default)]
pub struct FrameWriter {
    buffer: AlignedBuffer,
}

impl FrameWriter {
    /// Writes a frame and then zeros up to `fill_to`, a block boundary at or after its end.
    pub fn write(
        &mut self,
        file: &dyn DiskFile,
        header: FrameHeader,
        records: &[Record],
        fill_to: u64,
    ) -> io::Result<()> {
        let total = (fill_to - header.position) as usize;
        self.buffer.grow(total.next_power_of_two().min(LARGEST_WRITE), 0);
        // The frame's checksum leaves out the header's: a CRC over bytes and their own CRC is a
        // constant, and would not tie the body to the salt.
        let mut output = Output {
            file,
            buffer: &mut self.buffer,
            position: header.position,
            filled: 0,
            lent: Vec::new(),
            checked: Some((Digest::new(CrcAlgorithm::Crc32Iscsi), CHECKSUM_SIZE)),
            outcome: Ok(()),
        };
        let fields = header.fields();
        output.put(&checksum(&fields).to_le_bytes());
        output.put(&fields);
        for record in records {
            match record {
                Record::Append(append) if append.batch.len() >= LARGE_BATCH => {
                    output.put(&append.header());
                    output.put_large_batch(append.batch);
                }
                _ => record.encode(|part| output.put(part)),
            }
        }
        output.finish(fill_to)
    }
}

/// Sends the buffer to the file each time that it fills, and nothing after a failure.
struct Output<'a> {
    file: &'a dyn DiskFile,
    buffer: &'a mut [u8],
    position: u64,
    filled: usize,
    /// Whole blocks that are written from where they lie, each with the gap left for it in the buffer.
    lent: Vec<(usize, &'a [u8])>,
    /// The frame's checksum, and how far into the buffer it has come. `None` once it is written.
    checked: Option<(Digest, usize)>,
    outcome: io::Result<()>,
}

impl<'a> Output<'a> {
    fn put(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let space = self.claim(bytes.len());
            let (now, later) = bytes.split_at(space.len());
            space.copy_from_slice(now);
            bytes = later;
            self.check(CHECKED_AT_ONCE);
        }
    }

    /// A batch starts with the checksum of the rest, so the frame's needs no pass over it. One
    /// that is on a block boundary both in memory and in the file needs no copy either.
    fn put_large_batch(&mut self, batch: &'a [u8]) {
        self.check(0);
        let (mut digest, _) = self.checked.take().expect("batches come before the checksum");
        let (stored, rest) = batch.split_first_chunk().expect("the batch is large");
        digest.update(stored);
        let joined = codec::join_checksums(
            digest.finalize() as u32,
            u32::from_le_bytes(*stored),
            rest.len(),
        );

        let is_aligned = (batch.as_ptr().addr() | self.filled).is_multiple_of(BLOCK);
        let lent_size = if is_aligned { batch.len() - batch.len() % BLOCK } else { 0 };
        let (mut lent, copied) = batch.split_at(lent_size);
        while !lent.is_empty() {
            let now;
            (now, lent) = lent.split_at(self.claim(lent.len()).len());
            self.lent.push((self.filled - now.len(), now));
        }
        self.put(copied);
        let digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, (!joined).into());
        self.checked = Some((digest, self.filled));
    }

    /// Brings the checksum up to date, if it is at least `least` bytes behind.
    fn check(&mut self, least: usize) {
        if let Some((digest, from)) = &mut self.checked
            && self.filled - *from >= least
        {
            digest.update(&self.buffer[*from..self.filled]);
            *from = self.filled;
        }
    }

    fn finish(mut self, end: u64) -> io::Result<()> {
        self.check(0);
        if let Some((digest, _)) = self.checked.take() {
            self.put(&(digest.finalize() as u32).to_le_bytes());
        }
        while let missing @ 1.. = end - self.position - self.filled as u64 {
            self.claim(missing as usize).fill(0);
        }
        self.flush();
        self.outcome
    }

    /// Up to `wanted` bytes of the buffer, for the caller to fill.
    fn claim(&mut self, wanted: usize) -> &mut [u8] {
        if self.filled == self.buffer.len() {
            self.flush();
        }
        let start = self.filled;
        self.filled = self.buffer.len().min(start + wanted);
        &mut self.buffer[start..self.filled]
    }

    fn flush(&mut self) {
        self.check(0);
        self.checked.iter_mut().for_each(|(_, from)| *from = 0);
        let (mut parts, mut from) = (Vec::with_capacity(2 * self.lent.len() + 1), 0);
        for (gap, blocks) in mem::take(&mut self.lent) {
            parts.extend([&self.buffer[from..gap], blocks].map(IoSlice::new));
            from = gap + blocks.len();
        }
        parts.push(IoSlice::new(&self.buffer[from..self.filled]));
        parts.retain(|part| !part.is_empty());
        if self.outcome.is_ok() {
            self.outcome = self.file.write_parts_at(&mut parts, self.position);
        }
        self.position += self.filled as u64;
        self.filled = 0;
    }
}
