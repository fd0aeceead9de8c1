//! The read path: memory where it can be, and otherwise a reader thread.

mod ahead;
mod chunks;
mod fetch;
mod files;
mod plan;
mod pool;
mod readers;

use std::future::ready;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::shared::Shared;
use crate::storage::store::{Located, SegmentKey, StoreError, StoredBatch, Target};

pub use chunks::Chunks;
pub use fetch::{Fetcher, check_record};
pub use files::OpenFiles;
pub use readers::Readers;

pub fn read(
    shared: &Arc<Shared>,
    segment: SegmentKey,
    offset: u64,
    max_bytes: usize,
) -> BoxFuture<'static, Result<Vec<StoredBatch>, StoreError>> {
    let extent = shared.extent(segment);
    let offset = offset.max(extent.start.offset);
    if offset >= extent.end.offset {
        return Box::pin(ready(Ok(Vec::new())));
    }
    let recent = shared.recent.lock().read(segment, offset..extent.end.offset, max_bytes);
    if recent.is_empty() {
        Readers::read(shared, segment, offset, max_bytes)
    } else {
        Box::pin(ready(Ok(recent)))
    }
}

pub fn locate(
    shared: &Arc<Shared>,
    segment: SegmentKey,
    target: Target,
) -> BoxFuture<'static, Result<Located, StoreError>> {
    match plan::locate_in_memory(shared, segment, target) {
        Some(located) => Box::pin(ready(Ok(located))),
        None => Readers::locate(shared, segment, target),
    }
}
