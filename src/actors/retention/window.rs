//! Finding places in a topic's segments: by position, by hold, and by size.

use std::ops::Range;

use crate::actors::topic::TopicStore;
use crate::model::error::Result;
use crate::model::ids::{SegmentId, Stamp};
use crate::model::layout::Layout;
use crate::model::position::{Checkpoint, Position};
use crate::storage::{Boundary, Extent, Target};

/// The checkpoint that `position` names now.
pub async fn resolve(
    store: &TopicStore,
    layout: &Layout,
    mut position: Position,
) -> Result<Checkpoint> {
    if let Position::Checkpoint(checkpoint) = position {
        checkpoint.check(&store.name, store.id, layout, |id| store.extent(id).end.offset)?;
        return Ok(checkpoint);
    }
    let (topic, passed) = (store.name.clone(), layout.pruned_messages);
    let mut checkpoint =
        Checkpoint { topic, topic_id: store.id, offsets: Default::default(), passed };
    let segments = || layout.segments.iter().map(|segment| segment.id);
    if position == Position::LastBatch {
        let order = store.last_order(segments()).await?.unwrap_or(0);
        position = Position::Stamp(Stamp { order, index: 0 });
    }
    for segment in segments() {
        let offset = match position {
            Position::Time(ms) => store.locate(segment, Target::Time(ms)).await?.start.offset,
            Position::Stamp(stamp) => store.offset_of(segment, stamp).await?,
            Position::Latest => store.extent(segment).end.offset,
            _ => store.extent(segment).start.offset,
        };
        checkpoint.offsets.extend((offset > 0).then_some((segment, offset)));
    }
    Ok(checkpoint)
}

/// The start of the batch that holds `offset`, kept within the extent.
pub async fn boundary_at(
    store: &TopicStore,
    (segment, extent): (SegmentId, Extent),
    offset: u64,
) -> Result<Boundary> {
    match offset {
        _ if offset <= extent.start.offset => Ok(extent.start),
        _ if offset >= extent.end.offset => Ok(extent.end),
        _ => Ok(store.locate(segment, Target::Offset(offset)).await?.start),
    }
}

pub fn later(a: Boundary, b: Boundary) -> Boundary {
    if a.offset >= b.offset { a } else { b }
}

/// The size of the stored batches from each segment's `floor` on.
pub async fn held_bytes(
    store: &TopicStore,
    layout: &Layout,
    floor: impl Fn(SegmentId) -> u64,
) -> Result<u64> {
    let mut bytes = 0;
    for segment in &layout.segments {
        let extent = store.extent(segment.id);
        let from = boundary_at(store, (segment.id, extent), floor(segment.id)).await?;
        bytes += extent.end.bytes.saturating_sub(from.bytes);
    }
    Ok(bytes)
}

/// For each segment, where the topic's newest `keep` bytes begin. A batch that is partly among
/// them stays.
pub async fn newest_bytes(
    store: &TopicStore,
    segments: &[(SegmentId, Extent)],
    keep: u64,
) -> Result<Vec<Boundary>> {
    let starts: Vec<_> = segments.iter().map(|(_, extent)| extent.start).collect();
    let ends: Vec<_> = segments.iter().map(|(_, extent)| extent.end).collect();
    let size_before = |cuts: &[Boundary]| -> u64 {
        cuts.iter().zip(&starts).map(|(cut, start)| cut.bytes - start.bytes).sum()
    };
    let excess = size_before(&ends).saturating_sub(keep);
    if excess == 0 {
        return Ok(starts);
    }

    // Bisect on time, until `older` cuts no more than the excess and `newer`, a millisecond on,
    // cuts more.
    let (mut older, mut newer) = (starts.clone(), ends);
    let mut times = times_of(store, segments).await?;
    while times.end - times.start > 1
        && older.iter().zip(&newer).filter(|(a, b)| a != b).count() > 1
    {
        let middle = times.start.midpoint(times.end);
        let mut cuts = older.clone();
        for (index, (segment, _)) in segments.iter().enumerate() {
            if older[index] != newer[index] {
                let found = store.locate(*segment, Target::Time(middle)).await?.start;
                let found = later(found, older[index]);
                cuts[index] = if found.offset < newer[index].offset { found } else { newer[index] };
            }
        }
        if size_before(&cuts) <= excess {
            (older, times.start) = (cuts, middle);
        } else {
            (newer, times.end) = (cuts, middle);
        }
    }

    // What lies between them is equally old. Ancestors come first, and give it up first.
    let mut left = excess - size_before(&older);
    for (index, (segment, _)) in segments.iter().enumerate() {
        let between = newer[index].bytes - older[index].bytes;
        if left < between {
            older[index] =
                store.locate(*segment, Target::Bytes(older[index].bytes + left)).await?.start;
            break;
        }
        (older[index], left) = (newer[index], left - between);
    }
    Ok(older)
}

/// The times within which the batches were stored. In a bucket each step of a search is costly.
async fn times_of(store: &TopicStore, segments: &[(SegmentId, Extent)]) -> Result<Range<u64>> {
    let end = segments.iter().map(|(_, extent)| extent.last_time_ms + 1).max().unwrap_or(0);
    let mut start = end;
    for (segment, extent) in segments.iter().filter(|(_, extent)| extent.start != extent.end) {
        let first = store.locate(*segment, Target::Offset(extent.start.offset)).await?;
        start = start.min(first.time_ms.unwrap_or(0));
    }
    Ok(start..end)
}
