//! Claiming, serving and handing over regions, one step at a time for each.
//!
//! No step is needed for safety, which the store's fencing gives. They decide who gets to open it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep};

use super::chart::{Chart, Held};
use super::etcd::{Edit, Guard, LeaseId, MAX_CHANGES, encode};
use super::records::{self, OwnerRecord, RegionRecord, Status};
use super::{Cluster, Host, Tenure};
use crate::model::error::Result;
use crate::model::names::RegionName;

const RETRY_AFTER: Duration = Duration::from_millis(200);

enum Step {
    Claim(LeaseId),
    Serve(RegionRecord, LeaseId),
    Tell(Status, LeaseId),
    /// Another node has it or may have had it, or it is being dropped.
    Close,
    HandOver(LeaseId),
    Destroy(RegionRecord, LeaseId),
}

/// Which moves are not put off for now.
#[derive(Clone, Copy)]
struct Leeway {
    claims: bool,
    hands_over: bool,
}

/// What this node has to do next about a region.
fn next_step(chart: &Chart, region: &RegionName, is_share: bool, leeway: Leeway) -> Option<Step> {
    let (held, owner) = (chart.held.get(region), chart.etcd.owners.get(region));
    let record = chart.etcd.regions.get(region);
    let is_stale = |held: &Held| {
        Some(&held.record) != record || owner.is_some_and(|(_, lease)| *lease != held.lease)
    };
    if held.is_some_and(|held| chart.is_isolated || is_stale(held)) {
        return Some(Step::Close);
    }
    let (record, lease) = (*record?, chart.lease.filter(|_| !chart.is_isolated)?);
    match (owner, held) {
        // After an outage of etcd, what is still open here is opened again here.
        (None, Some(_)) => Some(Step::Claim(lease)),
        (None, None) => (is_share && leeway.claims).then_some(Step::Claim(lease)),
        _ if !chart.is_mine(region) => None,
        _ if record.is_dropping => Some(Step::Destroy(record, lease)),
        _ if !is_share && leeway.hands_over => Some(Step::HandOver(lease)),
        (_, None) => Some(Step::Serve(record, lease)),
        (Some((owner, _)), Some(held)) => {
            (owner.status != held.status).then(|| Step::Tell(held.status.clone(), lease))
        }
    }
}

impl Cluster {
    pub(super) async fn keep_regions(self: Arc<Self>, host: Arc<dyn Host>) {
        let (mut charts, mut steps) = (self.chart.subscribe(), FuturesUnordered::new());
        let mut busy = BTreeSet::new();
        let (mut lease, mut settled_at) = (charts.borrow().lease, Instant::now());
        let (mut unfit, mut fitness_settled_at) = (Vec::new(), Instant::now());
        loop {
            let changes = {
                let chart = charts.borrow_and_update();
                // If all leases ran out together, the other nodes need a moment to come back.
                if std::mem::replace(&mut lease, chart.lease) != chart.lease {
                    settled_at = Instant::now() + 2 * self.pulse();
                }
                // If the bucket comes or goes for all, the nodes find that out one after another.
                let faulty = chart.etcd.nodes.values().filter(|node| node.fault.is_some());
                if !faulty.clone().map(|node| &node.name).eq(&unfit) {
                    unfit = faulty.map(|node| node.name.clone()).collect();
                    fitness_settled_at = Instant::now() + 6 * self.pulse();
                }
                let (share, now) = (chart.share_of(&self.own.name), Instant::now());
                let claims = settled_at <= now;
                let leeway = Leeway { claims, hands_over: claims && fitness_settled_at <= now };
                for region in chart.etcd.regions.keys().chain(chart.held.keys()) {
                    if let Some(step) = next_step(&chart, region, share.contains(region), leeway)
                        && busy.insert(region.clone())
                    {
                        steps.push(self.take_step(region.clone(), step, &*host));
                    }
                }
                chart.changes
            };
            tokio::select! {
                Some(region) = steps.next() => { busy.remove(&region); }
                () = async { drop(charts.wait_for(|chart| chart.changes != changes).await) } => {}
                () = sleep(self.pulse()) => {}
            }
        }
    }

    pub(super) async fn close_region(&self, region: &RegionName, host: &dyn Host) {
        let mut is_held = false;
        self.change(|chart| {
            is_held =
                chart.held.get_mut(region).map(|held| held.status = Status::Closing).is_some();
        });
        if is_held {
            host.release(region.clone()).await;
            self.change(|chart| drop(chart.held.remove(region)));
            tracing::info!(%region, "let go of a region");
        }
    }

    async fn take_step(
        self: &Arc<Self>,
        region: RegionName,
        step: Step,
        host: &dyn Host,
    ) -> RegionName {
        if let Err(error) = self.try_step(&region, step, host).await {
            tracing::debug!(%region, %error, "cannot settle a region's owner yet");
            sleep(RETRY_AFTER).await;
        }
        region
    }

    async fn try_step(
        self: &Arc<Self>,
        region: &RegionName,
        step: Step,
        host: &dyn Host,
    ) -> Result<()> {
        let (key, region_key) = (records::owner(region), records::region(region));
        match step {
            Step::Claim(lease) => {
                let known = self.chart.borrow().etcd.written(&region_key);
                let guards = [Guard::Revision(&key, 0), Guard::Revision(&region_key, known)];
                self.edit(&guards, self.own_as(&key, Status::Opening, lease), &key).await
            }
            Step::Serve(record, lease) => {
                tracing::info!(%region, "taking a region");
                let held = Held { record, lease, status: Status::Opening };
                self.change(|chart| drop(chart.held.insert(region.clone(), held)));
                host.serve(Tenure::new(Arc::clone(self), region.clone(), record));
                Ok(())
            }
            Step::Tell(status, lease) => self.tell(region, status, lease).await,
            Step::Close => {
                self.close_region(region, host).await;
                Ok(())
            }
            Step::HandOver(lease) => {
                // First, so that no node takes the region for served while its consumers start over.
                self.tell(region, Status::Closing, lease).await?;
                self.close_region(region, host).await;
                self.edit(&[Guard::Leased(&key, lease)], vec![Edit::Delete(key.clone())], &key)
                    .await
            }
            Step::Destroy(record, lease) => {
                self.bucket.destroy(&record.path(region)).await?;
                let mine = [Guard::Leased(&key, lease)];
                let topics: Vec<_> =
                    self.chart.borrow().etcd.topics_in(region).map(records::topic).collect();
                for topics in topics.chunks(MAX_CHANGES) {
                    let edits = topics.iter().cloned().map(Edit::Delete).collect();
                    self.edit(&mine, edits, &topics[0]).await?;
                }
                let edits = vec![Edit::Delete(region_key.clone()), Edit::Delete(key.clone())];
                self.edit(&mine, edits, &key).await
            }
        }
    }

    pub(super) async fn tell(
        &self,
        region: &RegionName,
        status: Status,
        lease: LeaseId,
    ) -> Result<()> {
        let key = records::owner(region);
        self.edit(&[Guard::Leased(&key, lease)], self.own_as(&key, status, lease), &key).await
    }

    fn own_as(&self, key: &str, status: Status, lease: LeaseId) -> Vec<Edit> {
        let record = OwnerRecord { node: self.own.name.clone(), status };
        vec![Edit::PutLeased(key.into(), encode(&record), lease)]
    }
}
