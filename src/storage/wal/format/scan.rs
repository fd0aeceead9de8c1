//! Walks a data file's frames with large reads.

use std::io;

use super::aligned::{AlignedBuffer, BLOCK_SIZE, round_up};
use super::frame::{FIRST_FRAME, FRAME_HEADER_SIZE, FrameHeader};
use super::record::Record;
use super::runs::FileRuns;
use crate::storage::codec::{self, CHECKSUM_SIZE};
use crate::storage::disk::DiskFile;

/// Small enough to come and go without raising an idle server's memory by much.
const READ_SIZE: u64 = 1 << 20;

/// A frame with a sound header. Its body may be torn or damaged.
pub struct Frame<'a> {
    pub header: FrameHeader,
    /// From its header to its checksum, or to the end of a file that was cut short.
    pub bytes: &'a [u8],
}

impl<'a> Frame<'a> {
    fn is_whole(&self) -> bool {
        self.bytes.len() as u64 == unpadded_size(self.header)
    }

    pub fn is_intact(&self) -> bool {
        self.is_whole() && codec::unseal(&self.bytes[CHECKSUM_SIZE..], 0).is_some()
    }

    /// Whether all but the contents of its batches is as it was written.
    ///
    /// A batch starts with the checksum of its contents, and CRCs can be joined. So the frame's can
    /// be worked out from those, without believing the contents.
    pub fn is_intact_around_batches(&self) -> bool {
        let join = |before, (next, size)| codec::join_checksums(before, next, size);
        let as_read = |bytes: &[u8]| (codec::checksum(bytes), bytes.len());
        let (mut joined, mut reached) = (0, CHECKSUM_SIZE);
        let is_well_formed = self.visit_records(|position, record| {
            if let Record::Append(append) = record
                && let Some((stored, contents)) = append.batch.split_first_chunk()
                && let stored = u32::from_le_bytes(*stored)
                && stored != codec::checksum(contents)
            {
                let end = (position - self.header.position) as usize + record.size();
                joined = join(joined, as_read(&self.bytes[reached..end - contents.len()]));
                (joined, reached) = (join(joined, (stored, contents.len())), end);
            }
        });
        let rest = self.bytes[reached..].split_last_chunk();
        is_well_formed
            && self.is_whole()
            && rest.is_some_and(|(rest, stored)| {
                join(joined, as_read(rest)) == u32::from_le_bytes(*stored)
            })
    }

    /// Shows each record with its position, and tells whether the whole body was well formed.
    pub fn visit_records(&self, mut visit: impl FnMut(u64, Record<'a>)) -> bool {
        let body = &self.bytes[FRAME_HEADER_SIZE..];
        let body = &body[..body.len().min(self.header.body_size as usize)];
        let mut at = 0;
        while let Some(record) = Record::decode(&body[at..]) {
            visit(self.header.body_position() + at as u64, record);
            at += record.size();
        }
        at == body.len()
    }
}

fn unpadded_size(header: FrameHeader) -> u64 {
    header.body_size + (FRAME_HEADER_SIZE + CHECKSUM_SIZE) as u64
}

/// Reads one file through a window that only moves forward.
pub struct Scanner<'a> {
    file: &'a dyn DiskFile,
    salt: u64,
    size: u64,
    window: AlignedBuffer,
    window_start: u64,
    window_end: u64,
}

impl<'a> Scanner<'a> {
    pub fn new(file: &'a dyn DiskFile, salt: u64) -> io::Result<Self> {
        let (size, window) = (file.size()?, AlignedBuffer::default());
        Ok(Self { file, salt, size, window, window_start: 0, window_end: 0 })
    }

    /// The first frame that starts at or after `from` and before `limit`.
    pub fn next_frame(&mut self, from: u64, limit: u64) -> io::Result<Option<Frame<'_>>> {
        let salt = self.salt;
        for position in (from..limit.min(self.size)).step_by(BLOCK_SIZE as usize) {
            let block = self.load(position, BLOCK_SIZE)?;
            if let Some(header) = FrameHeader::decode(block, salt, position) {
                let bytes = self.load(position, unpadded_size(header))?;
                return Ok(Some(Frame { header, bytes }));
            }
        }
        Ok(None)
    }

    /// Indexes the batches before `limit`, passing over damage: a read checks each batch itself.
    pub fn index(&mut self, limit: u64) -> io::Result<FileRuns> {
        let mut runs = FileRuns::default();
        let mut position = FIRST_FRAME;
        while let Some(frame) = self.next_frame(position, limit)? {
            frame.visit_records(|position, record| {
                if let Record::Append(append) = record {
                    runs.add(position, &append);
                }
            });
            position = frame.header.end();
        }
        Ok(runs)
    }

    /// `length` bytes from a block boundary, or fewer at the file's end.
    fn load(&mut self, position: u64, length: u64) -> io::Result<&[u8]> {
        let end = self.size.min(position + length);
        if end > self.window_end {
            let kept = self.window_end.saturating_sub(position) as usize;
            let held = (self.window_end - self.window_start) as usize;
            self.window.copy_within(held - kept..held, 0);
            let wanted = round_up(end - position).max(kept as u64 + READ_SIZE) as usize;
            self.window.grow(wanted.next_multiple_of(READ_SIZE as usize), kept);
            let count =
                self.file.read_at(&mut self.window[kept..wanted], position + kept as u64)?;
            (self.window_start, self.window_end) = (position, position + (kept + count) as u64);
            if self.window_end < end {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let at = (position - self.window_start) as usize;
        Ok(&self.window[at..at + (end - position) as usize])
    }
}
