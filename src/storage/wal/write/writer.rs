//! The writer thread. Whatever arrived during one sync becomes one frame, one write and one sync.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{io, mem, thread};

use tokio::time::Instant;

use super::linger::Linger;
use super::log_file::LogFile;
use super::queue::{Commit, Work};
use super::stamp;
use crate::storage::store::{Change, StoreError, StoredBatch};
use crate::storage::wal::dir;
use crate::storage::wal::format::aligned::BLOCK_SIZE;
use crate::storage::wal::format::frame::{self, FrameHeader, FrameKind, FrameWriter};
use crate::storage::wal::format::record::Record;
use crate::storage::wal::shared::Shared;

/// A larger group would gain no throughput, and would keep its first commit waiting.
const LARGEST_GROUP: u64 = 8 << 20;
/// Each frame of records leaves room for a mark and an end, so a full disk cannot stop those.
const CLOSING_FRAMES: u64 = 2 * BLOCK_SIZE;
/// How long the log is quiet before a mark vouches for its last frame.
const MARK_DELAY: Duration = Duration::from_millis(250);
/// How often a commit that finds the disk full waits for the housekeeper to return space.
const FULL_DISK_RETRIES: u32 = 300;
const FULL_DISK_RETRY: Duration = Duration::from_millis(10);

/// Lets the housekeeper work for a moment.
type Wait<'a> = &'a mut dyn FnMut() -> io::Result<()>;

pub struct Writer<'a> {
    shared: &'a Shared,
    log: LogFile,
    frames: FrameWriter,
    /// The commits taken from the queue and not yet answered.
    group: VecDeque<Commit>,
    /// The number and size of the commits that the last step answered.
    last_group: (usize, u64),
    /// Set while no frame vouches for the last commits.
    mark_due: Option<Instant>,
}

impl<'a> Writer<'a> {
    pub fn new(shared: &'a Shared, log: LogFile, needs_mark: bool) -> Self {
        let mark_due = needs_mark.then(Instant::now);
        let (frames, group, last_group) = Default::default();
        Self { shared, log, frames, group, last_group, mark_due }
    }

    /// Commits until the store closes or fails.
    pub fn run(&mut self) -> io::Result<()> {
        let mut wait_for_space = || {
            thread::sleep(FULL_DISK_RETRY);
            Ok(())
        };
        let mut linger = Linger::default();
        while self.step(self.mark_due, &mut wait_for_space)? {
            let (commits, bytes) = mem::take(&mut self.last_group);
            linger.after_group(commits, bytes, || self.shared.queue.has_commits());
        }
        Ok(())
    }

    /// Waits until `deadline` for one piece of work and does it. False once there will be no more.
    pub fn step(
        &mut self,
        deadline: Option<Instant>,
        wait_for_space: Wait<'_>,
    ) -> io::Result<bool> {
        if self.log.is_half_used() {
            self.shared.spare.request(self.log.number + 1);
        }
        let fitting = self.log.unused().saturating_sub(CLOSING_FRAMES + BLOCK_SIZE);
        match self.shared.queue.next(&mut self.group, fitting.min(LARGEST_GROUP), deadline) {
            Work::Commit => self.commit_group(wait_for_space)?,
            Work::Rest if self.mark_due <= Some(Instant::now()) => self.mark()?,
            Work::RollOver(file) if file == self.log.number => unless_full(self.roll_over())?,
            Work::Rest | Work::RollOver(_) => {}
            Work::Close => return self.mark().map(|()| false),
            Work::Abort => return Ok(false),
        }
        Ok(true)
    }

    /// Answers every commit that is left once the store has closed or failed.
    pub fn refuse_the_rest(self) {
        let shared = self.shared;
        let own = self.group.into_iter().map(|commit| commit.done).collect();
        let own = (own, shared.queue.failure().unwrap_or(StoreError::Fenced));
        let queued = std::iter::from_fn(|| shared.queue.take_refused());
        for (refused, cause) in std::iter::once(own).chain(queued) {
            for done in refused {
                shared.guard(|| {
                    done(Err(cause.clone()));
                    Ok(())
                });
            }
        }
    }

    fn commit_group(&mut self, wait_for_space: Wait<'_>) -> io::Result<()> {
        let size = self.group.iter().map(|commit| commit.size).sum();
        self.last_group = (self.group.len(), size);
        let mut sequence = self.shared.catalog.lock().head.next_sequence;
        if size > 0 {
            self.make_room(frame::frame_size(size) + CLOSING_FRAMES, wait_for_space)?;
            self.store_group(size)?;
            self.mark_due = Some(Instant::now() + MARK_DELAY);
        }
        while let Some(Commit { changes, done, .. }) = self.group.pop_front() {
            done(Ok(sequence));
            let appends = changes.iter().filter(|change| matches!(change, Change::Append { .. }));
            sequence += appends.count() as u64;
        }
        Ok(())
    }

