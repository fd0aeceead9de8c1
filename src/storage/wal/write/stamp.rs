//! Turns a group's changes into records: checks each against its segment, and stamps the batches.

use std::collections::BTreeMap;
use std::io;

use crate::storage::store::{Boundary, Change, SegmentKey};
use crate::storage::wal::catalog::Catalog;
use crate::storage::wal::format::record::{Append, Record};

/// A change that breaks its contract is refused here, before it can reach the log and spoil
/// every later recovery.
pub fn records<'a>(
    catalog: &Catalog,
    changes: impl Iterator<Item = &'a Change>,
    now_ms: u64,
) -> io::Result<Vec<Record<'a>>> {
    let mut stamper = Stamper {
        catalog,
        ends: BTreeMap::new(),
        next_sequence: catalog.head.next_sequence,
        time_ms: now_ms.max(catalog.head.time_ms),
    };
    changes.map(|change| stamper.record(change)).collect()
}

struct Stamper<'a> {
    catalog: &'a Catalog,
    /// The ends that the group's earlier changes leave. `None` for a segment that does not exist.
    ends: BTreeMap<SegmentKey, Option<Boundary>>,
    next_sequence: u64,
    time_ms: u64,
}

impl Stamper<'_> {
    fn record<'a>(&mut self, change: &'a Change) -> io::Result<Record<'a>> {
        Ok(match *change {
            Change::Append { segment, offset, ref batch } => {
                let (sequence, time_ms) = (self.next_sequence, self.time_ms);
                let end = self.end(segment);
                let start = end.unwrap_or_default();
                if offset != start.offset {
                    return Err(misplaced("an append", segment, offset, start));
                }
                let (count, batch) = (batch.count(), batch.bytes());
                let append = Append { segment, start, sequence, time_ms, count, batch };
                *end = Some(append.end());
                self.next_sequence += 1;
                Record::Append(append)
            }
            Change::Trim { segment, start } => match *self.end(segment) {
                Some(end) if start.offset > end.offset => {
                    return Err(misplaced("a trim", segment, start.offset, end));
                }
                _ => Record::Trim { segment, start },
            },
            Change::Drop { segment } => {
                *self.end(segment) = None;
                Record::Drop { segment }
            }
            Change::Put { ref key, ref value } => Record::Put { key, value },
            Change::Delete { ref key } => Record::Delete { key },
            Change::DeletePrefix { ref prefix } => Record::DeletePrefix { prefix },
        })
    }

    fn end(&mut self, segment: SegmentKey) -> &mut Option<Boundary> {
        let durable = || self.catalog.extent(segment).map(|extent| extent.end);
        self.ends.entry(segment).or_insert_with(durable)
    }
}

fn misplaced(what: &str, key: SegmentKey, offset: u64, end: Boundary) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, key.misplaced(what, offset, end))
}
