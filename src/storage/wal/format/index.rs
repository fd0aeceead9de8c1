//! A closed file's index: its runs in sorted pages, and then a directory of the pages.
//!
//! The checksums are salted like the file's frames, so another file's index is never believed.

use std::io;

use super::runs::{FileRuns, Reach, Run};
use crate::storage::codec::{self, Cursor};
use crate::storage::disk::DiskFile;
use crate::storage::store::SegmentKey;

const PAGE_SIZE: usize = 4096;
const FOOTER_SIZE: u64 = 4;

/// A directory's entry for one page, with the segment and reach of the page's last run.
#[derive(Clone, Copy, Debug)]
pub struct PageRef {
    pub segment: SegmentKey,
    pub reach: Reach,
    pub position: u64,
    size: u64,
}

pub fn encode(runs: &FileRuns, salt: u64) -> Vec<u8> {
    let (mut out, mut directory) = (Vec::new(), Vec::new());
    let (mut page_start, mut page_count) = (0, 0);
    let mut runs = runs.iter().peekable();
    while let Some(run) = runs.next() {
        run.encode(&mut out);
        if out.len() - page_start >= PAGE_SIZE || runs.peek().is_none() {
            codec::seal(&mut out, page_start, salt);
            codec::put_segment(&mut directory, run.segment);
            run.reach.encode(&mut directory);
            codec::put_varints(
                &mut directory,
                [page_start as u64, (out.len() - page_start) as u64],
            );
            (page_start, page_count) = (out.len(), page_count + 1);
        }
    }
    let directory_start = out.len();
    codec::put_varint(&mut out, page_count);
    out.extend(directory);
    codec::seal(&mut out, directory_start, salt);
    out.extend(((out.len() - directory_start) as u32).to_le_bytes());
    out
}

pub fn read_directory(file: &dyn DiskFile, salt: u64) -> io::Result<Vec<PageRef>> {
    let footer_at = file.size()?.checked_sub(FOOTER_SIZE).ok_or_else(malformed)?;
    let size = Cursor(&read(file, footer_at, FOOTER_SIZE)?).u32().ok_or_else(malformed)?.into();
    let section = read(file, footer_at.checked_sub(size).ok_or_else(malformed)?, size)?;
    let pages = codec::unseal(&section, salt).ok_or_else(malformed)?.list(|cursor| {
        Some(PageRef {
            segment: cursor.segment()?,
            reach: Reach::decode(cursor)?,
            position: cursor.varint()?,
            size: cursor.varint()?,
        })
    });
    pages.ok_or_else(malformed)
}

/// A page that matches its checksum. It is kept as stored, since a lookup wants few of its runs.
pub struct Page {
    bytes: Vec<u8>,
    /// Where each run starts.
    starts: Vec<u32>,
}

impl Page {
    pub fn read(file: &dyn DiskFile, salt: u64, page: &PageRef) -> io::Result<Self> {
        let (bytes, mut starts) = (read(file, page.position, page.size)?, Vec::new());
        let mut cursor = codec::unseal(&bytes, salt).ok_or_else(malformed)?;
        let size = cursor.0.len();
        while !cursor.0.is_empty() {
            starts.push((size - cursor.0.len()) as u32);
            Run::skip(&mut cursor).ok_or_else(malformed)?;
        }
        Ok(Self { bytes, starts })
    }

    pub fn memory(&self) -> usize {
        self.bytes.capacity() + self.starts.capacity() * size_of::<u32>()
    }

    pub fn runs(&self) -> io::Result<Vec<Run>> {
        self.decode(&self.starts)
    }

    pub fn runs_of(&self, segment: SegmentKey) -> io::Result<Vec<Run>> {
        let segment_at = |start: &u32| self.cursor(*start).segment();
        let later =
            &self.starts[self.starts.partition_point(|at| segment_at(at) < Some(segment))..];
        self.decode(&later[..later.partition_point(|at| segment_at(at) == Some(segment))])
    }

    fn decode(&self, starts: &[u32]) -> io::Result<Vec<Run>> {
        starts.iter().map(|at| Run::decode(&mut self.cursor(*at)).ok_or_else(malformed)).collect()
    }

    fn cursor(&self, start: u32) -> Cursor<'_> {
        Cursor(&self.bytes[start as usize..])
    }
}

fn read(file: &dyn DiskFile, position: u64, size: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; size as usize];
    if file.read_at(&mut bytes, position)? == bytes.len() { Ok(bytes) } else { Err(malformed()) }
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the index does not match its checksum")
}
