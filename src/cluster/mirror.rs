//! Keeping the chart up with etcd.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{Event, EventType};

use super::Cluster;
use super::chart::{Chart, Copied};
use super::etcd::{Edit, Guard, Keys, PATIENCE, Revision, decode};
use super::members::explain;
use super::records::{CLUSTER, TOPICS};
use crate::model::error::{Error, Result};
use crate::protocol::native::Nodes;

const RETRY_AFTER: Duration = Duration::from_millis(250);

impl Cluster {
    /// Waits until the chart shows every change to `keys` that was made before this call.
    ///
    /// Other programs' keys raise etcd's revision too, and the watch is silent about those. So it
    /// compares the keys themselves.
    pub(super) async fn catch_up(&self, keys: Keys<'_>) -> Result<()> {
        let (entries, revision) = self.etcd.read(keys).await?;
        let is_current = |chart: &Chart| {
            let found = entries.iter().map(|entry| (self.etcd.key(entry), entry.mod_revision()));
            chart.etcd.revision >= revision || chart.etcd.revisions(keys).eq(found)
        };
        let behind = || Error::unavailable("this node is not hearing of changes in etcd");
        self.wait_for(PATIENCE, is_current).await.then_some(()).ok_or_else(behind)
    }

    /// Makes the edits, and waits for the chart to show them in `key`. A guard that fails is an
    /// error, after which the chart is at least as new as that refusal's cause in `key`.
    pub(super) async fn edit(
        &self,
        guards: &[Guard<'_>],
        edits: Vec<Edit>,
        key: &str,
    ) -> Result<()> {
        let is_made = self.etcd.edit(guards, edits).await?;
        self.catch_up(Keys::One(key)).await?;
        let overtaken = || Error::moved(format!("{key} changed in etcd meanwhile"), None);
        is_made.then_some(()).ok_or_else(overtaken)
    }

    /// Makes an edit of `key`, which was last `written` then. It succeeds too if the chart shows its
    /// aim, since a try whose answer was lost, or another node, may have made the same edit.
    pub(super) async fn achieve(
        &self,
        (key, written): (&str, Revision),
        edit: Edit,
        is_achieved: impl FnOnce(&Copied) -> bool,
    ) -> Result<()> {
        let edited = self.edit(&[Guard::Revision(key, written)], vec![edit], key).await;
        if is_achieved(&self.chart.borrow().etcd) { Ok(()) } else { edited }
    }

    pub(super) async fn wait_for(
        &self,
        patience: Duration,
        is: impl FnMut(&Chart) -> bool,
    ) -> bool {
        let mut charts = self.chart.subscribe();
        matches!(tokio::time::timeout(patience, charts.wait_for(is)).await, Ok(Ok(_)))
    }

    /// Replaces the copy, unless etcd has lost the cluster. An empty one would say that no topic
    /// exists.
    pub(super) async fn copy_all(&self) -> Result<()> {
        let (entries, revision) = self.etcd.read(Keys::Under("")).await?;
        let identity = entries.iter().find(|entry| self.etcd.key(entry) == CLUSTER);
        if identity.map(decode).transpose()? != Some(self.identity) {
            return Err(Error::unavailable("etcd no longer has this cluster; restore it"));
        }
        let mut copied = Copied::default();
        entries.iter().for_each(|entry| copied.apply(self.etcd.key(entry), Some(entry)));
        copied.revision = revision;
        self.change(|chart| chart.etcd = copied);
        self.publish_nodes();
        Ok(())
    }

    pub(super) async fn mirror(self: Arc<Self>) {
        loop {
            let Err(error) = self.follow().await;
            tracing::warn!(%error, "lost the watch on etcd; regions stay where they are meanwhile");
            let mut last = error;
            loop {
                tokio::time::sleep(RETRY_AFTER).await;
                match self.copy_all().await {
                    Ok(()) => break tracing::info!("watching etcd again"),
                    Err(error) if error == last => {}
                    Err(error) => {
                        tracing::warn!(%error, "still waiting for etcd");
                        last = error;
                    }
                }
            }
        }
    }

    async fn follow(&self) -> Result<Infallible> {
        let revision = self.chart.borrow().etcd.revision;
        let (mut changes, given_up) = self.etcd.watch(revision).await?;
        let mut given_up = std::pin::pin!(given_up);
        loop {
            let ended = || Error::unavailable("etcd ended the watch");
            let response = tokio::select! {
                response = changes.message() => response.map_err(explain)?.ok_or_else(ended)?,
                error = &mut given_up => return Err(error),
            };
            let events = response.events();
            let keys = || events.iter().filter_map(Event::kv).map(|entry| self.etcd.key(entry));
            if response.canceled() || keys().any(|key| key == CLUSTER) {
                return Err(ended());
            }
            let is_only_topics = keys().all(|key| key.starts_with(TOPICS));
            self.chart.send_modify(|chart| {
                for (event, entry) in events.iter().filter_map(|event| Some((event, event.kv()?))) {
                    let is_put = event.event_type() == EventType::Put;
                    chart.etcd.apply(self.etcd.key(entry), is_put.then_some(entry));
                    chart.etcd.revision = entry.mod_revision();
                }
                chart.changes += u64::from(!is_only_topics);
            });
            self.publish_nodes();
        }
    }

    fn publish_nodes(&self) {
        let Copied { revision, nodes, .. } = &self.chart.borrow().etcd;
        self.nodes.send_if_modified(|told| {
            let urls = nodes.values().map(|node| &node.url);
            let is_changed = !urls.clone().eq(told.urls.iter().map(|url| &**url));
            if is_changed {
                tracing::info!(nodes = ?nodes.keys(), "the cluster's nodes have changed");
                *told =
                    Nodes { revision: *revision, urls: urls.cloned().map(Into::into).collect() };
            }
            is_changed
        });
    }
}
