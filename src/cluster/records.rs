//! The cluster's keys and values in etcd. `docs/cluster.md` lists them.

use serde::{Deserialize, Serialize};

use crate::model::ids::random_id;
use crate::model::names::{RegionName, TopicName};
use crate::model::namespaces::GroupName;

pub const VERSION: u32 = 1;

pub const CLUSTER: &str = "cluster";
/// Written before any transaction is sent a second time.
pub const RESENT: &str = "resent";
pub const NODES: &str = "nodes/";
pub const REGIONS: &str = "regions/";
pub const OWNERS: &str = "owners/";
pub const TOPICS: &str = "topics/";
pub const GROUPS: &str = "groups/";

const AUTO: &str = "auto-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterRecord {
    pub version: u32,
    /// The bucket has it too, so that neither can be used with another cluster's.
    pub id: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loading: Option<Load>,
}

/// What is filling the cluster, with a number that tells this run from a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Load {
    Import(u64),
    Rebuild(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegionRecord {
    /// Keeps its objects apart from those of a dropped region of the same name.
    pub id: u64,
    #[serde(default)]
    pub is_dropping: bool,
}

/// Under its node's lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwnerRecord {
    pub node: String,
    pub status: Status,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Opening,
    Serving,
    Failed(String),
    Closing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlacementRecord {
    pub region: RegionName,
}

impl RegionRecord {
    pub fn new() -> Self {
        Self { id: random_id(), is_dropping: false }
    }

    /// Its place in the bucket.
    pub fn path(&self, name: &RegionName) -> String {
        format!("{name}.{:016x}", self.id)
    }

    pub fn from_path(path: &str) -> Option<(RegionName, Self)> {
        let (name, id) = path.split_once('.')?;
        let id = u64::from_str_radix(id, 16).ok()?;
        Some((RegionName::parse(name).ok()?, Self { id, is_dropping: false }))
    }
}

pub fn node(name: &str) -> String {
    format!("{NODES}{name}")
}

pub fn region(name: &RegionName) -> String {
    format!("{REGIONS}{name}")
}

pub fn owner(name: &RegionName) -> String {
    format!("{OWNERS}{name}")
}

pub fn topic(name: &TopicName) -> String {
    format!("{TOPICS}{name}")
}

pub fn group((namespace, subscription): &GroupName) -> String {
    format!("{GROUPS}{namespace}/{subscription}")
}

/// The first `count` of the regions that take topics which name none.
pub fn auto_regions(count: usize) -> impl Iterator<Item = RegionName> {
    let numbered = (1..count).filter_map(|n| RegionName::parse(&format!("{AUTO}{n}")).ok());
    std::iter::once(RegionName::default()).chain(numbered)
}

/// Every node must choose alike, since only a region's owner creates its topics.
pub fn auto_region<'a>(topic: &TopicName, of: impl Iterator<Item = &'a RegionName>) -> RegionName {
    let is_auto =
        |name: &&RegionName| **name == RegionName::default() || name.as_str().starts_with(AUTO);
    let choices: Vec<_> = of.filter(is_auto).collect();
    let chosen = crate::key_hash(topic.as_str().as_bytes()) as usize % choices.len().max(1);
    choices.get(chosen).map_or_else(RegionName::default, |name| (*name).clone())
}
