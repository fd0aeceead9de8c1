//! The directory of topics. Only a region's owner changes the entries of its topics: before it
//! creates one, and after it has deleted one. So an entry may name a topic that does not exist, and
//! the owner's store has the last word.

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::Cluster;
use super::chart::Chart;
use super::etcd::{Edit, Guard, Keys, PATIENCE, encode};
use super::records::{self, PlacementRecord, REGIONS, Status, TOPICS};
use crate::model::error::{Error, Result};
use crate::model::grants::Grants;
use crate::model::names::{RegionName, TopicName};
use crate::protocol::native::NAMES_PER_PAGE;

/// How long a request waits for a region that is between owners. A client that is held needs no
/// backoff, and hears the moment that the region is open.
pub const LONGEST_HOLD: Duration = Duration::from_secs(3);

impl Cluster {
    /// The region for a new topic that names none.
    pub fn auto_region(&self, topic: &TopicName) -> RegionName {
        records::auto_region(topic, self.chart.borrow().etcd.standing())
    }

    /// The topic's region, or for a missing topic the one that is `wanted`, if this node has tried
    /// to open it. Otherwise the error says where to ask.
    pub async fn locate(
        &self,
        topic: &TopicName,
        wanted: Option<&RegionName>,
        deadline: Instant,
    ) -> Result<RegionName> {
        let is_known = |chart: &Chart| {
            chart.etcd.topics.contains_key(topic) && !wanted_but_missing(chart, wanted)
        };
        if !is_known(&self.chart.borrow()) {
            // A client takes "not found" for final, so it must not come from an old chart.
            let catch_up = async {
                self.catch_up(Keys::One(&records::topic(topic))).await?;
                let is_missing = wanted_but_missing(&self.chart.borrow(), wanted);
                if is_missing { self.catch_up(Keys::Under(REGIONS)).await } else { Ok(()) }
            };
            let late = |_| Error::unavailable("etcd did not answer in time");
            timeout_at(deadline, catch_up).await.map_err(late)??;
        }
        let (mut charts, mut answer) = (self.chart.subscribe(), None);
        let is_settled = |chart: &Chart| {
            answer = whereabouts(chart, topic, wanted).transpose();
            answer.is_some() || chart.is_leaving
        };
        drop(timeout_at(deadline, charts.wait_for(is_settled)).await);
        answer.unwrap_or_else(|| Err(between_owners(topic)))
    }

    /// Enters a topic that this node is about to create. It writes even if the entry is there,
    /// which voids a removal that is still on its way.
    pub async fn place(&self, topic: &TopicName, region: &RegionName) -> Result<()> {
        let (key, owner) = (records::topic(topic), records::owner(region));
        let (written, lease) = {
            let chart = self.chart.borrow();
            let is_free = chart.etcd.topics.get(topic).is_none_or(|placed| placed == region);
            let lease = chart.lease.filter(|_| is_free).ok_or_else(|| between_owners(topic))?;
            (chart.etcd.written(&key), lease)
        };
        let guards = [Guard::Leased(&owner, lease), Guard::Revision(&key, written)];
        let placement = encode(&PlacementRecord { region: region.clone() });
        self.edit(&guards, vec![Edit::Put(key.clone(), placement)], &key).await
    }

    /// Removes the entry, as it is now, of a topic that `region` does not have. It goes on trying
    /// in the background after the future has given up.
    pub fn unplace(
        self: &Arc<Self>,
        topic: &TopicName,
        region: &RegionName,
    ) -> impl Future<Output = ()> + use<> {
        let (key, owner, chart) =
            (records::topic(topic), records::owner(region), self.chart.borrow());
        let lease = chart.lease.filter(|_| chart.etcd.topics.get(topic) == Some(region));
        let (written, this) = (chart.etcd.written(&key), Arc::clone(self));
        let removal = self.runtime.spawn(async move {
            let Some(lease) = lease else { return };
            let guards = [Guard::Leased(&owner, lease), Guard::Revision(&key, written)];
            while this.etcd.edit(&guards, vec![Edit::Delete(key.clone())]).await.is_err() {
                tokio::time::sleep(PATIENCE).await;
            }
            let _ = this.catch_up(Keys::One(&key)).await;
        });
        async { drop(tokio::time::timeout(PATIENCE, removal).await) }
    }

    /// One page of names after this one, of those that the grants show.
    pub async fn topics(
        &self,
        after: Option<TopicName>,
        grants: &Grants,
    ) -> Result<Vec<TopicName>> {
        if after.is_none() {
            self.catch_up(Keys::Under(TOPICS)).await?;
        }
        let chart = self.chart.borrow();
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let later = chart.etcd.topics.range((start, Bound::Unbounded)).map(|(name, _)| name);
        Ok(later.filter(|name| grants.shows(name)).take(NAMES_PER_PAGE).cloned().collect())
    }
}

fn wanted_but_missing(chart: &Chart, wanted: Option<&RegionName>) -> bool {
    wanted.is_some_and(|region| !chart.etcd.regions.contains_key(region))
}

/// `None` while the region is between owners.
fn whereabouts(
    chart: &Chart,
    topic: &TopicName,
    wanted: Option<&RegionName>,
) -> Result<Option<RegionName>> {
    let placed = chart.etcd.topics.get(topic);
    let region = placed.or(wanted).ok_or_else(|| topic.not_found())?;
    if chart.etcd.regions.get(region).is_none_or(|record| record.is_dropping) {
        return match (placed, wanted) {
            (None, _) => Err(region.not_found()),
            (_, None) => Err(topic.not_found()),
            // The name is about to be free.
            _ => Ok(None),
        };
    }
    if let Some(url) = chart.url_of_owner(region) {
        return Err(Error::moved(format!("topic {topic} is on the node {url}"), Some(url)));
    }
    let is_tried = matches!(chart.status(region), Some(Status::Serving | Status::Failed(_)));
    Ok((chart.is_mine(region) && is_tried).then(|| region.clone()))
}

pub fn between_owners(topic: &TopicName) -> Error {
    Error::moved(format!("the region of topic {topic} is waiting for a node to take it"), None)
}
