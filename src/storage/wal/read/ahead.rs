//! Reads ahead of a caller that works through a segment, so that the disk never waits for it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Scope};

use tokio::sync::oneshot;

use super::fetch::Fetcher;
use super::plan::{self, Plan};
use crate::storage::Courtesy;
use crate::storage::store::{SegmentKey, StoredBatch, Target};
use crate::storage::wal::shared::Shared;

/// One verifies what it has read while the other reads. While anyone publishes, one works alone,
/// since two keep the disk from ever being free for a commit.
const HELPERS: usize = 2;
/// The reads that are running or finished, and not yet asked for.
const MOST_AHEAD: usize = 3;

struct Job {
    plan: Plan,
    reply: oneshot::Sender<Vec<StoredBatch>>,
}

struct Started {
    segment: SegmentKey,
    offsets: Range<u64>,
    batches: oneshot::Receiver<Vec<StoredBatch>>,
}

/// Follows one segment at a time. Its threads start when first needed, and end with it.
pub struct ReadAhead<'scope, 'env> {
    shared: &'env Shared,
    scope: &'scope Scope<'scope, 'env>,
    /// The one whose turn it is comes first.
    helpers: VecDeque<Sender<Job>>,
    started: VecDeque<Started>,
    /// It grows as its reads are used, so that callers who take turns waste few.
    depth: usize,
    courtesy: Courtesy,
}

impl<'scope, 'env> ReadAhead<'scope, 'env> {
    pub fn new(shared: &'env Shared, scope: &'scope Scope<'scope, 'env>) -> Self {
        let (helpers, started, courtesy) = Default::default();
        Self { shared, scope, helpers, started, depth: 1, courtesy }
    }

    /// Waits for the read that covers `offset`, if that is the next, and caches what it found.
    pub fn collect(&mut self, segment: SegmentKey, offset: u64) {
        let covers = |next: &mut Started| next.segment == segment && next.offsets.contains(&offset);
        if let Some(next) = self.started.pop_front_if(covers) {
            self.depth = MOST_AHEAD.min(self.depth + 1);
            self.shared.chunks.insert(segment, &next.batches.blocking_recv().unwrap_or_default());
        }
    }

    /// Starts the reads of `max_bytes` that follow `offset`, as far as they are not started.
    pub fn follow(&mut self, segment: SegmentKey, offset: u64, max_bytes: usize) {
        let mut offset = self.shared.chunks.end_of(segment, offset).unwrap_or(offset);
        match self.started.front().zip(self.started.back()) {
            Some((next, last)) if (next.segment, next.offsets.start) == (segment, offset) => {
                offset = last.offsets.end;
            }
            Some(_) => (self.started, self.depth) = (VecDeque::new(), 1),
            None => {}
        }
        while self.started.len() < self.depth
            && let Some(started) = self.start(segment, offset, max_bytes)
        {
            offset = started.offsets.end;
            self.started.push_back(started);
        }
    }

    /// Errors are passed over, since the read that wants these batches meets them again.
    fn start(&mut self, segment: SegmentKey, offset: u64, max_bytes: usize) -> Option<Started> {
        let (wanted, shared) = ((segment, Target::Offset(offset)), self.shared);
        let plan =
            plan::with_plan(shared, wanted, max_bytes, |_| None, |plan| Ok(Some(plan))).ok()??;
        // One batch may be far larger than was asked for.
        let last = plan.entries.last().filter(|last| last.batch_size() <= 2 * max_bytes)?;
        let end = last.reach.end.offset;
        if !shared.recent.lock().read(segment, offset..end, 0).is_empty() {
            return None;
        }
        let (reply, batches) = oneshot::channel();
        self.courtesy.moved(max_bytes);
        self.next_helper()?.send(Job { plan, reply }).ok()?;
        Some(Started { segment, offsets: offset..end, batches })
    }

    fn next_helper(&mut self) -> Option<&Sender<Job>> {
        let publishes = self.shared.catalog.lock().head.next_sequence;
        if self.courtesy.is_due(publishes) && !self.helpers.is_empty() {
            return self.helpers.back();
        }
        if self.helpers.len() < HELPERS {
            let ((helper, jobs), shared) = (mpsc::channel(), self.shared);
            let work = move || {
                shared.guard(|| {
                    help(shared, jobs);
                    Ok(())
                });
            };
            thread::Builder::new().name("wal-ahead".into()).spawn_scoped(self.scope, work).ok()?;
            self.helpers.push_front(helper);
        }
        self.helpers.rotate_left(1);
        self.helpers.back()
    }
}

fn help(shared: &Shared, jobs: Receiver<Job>) {
    let mut fetcher = Fetcher::default();
    for Job { plan, reply } in jobs {
        if !reply.is_closed() {
            let _ = reply.send(fetcher.fetch(shared, &plan).unwrap_or_default());
        }
    }
}
