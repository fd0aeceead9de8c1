//! Requests that need no producer or consumer, and their answers.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::model::explanation::Explanation;
use crate::model::figures::{Overview, Selection, TopicStats};
use crate::model::ids::SegmentId;
use crate::model::info::{NodeInfo, Properties, RegionInfo, SubscriptionInfo, TopicInfo};
use crate::model::position::{Checkpoint, Position};

/// The most names in one [`AdminAnswer::Names`]. A full page may have a successor.
pub const NAMES_PER_PAGE: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AdminRequest {
    CreateTopic { topic: String, segments: Option<u32>, settings: TopicSettings },
    EnsureTopic { topic: String },
    UpdateTopic { topic: String, settings: TopicSettings },
    ListTopics { after: Option<String> },
    DescribeTopic { topic: String },
    Split { topic: String, segment: SegmentId },
    Merge { topic: String, segments: (SegmentId, SegmentId) },
    TrimTopic { topic: String },
    DeleteTopic { topic: String },
    Locate { topic: String, position: Position },
    ListNotes { topic: String, prefix: String },
    PutNote { topic: String, name: String, value: Bytes, replaces: Option<Bytes> },
    GetSerials { topic: String, producer: String },
    SetSerials { topic: String, producer: String, until: u64, may_lower: bool },
    GetOldestUnackedSegment { topic: String, subscription: String },
    ListSubscriptions { topic: String, after: Option<String> },
    DescribeSubscription { topic: String, subscription: String },
    ExplainSubscription { topic: String, subscription: String },
    SeekSubscription { topic: String, subscription: String, to: Position },
    PauseSubscription { topic: String, subscription: String, paused: bool },
    DeleteSubscription { topic: String, subscription: String },
    DeleteNamespaceSubscription { namespace: String, subscription: String },
    RedriveDeadLetters { topic: String, subscription: String },
    PurgeDeadLetters { topic: String, subscription: String },
    CreateRegion { region: String, dir: Option<String> },
    ListRegions {},
    DropRegion { region: String },
    ListNodes {},
    Survey(Selection),
    MeasureTopic { topic: String },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AdminAnswer {
    Done {},
    Count(u64),
    Names(Vec<String>),
    Topic(TopicInfo),
    Subscription(SubscriptionInfo),
    Explanation(Explanation),
    Checkpoint(Checkpoint),
    Notes(Vec<(String, Bytes)>),
    Serials(Vec<((u32, u32), u64)>),
    Segment(SegmentId),
    Regions(Vec<RegionInfo>),
    Nodes(Vec<NodeInfo>),
    Overview(Overview),
    TopicStats(TopicStats),
}

/// Attributes and properties to give a topic.
///
/// ```
/// let settings = braidmq::TopicSettings::new()
///     .attribute("retention.ms", 60_000)
///     .property("team", "billing");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicSettings {
    #[serde(default)]
    pub(crate) attributes: Vec<(String, String)>,
    #[serde(default)]
    pub(crate) properties: Properties,
}

impl TopicSettings {
    /// Settings that change nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets an attribute. The server checks its name and value.
    #[must_use]
    pub fn attribute(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.attributes.push((name.into(), value.to_string()));
        self
    }

    /// Sets a property, or removes it if `value` is empty.
    #[must_use]
    pub fn property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.insert(name.into(), value.into());
        self
    }
}
