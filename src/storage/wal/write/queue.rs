//! Commits on their way to the writer, and the store's ending as its callers see it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::BoxFuture;
use parking_lot::{Condvar, Mutex};
use tokio::time::Instant;

use crate::storage::outcome::Outcome;
use crate::storage::store::{Change, OnCommit, StoreError};
use crate::storage::wal::format::frame;
use crate::storage::wal::format::record::APPEND_HEADER_SIZE;

pub struct Commit {
    pub changes: Vec<Change>,
    pub done: OnCommit,
    /// No less than its records will take.
    pub size: u64,
}

impl Commit {
    pub fn new(changes: Vec<Change>, done: OnCommit) -> Self {
        let payload = |change: &Change| match change {
            Change::Append { batch, .. } => batch.size() + frame::most_padding(batch.size()),
            Change::Put { key, value } => key.len() + value.len(),
            Change::Delete { key } | Change::DeletePrefix { prefix: key } => key.len(),
            Change::Trim { .. } | Change::Drop { .. } => 0,
        };
        let size = changes.iter().map(|change| (APPEND_HEADER_SIZE + payload(change)) as u64).sum();
        Self { changes, done, size }
    }
}

/// What the writer is to do next.
pub enum Work {
    Commit,
    /// Nothing came before the deadline.
    Rest,
    /// Leave this log file before it is full.
    RollOver(u64),
    Close,
    Abort,
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Condvar,
    /// A hint that can be watched without the lock.
    has_commits: AtomicBool,
    stopped: Outcome<StoreError>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Commit>,
    /// Commits that came after the close. They wait too, to be answered in their turn.
    fenced: Vec<OnCommit>,
    roll_over: Option<u64>,
    closing: bool,
    failure: Option<StoreError>,
    /// Set once the writer has answered every commit and will look for no more.
    finished: bool,
}

impl Queue {
    pub fn push(&self, commit: Commit) {
        let mut state = self.state.lock();
        if state.finished {
            let cause = state.failure.clone().unwrap_or(StoreError::Fenced);
            drop(state);
            (commit.done)(Err(cause));
        } else if state.closing {
            state.fenced.push(commit.done);
        } else {
            state.waiting.push_back(commit);
            self.has_commits.store(true, Ordering::Relaxed);
            drop(state);
            self.changed.notify_one();
        }
    }

    pub fn has_commits(&self) -> bool {
        self.has_commits.load(Ordering::Relaxed)
    }

    pub fn request_roll_over(&self, file: u64) {
        self.state.lock().roll_over = Some(file);
        self.changed.notify_one();
    }

    pub fn close(&self) {
        let mut state = self.state.lock();
        state.closing = true;
        let cause = state.failure.clone().unwrap_or(StoreError::Fenced);
        drop(state);
        self.announce(cause);
    }

    /// Stops the store, and tells whether this is its first failure.
    pub fn fail(&self, cause: StoreError) -> bool {
        let mut state = self.state.lock();
        let is_first = state.failure.is_none();
        let cause = state.failure.get_or_insert(cause).clone();
        drop(state);
        self.announce(cause);
        is_first
    }

    pub fn failure(&self) -> Option<StoreError> {
        self.state.lock().failure.clone()
    }

    pub fn stopped(&self) -> BoxFuture<'static, StoreError> {
        self.stopped.get()
    }

    /// Waits for work. For [`Work::Commit`], `group` gets one commit, and more up to `limit` bytes.
    pub fn next(
        &self,
        group: &mut VecDeque<Commit>,
        limit: u64,
        deadline: Option<Instant>,
    ) -> Work {
        let mut state = self.state.lock();
        loop {
            if state.failure.is_some() {
                return Work::Abort;
            }
            let mut size = 0;
            while let Some(commit) =
                state.waiting.pop_front_if(|commit| group.is_empty() || size + commit.size <= limit)
            {
                size += commit.size;
                group.push_back(commit);
            }
            self.has_commits.store(!state.waiting.is_empty(), Ordering::Relaxed);
            if !group.is_empty() {
                return Work::Commit;
            } else if state.closing {
                return Work::Close;
            } else if let Some(file) = state.roll_over.take() {
                return Work::RollOver(file);
            }
            match deadline {
                Some(deadline) if Instant::now() >= deadline => return Work::Rest,
                Some(deadline) => _ = self.changed.wait_until(&mut state, deadline.into_std()),
                None => self.changed.wait(&mut state),
            }
        }
    }

    /// The commits that will never be written, in order, with their answer. Once it gives `None`,
    /// callers are answered as they come.
    pub fn take_refused(&self) -> Option<(Vec<OnCommit>, StoreError)> {
        let state = &mut *self.state.lock();
        let waiting = state.waiting.drain(..).map(|commit| commit.done);
        let refused: Vec<_> = waiting.chain(state.fenced.drain(..)).collect();
        state.finished = refused.is_empty();
        (!state.finished).then(|| (refused, state.failure.clone().unwrap_or(StoreError::Fenced)))
    }

    fn announce(&self, cause: StoreError) {
        self.changed.notify_one();
        self.stopped.set(cause);
    }
}