    fn store_group(&mut self, expected_size: u64) -> io::Result<()> {
        let shared = self.shared;
        shared.idle.store(false, Ordering::Relaxed);
        let changes = || self.group.iter().flat_map(|commit| &commit.changes);
        let records =
            stamp::records(&shared.catalog.lock(), changes(), shared.options.clock.now_ms())?;
        let (padded, started) = (frame::padded(&records), Instant::now());
        let header = self.log.append(&mut self.frames, FrameKind::Records, &padded);
        let header = header.map_err(|cause| shared.dir.explain(self.log.name(), cause))?;
        shared.meter.lock().wrote(header.end() - header.position, started, Instant::now());

        // The cache is filled first, so a read that sees the new extent finds its batches there.
        let mut recent = shared.recent.lock();
        for pair in changes().zip(&records) {
            if let (Change::Append { batch, .. }, Record::Append(append)) = pair {
                let (start, sequence, time_ms) = (append.start, append.sequence, append.time_ms);
                let stored = StoredBatch { start, sequence, time_ms, batch: batch.clone() };
                recent.push(append.segment, stored);
            }
        }
        drop(recent);
        self.publish(header, &padded, expected_size);
        if records.iter().any(|record| matches!(record, Record::Trim { .. } | Record::Drop { .. }))
        {
            shared.upkeep.ring();
        }
        Ok(())
    }

    /// Shows a durable frame to readers and the housekeeper, all at once.
    fn publish(&self, header: FrameHeader, records: &[Record], expected_size: u64) {
        self.shared.space.spend(expected_size, header.end() - header.position);
        let mut catalog = self.shared.catalog.lock();
        let mut position = header.body_position();
        for record in records {
            catalog.apply(position, record);
            position += record.size() as u64;
        }
        catalog.head.position = header.end();
    }

    fn mark(&mut self) -> io::Result<()> {
        if self.mark_due.take().is_none() {
            return Ok(());
        }
        // Only a file that was cut short lacks the room, and that must not keep a store shut.
        match self.grow(CLOSING_FRAMES) {
            Ok(()) => {
                let header = self.write_empty(FrameKind::Mark)?;
                self.publish(header, &[], 0);
            }
            outcome => unless_full(outcome)?,
        }
        self.shared.idle.store(true, Ordering::Relaxed);
        self.shared.upkeep.ring();
        Ok(())
    }

    fn write_empty(&mut self, kind: FrameKind) -> io::Result<FrameHeader> {
        let header = self.log.append(&mut self.frames, kind, &[]);
        header.map_err(|cause| self.shared.dir.explain(self.log.name(), cause))
    }

    fn make_room(&mut self, needed: u64, wait_for_space: Wait<'_>) -> io::Result<()> {
        let mut retries = 0..FULL_DISK_RETRIES;
        loop {
            if self.log.unused() < needed && self.log.is_half_used() {
                unless_full(self.roll_over())?;
            }
            // No frame spans files. One that does not fit makes its file longer instead.
            match self.grow(needed) {
                Err(cause) if dir::is_full(&cause) && retries.next().is_some() => {
                    self.shared.upkeep.ring();
                    wait_for_space()?;
                }
                outcome => return outcome,
            }
        }
    }

    fn grow(&mut self, needed: u64) -> io::Result<()> {
        let Shared { space, dir, .. } = self.shared;
        match needed.saturating_sub(self.log.unused()) {
            0 => Ok(()),
            missing => space
                .insist(|| space.prepare(missing, || self.log.grow(needed)))
                .map_err(|cause| dir.explain(self.log.name(), cause)),
        }
    }

    /// Gives a full-disk error only while nothing has changed, so that the caller may go on.
    fn roll_over(&mut self) -> io::Result<()> {
        let shared = self.shared;
        self.grow(BLOCK_SIZE)?;
        let next = shared.spare.take(shared, self.log.number + 1)?;
        let abandoned = self.log.unused();
        self.write_empty(FrameKind::End).map_err(io::Error::other)?;
        // The catalog never stands after an end frame, so neither does a checkpoint.
        let closed = mem::replace(&mut self.log, next);
        shared.catalog.lock().roll_over(closed.size, self.log.salt);
        shared.space.spend(0, abandoned);
        shared.upkeep.ring();
        Ok(())
    }
}

fn unless_full(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|cause| if dir::is_full(&cause) { Ok(()) } else { Err(cause) })
}
