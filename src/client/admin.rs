//! Managing topics, subscriptions and regions.

use std::path::Path;

use super::{BackupProgress, Client, DeadLetters, backup, unexpected_answer};
use crate::model::error::{NodeUrl, Result};
use crate::model::explanation::Explanation;
use crate::model::ids::SegmentId;
use crate::model::info::{NodeInfo, RegionInfo, SubscriptionInfo, TopicInfo};
use crate::model::position::{Checkpoint, Position};
use crate::protocol::native::{
    AdminAnswer, AdminRequest, Answer, ClientCommand, NAMES_PER_PAGE, TopicSettings,
};

/// Manages a broker. Each change is durable when its call returns.
#[derive(Clone, Debug)]
pub struct Admin(Client, Option<NodeUrl>);

impl Admin {
    pub(super) fn new(client: Client) -> Self {
        Self(client, None)
    }

    /// Asks this node of a cluster, and no other.
    #[cfg(any(feature = "http", all(feature = "cluster", feature = "pulsar")))]
    pub(crate) fn at(self, node: &NodeInfo) -> Self {
        Self(self.0, Some(node.url.clone().into()))
    }

    /// Creates a topic with `segments` segments, or the server's default for `None`.
    pub async fn create_topic(
        &self,
        topic: &str,
        segments: impl Into<Option<u32>>,
        settings: TopicSettings,
    ) -> Result<()> {
        let (topic, segments) = (topic.into(), segments.into());
        self.change(AdminRequest::CreateTopic { topic, segments, settings }).await
    }

    /// Changes the attributes and properties that `settings` names, all or none.
    pub async fn update_topic(&self, topic: &str, settings: TopicSettings) -> Result<()> {
        self.change(AdminRequest::UpdateTopic { topic: topic.into(), settings }).await
    }

    /// Every topic's full name, in order.
    pub async fn topics(&self) -> Result<Vec<String>> {
        self.names(|after| AdminRequest::ListTopics { after }).await
    }

    /// A topic's settings and segments.
    pub async fn topic(&self, topic: &str) -> Result<TopicInfo> {
        match self.query(AdminRequest::DescribeTopic { topic: topic.into() }).await? {
            AdminAnswer::Topic(info) => Ok(info),
            _ => Err(unexpected_answer()),
        }
    }

    /// Seals an active segment and gives each half of its range to a new one.
    pub async fn split(&self, topic: &str, segment: SegmentId) -> Result<()> {
        self.change(AdminRequest::Split { topic: topic.into(), segment }).await
    }

    /// Seals two adjacent active segments and gives their ranges to a new one.
    pub async fn merge(&self, topic: &str, first: SegmentId, second: SegmentId) -> Result<()> {
        self.change(AdminRequest::Merge { topic: topic.into(), segments: (first, second) }).await
    }

    /// Deletes the data that no subscription holds, even inside the replay window.
    pub async fn trim_topic(&self, topic: &str) -> Result<()> {
        self.change(AdminRequest::TrimTopic { topic: topic.into() }).await
    }

    /// Deletes a topic with its data and subscriptions. Its producers and consumers get an error.
    pub async fn delete_topic(&self, topic: &str) -> Result<()> {
        self.change(AdminRequest::DeleteTopic { topic: topic.into() }).await
    }

    /// The checkpoint that `position` names now.
    pub async fn locate(&self, topic: &str, position: impl Into<Position>) -> Result<Checkpoint> {
        let request = AdminRequest::Locate { topic: topic.into(), position: position.into() };
        match self.query(request).await? {
            AdminAnswer::Checkpoint(checkpoint) => Ok(checkpoint),
            _ => Err(unexpected_answer()),
        }
    }

    /// The names of a topic's subscriptions, in order.
    pub async fn subscriptions(&self, topic: &str) -> Result<Vec<String>> {
        self.names(|after| AdminRequest::ListSubscriptions { topic: topic.into(), after }).await
    }

    /// A subscription's backlog and members.
    pub async fn subscription(&self, topic: &str, subscription: &str) -> Result<SubscriptionInfo> {
        let (topic, subscription) = (topic.into(), subscription.into());
        match self.query(AdminRequest::DescribeSubscription { topic, subscription }).await? {
            AdminAnswer::Subscription(info) => Ok(info),
            _ => Err(unexpected_answer()),
        }
    }

    /// Why a subscription stands where it does, who holds the topic's data, and for how long there
    /// is room.
    pub async fn explain(&self, topic: &str, subscription: &str) -> Result<Explanation> {
        let (topic, subscription) = (topic.into(), subscription.into());
        match self.query(AdminRequest::ExplainSubscription { topic, subscription }).await? {
            AdminAnswer::Explanation(explanation) => Ok(explanation),
            _ => Err(unexpected_answer()),
        }
    }

    /// Moves a subscription in all its segments at once. Its members drop what they prefetched.
    pub async fn seek(
        &self,
        topic: &str,
        subscription: &str,
        to: impl Into<Position>,
    ) -> Result<()> {
        let (topic, subscription, to) = (topic.into(), subscription.into(), to.into());
        self.change(AdminRequest::SeekSubscription { topic, subscription, to }).await
    }

