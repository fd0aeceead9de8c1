//! Figures for `topic show` and `subscription show`, worked out away from the actors.

use crate::actors::coordinator::{Exceptions, SubscriptionView};
use crate::actors::environment::Environment;
use crate::actors::records::TopicRecord;
use crate::actors::request::ask;
use crate::actors::retention::{OldestKeptBy, held_bytes};
use crate::actors::topic::{READ_SIZE, TopicStore, TopicView};
use crate::model::error::Result;
use crate::model::ids::SegmentId;
use crate::model::info::{SegmentInfo, SegmentState, SubscriptionInfo, TopicInfo};
use crate::model::layout::Segment;
use crate::model::progress::Floors;
use crate::storage::Target;

/// How much is read to count a backlog exactly, where members of one segment are apart.
const MAX_COUNTED_BYTES: usize = 256 << 20;

pub async fn topic(
    record: TopicRecord,
    view: &TopicView,
    node: Option<String>,
) -> Result<TopicInfo> {
    let oldest_kept_by = ask(&view.retention, OldestKeptBy).await?;
    let layout = view.layout();
    let describe = |segment: &Segment| {
        let extent = view.store.extent(segment.id);
        SegmentInfo {
            id: segment.id,
            state: if segment.is_active() { SegmentState::Active } else { SegmentState::Sealed },
            range: segment.range,
            parents: segment.parents.clone(),
            messages: extent.end.offset - extent.start.offset,
            stored_bytes: extent.end.bytes - extent.start.bytes,
        }
    };
    let segments: Vec<_> = layout.segments.iter().map(describe).collect();
    Ok(TopicInfo {
        name: record.name.to_string(),
        node,
        epoch: layout.epoch,
        attributes: record.attributes.describe(),
        properties: record.properties,
        messages: segments.iter().map(|segment| segment.messages).sum(),
        stored_bytes: segments.iter().map(|segment| segment.stored_bytes).sum(),
        oldest_kept_by,
        segments,
    })
}

pub async fn subscription(
    name: String,
    view: SubscriptionView,
    env: &Environment,
) -> Result<SubscriptionInfo> {
    measure(name, view, env, MAX_COUNTED_BYTES).await
}

/// Reads no message, and so estimates the backlog where members of one segment are apart.
pub async fn estimate(
    name: String,
    view: SubscriptionView,
    env: &Environment,
) -> Result<SubscriptionInfo> {
    measure(name, view, env, 0).await
}

/// The oldest sealed segment that may have a backlog, or else the newest segment.
pub fn oldest_unacked_segment(view: &SubscriptionView) -> SegmentId {
    let is_open = |segment: &&Segment| {
        let extent = view.store.extent(segment.id);
        let floor = view.progress[&segment.id].lowest().max(extent.start.offset);
        floor < extent.end.offset
            || view.exceptions.get(&segment.id).is_some_and(|found| found.count > 0)
    };
    let segments = &view.layout.segments;
    segments
        .iter()
        .filter(|segment| !segment.is_active())
        .find(is_open)
        .or(segments.last())
        .expect("a layout has a segment")
        .id
}

async fn measure(
    name: String,
    view: SubscriptionView,
    env: &Environment,
    bytes_left: usize,
) -> Result<SubscriptionInfo> {
    let SubscriptionView {
        store,
        layout,
        state,
        is_paused,
        progress,
        members,
        kind,
        work,
        exceptions,
        redriven,
        acked_ahead,
        ..
    } = view;
    let mut backlog = Backlog { messages: redriven, is_exact: true, oldest_ms: None, bytes_left };
    for (segment, floors) in layout.segments.iter().zip(progress.values()) {
        backlog.count(&store, segment, floors, env).await?;
    }
    for (&segment, &Exceptions { first, count }) in &exceptions {
        let oldest = store.locate(segment, Target::Offset(first)).await?.time_ms;
        oldest.into_iter().for_each(|time_ms| backlog.add(count, time_ms));
    }
    let held_from = |segment| {
        progress[&segment]
            .lowest()
            .min(exceptions.get(&segment).map_or(u64::MAX, |found| found.first))
    };
    Ok(SubscriptionInfo {
        name,
        kind,
        state,
        paused: is_paused,
        backlog: backlog.messages.saturating_sub(acked_ahead),
        backlog_exact: backlog.is_exact,
        held_bytes: held_bytes(&store, &layout, held_from).await?,
        oldest_unacked_age_ms: backlog
            .oldest_ms
            .map(|at| env.config.clock.now_ms().saturating_sub(at)),
        members,
        work,
    })
}

struct Backlog {
    messages: u64,
    is_exact: bool,
    oldest_ms: Option<u64>,
    bytes_left: usize,
}

impl Backlog {
    /// Everything past the highest floor counts. Below it, each message's hash decides.
    async fn count(
        &mut self,
        store: &TopicStore,
        segment: &Segment,
        floors: &Floors,
        env: &Environment,
    ) -> Result<()> {
        let extent = store.extent(segment.id);
        let stored = |offset: u64| offset.clamp(extent.start.offset, extent.end.offset);
        let (mut offset, highest) = (stored(floors.lowest()), stored(floors.highest()));
        while offset < highest && self.bytes_left > 0 {
            let _memory = env.deliveries.take(READ_SIZE.max(extent.largest_batch)).await;
            let batches = store.read(segment.id, offset, READ_SIZE).await?;
            offset = batches.last().map_or(highest, |last| last.end_offset().min(highest));
            for stored in batches {
                let is_unacked =
                    |(at, hash): &(u64, u32)| (floors.get(*hash)..highest).contains(at);
                let unacked = (stored.start.offset..).zip(stored.batch.hashes()).filter(is_unacked);
                self.add(unacked.count() as u64, stored.time_ms);
                self.bytes_left = self.bytes_left.saturating_sub(stored.batch.size().max(4 << 10));
            }
        }

        let width = u128::from(segment.hashes().end() - segment.hashes().start()) + 1;
        let by_width = floors.intervals().map(|((low, high), floor)| {
            u128::from(highest - stored(floor).max(offset)) * (u128::from(high - low) + 1)
        });
        let rest = (by_width.sum::<u128>() / width) as u64 + (extent.end.offset - highest);
        self.is_exact &= offset == highest;
        if rest > 0
            && let Some(time_ms) = store.locate(segment.id, Target::Offset(offset)).await?.time_ms
        {
            self.add(rest, time_ms);
        }
        Ok(())
    }

    fn add(&mut self, messages: u64, time_ms: u64) {
        if messages > 0 {
            self.messages += messages;
            self.oldest_ms = Some(self.oldest_ms.map_or(time_ms, |oldest| oldest.min(time_ms)));
        }
    }
}
