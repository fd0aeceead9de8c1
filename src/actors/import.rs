//! Setting a cluster up from data that exists: a single server's, or its own bucket's.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

use super::config::Config;
use super::records::{Key, StoredRegion, StoredTopic};
use crate::cluster::{ClusterConfig, Found, Loading, Threads, auto_region, auto_regions};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::names::{RegionName, TopicName};
use crate::storage::{DataDir, SegmentKey, StateRecords, Store, Wal};

/// What [`ClusterConfig::import`] or [`ClusterConfig::rebuild`] put in one region.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LoadedRegion {
    /// The region's name.
    pub region: String,
    /// How many topics it has.
    pub topics: usize,
}

impl ClusterConfig {
    /// Loads a backup, or a stopped server's data directory, into a cluster that has never been
    /// started. The default region's topics are spread over [`Self::regions`] regions.
    ///
    /// `dir` is recovered as a server would. An import that was cut short can be run again.
    pub async fn import(&self, dir: impl AsRef<Path>) -> Result<Vec<LoadedRegion>> {
        let config = Config { cluster: self.clone(), ..Config::new(dir.as_ref()) };
        Threads::start(config.threads)?.run(import(config)).await
    }

    /// Enters a cluster in an etcd that has lost it, from what its bucket holds. No node may be
    /// running. Namespace subscriptions keep their progress, but hold new topics only once a
    /// consumer has joined them again.
    pub async fn rebuild(&self) -> Result<Vec<LoadedRegion>> {
        let config = Config { cluster: self.clone(), ..Config::new("") };
        Threads::start(config.threads)?.run(rebuild(config)).await
    }
}

async fn import(config: Config) -> Result<Vec<LoadedRegion>> {
    let data_dir = DataDir::open_existing(Arc::clone(&config.disk), &config.data_dir)
        .map_err(|cause| Error::new(ErrorKind::Startup, cause.to_string()))?;
    let mut default = Source::open(&config, data_dir.region_path(RegionName::default().as_str()))?;
    let loading = Loading::for_import(&config.cluster).await?;
    loading.enter_groups(&default.stored.groups).await?;

    let mut others = std::mem::take(&mut default.stored.regions);
    others.retain(|_, record| record.complete);
    let spread: Vec<_> =
        auto_regions(config.cluster.regions).filter(|r| !others.contains_key(r)).collect();
    let mut loaded =
        default.copy(&loading, &spread, |topic| auto_region(topic, spread.iter())).await?;
    for (name, record) in others {
        let path = record.dir.unwrap_or_else(|| data_dir.region_path(name.as_str()));
        let source = Source::open(&config, path)?;
        loaded.extend(source.copy(&loading, std::slice::from_ref(&name), |_| name.clone()).await?);
    }
    loading.finish().await.map(|()| loaded)
}

/// A single server's region.
struct Source {
    wal: Arc<Wal>,
    records: StateRecords,
    stored: StoredRegion,
}

impl Source {
    fn open(config: &Config, path: PathBuf) -> Result<Self> {
        let open = || Wal::open(Arc::clone(&config.disk), &path, config.wal_options());
        let (wal, records) = tokio::task::block_in_place(open)?;
        Ok(Self { wal, stored: StoredRegion::decode(&records)?, records })
    }

    /// Makes each of `regions`, with the topics that `choose` gives it.
    async fn copy(
        self,
        loading: &Loading,
        regions: &[RegionName],
        choose: impl Fn(&TopicName) -> RegionName,
    ) -> Result<Vec<LoadedRegion>> {
        let mut dealt = HashMap::<_, Vec<_>>::new();
        for topic in &self.stored.topics {
            dealt.entry(choose(&topic.record.name)).or_default().push(topic);
        }
        let mut loaded = Vec::new();
        for region in regions {
            let topics = dealt.remove(region).unwrap_or_default();
            let segments: Vec<_> = topics.iter().flat_map(|topic| logs_of(topic)).collect();
            let state = topics.iter().flat_map(|topic| self.state_of(topic, region)).collect();
            loading.copy_region(region, &*self.wal, &segments, state).await?;
            let names: Vec<_> = topics.iter().map(|topic| topic.record.name.clone()).collect();
            loading.enter_topics(region, &names).await?;
            tracing::info!(%region, topics = names.len(), "loaded a region");
            loaded.push(LoadedRegion { region: region.to_string(), topics: names.len() });
        }
        self.wal.close().await?;
        Ok(loaded)
    }

    /// A topic's records as they are, but for its region.
    fn state_of(&self, topic: &StoredTopic, region: &RegionName) -> StateRecords {
        let mut record = topic.record.clone();
        record.attributes.region = region.clone();
        let (prefix, settings) = (Key::topic(topic.id), Key::settings(topic.id).with(&record));
        let first = self.records.partition_point(|(key, _)| key[..] < *prefix.as_bytes());
        let own =
            self.records[first..].iter().take_while(|(key, _)| key.starts_with(prefix.as_bytes()));
        own.map(|stored| if stored.0 == settings.0 { &settings } else { stored }).cloned().collect()
    }
}

fn logs_of(topic: &StoredTopic) -> impl Iterator<Item = SegmentKey> {
    let segments = topic.layout.segments.iter();
    let segments = segments.map(|segment| SegmentKey { topic: topic.id, segment: segment.id });
    segments.chain(topic.dead_letter_logs.values().map(|record| record.key()))
}

async fn rebuild(config: Config) -> Result<Vec<LoadedRegion>> {
    let (loading, found) = Loading::for_rebuild(&config.cluster).await?;
    let mut regions = BTreeMap::<RegionName, (Found, Vec<TopicName>)>::new();
    for region in found {
        let state = loading.read_state(&region, config.bucket_options()).await?;
        let topics: Vec<_> =
            StoredRegion::decode(&state)?.topics.into_iter().map(|t| t.record.name).collect();
        // A node that died while it made a region can have left an empty twin.
        match regions.get(&region.name) {
            Some(_) if topics.is_empty() => {}
            Some((_, theirs)) if !theirs.is_empty() => {
                let name = region.name;
                return Err(Error::new(
                    ErrorKind::Damaged,
                    format!("the bucket has two regions named {name} with topics; move one away"),
                ));
            }
            _ => drop(regions.insert(region.name.clone(), (region, topics))),
        }
    }
    let mut loaded = Vec::new();
    for (name, (region, topics)) in regions {
        loading.enter_region(&region).await?;
        loading.enter_topics(&name, &topics).await?;
        loaded.push(LoadedRegion { region: name.to_string(), topics: topics.len() });
    }
    loading.finish().await.map(|()| loaded)
}
