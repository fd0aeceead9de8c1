//! What health checks and metrics read besides a survey.

use std::collections::BTreeMap;

use super::Service;
use crate::actors::directory::LiveStores;
use crate::actors::meters::Meters;
use crate::actors::request::ask;
use crate::model::error::Result;
use crate::model::info::NodeInfo;
use crate::storage::Usage;

/// A node's view of its cluster, as last heard.
pub struct Standing {
    pub own: NodeInfo,
    /// In order of name. It lacks this one if its lease has ended.
    pub nodes: Vec<NodeInfo>,
    pub unserved_regions: usize,
    pub has_lease: bool,
    pub is_handing_over: bool,
}

impl Service {
    pub fn meters(&self) -> &Meters {
        &self.env.meters
    }

    /// By region, for those that serve.
    pub async fn usage(&self) -> Result<BTreeMap<String, Usage>> {
        let stores = ask(&self.directory, LiveStores).await?;
        Ok(stores.into_iter().map(|(region, store)| (region, store.usage())).collect())
    }

    /// `None` on a single server.
    pub fn standing(&self) -> Option<Standing> {
        cfg_select! {
            feature = "cluster" => self.cluster().map(|cluster| Standing {
                own: cluster.own().clone(),
                nodes: cluster.nodes_last_heard(),
                unserved_regions: cluster.unserved_regions(),
                has_lease: cluster.has_lease(),
                is_handing_over: cluster.is_handing_over(),
            }),
            _ => None,
        }
    }
}
