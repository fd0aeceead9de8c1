//! What a frame with large batches hands to the disk.

use std::io::{self, IoSlice};
use std::ops::Range;
use std::path::Path;

use parking_lot::Mutex;

use super::harness::*;
use crate::model::batch::LARGE_BATCH;
use crate::storage::disk::{BLOCK, DiskFile};
use crate::storage::wal::format::frame::{self, FrameHeader, FrameKind, FrameWriter};
use crate::storage::wal::format::record::{Append, Record};
use crate::storage::wal::format::scan::Scanner;
use crate::storage::*;

/// A file that notes the addresses that it is written from.
#[derive(Debug)]
struct Watched(Box<dyn DiskFile>, Mutex<Vec<Range<usize>>>);

fn addresses(bytes: &[u8]) -> Range<usize> {
    bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len()
}

impl DiskFile for Watched {
    fn write_parts_at(&self, parts: &mut [IoSlice<'_>], position: u64) -> io::Result<()> {
        self.1.lock().extend(parts.iter().map(|part| addresses(part)));
        self.0.write_parts_at(parts, position)
    }

    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        self.0.read_at(buffer, position)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.0.allocate(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }

    fn forget_cached(&self) -> io::Result<()> {
        self.0.forget_cached()
    }
}

#[test]
fn an_aligned_large_batch_is_not_copied_and_its_frame_is_intact() {
    let (mut dice, mut frames) = (fastrand::Rng::with_seed(1), FrameWriter::default());
    for _ in 0..40 {
        let (disk, path) = (SimulatedDisk::new(1), Path::new("/log"));
        disk.open(path, OpenMode::Create).unwrap();
        let file = Watched(disk.open(path, OpenMode::WriteDirect).unwrap(), Mutex::default());
        let sizes = [50, 9_000, LARGE_BATCH - 100, 2 * LARGE_BATCH, 3 << 20];
        let mut size = || sizes[dice.usize(..sizes.len())] + dice.usize(..BLOCK);
        let batches: Vec<_> = (0..6).map(|id| batch(id, size())).collect();
        let records = batches.iter().map(|batch| {
            let (segment, start, batch) = (key(1), Boundary::default(), &batch.bytes()[..]);
            Record::Append(Append { segment, start, sequence: 0, time_ms: 0, count: 1, batch })
        });
        let records = frame::padded(&records.collect::<Vec<_>>());
        let (body_size, kind) = (frame::body_size(&records), FrameKind::Records);
        let header = FrameHeader { salt: 7, position: 0, body_size, kind };
        frames.write(&file, header, &records, header.end()).unwrap();

        for batch in batches.iter().step_by(2).filter(|batch| batch.size() >= LARGE_BATCH) {
            let (own, parts) = (addresses(batch.bytes()), file.1.lock());
            let lent = parts.iter().filter(|part| own.contains(&part.start)).map(Range::len);
            assert_eq!(lent.sum::<usize>(), batch.size() / BLOCK * BLOCK);
        }
        let (mut scanner, mut found) = (Scanner::new(&file, 7).unwrap(), Vec::new());
        let frame = scanner.next_frame(0, 1).unwrap().unwrap();
        let note = |_, record| {
            if let Record::Append(append) = record {
                found.push(append.batch);
            }
        };
        assert!(frame.is_intact() && frame.is_intact_around_batches() && frame.visit_records(note));
        assert!(found.into_iter().eq(batches.iter().map(|batch| &batch.bytes()[..])));
    }
}
