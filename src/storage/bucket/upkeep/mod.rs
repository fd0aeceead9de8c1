//! What keeps a region quick to open and read, and returns its space.

mod mover;
mod orphans;
mod sweep;
mod tidying;

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::task::JoinSet;
use tokio::time::sleep;

use super::database::Merge;
use super::format::{Edits, key};
use super::pace::Pace;
use super::shared::Shared;
use super::write::Loose;
use crate::storage::store::StoreError;
pub use orphans::remove_orphans;

/// The bytes that a round may rewrite, in packs and again in tables, only to be rid of the last
/// dead ones. Beyond that a byte is rewritten only if it frees another.
const ALLOWANCE: u64 = 8 << 20;
/// A log's runs leave the database for a pack once they come to this size.
const GATHER_SIZE: usize = 1 << 20;
/// The size of the pages in which upkeep reads the database.
const PAGE_SIZE: usize = 1 << 20;

/// What the writes since the last round have left to do.
pub struct Chores {
    has_written: bool,
    has_dead_runs: bool,
    /// By log. It is lost with the store, which leaves those runs where they are.
    loose: BTreeMap<u64, Loose>,
}

/// The last owner may have left anything undone.
impl Default for Chores {
    fn default() -> Self {
        Self { has_written: true, has_dead_runs: true, loose: BTreeMap::new() }
    }
}

impl Chores {
    pub fn note_write(&mut self, frees_space: bool, loose: Vec<(u64, Loose)>) {
        self.has_written = true;
        self.has_dead_runs |= frees_space;
        for (log, more) in loose {
            self.loose.entry(log).and_modify(|loose| loose.size += more.size).or_insert(more);
        }
    }
}

/// Each has its own task, so that none waits for another's long job.
pub fn start(shared: &Arc<Shared>, tasks: &mut JoinSet<()>) {
    tasks.spawn(shorten_log(Arc::clone(shared)));
    tasks.spawn(merge_tables(Arc::clone(shared)));
    tasks.spawn(return_space(Arc::clone(shared)));
}

async fn shorten_log(shared: Arc<Shared>) {
    loop {
        shared.log_is_long.notified().await;
        report(&shared, shared.database.flush_memtable().await);
    }
}

async fn merge_tables(shared: Arc<Shared>) {
    let database = &shared.database;
    loop {
        database.until_compaction_is_needed().await;
        let outcome = database.compact(Merge::Newest).await;
        let Pace { compactor_poll, compactor_silence, .. } = database.pace;
        let pause = if outcome.is_ok() { compactor_poll } else { compactor_silence };
        report(&shared, outcome);
        sleep(pause).await;
    }
}

async fn return_space(shared: Arc<Shared>) {
    let mut rounds = Rounds { has_worn_packs: true, has_garbage: true, ..Rounds::default() };
    // The first comes early, so that regions that change hands often still have rounds.
    sleep(shared.database.pace.round / 6).await;
    loop {
        // The second half does not depend on the first, which damage could stop for good.
        report(&shared, rounds.tidy_runs(&shared).await);
        report(&shared, rounds.tidy_tables(&shared).await);
        sleep(shared.database.pace.round).await;
    }
}

fn report(shared: &Shared, outcome: Result<(), StoreError>) {
    if let Some(error) = outcome.err().filter(|error| *error != StoreError::Fenced) {
        let directory = shared.database.directory.as_ref();
        tracing::warn!(directory, %error, "a region's upkeep failed, and will be tried again");
    }
}

/// Remembers enough that a round with nothing to do makes no request.
#[derive(Default)]
struct Rounds {
    count: u64,
    has_worn_packs: bool,
    has_garbage: bool,
    /// What has been saved up for merging every table.
    allowance: u64,
    unsettled: u32,
}

impl Rounds {
    async fn tidy_runs(&mut self, shared: &Shared) -> Result<(), StoreError> {
        self.count += 1;
        let mut spared = Default::default();
        if std::mem::take(&mut shared.chores.lock().has_dead_runs) {
            (self.has_worn_packs, self.has_garbage) = (true, true);
            let swept = sweep::sweep(shared).await;
            spared = swept.inspect_err(|_| shared.chores.lock().has_dead_runs = true)?;
        }
        if self.has_worn_packs {
            self.has_worn_packs = mover::repack(shared, &spared).await?;
        }
        let is_due = |_: &u64, loose: &mut Loose| loose.size >= GATHER_SIZE;
        let due: Vec<_> = shared.chores.lock().loose.extract_if(.., is_due).collect();
        self.has_garbage |= !due.is_empty();
        mover::gather(shared, due).await?;
        // Ever more rarely: only an old owner that wakes from a pause can add one.
        if self.count.is_power_of_two() {
            remove_orphans(&shared.database).await?;
        }
        Ok(())
    }

    async fn tidy_tables(&mut self, shared: &Shared) -> Result<(), StoreError> {
        let (database, garbage_key) = (&shared.database, key::only(key::GARBAGE));
        if self.has_garbage {
            let garbage = database.get::<u64>(&garbage_key).await?;
            self.allowance = garbage.map_or(0, |_| self.allowance + ALLOWANCE);
            if let Some(garbage) = garbage {
                database.flush_memtable().await?;
                if database.size() <= 2 * garbage + self.allowance {
                    database.compact(Merge::All).await?;
                    // This also makes a newer table, until which SlateDB keeps the merged ones.
                    shared.queue.edit(Edits::from([(garbage_key, None)])).await?;
                    (self.has_garbage, self.allowance) = (false, 0);
                }
            } else {
                self.has_garbage = false;
            }
        }
        if std::mem::take(&mut shared.chores.lock().has_written) {
            // What a write replaces waits out its grace, and so does the manifest that says so.
            let Pace { grace, round, .. } = database.pace;
            self.unsettled = 1 + (2.0 * grace.div_duration_f32(round)).ceil() as u32;
            database.flush_memtable().await?;
        }
        if self.unsettled > 0 {
            database.collect().await?;
            self.unsettled -= 1;
        }
        Ok(())
    }
}
