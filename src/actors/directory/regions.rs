//! The server's regions. The default region's state records list the others.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Component, PathBuf};
use std::sync::Arc;

use actix::{ActorFutureExt, Addr, AsyncContext, Context, Handler, WrapFuture};

use super::{Directory, TopicEntry};
use crate::actors::environment::Environment;
use crate::actors::records::{Key, RegionRecord, StoredRegion};
use crate::actors::region::{Destroy, Region, RegionChanged, Site, remove_files};
use crate::actors::request::{Call, Gather, Reply, Stop, ask, requests};
use crate::actors::topic::commit;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::info::RegionInfo;
use crate::model::names::RegionName;
use crate::storage::{Change, Store, Wal};

/// Each has its own threads, caches and disk reserve.
const MAX_REGIONS: usize = 64;

pub struct CreateRegion(pub RegionName, pub Option<PathBuf>);
pub struct DropRegion(pub RegionName);
pub struct ListRegions;

requests!(CreateRegion => (), DropRegion => (), ListRegions => Vec<RegionInfo>);

pub struct RegionEntry {
    pub address: Addr<Region>,
    site: Site,
    /// As its record has it.
    dir: Option<PathBuf>,
    store: Result<Arc<dyn Store>>,
    /// Who waits for its first try at recovery.
    first_try: Option<Gather>,
    pub is_leaving: bool,
}

impl Directory {
    pub(super) fn start_region(
        &mut self,
        name: RegionName,
        dir: Option<PathBuf>,
        first_try: Gather,
    ) {
        let site = Site::Disk(self.region_path(&name, &dir));
        self.start_site(name, site, first_try).dir = dir;
    }

    pub(super) fn start_site(
        &mut self,
        name: RegionName,
        site: Site,
        first_try: Gather,
    ) -> &mut RegionEntry {
        let directory = self.address.clone().recipient();
        let address = Region::launch(&self.env, name.clone(), site.clone(), directory);
        let (store, first_try) =
            (Err(Error::unavailable("it is being recovered")), Some(first_try));
        let entry = RegionEntry { address, site, dir: None, store, first_try, is_leaving: false };
        self.regions.entry(name).insert_entry(entry).into_mut()
    }

    pub(super) fn store(&self, region: &RegionName) -> Result<&Arc<dyn Store>> {
        self.region(region)?.store.as_ref().map_err(|_| self.region_down(region))
    }

    pub(super) fn is_down(&self, region: &RegionName) -> bool {
        self.regions.get(region).is_some_and(|entry| entry.store.is_err())
    }

    pub(super) fn region_down(&self, region: &RegionName) -> Error {
        let fault = self.regions.get(region).and_then(|entry| entry.store.as_ref().err());
        let cause = fault.map_or_else(|| "it is being recovered".to_owned(), Error::to_string);
        Error::unavailable(format!("region {region} is not available: {cause}"))
    }

    /// Commits to the default region.
    pub(super) fn commit(&self, changes: Vec<Change>, reply: Reply<()>) {
        match self.store(&RegionName::default()) {
            Ok(store) => commit(&**store, changes, reply),
            Err(error) => reply.send(Err(error)),
        }
    }

    fn region(&self, name: &RegionName) -> Result<&RegionEntry> {
        self.regions.get(name).ok_or_else(|| name.not_found())
    }

    fn region_path(&self, name: &RegionName, dir: &Option<PathBuf>) -> PathBuf {
        let inside = || Some(self.data_dir.as_ref()?.region_path(name.as_str()));
        dir.clone().or_else(inside).unwrap_or_default()
    }

    /// Stops a region's topics and keeps their names taken.
    fn stop_topics(&mut self, region: &RegionName) {
        let own = self.topics.values_mut().filter(|topic| topic.region == *region);
        let stopped: Vec<_> = own.filter_map(|topic| topic.live.take()).collect();
        stopped.into_iter().for_each(|topic| self.stop_topic(topic));
    }

    /// What was stored replaces what the Directory believed, which may have run ahead of it.
    fn recovered(&mut self, name: RegionName, store: Arc<dyn Store>, stored: StoredRegion) {
        let found: BTreeSet<_> = stored.topics.iter().map(|topic| &topic.record.name).collect();
        let lost = self
            .topics
            .extract_if(.., |topic, entry| entry.region == name && !found.contains(topic));
        let stale_placements: Vec<_> =
            lost.map(|(topic, _)| Key::placement(&topic).delete()).collect();
        if name != RegionName::default() && self.keeps_catalogue() {
            self.commit(stale_placements, Reply::ignore());
        }
        for topic in stored.topics {
            self.start_topic(topic, name.clone(), Arc::clone(&store));
        }
    }

