//! Subscriptions that follow a namespace. They are in etcd, since every node needs them.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::chart::{Chart, Copied};
use super::etcd::{Edit, Keys, encode};
use super::records::{self, OWNERS, TOPICS};
use super::{Cluster, LONGEST_HOLD};
use crate::model::error::{ErrorKind, Result};
use crate::model::namespaces::{Follower, GroupName, Groups, group_not_found};

const DELETIONS_AT_ONCE: usize = 32;

impl Cluster {
    pub fn groups(&self) -> Arc<Groups> {
        Arc::clone(&self.chart.borrow().etcd.groups)
    }

    pub fn namespaces_cut_off(&self) -> BTreeSet<String> {
        self.chart.borrow().namespaces_cut_off()
    }

    /// Records what a consumer adds to its group. One that only comes back needs no etcd.
    pub async fn join_group(&self, follower: &Follower) -> Result<()> {
        let key = records::group(&follower.group);
        if follower.may_create || !matches!(follower.join(&self.groups()), Ok(None)) {
            self.catch_up(Keys::One(&key)).await?;
        }
        let (changed, written) = {
            let copied = &self.chart.borrow().etcd;
            (follower.join(&copied.groups)?, copied.written(&key))
        };
        if let Some(record) = changed {
            // The consumer joins on every node at once, and each tries the same.
            let has_joined = |copied: &Copied| matches!(follower.join(&copied.groups), Ok(None));
            self.achieve((&key, written), Edit::Put(key.clone(), encode(&record)), has_joined)
                .await?;
        }
        // A consumer that leaves must wait for the regions that are on the move.
        let _ = tokio::time::timeout(self.pulse(), self.catch_up(Keys::Under(OWNERS))).await;
        if follower.may_create {
            // A topic that comes after the join is read from its start, whatever was asked for.
            let namespace = follower.group.0.as_str();
            let is_whole = |chart: &Chart| !chart.namespaces_cut_off().contains(namespace);
            self.wait_for(LONGEST_HOLD + 2 * self.pulse(), is_whole).await;
        }
        Ok(())
    }

    /// Returns whether it existed. A deletion that comes late spares a new group of its name.
    pub async fn end_group(&self, group: &GroupName) -> Result<bool> {
        let key = records::group(group);
        self.catch_up(Keys::One(&key)).await?;
        let written = self.chart.borrow().etcd.written(&key);
        let is_gone = |copied: &Copied| !copied.groups.contains_key(group);
        self.achieve((&key, written), Edit::Delete(key.clone()), is_gone).await?;
        Ok(written != 0)
    }

    /// Ends the group, and then its subscription on each topic, wherever that is.
    pub async fn delete_group(&self, group: GroupName) -> Result<()> {
        let (namespace, subscription) = &group;
        let existed = self.end_group(&group).await?;
        self.catch_up(Keys::Under(&format!("{TOPICS}{namespace}/"))).await?;
        let topics: Vec<_> = {
            let topics = &self.chart.borrow().etcd.topics;
            topics.keys().filter(|topic| topic.is_in(namespace)).cloned().collect()
        };
        let admin = &self.peers.admin();
        let deletions = stream::iter(topics).map(|topic| async move {
            let is_absent =
                |kind| matches!(kind, ErrorKind::SubscriptionNotFound | ErrorKind::TopicNotFound);
            match admin.delete_subscription(topic.as_str(), subscription.as_str()).await {
                Err(error) if is_absent(error.kind()) => Ok(false),
                deleted => deleted.map(|()| true),
            }
        });
        let deleted: Vec<_> = deletions.buffer_unordered(DELETIONS_AT_ONCE).try_collect().await?;
        if existed || deleted.contains(&true) { Ok(()) } else { Err(group_not_found(&group)) }
    }
}
