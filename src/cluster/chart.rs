//! What a node knows of its cluster: a copy of the keys in etcd, and the regions that it holds.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use etcd_client::KeyValue;

use super::etcd::{Keys, LeaseId, Revision, decode};
use super::records::{self, OwnerRecord, PlacementRecord, RegionRecord, Status};
use crate::model::error::{Error, NodeUrl, Result};
use crate::model::info::NodeInfo;
use crate::model::names::{Namespace, RegionName, SubscriptionName, TopicName};
use crate::model::namespaces::Groups;
use crate::model::ownership::deal;

#[derive(Default)]
pub struct Chart {
    pub etcd: Copied,
    /// The regions that this node has open, or is opening or closing.
    pub held: BTreeMap<RegionName, Held>,
    /// This node's, while it is registered.
    pub lease: Option<LeaseId>,
    pub is_leaving: bool,
    /// Whether it reaches neither etcd nor the bucket, and so could only keep clients waiting.
    pub is_isolated: bool,
    /// Rises with every change but that of a topic's place.
    pub changes: u64,
}

#[derive(Default)]
pub struct Copied {
    pub revision: Revision,
    /// When each key was last written.
    written: BTreeMap<String, Revision>,
    pub nodes: BTreeMap<String, NodeInfo>,
    pub regions: BTreeMap<RegionName, RegionRecord>,
    pub owners: BTreeMap<RegionName, (OwnerRecord, LeaseId)>,
    pub topics: BTreeMap<TopicName, RegionName>,
    /// How many topics each region has in each namespace.
    pub counts: BTreeMap<RegionName, BTreeMap<String, u64>>,
    pub groups: Arc<Groups>,
}

pub struct Held {
    pub record: RegionRecord,
    /// The one that it was opened under. Another node may have had it since that ended.
    pub lease: LeaseId,
    pub status: Status,
}

impl Copied {
    /// Takes a key's new entry, or with `None` its deletion. One that cannot be read is left out.
    pub fn apply(&mut self, key: &str, entry: Option<&KeyValue>) {
        set(&mut self.written, key.to_owned(), entry.map(KeyValue::mod_revision));
        if let Err(error) = self.decode(key, entry) {
            tracing::error!(%error, "ignoring a key in etcd");
        }
    }

    /// 0 for a key that is absent, as in etcd.
    pub fn written(&self, key: &str) -> Revision {
        self.written.get(key).copied().unwrap_or(0)
    }

    pub fn revisions<'a>(&'a self, keys: Keys<'a>) -> impl Iterator<Item = (&'a str, Revision)> {
        let (Keys::One(start) | Keys::Under(start)) = keys;
        let later = self.written.range::<str, _>((Bound::Included(start), Bound::Unbounded));
        later.map(|(key, at)| (key.as_str(), *at)).take_while(move |(key, _)| match keys {
            Keys::One(one) => *key == one,
            Keys::Under(prefix) => key.starts_with(prefix),
        })
    }

    /// The regions that are not being dropped.
    pub fn standing(&self) -> impl Iterator<Item = &RegionName> {
        self.regions.iter().filter(|(_, record)| !record.is_dropping).map(|(name, _)| name)
    }

    pub fn topics_in<'a>(&'a self, region: &'a RegionName) -> impl Iterator<Item = &'a TopicName> {
        self.topics.iter().filter(move |(_, placed)| *placed == region).map(|(name, _)| name)
    }

    fn place(&mut self, topic: TopicName, region: Option<RegionName>) {
        let (before, namespace) = (self.topics.get(&topic), topic.namespace());
        for (region, change) in before.map(|r| (r, -1)).into_iter().chain(region.iter().zip([1])) {
            let counts = self.counts.entry(region.clone()).or_default();
            let count = counts.get(namespace).unwrap_or(&0).saturating_add_signed(change);
            set(counts, namespace.to_owned(), Some(count).filter(|count| *count > 0));
        }
        set(&mut self.topics, topic, region);
    }

    fn decode(&mut self, key: &str, entry: Option<&KeyValue>) -> Result<()> {
        let (section, name) = key.split_at(key.find('/').map_or(0, |slash| slash + 1));
        match section {
            records::NODES => set(&mut self.nodes, name.into(), entry.map(decode).transpose()?),
            records::REGIONS => {
                set(&mut self.regions, RegionName::parse(name)?, entry.map(decode).transpose()?);
            }
            records::OWNERS => {
                let owner = entry.map(|entry| decode(entry).map(|owner| (owner, entry.lease())));
                set(&mut self.owners, RegionName::parse(name)?, owner.transpose()?);
            }
            records::TOPICS => {
                let placement = entry.map(decode::<PlacementRecord>).transpose()?;
                self.place(TopicName::parse(name)?, placement.map(|placed| placed.region));
            }
            records::GROUPS => {
                let slash = name.match_indices('/').nth(1).map(|(at, _)| at);
                let slash =
                    slash.ok_or_else(|| Error::invalid(format!("{key:?} names no group")))?;
                let name = (
                    Namespace::parse(&name[..slash])?,
                    SubscriptionName::parse(&name[slash + 1..])?,
                );
                set(Arc::make_mut(&mut self.groups), name, entry.map(decode).transpose()?);
            }
            _ => {}
        }
        Ok(())
    }
}

impl Chart {
    pub fn is_mine(&self, region: &RegionName) -> bool {
        self.etcd.owners.get(region).is_some_and(|(_, lease)| Some(*lease) == self.lease)
    }

    /// This node knows best about its own. `None` while nobody has the region.
    pub fn status(&self, region: &RegionName) -> Option<&Status> {
        match (self.held.get(region), self.etcd.owners.get(region)) {
            (Some(held), None) => Some(&held.status),
            (Some(held), Some((_, lease))) if held.lease == *lease => Some(&held.status),
            _ if self.is_mine(region) => Some(&Status::Opening),
            (_, owner) => owner.map(|(owner, _)| &owner.status),
        }
    }

    /// Where to send a client for a region that another node has.
    pub fn url_of_owner(&self, region: &RegionName) -> Option<NodeUrl> {
        let (owner, _) = self.etcd.owners.get(region).filter(|_| !self.is_mine(region))?;
        let node = self.etcd.nodes.get(&owner.node).filter(|_| owner.status != Status::Closing)?;
        Some(node.url.clone().into())
    }

    /// The regions that the node of this name should have.
    pub fn share_of(&self, node: &str) -> BTreeSet<RegionName> {
        let Copied { nodes, regions, owners, .. } = &self.etcd;
        let fit = nodes.values().filter(|node| node.fault.is_none());
        let mut takers: Vec<_> = fit.map(|node| node.name.as_str()).collect();
        if takers.is_empty() {
            takers.extend(nodes.keys().map(String::as_str));
        }
        let owner = |name| owners.get(name).map(|(owner, _)| owner.node.as_str());
        let next = deal(&regions.keys().map(owner).collect::<Vec<_>>(), &takers);
        let own = regions.keys().zip(next).filter(|(_, next)| *next == Some(node));
        own.map(|(name, _)| name.clone()).collect()
    }

    /// The namespaces with a topic that no node serves now.
    pub fn namespaces_cut_off(&self) -> BTreeSet<String> {
        let is_down = |region: &&RegionName| self.status(region) != Some(&Status::Serving);
        let down = self.etcd.standing().filter(is_down);
        down.filter_map(|region| self.etcd.counts.get(region))
            .flat_map(BTreeMap::keys)
            .cloned()
            .collect()
    }
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}