    /// Takes up the records that only the default region has.
    fn adopt_catalogue(
        &mut self,
        stored: &mut StoredRegion,
        first_try: &Gather,
        ctx: &mut Context<Self>,
    ) {
        self.groups = std::mem::take(&mut stored.groups).into();
        for (name, RegionRecord { dir, complete }) in std::mem::take(&mut stored.regions) {
            let is_started = self.regions.contains_key(&name);
            if !is_started {
                let placed =
                    stored.placements.iter().filter(|(_, placement)| placement.region == name);
                for (topic, _) in placed {
                    self.topics
                        .entry(topic.clone())
                        .or_insert(TopicEntry { region: name.clone(), live: None });
                }
            }
            if !complete {
                self.remove_region(name, dir, Reply::ignore(), ctx);
            } else if !is_started {
                // Only the default region's failure stops the server from starting.
                let tried = first_try.part();
                self.start_region(name, dir, Gather::new(Reply::new(|_| tried.send(Ok(())))));
            }
        }
    }

    /// Removes a region that is recorded as incomplete: its topics, its files, then its record.
    fn remove_region(
        &mut self,
        name: RegionName,
        dir: Option<PathBuf>,
        reply: Reply<()>,
        ctx: &mut Context<Self>,
    ) {
        if self.regions.get(&name).is_some_and(|entry| entry.is_leaving) {
            return reply.send(Err(self.region_down(&name)));
        }
        self.stop_topics(&name);
        let topics = self.topics.extract_if(.., |_, topic| topic.region == name);
        let placements = topics.map(|(topic, _)| Key::placement(&topic).delete()).collect();
        self.commit(placements, Reply::ignore());
        self.announce_outages(&self.watchers);

        let (region, path) = (name.clone(), self.region_path(&name, &dir));
        let forget = move |removed: Result<()>, this: &mut Self, _: &mut Context<Self>| {
            if let Err(error) = removed {
                tracing::warn!(%region, %error, "cannot remove a dropped region's files");
            }
            if let Some(entry) = this.regions.remove(&region) {
                entry.address.do_send(Call(Stop, Reply::ignore()));
            }
            this.commit(vec![Key::region(&region).delete()], reply);
        };
        match self.regions.get_mut(&name) {
            // Its entry keeps the name and directory taken, so a stalled disk need hold up nobody.
            Some(entry) => {
                entry.is_leaving = true;
                entry.store = Err(Error::unavailable("it is being dropped"));
                ctx.spawn(ask(&entry.address, Destroy).into_actor(self).map(forget));
            }
            None => {
                ctx.wait(remove_files(Arc::clone(&self.env), path).into_actor(self).map(forget))
            }
        }
    }

    fn check_new_region(&self, name: &RegionName, dir: &Option<PathBuf>) -> Result<Arc<dyn Store>> {
        if self.regions.contains_key(name) {
            return Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("region {name} exists already"),
            ));
        }
        if self.regions.len() >= MAX_REGIONS {
            return Err(Error::limit(MAX_REGIONS, "regions"));
        }
        // With `..`, two paths that look apart could be one directory.
        let is_plain = |dir: &PathBuf| {
            dir.is_absolute() && !dir.components().any(|part| part == Component::ParentDir)
        };
        if let Some(dir) = dir.as_ref().filter(|dir| !is_plain(dir)) {
            return Err(Error::invalid(format!(
                "a region's directory must be an absolute path without \"..\", not {dir:?}"
            )));
        }
        let path = self.region_path(name, dir);
        let taken = |(_, entry): &(&RegionName, &RegionEntry)| {
            entry.site.path().is_some_and(|theirs| path.starts_with(theirs))
        };
        if let Some((other, _)) = self.regions.iter().find(taken) {
            return Err(Error::invalid(format!("{path:?} belongs to region {other}")));
        }
        self.store(&RegionName::default()).cloned()
    }
}

/// The record comes first, so that recovery can clear up after a crash in between.
async fn make_region(
    env: Arc<Environment>,
    catalogue: Arc<dyn Store>,
    (name, dir, path): (RegionName, Option<PathBuf>, PathBuf),
) -> Result<()> {
    let (disk, options) = (Arc::clone(&env.config.disk), env.config.wal_options());
    let (lister, listed) = (Arc::clone(&disk), path.clone());
    env.blocking(move || match lister.list(&listed) {
        Ok(names) if names.iter().all(|name| name == "lost+found") => Ok(()),
        Ok(_) => Err(Error::invalid(format!(
            "{listed:?} is not empty; a region needs its own directory"
        ))),
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(()),
        Err(cause) => Err(Error::invalid(format!("cannot use {listed:?} for a region: {cause}"))),
    })
    .await?;

    let store = |change| {
        let (reply, stored) = Reply::channel();
        commit(&*catalogue, vec![change], reply);
        stored
    };
    let record =
        |complete| store(Key::region(&name).put(&RegionRecord { dir: dir.clone(), complete }));
    record(false).await?;
    let explain = |cause| Error::invalid(format!("cannot create the region: {cause}"));
    let target = path.clone();
    let made = env.blocking(move || Wal::create(disk, &target, options).map_err(explain)).await;
    if made.is_err() {
        // Left behind, the record would have recovery empty a directory that another region may
        // have taken by then.
        let _ = remove_files(env, path).await;
        return store(Key::region(&name).delete()).await.and(made);
    }
    record(true).await
}

