//! Following layouts and namespaces, for a gateway that has checked its caller's grants. Nothing
//! here changes anything.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::Service;
use crate::actors::coordinator::SubscriptionCall;
use crate::actors::directory::Matching;
use crate::actors::request::ask;
use crate::actors::topic::TopicView;
use crate::model::error::{ErrorKind, Result};
use crate::model::ids::SegmentId;
use crate::model::info::{NodeInfo, Properties};
use crate::model::layout::Layout;
use crate::model::names::{Namespace, TopicName};

/// How often a topic is looked for while its region is down.
const RETRY_AFTER: Duration = Duration::from_millis(250);

pub struct Layouts {
    service: Service,
    view: TopicView,
}

impl Layouts {
    pub fn current(&self) -> Arc<Layout> {
        self.view.layout()
    }

    /// Resolves when the topic stops being served here, if only for a moment.
    pub fn stopped(&self) -> impl Future<Output = ()> + use<> {
        let mut routes = self.view.routes.clone();
        async move { while routes.changed().await.is_ok() {} }
    }

    /// Fails once the topic is deleted, or has moved. Safe to cancel.
    pub async fn changed(&mut self) -> Result<()> {
        while self.view.routes.changed().await.is_err() {
            match self.service.view(self.view.store.name.clone()).await {
                Ok(view) if view.store.id != self.view.store.id => {
                    return Err(self.view.store.deleted_error());
                }
                Ok(view) => {
                    self.view = view;
                    self.view.routes.mark_changed();
                }
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    tokio::time::sleep(RETRY_AFTER).await
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Service {
    /// The node that serves the topic or would create it, once it answers. `None` on a single server.
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub async fn host_of(&self, topic: &TopicName) -> Result<Option<NodeInfo>> {
        #[cfg(feature = "cluster")]
        if let Some(cluster) = self.cluster() {
            let wanted =
                match crate::model::attributes::names_region(&self.env.config.topic_defaults) {
                    true => self.env.default_attributes.region.clone(),
                    false => cluster.auto_region(topic),
                };
            return cluster.host_of(topic, &wanted).await.map(Some);
        }
        Ok(None)
    }

    pub async fn layouts(&self, topic: TopicName) -> Result<Layouts> {
        Ok(Layouts { service: self.clone(), view: self.view(topic).await? })
    }

    /// A namespace's topics that match, and a signal for when that may have changed. A node gives
    /// all that the cluster has there, since it does not know their properties.
    pub async fn matching(
        &self,
        namespace: Namespace,
        filter: Properties,
    ) -> Result<(Vec<TopicName>, watch::Receiver<()>)> {
        #[cfg(feature = "cluster")]
        if let Some(cluster) = self.cluster() {
            return Ok(cluster.topics_in(namespace));
        }
        ask(&self.directory, Matching(namespace, filter)).await
    }

    /// The segments in a member's share that are active or unread, and their layout.
    pub async fn open_segments(
        &self,
        topic: &str,
        subscription: &str,
        member: &str,
    ) -> Result<(Arc<Layout>, BTreeSet<SegmentId>)> {
        let view = self.ask_subscription(topic, subscription, SubscriptionCall::Describe).await?;
        let own = view.members.iter().filter(|known| known.name == member);
        let segments = own.flat_map(|own| &own.assignment).map(|share| share.segment).collect();
        Ok((view.layout, segments))
    }
}
