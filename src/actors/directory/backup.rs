//! A snapshot of every region, as the files of one data directory.

use std::collections::VecDeque;
use std::sync::Arc;

use actix::{ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};

use super::Directory;
use crate::actors::records::{Key, RegionRecord};
use crate::actors::request::{Call, requests};
use crate::model::error::{Error, Result};
use crate::model::names::RegionName;
use crate::storage::{DataDir, Snapshot, SnapshotPart, StateMap, Store};

pub struct TakeBackup;

requests!(TakeBackup => Backup);

/// The regions that are still to be read. It keeps their files from being deleted.
pub struct Backup {
    regions: VecDeque<(RegionName, Box<dyn Snapshot>)>,
    version: Option<SnapshotPart>,
}

impl Backup {
    /// All stores stand still together. Otherwise the copy could hold an acknowledgement in one
    /// region without the publish in another that was confirmed before it.
    fn take(stores: Vec<(RegionName, Arc<dyn Store>)>) -> Result<Self> {
        let names: Vec<_> = stores.iter().map(|(name, _)| name.clone()).collect();
        let frozen: Option<Vec<_>> = stores.iter().map(|(_, store)| store.freeze()).collect();
        let frozen = frozen.ok_or_else(|| {
            Error::invalid("a cluster has no files to back up: its data is in its bucket")
        })?;
        let snapshots = frozen.into_iter().map(|take| take());
        let mut regions: VecDeque<_> = names.iter().cloned().zip(snapshots).collect();
        let default = regions.iter_mut().filter(|(name, _)| *name == RegionName::default());
        default.for_each(|(_, snapshot)| bring_inside(snapshot.state_mut(), &names));
        Ok(Self { regions, version: Some(DataDir::version_file()) })
    }

    pub fn bytes_left(&self) -> u64 {
        self.regions.iter().map(|(_, snapshot)| snapshot.bytes_left()).sum()
    }

    /// The next bytes of a file, whose path is relative to the data directory. Blocks.
    pub fn next_part(&mut self, limit: usize) -> Result<Option<SnapshotPart>> {
        while let Some((region, snapshot)) = self.regions.front_mut() {
            if let Some((file, bytes)) = snapshot.next_part(limit)? {
                return Ok(Some((DataDir::region_file(region.as_str(), &file), bytes)));
            }
            self.regions.pop_front();
        }
        Ok(self.version.take())
    }
}

/// A server on the copy must not open, or remove, the directories of the original's regions.
fn bring_inside(state: &mut StateMap, regions: &[RegionName]) {
    state.retain(|key, _| !Key::is_region(key));
    let inside = RegionRecord { dir: None, complete: true };
    let others = regions.iter().filter(|name| **name != RegionName::default());
    state.extend(others.map(|name| Key::region(name).with(&inside)));
}

impl Handler<Call<TakeBackup>> for Directory {
    type Result = ();

    /// It waits meanwhile, so that no region comes or goes before the snapshots are taken.
    fn handle(&mut self, Call(TakeBackup, reply): Call<TakeBackup>, ctx: &mut Context<Self>) {
        if !self.keeps_catalogue() {
            let advice = "a cluster has no backup command; its data is in its bucket";
            return reply.send(Err(crate::Error::invalid(advice)));
        }
        let staying = self.regions.iter().filter(|(_, entry)| !entry.is_leaving);
        let stores = staying.map(|(name, _)| Ok((name.clone(), Arc::clone(self.store(name)?))));
        let (stores, env) = (stores.collect::<Result<_>>(), Arc::clone(&self.env));
        let taken = async move { env.blocking(|| stores.and_then(Backup::take)).await };
        ctx.wait(taken.into_actor(self).map(|backup, _, _| reply.send(backup)));
    }
}
