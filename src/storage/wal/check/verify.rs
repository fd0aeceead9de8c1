//! Reads each file that the region needs, and compares it with its checksums.

use std::io::{self, ErrorKind};

use super::Inspection;
use crate::storage::disk::{DiskFile, OpenMode};
use crate::storage::store::StoreError;
use crate::storage::wal::dir::{FileId, Name};
use crate::storage::wal::format::frame::{self, FIRST_FRAME, FrameKind};
use crate::storage::wal::format::index;
use crate::storage::wal::format::runs::Run;
use crate::storage::wal::format::scan::Scanner;

impl Inspection {
    pub(super) fn verify_files(&mut self) -> Result<(), StoreError> {
        let head = self.catalog.head;
        let first_replayed = FileId::Log(self.replayed_from);
        let is_replayed = |id: FileId| (first_replayed..=FileId::Log(head.file)).contains(&id);
        let needed =
            self.catalog.files.iter().filter(|(id, file)| file.live > 0 || is_replayed(**id));
        let needed: Vec<_> = needed.map(|(id, file)| (*id, file.salt, file.size)).collect();
        for (id, salt, size) in needed {
            let end = match id {
                FileId::Log(number) if number == head.file => Some(head.position),
                FileId::Log(_) => None,
                FileId::Pack(_) => Some(size),
            };
            let Some(file) = self.open(id)? else {
                self.found(Name::Data(id), "is missing");
                continue;
            };
            let explain = |cause| self.dir.explain(Name::Data(id), cause);
            let fault = first_fault(&*file, id, salt, end).map_err(explain)?;
            self.bytes += end.unwrap_or(size);
            fault.into_iter().for_each(|how| self.found(Name::Data(id), how));
            if self.read_index(id, salt).is_err_and(|cause| cause.kind() != ErrorKind::NotFound) {
                self.found(Name::Index(id), "fails its checksum; an index holds no messages");
            }
        }
        Ok(())
    }

    /// `None` if it is missing.
    pub(super) fn open(&self, id: FileId) -> io::Result<Option<Box<dyn DiskFile>>> {
        match self.dir.open(Name::Data(id), OpenMode::ReadDirect) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            file => file.map(Some),
        }
    }

    pub(super) fn read_index(&self, id: FileId, salt: u64) -> io::Result<Vec<Run>> {
        let (file, mut runs) = (self.dir.open(Name::Index(id), OpenMode::Read)?, Vec::new());
        for page in index::read_directory(&*file, salt)? {
            runs.extend(index::Page::read(&*file, salt, &page)?.runs()?);
        }
        Ok(runs)
    }
}

/// The frames must reach `end` with no gap or, in a closed log file, an end frame. A frame's
/// checksum covers its batches.
fn first_fault(
    file: &dyn DiskFile,
    id: FileId,
    salt: u64,
    end: Option<u64>,
) -> io::Result<Option<String>> {
    if frame::read_file_header(file, id.code())? != Some(salt) {
        return Ok(Some("has no valid header".into()));
    }
    let (mut scanner, mut position) = (Scanner::new(file, salt)?, FIRST_FRAME);
    while end.is_none_or(|end| position < end) {
        match scanner.next_frame(position, position + 1)?.filter(|frame| frame.is_intact()) {
            Some(frame) if frame.header.kind == FrameKind::End => break,
            Some(frame) => position = frame.header.end(),
            None => return Ok(Some(format!("has a bad frame at byte {position}"))),
        }
    }
    Ok(None)
}
