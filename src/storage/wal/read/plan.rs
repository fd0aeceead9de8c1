//! Finds batches: the catalog names the file, and the file's runs give the positions.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::files::Source;
use crate::storage::disk::OpenMode;
use crate::storage::store::{Boundary, Located, SegmentKey, StoreError, Target};
use crate::storage::wal::catalog::{HOLE, Piece};
use crate::storage::wal::dir::{FileId, Name};
use crate::storage::wal::format::runs::{self, Entry, FileRuns, Run, Search};
use crate::storage::wal::format::scan::Scanner;
use crate::storage::wal::shared::Shared;

/// Bounds the time under the catalog's lock, and the memory of a read beyond its batches' bytes.
const MOST_BATCHES: usize = 4096;

/// Consecutive batches of one piece, from the one that was asked for.
pub struct Plan {
    pub search: Search,
    pub piece: Piece,
    pub entries: Vec<Entry>,
    salt: u64,
    bytes_left: usize,
}

enum Lookup {
    /// The segment's end, or a hole.
    NoBatch(Located),
    InMemory(Plan),
    InIndex(Plan),
}

/// Plans a read and hands the plan to `finish`, or the segment's end or a hole to `no_batch`.
///
/// No lock keeps the file in place meanwhile. If a trim or a move takes it away, whatever went
/// wrong is no fault, and the read starts again.
pub fn with_plan<T>(
    shared: &Shared,
    (segment, target): (SegmentKey, Target),
    max_bytes: usize,
    no_batch: impl FnOnce(Located) -> T,
    mut finish: impl FnMut(Plan) -> Result<T, StoreError>,
) -> Result<T, StoreError> {
    loop {
        let (plan, outcome) = match look_up(shared, segment, target, max_bytes) {
            Lookup::NoBatch(place) => return Ok(no_batch(place)),
            Lookup::InMemory(plan) => (plan, Ok(())),
            Lookup::InIndex(mut plan) => {
                let outcome = plan.fill_from_disk(shared);
                (plan, outcome)
            }
        };
        let file = plan.piece.file;
        let outcome = outcome.and_then(|()| match plan.first() {
            Some(_) => finish(plan),
            None => Err(plan.missing(shared)),
        });
        if outcome.is_ok() || shared.catalog.lock().files.contains_key(&file) {
            return outcome;
        }
    }
}

pub fn locate(shared: &Shared, segment: SegmentKey, target: Target) -> Result<Located, StoreError> {
    let find =
        |target| with_plan(shared, (segment, target), 0, |place| place, |plan| Ok(plan.located()));
    let located = find(target)?;
    // A time says nothing of where its batch starts, so the search could have passed over batches
    // that damage took out of the index. Then the one before is missing.
    if matches!(target, Target::Time(_)) && located.time_ms.is_some() && located.start.offset > 0 {
        find(Target::Offset(located.start.offset - 1))?;
    }
    Ok(located)
}

/// The answer, if it needs no disk.
pub fn locate_in_memory(shared: &Shared, segment: SegmentKey, target: Target) -> Option<Located> {
    let plan = match look_up(shared, segment, target, 0) {
        Lookup::NoBatch(place) => return Some(place),
        _ if matches!(target, Target::Time(_)) => return None,
        Lookup::InMemory(plan) => plan,
        Lookup::InIndex(mut plan) => {
            plan.fill_from_index(shared, Source::Memory).ok()?;
            plan
        }
    };
    plan.first().map(|_| plan.located())
}

/// A data file that is not there is damage. Any other error may pass.
pub fn read_error(shared: &Shared, id: FileId, cause: io::Error) -> StoreError {
    match cause.kind() {
        ErrorKind::NotFound => shared.dir.damaged(Name::Data(id), "is missing"),
        _ => cause.into(),
    }
}

fn end(start: Boundary) -> Lookup {
    Lookup::NoBatch(Located { start, time_ms: None })
}

