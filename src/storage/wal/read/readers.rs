//! The reader threads, each started when it is first needed.
//!
//! A segment's reads all go to one thread. So when many members want the same batches, the first
//! read fills the cache for the rest.

use std::iter::{from_fn, once};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::ahead::ReadAhead;
use super::fetch::Fetcher;
use super::{chunks, plan};
use crate::storage::store::{Located, SegmentKey, StoreError, StoredBatch, Target};
use crate::storage::wal::shared::Shared;

const THREADS: usize = 4;
/// A caller that takes less than this at a time is not waiting on the disk's bandwidth.
const SMALLEST_READ_AHEAD: usize = 128 << 10;
const IDLE_AFTER: Duration = Duration::from_secs(1);

type Reply<T> = oneshot::Sender<Result<T, StoreError>>;

enum Job {
    Read { segment: SegmentKey, offset: u64, max_bytes: usize, reply: Reply<Vec<StoredBatch>> },
    Locate { segment: SegmentKey, target: Target, reply: Reply<Located> },
}

#[derive(Default)]
pub struct Readers(Mutex<Pool>);

#[derive(Default)]
struct Pool {
    threads: [Option<(Sender<Job>, JoinHandle<()>)>; THREADS],
    /// Takes every job in place of the threads.
    stepped: Option<Sender<Job>>,
    dismissed: bool,
}

impl Readers {
    pub fn read(
        shared: &Arc<Shared>,
        segment: SegmentKey,
        offset: u64,
        max_bytes: usize,
    ) -> BoxFuture<'static, Result<Vec<StoredBatch>, StoreError>> {
        ask(shared, segment, |reply| Job::Read { segment, offset, max_bytes, reply })
    }

    pub fn locate(
        shared: &Arc<Shared>,
        segment: SegmentKey,
        target: Target,
    ) -> BoxFuture<'static, Result<Located, StoreError>> {
        ask(shared, segment, |reply| Job::Locate { segment, target, reply })
    }

    /// Starts no thread from now on. Each call of the result does one job, or gives false.
    pub fn in_steps(shared: &Shared) -> impl FnMut() -> bool {
        let (sender, jobs) = mpsc::channel();
        shared.readers.0.lock().stepped = Some(sender);
        let mut reader = Reader { shared, fetcher: Fetcher::default(), last_end: None };
        move || jobs.try_recv().map(|job| reader.answer(job)).is_ok()
    }

    /// Takes no more jobs, and gives the threads, which end once they have done those queued.
    pub fn dismiss(&self) -> Vec<JoinHandle<()>> {
        let mut pool = self.0.lock();
        pool.dismissed = true;
        pool.threads.iter_mut().filter_map(Option::take).map(|(_, thread)| thread).collect()
    }
}

fn ask<T: Send + 'static>(
    shared: &Arc<Shared>,
    segment: SegmentKey,
    job: impl FnOnce(Reply<T>) -> Job,
) -> BoxFuture<'static, Result<T, StoreError>> {
    let (reply, answer) = oneshot::channel();
    let sent = send(shared, segment, job(reply));
    Box::pin(async move {
        sent?;
        // A job goes unanswered only if its thread panicked, which stops the store.
        answer.await.unwrap_or(Err(StoreError::Fenced))
    })
}

fn send(shared: &Arc<Shared>, segment: SegmentKey, job: Job) -> Result<(), StoreError> {
    let mut pool = shared.readers.0.lock();
    if pool.dismissed {
        return Err(StoreError::Fenced);
    }
    if let Some(jobs) = &pool.stepped {
        return jobs.send(job).map_err(|_| StoreError::Fenced);
    }
    let turn = segment.topic.0.wrapping_add(segment.segment.into()) as usize % THREADS;
    let (jobs, _) = match &mut pool.threads[turn] {
        Some(running) => running,
        empty => {
            let (sender, jobs) = mpsc::channel();
            let thread = shared.spawn("wal-reader", move |shared| {
                Reader { shared, fetcher: Fetcher::default(), last_end: None }.run(&jobs);
                Ok(())
            })?;
            empty.insert((sender, thread))
        }
    };
    jobs.send(job).map_err(|_| StoreError::Fenced)
}

struct Reader<'a> {
    shared: &'a Shared,
    fetcher: Fetcher,
    /// Where this thread's last answer ended.
    last_end: Option<(SegmentKey, u64)>,
}

impl Reader<'_> {
    fn run(&mut self, jobs: &Receiver<Job>) {
        // What was read ahead goes, with its threads and buffers, once nobody is reading.
        for first in jobs {
            thread::scope(|scope| {
                let mut ahead = ReadAhead::new(self.shared, scope);
                for job in once(first).chain(from_fn(|| jobs.recv_timeout(IDLE_AFTER).ok())) {
                    if let Job::Read { segment, offset, .. } = job {
                        ahead.collect(segment, offset);
                    }
                    if let Some((size, (segment, end))) = self.answer(job).zip(self.last_end) {
                        ahead.follow(segment, end, size);
                    }
                }
            });
            self.fetcher = Fetcher::default();
        }
    }

    /// Gives how much to read ahead, if the job went on from where the last one ended.
    fn answer(&mut self, job: Job) -> Option<usize> {
        match job {
            Job::Locate { segment, target, reply } => {
                let _ = reply.send(plan::locate(self.shared, segment, target));
                None
            }
            Job::Read { reply, .. } if reply.is_closed() => None,
            Job::Read { segment, offset, max_bytes, reply } => {
                let outcome = self.read(segment, offset, max_bytes);
                let batches = outcome.as_deref().unwrap_or_default();
                let is_sequential = self.last_end == Some((segment, offset));
                let sizes = SMALLEST_READ_AHEAD..=self.shared.options.read_cache_size / 4;
                let pays = is_sequential && sizes.contains(&chunks::size(batches));
                self.last_end = batches.last().map(|last| (segment, last.end_offset()));
                let _ = reply.send(outcome);
                pays.then_some(max_bytes)
            }
        }
    }

    fn read(
        &mut self,
        segment: SegmentKey,
        offset: u64,
        max_bytes: usize,
    ) -> Result<Vec<StoredBatch>, StoreError> {
        let extent = self.shared.extent(segment);
        let offset = offset.max(extent.start.offset);
        let is_held = offset < extent.end.offset;
        match is_held.then(|| self.shared.chunks.read(segment, offset, max_bytes)).flatten() {
            Some(batches) => Ok(batches),
            None => {
                let batches = self.fetcher.read(self.shared, segment, offset, max_bytes)?;
                self.shared.chunks.insert(segment, &batches);
                Ok(batches)
            }
        }
    }
}
