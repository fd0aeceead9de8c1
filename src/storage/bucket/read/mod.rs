//! The read path: memory where it can be, and otherwise a task on the store's runtime.

mod chunks;
mod search;

use std::future::ready;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::task::JoinSet;

use super::format::{Entry, Segment};
use super::service::within;
use super::shared::Shared;
use crate::storage::store::{Located, SegmentKey, StoreError, StoredBatch, Target};
pub use chunks::Chunks;

type Answer<T> = BoxFuture<'static, Result<T, StoreError>>;

/// How often a lookup may find that what it was led to has been moved or trimmed meanwhile.
const ATTEMPTS: usize = 3;

pub fn read(
    shared: &Arc<Shared>,
    key: SegmentKey,
    offset: u64,
    max_bytes: usize,
) -> Answer<Vec<StoredBatch>> {
    let from_memory = move |shared: &Shared, segment: Option<&Segment>| {
        let Some(segment) = segment else { return Some(Vec::new()) };
        let offsets = offset.max(segment.extent.start.offset)..segment.extent.end.offset;
        if offsets.is_empty() || segment.hole_at(offsets.start).is_some() {
            return Some(Vec::new());
        }
        let recent = shared.recent.lock().read(key, offsets.clone(), max_bytes);
        Some(recent)
            .filter(|recent| !recent.is_empty())
            .or_else(|| shared.chunks.cached(segment.log, offsets.start, max_bytes))
    };
    look_up(shared, key, from_memory, move |shared, segment| async move {
        let offset = offset.max(segment.extent.start.offset);
        shared.chunks.read(&shared.database, &segment, offset, max_bytes).await
    })
}

pub fn locate(shared: &Arc<Shared>, key: SegmentKey, target: Target) -> Answer<Located> {
    let from_memory = move |shared: &Shared, segment: Option<&Segment>| {
        let extent = segment.map(|segment| segment.extent).unwrap_or_default();
        let last = Entry { end: extent.end, sequence: 0, time_ms: extent.last_time_ms };
        if extent.start.offset == extent.end.offset || last.is_before(target) {
            return Some(Located { start: extent.end, time_ms: None });
        }
        // All that ends by an offset is before it, whether or not it is in memory.
        let least = if let Target::Offset(offset) = target { offset } else { 0 };
        let is_before = |stored: &StoredBatch| Entry::of(stored).is_before(target);
        let recent = shared.recent.lock();
        let found = recent.find(key, least.max(extent.start.offset), is_before)?;
        Some(Located { start: found.start, time_ms: Some(found.time_ms) })
    };
    look_up(shared, key, from_memory, move |shared, segment| async move {
        search::locate(&shared.database, &segment, target).await
    })
}

/// No lock keeps a run or a pack in place. So what looks like damage is believed only if it is
/// still there at a fresh look, by a store that still owns the region.
fn look_up<T: Send + 'static, F: Future<Output = Result<T, StoreError>> + Send + 'static>(
    shared: &Arc<Shared>,
    key: SegmentKey,
    from_memory: impl Fn(&Shared, Option<&Segment>) -> Option<T> + Send + 'static,
    from_bucket: impl Fn(Arc<Shared>, Segment) -> F + Send + 'static,
) -> Answer<T> {
    if let Some(answer) = from_memory(shared, shared.segment(key).as_ref()) {
        return Box::pin(ready(Ok(answer)));
    }
    let (owner, shared) = (Arc::clone(shared), Arc::clone(shared));
    let attempts = async move {
        let mut attempts = 0;
        loop {
            let segment = shared.segment(key);
            if let Some(answer) = from_memory(&shared, segment.as_ref()) {
                return Ok(answer);
            }
            let segment = segment.expect("memory answers for a segment that does not exist");
            let start = segment.extent.start;
            let outcome = from_bucket(Arc::clone(&shared), segment).await;
            if !matches!(outcome, Err(StoreError::Damaged(_))) {
                return outcome;
            }
            if shared.segment(key).is_some_and(|now| now.extent.start == start) {
                attempts += 1;
                if attempts == ATTEMPTS {
                    return outcome;
                }
                shared.database.refresh().await?;
                shared.tenure.verify(&shared.database).await?;
            }
        }
    };
    // The set ends the task if the caller loses interest.
    let mut task = JoinSet::new();
    task.spawn_on(within(owner.database.pace.read, attempts), &owner.database.runtime);
    Box::pin(async move {
        match task.join_next().await {
            Some(Ok(Ok(answer))) => Ok(answer),
            _ if owner.queue.is_finished() => Err(StoreError::Fenced),
            Some(Ok(Err(cause))) => Err(cause),
            _ => Err(StoreError::Io("a read's task was stopped".into())),
        }
    })
}