fn look_up(shared: &Shared, segment: SegmentKey, target: Target, max_bytes: usize) -> Lookup {
    let catalog = shared.catalog.lock();
    let Some(found) = catalog.segments.get(&segment) else {
        return end(Boundary::default());
    };
    let search = Search { segment, target, floor: found.extent.start.offset };
    let Some((start, piece)) = found.find(search) else { return end(found.extent.end) };
    if piece.file == HOLE {
        return Lookup::NoBatch(Located { start, time_ms: Some(piece.reach.time_ms) });
    }
    let file = &catalog.files[&piece.file];
    let search = Search { floor: start.offset, ..search };
    let mut plan = Plan { search, piece, entries: vec![], salt: file.salt, bytes_left: max_bytes };
    match &file.runs {
        Some(runs) => {
            plan.fill(runs.of(segment));
            Lookup::InMemory(plan)
        }
        None => Lookup::InIndex(plan),
    }
}

impl Plan {
    /// The batch that was asked for, unless the runs have a gap there.
    fn first(&self) -> Option<&Entry> {
        let Search { target, floor, .. } = self.search;
        self.entries.first().filter(|Entry { start, .. }| {
            start.offset <= floor
                || match target {
                    Target::Offset(offset) => start.offset <= offset,
                    Target::Bytes(bytes) => start.bytes <= bytes,
                    Target::Time(_) => true,
                }
        })
    }

    fn located(&self) -> Located {
        let Entry { start, reach, .. } = self.entries[0];
        Located { start, time_ms: Some(reach.time_ms) }
    }

    fn missing(&self, shared: &Shared) -> StoreError {
        let SegmentKey { topic, segment } = self.search.segment;
        let how = format!("has lost batches of segment {segment} in topic {}", topic.0);
        shared.dir.damaged(Name::Data(self.piece.file), how)
    }

    /// Takes entries from sorted runs, and tells whether it wants those that follow them.
    fn fill(&mut self, runs: &[Run]) -> bool {
        let piece_end = self.piece.reach.end.offset;
        for entry in runs::entries_from(runs, self.search) {
            let fits = |last: &Entry| {
                last.reach.end == entry.start && entry.batch_size() <= self.bytes_left
            };
            if entry.reach.end.offset > piece_end || !self.entries.last().is_none_or(fits) {
                return false;
            }
            self.bytes_left = self.bytes_left.saturating_sub(entry.batch_size());
            self.entries.push(entry);
            let is_full = self.bytes_left == 0 || self.entries.len() == MOST_BATCHES;
            if is_full || entry.reach.end.offset == piece_end {
                return false;
            }
        }
        true
    }

    fn fill_from_disk(&mut self, shared: &Shared) -> Result<(), StoreError> {
        let Err(cause) = self.fill_from_index(shared, Source::Disk) else { return Ok(()) };
        if self.entries.is_empty() {
            let id = self.piece.file;
            let runs = rebuild_index(shared, id, self.salt, &cause);
            self.fill(runs.map_err(|cause| read_error(shared, id, cause))?.of(self.search.segment));
        }
        Ok(())
    }

    fn fill_from_index(&mut self, shared: &Shared, source: Source) -> io::Result<()> {
        let (file, segment) = (self.piece.file, self.search.segment);
        let directory = shared.files.directory(file, self.salt, source)?;
        let first =
            directory.partition_point(|page| self.search.is_after(page.segment, page.reach));
        for at in &directory[first..] {
            let page = shared.files.page(file, self.salt, at, source)?;
            if !self.fill(&page.runs_of(segment)?) || at.segment > segment {
                break;
            }
        }
        Ok(())
    }
}

/// An index holds nothing that its file does not, so a bad one is made again, and the housekeeper
/// writes it out.
fn rebuild_index(
    shared: &Shared,
    id: FileId,
    salt: u64,
    why: &io::Error,
) -> io::Result<Arc<FileRuns>> {
    let file = shared.files.open(Name::Data(id), OpenMode::ReadDirect)?;
    let runs = Scanner::new(&*file, salt).and_then(|mut scanner| scanner.index(u64::MAX));
    let runs = Arc::new(runs.map_err(|cause| shared.dir.explain(Name::Data(id), cause))?);
    if let Some(listed) = shared.catalog.lock().files.get_mut(&id) {
        listed.runs = Some(runs.clone());
    } else {
        return Err(ErrorKind::NotFound.into());
    }
    let index = shared.dir.path_of(Name::Index(id));
    tracing::warn!(file = %index.display(), cause = %why, "rebuilt an index");
    shared.upkeep.ring();
    Ok(runs)
}
