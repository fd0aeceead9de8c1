//! The Region actor: opens a region's store, and recovers it again whenever it fails.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Recipient,
    WrapFuture,
};

use super::environment::{Environment, mailbox};
use super::records::StoredRegion;
use super::request::{Call, Reply, Stop, notices, requests};
#[cfg(feature = "cluster")]
use crate::cluster::Tenure;
use crate::model::error::{Error, Result};
use crate::model::names::RegionName;
use crate::storage::{Store, Wal};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// Where a region's data is.
#[derive(Clone)]
pub enum Site {
    Disk(PathBuf),
    #[cfg(feature = "cluster")]
    Leased(Tenure),
}

impl Site {
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Disk(path) => Some(path),
            #[cfg(feature = "cluster")]
            Self::Leased(_) => None,
        }
    }

    /// A bucket is back sooner than a disk, and trying costs it little.
    fn longest_retry(&self) -> Duration {
        if self.path().is_some() { LONGEST_RETRY } else { LONGEST_RETRY / 10 }
    }
}

/// A region's store was recovered, or cannot be used.
pub struct RegionChanged {
    pub region: RegionName,
    /// Tells this actor's news from that of a dropped region of the same name.
    pub actor: Addr<Region>,
    pub state: Result<(Arc<dyn Store>, StoredRegion)>,
}

/// Closes the store for good and removes its files.
pub struct Destroy;

struct Open;

requests!(Destroy => ());
notices!(RegionChanged, Open);

pub struct Region {
    env: Arc<Environment>,
    name: RegionName,
    site: Site,
    directory: Recipient<RegionChanged>,
    store: Option<Arc<dyn Store>>,
    retry_after: Duration,
    is_destroyed: bool,
}

impl Region {
    pub fn launch(
        env: &Arc<Environment>,
        name: RegionName,
        site: Site,
        directory: Recipient<RegionChanged>,
    ) -> Addr<Self> {
        let (address, inbox) = mailbox();
        let region = Self {
            env: Arc::clone(env),
            name,
            site,
            directory,
            store: None,
            retry_after: FIRST_RETRY,
            is_destroyed: false,
        };
        env.start(inbox, region);
        address.do_send(Open);
        address
    }

    fn report(&self, state: Result<(Arc<dyn Store>, StoredRegion)>, ctx: &mut Context<Self>) {
        self.directory.do_send(RegionChanged {
            region: self.name.clone(),
            actor: ctx.address(),
            state,
        });
    }

    fn opened(&mut self, store: Arc<dyn Store>, stored: StoredRegion, ctx: &mut Context<Self>) {
        let opened_at = tokio::time::Instant::now();
        ctx.spawn(store.stopped().into_actor(self).map(move |cause, this, ctx| {
            // A disk that fails again at once is given longer each time.
            if opened_at.elapsed() > LONGEST_RETRY {
                this.retry_after = FIRST_RETRY;
            }
            // With no store, it was closed on purpose.
            if this.store.take().is_some() {
                this.failed(cause.into(), ctx);
            }
        }));
        self.store = Some(Arc::clone(&store));
        self.report(Ok((store, stored)), ctx);
    }

    fn failed(&mut self, error: Error, ctx: &mut Context<Self>) {
        self.report(Err(error), ctx);
        ctx.run_later(self.retry_after, |_, ctx| ctx.address().do_send(Open));
        self.retry_after = (self.retry_after * 2).min(self.site.longest_retry());
    }
}

impl Actor for Region {
    type Context = Context<Self>;
}

impl Handler<Open> for Region {
    type Result = ();

    fn handle(&mut self, _: Open, ctx: &mut Context<Self>) {
        if self.is_destroyed {
            return;
        }
        let (env, site) = (Arc::clone(&self.env), self.site.clone());
        // A stop must wait for this, or it would leave an open store behind.
        let recovering = recover(env, site).into_actor(self);
        ctx.wait(recovering.map(|recovered, this, ctx| match recovered {
            Ok((store, stored)) => this.opened(store, stored, ctx),
            Err(error) => this.failed(error, ctx),
        }));
    }
}

impl Handler<Call<Destroy>> for Region {
    type Result = ();

    fn handle(&mut self, Call(Destroy, reply): Call<Destroy>, ctx: &mut Context<Self>) {
        self.is_destroyed = true;
        let Some(dir) = self.site.path().map(Path::to_owned) else { return };
        let (env, store) = (Arc::clone(&self.env), self.store.take());
        let destroyed = async move {
            // A store that closes badly is about to be deleted anyway.
            close(store, Reply::ignore()).await;
            reply.send(remove_files(env, dir).await);
        };
        ctx.wait(destroyed.into_actor(self));
    }
}

impl Handler<Call<Stop>> for Region {
    type Result = ();

    fn handle(&mut self, Call(Stop, reply): Call<Stop>, ctx: &mut Context<Self>) {
        self.env.spawn(close(self.store.take(), reply));
        ctx.stop();
    }
}

type Recovered = (Arc<dyn Store>, StoredRegion);

async fn recover(env: Arc<Environment>, site: Site) -> Result<Recovered> {
    match site {
        Site::Disk(dir) => open_wal(env, dir).await,
        #[cfg(feature = "cluster")]
        Site::Leased(tenure) => {
            let (store, records) = tenure.open(env.config.bucket_options()).await?;
            let mut stored = env.blocking(move || StoredRegion::decode(&records)).await?;
            let names = stored.topics.iter().map(|topic| topic.record.name.clone()).collect();
            let elsewhere = tenure.reconcile(names).await?;
            stored.topics.retain(|topic| !elsewhere.contains(&topic.record.name));
            Ok((store, stored))
        }
    }
}

async fn open_wal(env: Arc<Environment>, dir: PathBuf) -> Result<Recovered> {
    let (disk, options) = (Arc::clone(&env.config.disk), env.config.wal_options());
    if env.is_simulated() {
        let (wal, records, steps) = Wal::open_stepped(disk, &dir, options)?;
        env.spawn(steps);
        return Ok((wal, StoredRegion::decode(&records)?));
    }
    env.blocking(move || -> Result<Recovered> {
        let (wal, records) = Wal::open(disk, &dir, options)?;
        Ok((wal, StoredRegion::decode(&records)?))
    })
    .await
}

/// Removes the files of a region that is not open.
pub async fn remove_files(env: Arc<Environment>, dir: PathBuf) -> Result<()> {
    let disk = Arc::clone(&env.config.disk);
    env.blocking(move || Ok(Wal::destroy(disk, &dir)?)).await
}

async fn close(store: Option<Arc<dyn Store>>, reply: Reply<()>) {
    match store {
        Some(store) => reply.send(store.close().await.map_err(Error::from)),
        None => reply.send(Ok(())),
    }
}
