//! A node's entry in etcd, under a lease that it keeps alive.

use std::sync::Arc;

use tokio::time::{Instant, sleep, timeout};

use super::etcd::{Edit, Guard, LeaseId, encode};
use super::records::{self, CLUSTER};
use super::{Cluster, Host};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::info::NodeInfo;

impl Cluster {
    /// Takes the place of a node that had this address, which is dead since this one has the port.
    /// Its regions then need not wait for its lease.
    pub(super) async fn register(&self) -> Result<()> {
        if let Some(earlier) = self.etcd.get(&records::node(&self.own.name)).await? {
            // It fails if the lease has just run out.
            let _ = self.etcd.revoke(earlier.lease()).await;
        }
        let lease = self.etcd.grant(self.lease_time).await?;
        self.enter(lease).await
    }

    pub(super) async fn stay_present(self: Arc<Self>, host: Arc<dyn Host>) {
        let (pulse, mut granted) = (self.pulse(), self.chart.borrow().lease);
        loop {
            sleep(pulse).await;
            match self.renew(&mut granted).await {
                Err(error) if error.kind() == ErrorKind::Startup => return host.fail(error),
                Err(error) => tracing::debug!(%error, "cannot renew the lease"),
                Ok(()) => *self.renewed_at.lock() = Instant::now(),
            }
        }
    }

    /// Commits to a bucket that is away only wait, so nothing else would move this node's regions.
    pub(super) async fn watch_bucket(self: Arc<Self>) {
        let (key, mut reached_at) = (records::node(&self.own.name), Instant::now());
        loop {
            sleep(self.lease_time / 2).await;
            if let Ok(Ok(_)) = timeout(self.lease_time / 2, self.bucket.cluster_id()).await {
                reached_at = Instant::now();
            }
            // One failure alone is within this.
            let is_cut_off = reached_at.elapsed() > self.lease_time.mul_f32(1.25);
            let is_isolated = is_cut_off && self.renewed_at.lock().elapsed() > self.lease_time;
            if self.chart.borrow().is_isolated != is_isolated {
                self.change(|chart| chart.is_isolated = is_isolated);
            }
            let fault = is_cut_off.then(|| "it cannot reach the bucket".to_owned());
            let stale = {
                let chart = self.chart.borrow();
                let listed = chart.etcd.nodes.get(&self.own.name);
                chart.lease.filter(|_| listed.is_some_and(|listed| listed.fault != fault))
            };
            if let Some(lease) = stale {
                tracing::warn!(reachable = !is_cut_off, "the bucket has come or gone");
                let entry = encode(&NodeInfo { fault, ..self.own.clone() });
                let edits = vec![Edit::PutLeased(key.clone(), entry, lease)];
                let _ = self.etcd.edit(&[Guard::Leased(&key, lease)], edits).await;
            }
        }
    }

    /// `granted` outlives a failed call, so that a lost answer leaves no entry under another lease.
    async fn renew(&self, granted: &mut Option<LeaseId>) -> Result<()> {
        if let Some(lease) = *granted
            && !self.etcd.renew(lease, self.pulse()).await?
        {
            tracing::warn!("the lease ran out, and other nodes may have taken the regions");
            self.change(|chart| {
                // The watch may not have said so yet, and they would pass for another node's.
                chart.etcd.owners.retain(|_, (_, owners_lease)| *owners_lease != lease);
                chart.lease = None;
            });
            *granted = None;
        }
        let lease = match *granted {
            Some(lease) => lease,
            None => *granted.insert(self.etcd.grant(self.lease_time).await?),
        };
        let is_listed = self.chart.borrow().etcd.nodes.contains_key(&self.own.name);
        if is_listed && self.chart.borrow().lease == Some(lease) {
            return Ok(());
        }
        self.enter(lease).await
    }

    async fn enter(&self, lease: LeaseId) -> Result<()> {
        let key = records::node(&self.own.name);
        let guards = [Guard::Value(CLUSTER, encode(&self.identity)), Guard::Revision(&key, 0)];
        self.etcd
            .edit(&guards, vec![Edit::PutLeased(key.clone(), encode(&self.own), lease)])
            .await?;
        match self.etcd.get(&key).await? {
            Some(entry) if entry.lease() == lease => {
                self.change(|chart| chart.lease = Some(lease));
                Ok(())
            }
            Some(_) => Err(Error::new(
                ErrorKind::Startup,
                format!(
                    "another node has joined as {}; give each node an address of its own to \
                     advertise",
                    self.own.name
                ),
            )),
            None => Err(Error::unavailable("etcd no longer has this cluster")),
        }
    }
}
