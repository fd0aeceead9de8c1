//! In a cluster, a topic's Pulsar clients belong on its node, which alone knows whose turn it is.

use std::pin::Pin;

use futures_util::FutureExt;

use super::Gateway;
use crate::model::error::{Error, Result};
use crate::model::info::NodeInfo;
use crate::model::names::TopicName;

/// Resolves when a node stops serving a topic, and on a single server never.
pub type Departure = Pin<Box<dyn Future<Output = Error> + Send + Sync>>;

impl Gateway {
    /// Where the topic's clients must connect. `None` on a single server.
    pub(super) async fn url_for(&self, topic: &TopicName) -> Result<Option<String>> {
        if !self.entrance.is_node() {
            return Ok(None);
        }
        let host = self.service.wait().await.host_of(topic).await?;
        host.map(|node| listener_of(&node, topic)).transpose()
    }

    /// Fails unless the topic is here now.
    pub(super) async fn departure(&self, topic: &TopicName) -> Result<Departure> {
        if !self.entrance.is_node() {
            return Ok(Box::pin(std::future::pending()));
        }
        let stopped = self.service.wait().await.layouts(topic.clone()).await?.stopped();
        let error = Error::unavailable(format!("this node has stopped serving {topic}"));
        Ok(Box::pin(stopped.map(|()| error)))
    }

    /// Whether a client that is closed for this only has to look its topic up again.
    pub(super) fn is_departure(&self, error: &Error) -> bool {
        self.entrance.is_node() && error.is_transient()
    }
}

/// The Pulsar URL of the topic's node.
pub fn listener_of(node: &NodeInfo, topic: &TopicName) -> Result<String> {
    node.pulsar_url.clone().ok_or_else(|| {
        Error::invalid(format!(
            "topic {topic} is on the node {}, whose Pulsar listener is off; turn it on with \
             --pulsar-listen on every node",
            node.name
        ))
    })
}
