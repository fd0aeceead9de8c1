//! Filling a cluster that no node runs yet: from a single server's data, or from its own bucket.

use super::ClusterConfig;
use super::etcd::{Edit, Guard, Keys, MAX_CHANGES, decode, encode};
use super::footing::{Footing, startup};
use super::records::{self, CLUSTER, ClusterRecord, Load, PlacementRecord, RegionRecord, VERSION};
use crate::model::error::Result;
use crate::model::ids::random_id;
use crate::model::names::{RegionName, TopicName};
use crate::model::namespaces::Groups;
use crate::storage::{BucketOptions, SegmentKey, StateRecords, Store};

/// No node starts until [`Self::finish`], and a run that was cut short can be repeated.
pub struct Loading {
    footing: Footing,
    identity: ClusterRecord,
}

/// A region that was found in the bucket.
pub struct Found {
    pub name: RegionName,
    record: RegionRecord,
}

impl Loading {
    pub async fn for_import(config: &ClusterConfig) -> Result<Self> {
        let footing = Footing::reach(config).await?;
        match footing.identity.map(|identity| identity.loading) {
            None => footing.check_bucket_is_unused()?,
            Some(Some(Load::Import(_))) => {}
            Some(_) => {
                return Err(startup(
                    "this cluster has been started before; import into a new one, with an \
                     etcd-prefix and a bucket prefix of its own",
                ));
            }
        }
        let id = footing.bucket.claim(random_id()).await.map_err(startup)?;
        let this = Self::begin(footing, id, Load::Import(random_id())).await?;
        let Footing { etcd, bucket, .. } = &this.footing;
        for entry in etcd.read(Keys::Under(records::REGIONS)).await?.0 {
            let name = RegionName::parse(&etcd.key(&entry)[records::REGIONS.len()..])?;
            bucket.destroy(&decode::<RegionRecord>(&entry)?.path(&name)).await?;
        }
        this.clear().await.map(|()| this)
    }

    pub async fn for_rebuild(config: &ClusterConfig) -> Result<(Self, Vec<Found>)> {
        let footing = Footing::reach(config).await?;
        if footing.identity.is_some_and(|known| !matches!(known.loading, Some(Load::Rebuild(_)))) {
            return Err(startup("etcd still has this cluster, so there is nothing to rebuild"));
        }
        let id = footing.bucket.cluster_id().await.map_err(startup)?;
        let id = id.ok_or_else(|| startup("the bucket holds no cluster; check bucket"))?;
        let paths = footing.regions.iter().filter_map(|path| RegionRecord::from_path(path));
        let found = paths.map(|(name, record)| Found { name, record }).collect();
        let this = Self::begin(footing, id, Load::Rebuild(random_id())).await?;
        this.clear().await.map(|()| (this, found))
    }

    /// Makes a region of these segments of `source`, and these state records.
    pub async fn copy_region(
        &self,
        name: &RegionName,
        source: &dyn Store,
        segments: &[SegmentKey],
        state: StateRecords,
    ) -> Result<()> {
        // First, so that the next run finds what this one leaves.
        let found = Found { name: name.clone(), record: RegionRecord::new() };
        self.enter_region(&found).await?;
        Ok(self.footing.bucket.load(&found.record.path(name), source, segments, state).await?)
    }

    pub async fn read_state(&self, found: &Found, options: BucketOptions) -> Result<StateRecords> {
        let (store, state) =
            self.footing.bucket.open(&found.record.path(&found.name), options).await?;
        store.close().await?;
        Ok(state)
    }

    pub async fn enter_region(&self, Found { name, record }: &Found) -> Result<()> {
        self.write([Edit::Put(records::region(name), encode(record))]).await
    }

    pub async fn enter_topics(&self, region: &RegionName, topics: &[TopicName]) -> Result<()> {
        let placement = encode(&PlacementRecord { region: region.clone() });
        let edits: Vec<_> =
            topics.iter().map(|t| Edit::Put(records::topic(t), placement.clone())).collect();
        self.write(edits).await
    }

    pub async fn enter_groups(&self, groups: &Groups) -> Result<()> {
        // One at a time, since a group's filters can be large.
        for (name, record) in groups {
            self.write([Edit::Put(records::group(name), encode(record))]).await?;
        }
        Ok(())
    }

    pub async fn finish(self) -> Result<()> {
        let ready = ClusterRecord { loading: None, ..self.identity };
        self.write([Edit::Put(CLUSTER.into(), encode(&ready))]).await
    }

    async fn begin(footing: Footing, id: u64, load: Load) -> Result<Self> {
        let identity = ClusterRecord { version: VERSION, id, loading: Some(load) };
        let unchanged = match &footing.identity {
            Some(earlier) => Guard::Value(CLUSTER, encode(earlier)),
            None => Guard::Revision(CLUSTER, 0),
        };
        // If it fails, so does the first write.
        footing.etcd.edit(&[unchanged], vec![Edit::Put(CLUSTER.into(), encode(&identity))]).await?;
        let this = Self { footing, identity };
        this.write([Edit::Put(CLUSTER.into(), encode(&identity))]).await.map(|()| this)
    }

    async fn clear(&self) -> Result<()> {
        let sections = [records::REGIONS, records::TOPICS, records::GROUPS];
        self.write(sections.map(|section| Edit::DeleteUnder(section.into()))).await
    }

    async fn write(&self, edits: impl IntoIterator<Item = Edit>) -> Result<()> {
        let (mut edits, ours) = (edits.into_iter().peekable(), encode(&self.identity));
        while edits.peek().is_some() {
            let (guard, part) =
                (Guard::Value(CLUSTER, ours.clone()), edits.by_ref().take(MAX_CHANGES).collect());
            if !self.footing.etcd.edit(&[guard], part).await? {
                return Err(startup(
                    "a node, or another import or rebuild, has taken the cluster over",
                ));
            }
        }
        Ok(())
    }
}
