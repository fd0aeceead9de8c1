//! A node's time as the owner of one region.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Cluster;
use super::etcd::{Edit, Guard, Keys, encode};
use super::records::{self, PlacementRecord, RegionRecord, Status};
use crate::model::error::{Error, Result};
use crate::model::names::{RegionName, TopicName};
use crate::storage::{BucketOptions, StateRecords, Store};

#[derive(Clone)]
pub struct Tenure {
    cluster: Arc<Cluster>,
    pub region: RegionName,
    record: RegionRecord,
}

impl Tenure {
    pub(super) fn new(cluster: Arc<Cluster>, region: RegionName, record: RegionRecord) -> Self {
        Self { cluster, region, record }
    }

    /// Opens the store, which fences every earlier owner. It asks etcd first, so that a node that
    /// was paused does not fence its successor.
    pub async fn open(&self, options: BucketOptions) -> Result<(Arc<dyn Store>, StateRecords)> {
        let Self { cluster, region, record } = self;
        cluster.catch_up(Keys::One(&records::owner(region))).await?;
        if !cluster.chart.borrow().is_mine(region) {
            return Err(Error::unavailable("this node has lost its lease on it"));
        }
        let (bucket, path) = (cluster.bucket.clone(), record.path(region));
        let (store, state) =
            cluster.run(async move { Ok(bucket.open(&path, options).await?) }).await?;
        Ok((store, state))
    }

    /// Makes the directory agree with the store, which a crash can leave ahead of it or behind.
    /// Returns the topics that the directory has in another region, which must not be served.
    pub async fn reconcile(&self, stored: BTreeSet<TopicName>) -> Result<BTreeSet<TopicName>> {
        let Self { cluster, region, .. } = self;
        let (mut elsewhere, mut edits) = (BTreeSet::new(), Vec::new());
        let lease = {
            let chart = cluster.chart.borrow();
            let mut edit = |topic, is_stored| {
                let key = records::topic(topic);
                edits.push((chart.etcd.written(&key), key, is_stored));
            };
            chart
                .etcd
                .topics_in(region)
                .filter(|t| !stored.contains(t))
                .for_each(|t| edit(t, false));
            for topic in &stored {
                match chart.etcd.topics.get(topic) {
                    None => edit(topic, true),
                    Some(placed) if placed == region => {}
                    Some(placed) => {
                        tracing::error!(%topic, %region, %placed, "a topic is in two regions");
                        elsewhere.insert(topic.clone());
                    }
                }
            }
            chart.lease.unwrap_or(-1)
        };
        let (owner, placement) =
            (records::owner(region), PlacementRecord { region: region.clone() });
        for (written, key, is_stored) in edits {
            let guards = [Guard::Leased(&owner, lease), Guard::Revision(&key, written)];
            let edit = match is_stored {
                true => Edit::Put(key.clone(), encode(&placement)),
                false => Edit::Delete(key.clone()),
            };
            cluster.edit(&guards, vec![edit], &key).await?;
        }
        Ok(elsewhere)
    }

    /// Tells the cluster that its topics are served, or why not.
    pub fn report(&self, fault: Option<&Error>) {
        if fault.is_none() {
            tracing::info!(region = %self.region, "opened a region");
        }
        self.cluster.change(|chart| {
            let held = chart.held.get_mut(&self.region);
            if let Some(held) = held.filter(|held| held.status != Status::Closing) {
                held.status =
                    fault.map_or(Status::Serving, |fault| Status::Failed(fault.to_string()));
            }
        });
    }
}
