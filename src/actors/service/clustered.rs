//! Starting as a node of a cluster, and the requests that the cluster answers as a whole.

use std::sync::Arc;

use super::{Ground, Service};
use crate::actors::directory::Directory;
use crate::actors::environment::Environment;
use crate::client::Client;
use crate::cluster::{Cluster, Threads};
use crate::model::error::{Error, Result};
use crate::model::grants::Grants;
use crate::model::info::NodeInfo;
use crate::model::names::{Namespace, RegionName, SubscriptionName, TopicName};
use crate::protocol::native::{AdminAnswer, AdminRequest};

impl Service {
    /// Joins the cluster. Its regions are opened afterwards, and requests wait for them.
    pub async fn join(env: Arc<Environment>, own: NodeInfo, peers: Client) -> Result<Self> {
        let threads = Threads::start(env.config.threads)?;
        let cluster = Cluster::join(env.config.cluster.clone(), own, peers, &threads).await?;
        let directory = Directory::launch_in(&env, &cluster);
        Ok(Self {
            env,
            directory,
            ground: Arc::new(Ground::Cluster { cluster, _threads: threads }),
            survey: Arc::default(),
        })
    }

    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        match &*self.ground {
            Ground::Cluster { cluster, .. } => Some(cluster),
            Ground::Disk { .. } => None,
        }
    }
}

/// `None` for a request that a node answers as a single server does.
pub async fn administer(
    cluster: &Cluster,
    request: &AdminRequest,
    grants: &Grants,
) -> Result<Option<AdminAnswer>> {
    use AdminRequest as R;
    match request {
        R::ListTopics { after } => {
            let after = after.as_deref().map(TopicName::parse).transpose()?;
            let names = cluster.topics(after, grants).await?;
            return Ok(Some(AdminAnswer::Names(names.iter().map(ToString::to_string).collect())));
        }
        R::ListRegions {} => return Ok(Some(AdminAnswer::Regions(cluster.regions()))),
        R::ListNodes {} => return Ok(Some(AdminAnswer::Nodes(cluster.nodes().await))),
        R::CreateRegion { dir: Some(_), .. } => {
            Err(Error::invalid("a cluster's regions are in its bucket, and take no directory"))
        }
        R::CreateRegion { region, .. } => cluster.create_region(RegionName::parse(region)?).await,
        R::DropRegion { region } => cluster.drop_region(RegionName::parse(region)?).await,
        R::DeleteNamespaceSubscription { namespace, subscription } => {
            let group = (Namespace::parse(namespace)?, SubscriptionName::parse(subscription)?);
            cluster.delete_group(group).await
        }
        _ => return Ok(None),
    }
    .map(|()| Some(AdminAnswer::Done {}))
}