    /// Stops deliveries until [`Self::resume`]. Members keep what they have, and can acknowledge.
    pub async fn pause(&self, topic: &str, subscription: &str) -> Result<()> {
        self.set_paused(topic, subscription, true).await
    }

    /// Lets a paused subscription deliver again.
    pub async fn resume(&self, topic: &str, subscription: &str) -> Result<()> {
        self.set_paused(topic, subscription, false).await
    }

    /// Deletes a subscription's progress and hold. Its members get an error.
    pub async fn delete_subscription(&self, topic: &str, subscription: &str) -> Result<()> {
        let (topic, subscription) = (topic.into(), subscription.into());
        self.change(AdminRequest::DeleteSubscription { topic, subscription }).await
    }

    /// Deletes a subscription on every topic of a namespace, and stops holding new topics for it.
    pub async fn delete_namespace_subscription(
        &self,
        namespace: &str,
        subscription: &str,
    ) -> Result<()> {
        let (namespace, subscription) = (namespace.into(), subscription.into());
        self.change(AdminRequest::DeleteNamespaceSubscription { namespace, subscription }).await
    }

    /// Creates a region, in the server's data directory or in `dir`, an absolute path on the
    /// server that is empty or missing.
    pub async fn create_region(&self, region: &str, dir: Option<&str>) -> Result<()> {
        let (region, dir) = (region.into(), dir.map(Into::into));
        self.change(AdminRequest::CreateRegion { region, dir }).await
    }

    /// Every region, in order of name.
    pub async fn regions(&self) -> Result<Vec<RegionInfo>> {
        match self.query(AdminRequest::ListRegions {}).await? {
            AdminAnswer::Regions(regions) => Ok(regions),
            _ => Err(unexpected_answer()),
        }
    }

    /// A cluster's nodes, in order of name. A single server has none.
    pub async fn nodes(&self) -> Result<Vec<NodeInfo>> {
        match self.query(AdminRequest::ListNodes {}).await? {
            AdminAnswer::Nodes(nodes) => Ok(nodes),
            _ => Err(unexpected_answer()),
        }
    }

    /// Deletes a region with all its topics.
    pub async fn drop_region(&self, region: &str) -> Result<()> {
        self.change(AdminRequest::DropRegion { region: region.into() }).await
    }

    /// Reads the dead letters of a queue or keyed subscription.
    pub fn dead_letters(&self, topic: &str, subscription: &str) -> DeadLetters {
        DeadLetters::new(self.0.clone(), topic, subscription)
    }

    /// Delivers every dead letter again, in order and to this subscription alone, with fresh
    /// attempts. Parked keys move on behind them. Returns how many there were.
    pub async fn redrive(&self, topic: &str, subscription: &str) -> Result<u64> {
        let (topic, subscription) = (topic.into(), subscription.into());
        self.count(AdminRequest::RedriveDeadLetters { topic, subscription }).await
    }

    /// Deletes every dead letter, and lets parked keys move on. Returns how many there were.
    pub async fn purge_dead_letters(&self, topic: &str, subscription: &str) -> Result<u64> {
        let (topic, subscription) = (topic.into(), subscription.into());
        self.count(AdminRequest::PurgeDeadLetters { topic, subscription }).await
    }

    async fn count(&self, request: AdminRequest) -> Result<u64> {
        match self.request(request, false).await? {
            AdminAnswer::Count(count) => Ok(count),
            _ => Err(unexpected_answer()),
        }
    }

    async fn set_paused(&self, topic: &str, subscription: &str, paused: bool) -> Result<()> {
        let (topic, subscription) = (topic.into(), subscription.into());
        self.change(AdminRequest::PauseSubscription { topic, subscription, paused }).await
    }

    async fn names(&self, page: impl Fn(Option<String>) -> AdminRequest) -> Result<Vec<String>> {
        let mut all: Vec<String> = Vec::new();
        loop {
            let AdminAnswer::Names(names) = self.query(page(all.last().cloned())).await? else {
                return Err(unexpected_answer());
            };
            let is_last = names.len() < NAMES_PER_PAGE;
            all.extend(names);
            if is_last {
                return Ok(all);
            }
        }
    }

    /// Copies all that the broker has confirmed into `dir`, a new or empty directory on this
    /// machine, while the broker goes on serving. A broker can then be started on `dir`.
    ///
    /// `report` is called after each part. A connection runs one backup at a time.
    pub async fn backup(
        &self,
        dir: impl AsRef<Path>,
        report: impl FnMut(BackupProgress),
    ) -> Result<BackupProgress> {
        backup::write(&self.0, dir.as_ref(), report).await
    }

    async fn change(&self, request: AdminRequest) -> Result<()> {
        self.request(request, false).await.map(drop)
    }

    pub(super) async fn query(&self, request: AdminRequest) -> Result<AdminAnswer> {
        self.request(request, true).await
    }

    async fn request(&self, request: AdminRequest, repeatable: bool) -> Result<AdminAnswer> {
        let command =
            move |request_id| ClientCommand::Admin { request_id, request: request.clone().into() };
        match self.0.call_at(self.1.clone(), repeatable, command).await? {
            (Some(Answer::Admin(answer)), _) => Ok(answer),
            _ => Err(unexpected_answer()),
        }
    }
}
