//! Finds runs in the database.

use crate::storage::bucket::damaged;
use crate::storage::bucket::database::Database;
use crate::storage::bucket::format::{Place, Run, Segment, key};
use crate::storage::store::{Located, StoreError, Target};

/// Bounds the requests for one chunk.
const MOST_PACKS: usize = 32;
/// Bounds a chunk's memory beyond its batches' bytes.
const MOST_BATCHES: usize = 16_384;

/// Bisects the segment's offsets, since times and bytes rise with them.
pub async fn locate(
    database: &Database,
    segment: &Segment,
    target: Target,
) -> Result<Located, StoreError> {
    let (mut low, mut high) = (segment.extent.start.offset, segment.extent.end.offset);
    if let Target::Offset(offset) = target {
        low = low.max(offset);
    }
    let mut found = Located { start: segment.extent.end, time_ms: None };
    // The oldest batch is tried first: it is what retention mostly finds.
    let mut probe = low;
    while low < high {
        let run = run_at(database, segment, probe).await?;
        let passed = run.count_before(Target::Offset(low));
        let index = run.count_before(target).max(passed);
        match run.entries.get(index) {
            None => low = run.end().offset,
            Some(entry) => {
                found = Located { start: run.start_of(index), time_ms: Some(entry.time_ms) };
                high = if index > 0 { low } else { run.start.offset };
            }
        }
        probe = low.midpoint(high);
    }
    // A trim may have ended within a hole.
    if found.start.offset < segment.extent.start.offset {
        found.start = segment.extent.start;
    }
    Ok(found)
}

/// Consecutive durable batches from the one at `offset`: that one, and about `size` bytes in all.
pub async fn runs_from(
    database: &Database,
    segment: &Segment,
    offset: u64,
    size: u64,
) -> Result<Vec<Run>, StoreError> {
    let first = run_at(database, segment, offset).await?;
    let start = first.start_of(first.count_before(Target::Offset(offset)));
    let (last_byte, end) = (start.bytes.saturating_add(size), segment.extent.end.offset);
    let wanted = |run: &Run, from: u64, at_least: usize| {
        let skipped = run.count_before(Target::Offset(from));
        let fitting = run.count_before(Target::Bytes(last_byte)).max(skipped + at_least);
        run.part(skipped..fitting.min(run.count_before(Target::Offset(end))))
    };
    let mut runs = Vec::from_iter(wanted(&first, offset, 1));
    let mut reached = first.end();
    if reached.bytes >= last_byte || reached.offset >= end {
        return Ok(runs);
    }

    // Each table fetches ahead up to the last key, so that is guessed from the messages' sizes.
    let message_size = first.size().div_ceil(reached.offset - first.start.offset).max(1);
    let longest = 2 * (reached.offset - first.start.offset);
    let last = end.min(reached.offset + longest + (last_byte - reached.bytes) / message_size);
    let ahead = if matches!(first.place, Place::Inline(_)) { size as usize } else { 0 };
    let mut rows = database.scan(key::runs(segment.log, reached.offset, last), ahead).await?;
    let (mut packs, mut batches) = (0, 0);
    while packs < MOST_PACKS
        && batches < MOST_BATCHES
        && reached.bytes < last_byte
        && let Some(row) = rows.next().await?
    {
        let whole: Run = database.decode(&row.key, &row.value)?;
        let run = wanted(&whole, reached.offset, 0);
        let Some(run) = run.filter(|run| run.start == reached) else { break };
        packs += usize::from(matches!(run.place, Place::Packed { .. }));
        batches += run.entries.len();
        reached = run.end();
        runs.push(run);
    }
    Ok(runs)
}

async fn run_at(database: &Database, segment: &Segment, offset: u64) -> Result<Run, StoreError> {
    let mut rows = database.scan(key::runs(segment.log, offset, u64::MAX), 0).await?;
    let row = rows.next().await?;
    let run = row.map(|row| database.decode::<Run>(&row.key, &row.value)).transpose()?;
    run.filter(|run| run.start.offset <= offset && offset < run.end().offset).ok_or_else(|| {
        damaged(&database.directory, format_args!("has no batch for a segment's offset {offset}"))
    })
}
