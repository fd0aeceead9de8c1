//! SlateDB's compactor and collector, each run for one job and then stopped.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use object_store::ObjectMeta;
use slatedb::compactor::{
    CompactionScheduler, CompactionSchedulerSupplier, CompactionSpec, CompactorStateView, SourceId,
};
use slatedb::config::{
    CompactionWorkerOptions, CompactorOptions, GarbageCollectorDirectoryOptions,
    GarbageCollectorOptions,
};
use slatedb::manifest::SortedRun;
use slatedb::{CompactorBuilder, GarbageCollectorBuilder, SstBlockSize, VersionedManifest};
use tokio::sync::oneshot;

use super::{Database, SCAN_AHEAD};
use crate::storage::outcome::Outcome;
use crate::storage::store::StoreError;

/// An opening and a lookup read from each new table, so this many are merged.
const NEW_TABLES: usize = 8;
/// Commits wait while compaction is this many behind.
const MOST_NEW_TABLES: usize = 48;
/// Bounds a compaction's memory.
const MOST_SOURCES: usize = 24;
/// Below the size at which SlateDB uploads in parts, which a kill would leave behind unlisted.
const TABLE_SIZE: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Merge {
    /// The new tables, and the sorted runs that are not much larger. A byte is rewritten about
    /// once for each doubling of the database.
    Newest,
    /// Every table, which drops all that was deleted.
    All,
}

impl Database {
    /// The size of its tables.
    pub fn size(&self) -> u64 {
        self.db.manifest().all_sst_views().map(|table| table.estimate_size()).sum()
    }

    pub fn needs_compaction(&self) -> bool {
        self.db.manifest().l0().len() >= NEW_TABLES
    }

    pub async fn until_compaction_is_needed(&self) {
        let mut status = self.db.subscribe();
        _ = status.wait_for(|status| status.current_manifest.l0().len() >= NEW_TABLES).await;
    }

    pub async fn until_compaction_keeps_up(&self) {
        let mut status = self.db.subscribe();
        _ = status.wait_for(|status| status.current_manifest.l0().len() < MOST_NEW_TABLES).await;
    }

    pub async fn compact(&self, merge: Merge) -> Result<(), StoreError> {
        let _turn = self.compacting.lock().await;
        if merge == Merge::Newest && !self.needs_compaction() {
            return Ok(());
        }
        let job = OneJob { merge, is_proposed: Arc::default(), done: Arc::default() };
        let done = job.done.get();
        let compactor = CompactorBuilder::new(self.directory.clone(), Arc::new(self.gate.clone()))
            .with_options(self.compactor_options())
            .with_sst_block_size(SstBlockSize::Block16Kib)
            .with_scheduler_supplier(Arc::new(job))
            .build();
        // In a task of its own, so that it is stopped even if this future is dropped.
        let (mut report, outcome) = oneshot::channel();
        self.runtime.spawn(async move {
            let outcome = tokio::select! {
                outcome = compactor.run() => outcome,
                () = done => Ok(()),
                () = report.closed() => Ok(()),
            };
            _ = report.send(outcome.and(compactor.stop().await));
        });
        outcome.await.map_err(|_| StoreError::Io("the compactor panicked".into()))??;
        self.refresh().await
    }

    /// Deletes the tables, manifests and log objects that nothing needs any more.
    pub async fn collect(&self) -> Result<(), StoreError> {
        // The log is deleted here, a thousand objects to a request where SlateDB makes one for each.
        // Its empty objects are fences, and stay for ever: one stands just where an owner that has
        // been paused will write next.
        let replayed_after = self.db.manifest().replay_after_wal_id();
        let is_spent = |object: &ObjectMeta| {
            let number = object.location.filename().and_then(|name| name.strip_suffix(".sst"));
            let number = number.and_then(|number| number.parse::<u64>().ok());
            object.size > 0 && number.is_some_and(|number| number < replayed_after)
        };
        self.gate.remove_under(&self.directory.clone().join("wal"), is_spent).await?;

        let aged = Some(GarbageCollectorDirectoryOptions {
            min_age: self.pace.grace,
            ..GarbageCollectorDirectoryOptions::default()
        });
        let options = GarbageCollectorOptions {
            manifest_options: aged,
            compacted_options: aged,
            compactions_options: aged,
            wal_options: None,
            wal_fence_options: None,
            detach_options: None,
            ..GarbageCollectorOptions::default()
        };
        let builder =
            GarbageCollectorBuilder::new(self.directory.clone(), Arc::new(self.gate.clone()));
        Box::pin(builder.with_options(options).build().run_gc_once()).await;
        Ok(())
    }

    fn compactor_options(&self) -> CompactorOptions {
        let worker = CompactionWorkerOptions {
            max_concurrent_compactions: 1,
            compactions_poll_interval: self.pace.compactor_poll,
            heartbeat_interval: self.pace.compactor_silence / 3,
            max_sst_size: TABLE_SIZE,
            max_fetch_tasks: 2,
            bytes_to_fetch: SCAN_AHEAD,
            max_subcompactions: 1,
            min_filter_keys: u32::MAX,
            ..CompactionWorkerOptions::default()
        };
        CompactorOptions {
            poll_interval: self.pace.compactor_poll,
            max_concurrent_compactions: 1,
            worker: Some(worker),
            checkpoint_lifetime: self.pace.grace,
            worker_heartbeat_timeout: self.pace.compactor_silence,
            ..CompactorOptions::default()
        }
    }
}

/// Lets any job of an earlier owner finish, proposes one, and tells when that is over.
#[derive(Clone)]
struct OneJob {
    merge: Merge,
    is_proposed: Arc<AtomicBool>,
    done: Arc<Outcome<()>>,
}

impl CompactionSchedulerSupplier for OneJob {
    fn compaction_scheduler(
        &self,
        _: &CompactorOptions,
    ) -> Box<dyn CompactionScheduler + Send + Sync> {
        Box::new(self.clone())
    }
}

impl CompactionScheduler for OneJob {
    fn propose(&self, state: &CompactorStateView) -> Vec<CompactionSpec> {
        let mut jobs = state.compactions().into_iter().flat_map(|all| all.recent_compactions());
        if jobs.any(|job| job.active()) {
            return Vec::new();
        }
        let is_first = !self.is_proposed.swap(true, Ordering::Relaxed);
        let job = is_first.then(|| plan(state.manifest(), self.merge)).flatten();
        if job.is_none() {
            self.done.set(());
        }
        Vec::from_iter(job)
    }
}

/// Sources must be consecutive in age, and are listed newest first, as the manifest has them.
fn plan(manifest: &VersionedManifest, merge: Merge) -> Option<CompactionSpec> {
    let (tables, runs) = (manifest.l0(), manifest.compacted());
    let most = if merge == Merge::All { usize::MAX } else { MOST_SOURCES };
    let tables = tables.range(tables.len().saturating_sub(most)..);
    let mut size: u64 = tables.clone().map(|table| table.estimate_size()).sum();
    let joins = |run: &&SortedRun| {
        let joins = merge == Merge::All || run.estimate_size() <= 2 * size;
        size += run.estimate_size();
        joins
    };
    let joined: Vec<_> = runs.iter().take_while(joins).map(|run| run.id).collect();
    let unused = runs.iter().map(|run| run.id + 1).max().unwrap_or(0);
    let destination = joined.last().copied().unwrap_or(unused);
    let tables = tables.map(|table| SourceId::SstView(table.id));
    let sources: Vec<_> = tables.chain(joined.into_iter().map(SourceId::SortedRun)).collect();
    (!sources.is_empty()).then(|| CompactionSpec::new(sources, destination))
}
