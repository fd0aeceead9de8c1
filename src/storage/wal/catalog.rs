//! What the region durably holds, and in which files. Commits and recovery change it through the
//! same records, so they cannot disagree.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::dir::FileId;
use super::format::frame::FIRST_FRAME;
use super::format::record::{Append, Record};
use super::format::runs::{FileRuns, Reach, Search};
use super::state::StateChanges;
use crate::storage::store::{Boundary, Extent, SegmentKey};

/// In place of a file, for a piece whose batches a repair gave up. No file has this number.
pub const HOLE: FileId = FileId::Log(0);

/// No offset, size or count comes near it, and below it none overflows as the log goes on.
pub const LARGEST_NUMBER: u64 = 1 << 62;

/// The end of the log, and the stamps that its next batch must not fall below.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub file: u64,
    pub position: u64,
    pub next_sequence: u64,
    pub time_ms: u64,
}

/// Consecutive batches of a segment in one file. It starts where the piece before it ends.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub file: FileId,
    pub reach: Reach,
}

#[derive(Clone, Debug, Default)]
pub struct Segment {
    pub extent: Extent,
    /// They cover the extent exactly. Shared, so that a snapshot copies none.
    pub pieces: Arc<Vec<Piece>>,
}

impl Segment {
    /// Each piece, with its start.
    pub fn spans(&self) -> impl Iterator<Item = (Boundary, Piece)> {
        let ends = self.pieces.iter().map(|piece| piece.reach.end);
        std::iter::once(self.extent.start).chain(ends).zip(self.pieces.iter().copied())
    }

    /// The piece with the batch that `search` asks for, and the piece's start.
    pub fn find(&self, search: Search) -> Option<(Boundary, Piece)> {
        let at = self.pieces.partition_point(|piece| search.is_beyond(piece.reach));
        let before = self.pieces[..at].last();
        Some((before.map_or(self.extent.start, |piece| piece.reach.end), *self.pieces.get(at)?))
    }

    /// The lost offsets around `offset`, if it is one.
    pub fn hole_at(&self, offset: u64) -> Option<Range<u64>> {
        let at = self.pieces.partition_point(|piece| piece.reach.end.offset <= offset);
        let last = self.pieces[at..].iter().take_while(|piece| piece.file == HOLE).last()?;
        let before = self.pieces[..at].iter().rfind(|piece| piece.file != HOLE);
        let start = before.map_or(self.extent.start, |piece| piece.reach.end);
        Some(start.offset..last.reach.end.offset).filter(|hole| hole.contains(&offset))
    }
}

#[derive(Clone, Debug)]
pub struct DataFile {
    pub salt: u64,
    /// The space that it takes, once it is closed.
    pub size: u64,
    /// The sizes of all its batches, added up.
    pub stored: u64,
    /// The same for those that segments still read from it.
    pub live: u64,
    /// Its runs, until its index is written.
    pub runs: Option<Arc<FileRuns>>,
}

impl DataFile {
    pub fn empty(salt: u64) -> Self {
        Self { salt, size: 0, stored: 0, live: 0, runs: Some(Arc::default()) }
    }

    pub fn add(&mut self, position: u64, append: &Append) {
        self.stored += append.batch.len() as u64;
        let runs = self.runs.as_mut().expect("a file that is being written has its runs");
        Arc::make_mut(runs).add(position, append);
    }
}

/// The catalog at one position of the log.
pub struct Snapshot {
    pub head: Head,
    pub files: Vec<(FileId, DataFile)>,
    pub segments: Vec<(SegmentKey, Segment)>,
}

#[derive(Debug)]
pub struct Catalog {
    pub head: Head,
    pub files: BTreeMap<FileId, DataFile>,
    pub segments: BTreeMap<SegmentKey, Segment>,
    pub state_changes: StateChanges,
    /// Files that must not be deleted, each with how many backups have yet to read it.
    pub pins: BTreeMap<FileId, usize>,
}

impl Catalog {
    /// `None` if the snapshot refers to a file that it does not list.
    pub fn restore(Snapshot { head, files, segments }: Snapshot) -> Option<Self> {
        let mut files = BTreeMap::from_iter(files);
        let spans = segments.iter().flat_map(|(_, segment)| segment.spans());
        for (start, piece) in spans.filter(|(_, piece)| piece.file != HOLE) {
            let file = files.get_mut(&piece.file)?;
            file.live += piece.reach.end.bytes - start.bytes;
            if file.live >= LARGEST_NUMBER {
                return None;
            }
        }
        files.get(&FileId::Log(head.file))?;
        let segments = BTreeMap::from_iter(segments);
        Some(Self {
            head,
            files,
            segments,
            state_changes: StateChanges::default(),
            pins: BTreeMap::new(),
        })
    }

    pub fn snapshot(&self) -> Snapshot {
        // Sharing the open file's runs would make the writer copy them.
        let without_runs = |file: &DataFile| DataFile { runs: None, ..*file };
        Snapshot {
            head: self.head,
            files: self.files.iter().map(|(id, file)| (*id, without_runs(file))).collect(),
            segments: self.segments.iter().map(|(key, segment)| (*key, segment.clone())).collect(),
        }
    }

    /// The changes to state records up to the snapshot go with it, and must be applied.
    pub fn snapshot_with_changes(&mut self) -> (Snapshot, StateChanges) {
        (self.snapshot(), std::mem::take(&mut self.state_changes))
    }

    pub fn extent(&self, segment: SegmentKey) -> Option<Extent> {
        self.segments.get(&segment).map(|segment| segment.extent)
    }