impl Handler<RegionChanged> for Directory {
    type Result = ();

    fn handle(
        &mut self,
        RegionChanged { region, actor, state }: RegionChanged,
        ctx: &mut Context<Self>,
    ) {
        let is_catalogue = region == RegionName::default() && self.keeps_catalogue();
        let is_current = |entry: &&mut RegionEntry| entry.address == actor && !entry.is_leaving;
        let Some(entry) = self.regions.get_mut(&region).filter(is_current) else {
            return;
        };
        let is_first_try = entry.first_try.is_some();
        let first_try = entry.first_try.take().unwrap_or_else(|| Gather::new(Reply::ignore()));
        // Watchers hear of what this changes in a later message, so after the topics below.
        #[cfg(feature = "cluster")]
        if let Site::Leased(tenure) = &entry.site {
            tenure.report(state.as_ref().err());
        }
        match state {
            Ok((store, mut stored)) => {
                if !is_first_try {
                    tracing::info!(%region, "region recovered");
                }
                entry.store = Ok(Arc::clone(&store));
                if is_catalogue {
                    self.adopt_catalogue(&mut stored, &first_try, ctx);
                }
                self.recovered(region, store, stored);
                self.announce_outages(&self.watchers);
            }
            Err(error) => {
                let is_reported = is_first_try && is_catalogue;
                if !is_reported && entry.store.as_ref().err() != Some(&error) {
                    tracing::error!(%region, %error, "region failed; trying to recover it");
                }
                first_try.part().send(Err(error.clone()));
                entry.store = Err(error);
                self.interrupt_watchers(&region);
                self.stop_topics(&region);
            }
        }
    }
}

impl Handler<Call<CreateRegion>> for Directory {
    type Result = ();

    fn handle(
        &mut self,
        Call(CreateRegion(name, dir), reply): Call<CreateRegion>,
        ctx: &mut Context<Self>,
    ) {
        let catalogue = match self.check_new_region(&name, &dir) {
            Ok(catalogue) => catalogue,
            Err(error) => return reply.send(Err(error)),
        };
        let place = (name.clone(), dir.clone(), self.region_path(&name, &dir));
        let made = make_region(Arc::clone(&self.env), catalogue, place);
        ctx.wait(made.into_actor(self).map(|made, this, _| match made {
            Ok(()) => this.start_region(name, dir, Gather::new(reply)),
            Err(error) => reply.send(Err(error)),
        }));
    }
}

impl Handler<Call<DropRegion>> for Directory {
    type Result = ();

    fn handle(&mut self, Call(DropRegion(name), reply): Call<DropRegion>, ctx: &mut Context<Self>) {
        let dir = match name.check_droppable().and_then(|()| self.region(&name)) {
            Ok(region) => region.dir.clone(),
            Err(error) => return reply.send(Err(error)),
        };
        let (marked_reply, marked) = Reply::channel();
        let record = RegionRecord { dir: dir.clone(), complete: false };
        self.commit(vec![Key::region(&name).put(&record)], marked_reply);
        ctx.wait(marked.into_actor(self).map(|marked, this, ctx| match marked {
            Ok(()) => this.remove_region(name, dir, reply, ctx),
            Err(error) => reply.send(Err(error)),
        }));
    }
}

impl Handler<Call<ListRegions>> for Directory {
    type Result = ();

    fn handle(&mut self, Call(ListRegions, reply): Call<ListRegions>, _: &mut Context<Self>) {
        let describe = |(name, entry): (&RegionName, &RegionEntry)| RegionInfo {
            name: name.to_string(),
            dir: self.region_path(name, &entry.dir).display().to_string(),
            node: None,
            topics: self.topics.values().filter(|topic| topic.region == *name).count() as u64,
            fault: entry.store.as_ref().err().map(Error::to_string),
            disk_full: entry.store.as_ref().is_ok_and(|store| !store.has_room()),
        };
        reply.send(Ok(self.regions.iter().map(describe).collect()));
    }
}
