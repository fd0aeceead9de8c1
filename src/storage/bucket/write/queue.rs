//! Commits on their way to the writer, their answers, and the store's ending as callers see it.

use std::collections::VecDeque;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::storage::bucket::format::Edits;
use crate::storage::outcome::Outcome;
use crate::storage::store::{Change, OnCommit, StoreError};

pub enum Work {
    Changes(Vec<Change>),
    /// From upkeep, which thereby never gets ahead of a commit that is not yet durable.
    Edits(Edits),
}

impl Work {
    fn size(&self) -> usize {
        let Self::Changes(changes) = self else { return 0 };
        let size = |change: &Change| match change {
            Change::Append { batch, .. } => batch.size(),
            Change::Put { key, value } => key.len() + value.len(),
            _ => 0,
        };
        changes.iter().map(size).sum()
    }
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Notify,
    stopped: Outcome<StoreError>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<(Work, usize)>,
    waiting_size: usize,
    /// The writer is woken only once this much is waiting.
    wanted_size: usize,
    /// For every commit that has no answer yet, in order.
    answers: VecDeque<OnCommit>,
    /// How many of those the writer has taken.
    taken: usize,
    is_closing: bool,
    failure: Option<StoreError>,
    /// Set once every commit is answered, and later ones are refused as they come.
    is_finished: bool,
}

impl State {
    fn cause(&self) -> StoreError {
        self.failure.clone().unwrap_or(StoreError::Fenced)
    }
}

impl Queue {
    pub fn push(&self, work: Work, done: OnCommit) {
        let size = work.size();
        let mut state = self.state.lock();
        if state.is_finished {
            let cause = state.cause();
            drop(state);
            return done(Err(cause));
        }
        state.answers.push_back(done);
        if !state.is_closing {
            state.waiting.push_back((work, size));
            state.waiting_size += size;
            if state.waiting_size >= state.wanted_size {
                drop(state);
                self.changed.notify_one();
            }
        }
    }

    pub async fn edit(&self, edits: Edits) -> Result<(), StoreError> {
        let (sender, outcome) = oneshot::channel();
        self.push(Work::Edits(edits), Box::new(|outcome| _ = sender.send(outcome)));
        outcome.await.unwrap_or(Err(StoreError::Fenced)).map(drop)
    }

    /// One commit and more up to `most` bytes, or none unless `least` bytes are waiting.
    pub fn take(&self, least: usize, most: usize) -> Vec<Work> {
        let (state, mut group, mut size) = (&mut *self.state.lock(), Vec::new(), 0);
        state.wanted_size = least;
        if state.waiting_size >= least {
            while let Some((work, more)) =
                state.waiting.pop_front_if(|(_, more)| group.is_empty() || size + *more <= most)
            {
                size += more;
                group.push(work);
            }
        }
        state.waiting_size -= size;
        state.taken += group.len();
        group
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Answers the oldest commit that was taken.
    pub fn confirm(&self, sequence: u64) {
        let mut state = self.state.lock();
        let done = state.answers.pop_front().expect("a commit that was taken has its answer");
        state.taken -= 1;
        drop(state);
        done(Ok(sequence));
    }

    /// Whether the store is closing, and has confirmed all that came before.
    pub fn is_drained(&self) -> bool {
        let state = self.state.lock();
        state.is_closing && state.waiting.is_empty() && state.taken == 0
    }

    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closing = true;
        let cause = state.cause();
        drop(state);
        self.changed.notify_one();
        self.stopped.set(cause);
    }

    pub fn fail(&self, cause: StoreError) {
        let cause = match cause {
            StoreError::Fenced | StoreError::OutcomeUnknown(_) => cause,
            _ => StoreError::OutcomeUnknown(cause.to_string()),
        };
        self.state.lock().failure.get_or_insert(cause);
        self.close();
    }

    pub fn failure(&self) -> Option<StoreError> {
        self.state.lock().failure.clone()
    }

    pub fn stopped(&self) -> BoxFuture<'static, StoreError> {
        self.stopped.get()
    }

    pub fn is_finished(&self) -> bool {
        self.state.lock().is_finished
    }

    /// Answers, in order, the commits that will never be confirmed.
    pub fn refuse_the_rest(&self) {
        loop {
            let mut state = self.state.lock();
            state.waiting.clear();
            let Some(done) = state.answers.pop_front() else {
                state.is_finished = true;
                return;
            };
            let cause = match state.cause() {
                // Its put may have come before the fence, and only the answer have been lost.
                StoreError::Fenced if state.taken > 0 => {
                    StoreError::OutcomeUnknown("another owner took the region over".into())
                }
                cause => cause,
            };
            state.taken = state.taken.saturating_sub(1);
            drop(state);
            done(Err(cause));
        }
    }
}