    pub fn open_file(&mut self) -> &mut DataFile {
        listed(&mut self.files, FileId::Log(self.head.file))
    }

    /// Closes the open file, which takes `size` bytes, and goes on in the next.
    pub fn roll_over(&mut self, size: u64, next_salt: u64) {
        self.open_file().size = size;
        self.head = Head { file: self.head.file + 1, position: FIRST_FRAME, ..self.head };
        self.files.insert(FileId::Log(self.head.file), DataFile::empty(next_salt));
    }

    /// Whether the writer could have made this the next record. A checksum shows only that a
    /// record is as something wrote it.
    pub fn admits(&self, record: &Record) -> bool {
        let end = |segment| self.extent(segment).map(|extent| extent.end);
        match *record {
            Record::Append(Append { segment, start, sequence, time_ms, count, batch }) => {
                start == end(segment).unwrap_or_default()
                    && (self.head.next_sequence..LARGEST_NUMBER).contains(&sequence)
                    && time_ms >= self.head.time_ms
                    && (1..=batch.len()).contains(&(count as usize))
            }
            Record::Trim { segment, start } => {
                end(segment).is_none_or(|end| start.offset <= end.offset)
            }
            _ => true,
        }
    }

    /// Takes in a durable record at `position` in the open file.
    pub fn apply(&mut self, position: u64, record: &Record) {
        match *record {
            Record::Append(append) => self.append(position, &append),
            Record::Trim { segment, start } => self.trim(segment, start),
            Record::Drop { segment } => self.forget(segment),
            Record::Put { key, value } => self.state_changes.put(key, value),
            Record::Delete { key } => self.state_changes.delete(key),
            Record::DeletePrefix { prefix } => self.state_changes.delete_prefix(prefix),
            Record::Padding { .. } => {}
        }
    }

    pub fn forget(&mut self, segment: SegmentKey) {
        self.trim(segment, self.extent(segment).unwrap_or_default().end);
        self.segments.remove(&segment);
    }

    /// Moves a segment's end over batches that are lost.
    pub fn add_hole(&mut self, segment: SegmentKey, end: Boundary) {
        let Segment { extent, pieces } = self.segments.entry(segment).or_default();
        let time_ms = self.head.time_ms;
        (extent.end, extent.last_time_ms) = (end, time_ms);
        Arc::make_mut(pieces).push(Piece { file: HOLE, reach: Reach { end, time_ms } });
    }

    /// Adds a pack with every batch that `segments` still had in `sources` when its move began.
    /// Those that were trimmed or dropped since are dead in the pack from the start.
    pub fn adopt_pack(
        &mut self,
        id: FileId,
        mut pack: DataFile,
        sources: &[FileId],
        segments: &[SegmentKey],
    ) {
        for key in segments {
            let Some(segment) = self.segments.get_mut(key) else { continue };
            let mut pieces: Vec<Piece> = Vec::new();
            for (start, mut piece) in segment.spans() {
                if sources.contains(&piece.file) {
                    let size = piece.reach.end.bytes - start.bytes;
                    listed(&mut self.files, piece.file).live -= size;
                    pack.live += size;
                    piece.file = id;
                }
                pieces.pop_if(|last| last.file == piece.file);
                pieces.push(piece);
            }
            segment.pieces = Arc::new(pieces);
        }
        self.files.insert(id, pack);
    }

    fn append(&mut self, position: u64, append: &Append) {
        let file = self.open_file();
        file.add(position, append);
        file.live += append.batch.len() as u64;
        self.head.next_sequence = append.sequence + 1;
        self.head.time_ms = append.time_ms;

        let Segment { extent, pieces } = self.segments.entry(append.segment).or_default();
        assert_eq!(extent.end, append.start, "the writer stores only appends at a segment's end");
        extent.end = append.end();
        extent.last_time_ms = append.time_ms;
        extent.largest_batch = extent.largest_batch.max(append.batch.len());

        let piece = Piece { file: FileId::Log(self.head.file), reach: Reach::of(append) };
        let pieces = Arc::make_mut(pieces);
        pieces.pop_if(|last| last.file == piece.file);
        // Doubling would waste much where many segments each have a piece in every file.
        if pieces.len() == pieces.capacity() {
            pieces.reserve_exact(1 + pieces.len() / 8);
        }
        pieces.push(piece);
    }

    fn trim(&mut self, key: SegmentKey, start: Boundary) {
        let Some(segment) = self.segments.get_mut(&key) else { return };
        if start.offset <= segment.extent.start.offset {
            return;
        }
        let (mut bytes, mut passed) = (segment.extent.start.bytes, 0);
        for (from, Piece { file, reach }) in segment.spans() {
            if from.offset >= start.offset {
                break;
            }
            // Offsets alone decide what goes: a wrong byte count must not make a file look dead.
            let whole = reach.end.offset <= start.offset;
            let partly = start.bytes.min(reach.end.bytes.saturating_sub(1)).max(from.bytes);
            bytes = if whole { reach.end.bytes } else { partly };
            if file != HOLE {
                listed(&mut self.files, file).live -= bytes - from.bytes;
            }
            passed += usize::from(whole);
        }
        segment.extent.start = Boundary { offset: start.offset, bytes };
        if passed > 0 {
            segment.pieces = Arc::new(segment.pieces[passed..].to_vec());
        }
    }
}

fn listed(files: &mut BTreeMap<FileId, DataFile>, id: FileId) -> &mut DataFile {
    files.get_mut(&id).expect("a file stays listed while it is open or holds a piece")
}
