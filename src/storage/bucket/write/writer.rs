//! Commits groups in order: several packs go up at once, while the database takes one write.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::cargo::LEAST_PACK;
use super::stamp::Group;
use super::{FULL_PACK, Stamper};
use crate::storage::bucket::format::Edits;
use crate::storage::bucket::shared::Shared;
use crate::storage::store::StoreError;

const MOST_UPLOADS: usize = 4;
/// An opening after a kill reads each log object since the last table, 128 at a time.
const LONGEST_LOG: u64 = 256;

struct Staged {
    group: Group,
    started: Instant,
    /// The task that is still putting its pack.
    upload: Option<tokio::task::Id>,
}

pub struct Writer {
    shared: Arc<Shared>,
    stamper: Stamper,
    staged: VecDeque<Staged>,
    uploads: JoinSet<Result<(), StoreError>>,
    writing: Fuse<BoxFuture<'static, Result<(), StoreError>>>,
    log_objects: u64,
}

impl Writer {
    pub fn new(shared: &Arc<Shared>, stamper: Stamper) -> Self {
        let (shared, staged, uploads) = (Arc::clone(shared), VecDeque::new(), JoinSet::new());
        Self { shared, stamper, staged, uploads, writing: Fuse::terminated(), log_objects: 0 }
    }

    /// Returns once the store is closed and every commit before that is confirmed.
    pub async fn run(mut self) -> Result<(), StoreError> {
        while !self.shared.queue.is_drained() {
            self.stage()?;
            if self.writing.is_terminated() && self.start_write() {
                // The queue must hear that less than a pack is now not worth waking for.
                self.stage()?;
            }
            tokio::select! {
                biased;
                written = &mut self.writing, if !self.writing.is_terminated() => written?,
                Some(joined) = self.uploads.join_next_with_id() => {
                    let (task, put) = joined.map_err(|panic| StoreError::Io(panic.to_string()))?;
                    put?;
                    self.staged.iter_mut().for_each(|one| _ = one.upload.take_if(|id| *id == task));
                }
                () = self.shared.queue.changed() => {}
            }
        }
        Ok(())
    }

    /// There is no timer: a group is what has come while the bucket was busy. The more is under
    /// way, the more must be waiting for another put to be worth its price.
    fn stage(&mut self) -> Result<(), StoreError> {
        loop {
            let ready = self.staged.iter().filter(|staged| staged.upload.is_none());
            let inline: usize = ready.map(|staged| edits_size(&staged.group.edits)).sum();
            let least = match self.uploads.len() {
                _ if inline >= FULL_PACK => usize::MAX,
                0 if self.writing.is_terminated() => 0,
                0 => LEAST_PACK,
                1..MOST_UPLOADS => FULL_PACK / 2,
                _ => usize::MAX,
            };
            let commits = self.shared.queue.take(least, FULL_PACK);
            if commits.is_empty() {
                return Ok(());
            }
            let started = Instant::now();
            let (group, upload) = self.stamper.group(commits, &self.shared.database)?;
            let upload = upload.map(|upload| {
                let shared = Arc::clone(&self.shared);
                self.uploads.spawn(async move { upload.put(&shared.database).await }).id()
            });
            self.staged.push_back(Staged { group, started, upload });
        }
    }

    /// Writes the groups that wait for no pack, if there are any.
    fn start_write(&mut self) -> bool {
        let count = self.staged.iter().take_while(|staged| staged.upload.is_none()).count();
        if count > 0 {
            let groups = self.staged.drain(..count).collect();
            self.writing = write(Arc::clone(&self.shared), groups).boxed().fuse();
            self.log_objects += 1;
            if self.log_objects.is_multiple_of(LONGEST_LOG) {
                self.shared.log_is_long.notify_one();
            }
        }
        count > 0
    }
}

async fn write(shared: Arc<Shared>, mut groups: Vec<Staged>) -> Result<(), StoreError> {
    let mut edits = Edits::new();
    groups.iter_mut().for_each(|staged| edits.append(&mut staged.group.edits));
    let packed: usize = groups.iter().map(|staged| staged.group.packed_size).sum();
    let size = (packed + edits_size(&edits)) as u64;
    shared.database.until_compaction_keeps_up().await;
    shared.database.write(edits).await?;
    shared.tenure.confirm(&shared.database).await?;
    shared.meter.lock().wrote(size, groups[0].started, Instant::now());
    groups.into_iter().for_each(|staged| publish(&shared, staged.group));
    Ok(())
}

fn publish(shared: &Shared, group: Group) {
    // The cache is filled first, so a read that sees the new extent finds its batches there.
    let mut recent = shared.recent.lock();
    group.batches.into_iter().for_each(|(segment, stored)| recent.push(segment, stored));
    drop(recent);
    let mut catalog = shared.catalog.lock();
    catalog.head = group.head;
    for (key, segment) in group.segments {
        match segment {
            Some(segment) => catalog.segments.insert(key, segment),
            None => catalog.segments.remove(&key),
        };
    }
    drop(catalog);
    shared.chores.lock().note_write(group.frees_space, group.loose);
    group.sequences.into_iter().for_each(|sequence| shared.queue.confirm(sequence));
}

fn edits_size(edits: &Edits) -> usize {
    edits.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, |value| value.len())).sum()
}
