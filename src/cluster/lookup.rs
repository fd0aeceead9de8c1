//! Finding topics and their nodes, for a gateway whose clients cannot follow them by themselves.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::chart::Chart;
use super::{Cluster, LONGEST_HOLD, between_owners};
use crate::model::error::{ErrorKind, Result};
use crate::model::info::NodeInfo;
use crate::model::names::{Namespace, RegionName, TopicName};

/// Within the 30 seconds that Pulsar's clients give a request.
const LONGEST_LOOKUP: Duration = Duration::from_secs(20);
/// A node that has lost etcd would never hear of the next owner, and the client may ask another.
const LONGEST_WITHOUT_LEASE: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(100);

impl Cluster {
    /// The node that serves the topic, or else would create it in `wanted`. It waits through a
    /// failover, until that node has answered for the topic.
    pub async fn host_of(&self, topic: &TopicName, wanted: &RegionName) -> Result<NodeInfo> {
        let (mut charts, mut trouble) = (self.chart.subscribe(), between_owners(topic));
        let search = async {
            loop {
                let seen = charts.borrow().changes;
                let found = tokio::select! {
                    found = self.try_host(topic, wanted) => found,
                    // A dead node keeps its regions until its lease ends.
                    _ = charts.wait_for(|chart| chart.changes != seen) => continue,
                };
                match found {
                    Err(error) if error.is_transient() && !charts.borrow().is_leaving => {
                        trouble = error
                    }
                    found => return found,
                }
                sleep(RETRY_AFTER).await;
            }
        };
        let cut_off = async {
            sleep(LONGEST_WITHOUT_LEASE).await;
            while self.has_lease() {
                sleep(RETRY_AFTER).await;
            }
        };
        let found = tokio::select! {
            found = search => Some(found),
            _ = timeout(LONGEST_LOOKUP, cut_off) => None,
        };
        found.unwrap_or(Err(trouble))
    }

    /// A namespace's topics as last heard, and a signal for when they are others.
    pub fn topics_in(&self, namespace: Namespace) -> (Vec<TopicName>, watch::Receiver<()>) {
        let list = move |chart: &Chart| -> Vec<_> {
            chart.etcd.topics.keys().filter(|topic| topic.is_in(&namespace)).cloned().collect()
        };
        let (mut charts, (changed, signal)) = (self.chart.subscribe(), watch::channel(()));
        let topics = list(&charts.borrow_and_update());
        let told = topics.clone();
        self.runtime.spawn(async move {
            let differ = async {
                while charts.changed().await.is_ok() && list(&charts.borrow_and_update()) == told {
                    sleep(RETRY_AFTER).await;
                }
            };
            tokio::select! {
                () = differ => changed.send_replace(()),
                () = changed.closed() => {}
            }
        });
        (topics, signal)
    }

    async fn try_host(&self, topic: &TopicName, wanted: &RegionName) -> Result<NodeInfo> {
        let node = match self.locate(topic, Some(wanted), Instant::now() + LONGEST_HOLD).await {
            Ok(_) => self.own.clone(),
            Err(error) => {
                let is_named = |node: &&NodeInfo| error.node().is_some_and(|url| **url == node.url);
                let named = self.chart.borrow().etcd.nodes.values().find(is_named).cloned();
                named.ok_or(error)?
            }
        };
        match self.peers.admin().at(&node).topic(topic.as_str()).await {
            Err(error) if error.kind() != ErrorKind::TopicNotFound => Err(error),
            _ => Ok(node),
        }
    }
}
