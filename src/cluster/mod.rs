//! A node's part in a cluster. `docs/cluster.md` is its manual.
//!
//! etcd says which node should have each region, and which region has each topic. The bucket has
//! the regions themselves, and lets only the last node that opened one write to it.

mod chart;
mod config;
mod etcd;
mod footing;
mod groups;
mod loading;
#[cfg(feature = "pulsar")]
mod lookup;
mod members;
mod mirror;
mod presence;
mod records;
mod regions;
#[cfg(feature = "http")]
mod standing;
mod steward;
mod tenure;
mod topics;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all, try_join_all};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use self::chart::Chart;
pub use self::config::ClusterConfig;
use self::etcd::{Etcd, Keys, PATIENCE};
pub use self::footing::Threads;
use self::footing::{Footing, run_on};
pub use self::loading::{Found, Loading};
use self::records::{ClusterRecord, NODES, Status};
pub use self::records::{auto_region, auto_regions};
pub use self::tenure::Tenure;
pub use self::topics::{LONGEST_HOLD, between_owners};
use crate::client::Client;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::info::NodeInfo;
use crate::model::names::RegionName;
use crate::protocol::native::{ClusterWelcome, Nodes};
use crate::storage::Bucket;

/// The broker that serves what its node owns.
pub trait Host: Send + Sync + 'static {
    fn serve(&self, tenure: Tenure);

    /// Resolves once the region's topics have stopped and its store is closed.
    fn release(&self, region: RegionName) -> BoxFuture<'static, ()>;

    /// The node cannot go on.
    fn fail(&self, error: Error);
}

pub struct Cluster {
    own: NodeInfo,
    identity: ClusterRecord,
    lease_time: Duration,
    renewed_at: Mutex<Instant>,
    etcd: Etcd,
    bucket: Bucket,
    bucket_url: String,
    /// A client with every right, which reaches any topic.
    peers: Client,
    chart: watch::Sender<Chart>,
    nodes: watch::Sender<Nodes>,
    runtime: Handle,
    duties: Mutex<Option<Duties>>,
}

struct Duties {
    host: Arc<dyn Host>,
    regions: JoinHandle<()>,
    lease: JoinHandle<()>,
}

impl Cluster {
    /// Enters the node in its cluster, which it founds if there is none.
    pub async fn join(
        config: ClusterConfig,
        own: NodeInfo,
        peers: Client,
        threads: &Threads,
    ) -> Result<Arc<Self>> {
        threads
            .run(async move {
                let mut footing = Footing::reach(&config).await?;
                let identity = footing.found().await?;
                let cluster = Arc::new(Self {
                    own,
                    identity,
                    lease_time: config.lease,
                    renewed_at: Instant::now().into(),
                    etcd: footing.etcd,
                    bucket: footing.bucket,
                    bucket_url: config.bucket.url.trim_end_matches('/').into(),
                    peers,
                    chart: watch::Sender::default(),
                    nodes: watch::Sender::default(),
                    runtime: Handle::current(),
                    duties: Mutex::default(),
                });
                cluster.copy_all().await?;
                tokio::spawn(Arc::clone(&cluster).mirror());
                let is_missing = |name: &_| !cluster.chart.borrow().etcd.regions.contains_key(name);
                let missing: Vec<_> = auto_regions(config.regions).filter(is_missing).collect();
                for names in missing.chunks(16) {
                    try_join_all(names.iter().map(|name| cluster.add_region(name))).await?;
                }
                cluster.register().await?;
                tracing::info!(advertised = cluster.own.url, "joined the cluster");
                cluster.catch_up(Keys::Under(NODES)).await?;
                Ok(cluster)
            })
            .await
    }

