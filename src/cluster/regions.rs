//! Creating, listing and dropping a cluster's regions.

use std::time::Duration;

use super::Cluster;
use super::chart::{Chart, Copied};
use super::config::MAX_REGIONS;
use super::etcd::{Edit, Guard, Keys, encode};
use super::records::{self, REGIONS, RegionRecord, Status};
use super::topics::LONGEST_HOLD;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::info::RegionInfo;
use crate::model::names::RegionName;

/// Within a client's default time for a request.
const LONGEST_DROP: Duration = Duration::from_secs(25);

impl Cluster {
    /// The objects come first, so that etcd never names a region that cannot be opened.
    pub(super) async fn add_region(&self, name: &RegionName) -> Result<bool> {
        let (key, record) = (records::region(name), RegionRecord::new());
        let (bucket, path) = (self.bucket.clone(), record.path(name));
        self.run(async move { Ok(bucket.create(&path).await?) }).await?;
        let edits = vec![Edit::Put(key.clone(), encode(&record))];
        self.etcd.edit(&[Guard::Revision(&key, 0)], edits).await?;
        self.catch_up(Keys::One(&key)).await?;
        let is_ours = self.chart.borrow().etcd.regions.get(name).is_some_and(|r| r.id == record.id);
        if !is_ours {
            let (bucket, path) = (self.bucket.clone(), record.path(name));
            self.run(async move { Ok(bucket.destroy(&path).await?) }).await?;
        }
        Ok(is_ours)
    }

    pub async fn create_region(&self, name: RegionName) -> Result<()> {
        self.catch_up(Keys::Under(REGIONS)).await?;
        let (exists, count) = {
            let regions = &self.chart.borrow().etcd.regions;
            (regions.contains_key(&name), regions.len())
        };
        if !exists && count >= MAX_REGIONS {
            return Err(Error::limit(MAX_REGIONS, "regions"));
        }
        if exists || !self.add_region(&name).await? {
            return Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("region {name} exists already"),
            ));
        }
        self.wait_for(LONGEST_HOLD, |chart| chart.status(&name) == Some(&Status::Serving)).await;
        Ok(())
    }

    /// Marks the region. Whichever node owns it removes it, so a crash leaves nothing behind.
    pub async fn drop_region(&self, name: RegionName) -> Result<()> {
        name.check_droppable()?;
        let key = records::region(&name);
        self.catch_up(Keys::One(&key)).await?;
        let (record, written) = {
            let copied = &self.chart.borrow().etcd;
            (*copied.regions.get(&name).ok_or_else(|| name.not_found())?, copied.written(&key))
        };
        let marked = encode(&RegionRecord { is_dropping: true, ..record });
        let unmarked = RegionRecord { is_dropping: false, ..record };
        let is_going = |copied: &Copied| copied.regions.get(&name) != Some(&unmarked);
        self.achieve((&key, written), Edit::Put(key.clone(), marked), is_going).await?;
        let is_gone =
            |chart: &Chart| chart.etcd.regions.get(&name).is_none_or(|r| r.id != record.id);
        let slow =
            || Error::unavailable(format!("region {name} is still being removed, and will go"));
        self.wait_for(LONGEST_DROP, is_gone).await.then_some(()).ok_or_else(slow)
    }

    /// As last heard, so that it also answers while etcd is away.
    pub fn regions(&self) -> Vec<RegionInfo> {
        let chart = self.chart.borrow();
        let describe = |(name, record): (&RegionName, &RegionRecord)| {
            let owner = chart.etcd.owners.get(name).map(|(owner, _)| &owner.node);
            let owner = owner.or_else(|| chart.held.contains_key(name).then_some(&self.own.name));
            let (node, fault) = match chart.status(name) {
                _ if record.is_dropping => (None, Some("it is being dropped".into())),
                Some(Status::Serving) => (owner.cloned(), None),
                Some(Status::Failed(cause)) => (owner.cloned(), Some(cause.clone())),
                _ => (None, Some("it is waiting for a node to take it".into())),
            };
            RegionInfo {
                name: name.to_string(),
                dir: format!("{}/data/{}", self.bucket_url, record.path(name)),
                node,
                topics: chart.etcd.counts.get(name).map_or(0, |counts| counts.values().sum()),
                fault,
                disk_full: false,
            }
        };
        chart.etcd.regions.iter().map(describe).collect()
    }
}