    /// Starts to take regions for `host`.
    pub fn start(self: &Arc<Self>, host: Arc<dyn Host>) {
        let spawn = |duty: BoxFuture<'static, ()>| {
            let host = Arc::clone(&host);
            self.runtime.spawn(AssertUnwindSafe(duty).catch_unwind().map(move |outcome| {
                if outcome.is_err() {
                    host.fail(Error::new(ErrorKind::Internal, "the node stopped after a panic"));
                }
            }))
        };
        spawn(Arc::clone(self).watch_bucket().boxed());
        let regions = spawn(Arc::clone(self).keep_regions(Arc::clone(&host)).boxed());
        let lease = spawn(Arc::clone(self).stay_present(Arc::clone(&host)).boxed());
        *self.duties.lock() = Some(Duties { host, regions, lease });
    }

    /// Closes its regions, and ends its lease so that other nodes take them at once.
    pub async fn leave(&self) {
        let Some(Duties { host, regions, lease }) = self.duties.lock().take() else { return };
        regions.abort();
        let _ = regions.await;
        let held: Vec<_> = self.chart.borrow().held.keys().cloned().collect();
        let granted = self.chart.borrow().lease;
        if let Some(lease) = granted {
            // As in a handover, no node may take them for served while their consumers start over.
            let told = held.iter().map(|region| self.tell(region, Status::Closing, lease));
            let _ = tokio::time::timeout(self.pulse().min(PATIENCE), join_all(told)).await;
        }
        join_all(held.iter().map(|region| self.close_region(region, &*host))).await;
        lease.abort();
        let lease = self.chart.borrow().lease;
        if let Some(lease) = lease
            && let Err(error) = self.etcd.revoke(lease).await
        {
            tracing::warn!(%error, "cannot hand the regions over; they will wait for the lease");
        }
        // Requests that it still holds are best sent straight to the new owners.
        let is_taken = |chart: &Chart| {
            let is_gone = !chart.etcd.nodes.contains_key(&self.own.name);
            let is_owned = |region| chart.etcd.owners.contains_key(region);
            is_gone && (chart.etcd.nodes.is_empty() || held.iter().all(is_owned))
        };
        self.wait_for(self.pulse(), is_taken).await;
        self.change(|chart| chart.is_leaving = true);
    }

    pub fn own(&self) -> &NodeInfo {
        &self.own
    }

    /// As last heard if etcd is away.
    pub async fn nodes(&self) -> Vec<NodeInfo> {
        let _ = tokio::time::timeout(self.pulse(), self.catch_up(Keys::Under(NODES))).await;
        self.nodes_last_heard()
    }

    pub fn nodes_last_heard(&self) -> Vec<NodeInfo> {
        self.chart.borrow().etcd.nodes.values().cloned().collect()
    }

    /// What to tell a new client, and the later lists of nodes.
    pub fn welcome(&self) -> (ClusterWelcome, watch::Receiver<Nodes>) {
        let mut later = self.nodes.subscribe();
        let (own, nodes) = (self.own.url.clone().into(), later.borrow_and_update().clone());
        (ClusterWelcome { own, nodes, pulse_ms: self.pulse().as_millis() as u64 }, later)
    }

    /// Calls `tell` whenever an owner or a group may have changed.
    pub fn follow_changes(&self, tell: impl Fn() + Send + 'static) {
        let mut charts = self.chart.subscribe();
        self.runtime.spawn(async move {
            let mut seen = 0;
            while let Ok(changes) = charts.wait_for(|c| c.changes != seen).await.map(|c| c.changes)
            {
                seen = changes;
                tell();
            }
        });
    }

    /// A node that cannot reach etcd never hears that its lease has ended, so this goes by time.
    #[cfg(any(feature = "http", feature = "pulsar"))]
    pub fn has_lease(&self) -> bool {
        self.chart.borrow().lease.is_some() && self.renewed_at.lock().elapsed() < self.lease_time
    }

    /// How often the lease is renewed.
    fn pulse(&self) -> Duration {
        self.lease_time / 4
    }

    fn change(&self, change: impl FnOnce(&mut Chart)) {
        self.chart.send_modify(|chart| {
            change(chart);
            chart.changes += 1;
        });
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        run_on(&self.runtime, work).await
    }
}
