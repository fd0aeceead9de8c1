//! What the server tells about topics, subscriptions and regions. Field names are stable.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ids::SegmentId;
use super::ranges::HashRanges;
use super::retry::RetryRules;

/// Names and values that users attach to a topic. As a filter, every pair must match.
pub type Properties = BTreeMap<String, String>;

/// A topic's settings and contents.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct TopicInfo {
    /// Its full name.
    pub name: String,
    /// In a cluster, the name of the node that serves it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// Rises at each change of its layout.
    pub epoch: u64,
    /// Every attribute that applies to it, defaults included.
    pub attributes: BTreeMap<String, String>,
    /// Its properties.
    #[cfg_attr(feature = "http", schema(value_type = BTreeMap<String, String>))]
    pub properties: Properties,
    /// How many messages are stored.
    pub messages: u64,
    /// The size of its stored batches.
    pub stored_bytes: u64,
    /// What keeps its oldest data from being deleted; empty if nothing does.
    pub oldest_kept_by: Vec<Keeper>,
    /// Its segments, ancestors first.
    pub segments: Vec<SegmentInfo>,
}

/// A reason why data is still stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Keeper {
    /// The topic's mode is `full`.
    FullMode,
    /// The data is inside `retention.ms` and `retention.bytes`.
    ReplayWindow,
    /// A subscription has not acknowledged it.
    Subscription {
        /// The subscription's name.
        name: String,
        /// The subscription's state.
        state: SubscriptionState,
    },
}

/// One segment of a topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SegmentInfo {
    /// Its id within the topic.
    #[cfg_attr(feature = "http", schema(value_type = u32))]
    pub id: SegmentId,
    /// Whether it takes new messages.
    pub state: SegmentState,
    /// The high 16 bits of its key hashes, both ends included.
    #[cfg_attr(feature = "http", schema(value_type = Vec<u16>))]
    pub range: (u16, u16),
    /// The segments that were sealed to create it.
    #[cfg_attr(feature = "http", schema(value_type = Vec<u32>))]
    pub parents: Vec<SegmentId>,
    /// How many messages it stores.
    pub messages: u64,
    /// The size of its stored batches.
    pub stored_bytes: u64,
}

/// Whether a segment takes new messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum SegmentState {
    /// It does.
    Active,
    /// A split or merge ended it.
    Sealed,
}

/// A subscription's progress and members.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SubscriptionInfo {
    /// Its name.
    pub name: String,
    /// How it hands out messages.
    pub kind: SubscriptionKind,
    /// Whether it is subscribed.
    pub state: SubscriptionState,
    /// Whether delivery is paused.
    pub paused: bool,
    /// Stored messages that are not acknowledged.
    pub backlog: u64,
    /// False if members of one segment are so far apart that part of `backlog` is estimated.
    pub backlog_exact: bool,
    /// The size of the stored batches that its hold keeps.
    pub held_bytes: u64,
    /// How long ago the oldest message in the backlog was stored.
    pub oldest_unacked_age_ms: Option<u64>,
    /// Its members, by name.
    pub members: Vec<MemberInfo>,
    /// `None` on a stream subscription.
    pub work: Option<WorkInfo>,
}

/// The state of a queue or keyed subscription's messages. Delayed and waiting ones are counted as
/// members come to them, and afresh after a restart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct WorkInfo {
    /// How it retries.
    pub retry: RetryRules,
    /// Messages that members have, in their buffers or their applications.
    pub in_flight: u64,
    /// Messages in backoff.
    pub retrying: u64,
    /// How long until the first backoff ends.
    pub next_retry_ms: Option<u64>,
    /// Messages that are not due yet.
    pub delayed: u64,
    /// Messages that wait for an earlier one of their key.
    pub waiting_behind_keys: u64,
    /// Keys that wait until their dead letters are redriven or purged.
    pub parked_keys: u64,
    /// Dead letters, which are not part of the backlog.
    pub dead_letters: u64,
    /// The limit at which delivery is paused, if any.
    pub at_limit: Option<WorkLimit>,
}

/// A limit of a queue or keyed subscription. Delivery resumes by itself below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WorkLimit {
    /// 200,000 messages in flight.
    InFlight,
    /// 100,000 messages in backoff and parked keys together.
    Retrying,
    /// 16 million unacknowledged messages behind the newest that was read.
    Unacked,
    /// 4 million different delivery times.
    Delayed,
}

/// How a subscription hands out messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SubscriptionKind {
    /// In key order, with cumulative acknowledgement.
    #[default]
    Stream,
    /// To any member and in no order, with an acknowledgement for each.
    Queue,
    /// Like a queue, but each key's messages go in order to one member at a time.
    Keyed,
}

impl std::fmt::Display for SubscriptionKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Stream => "stream",
            Self::Queue => "queue",
            Self::Keyed => "keyed",
        })
    }
}

/// Whether a subscription is subscribed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum SubscriptionState {
    /// It is, with or without members.
    Active,
    /// Its last member unsubscribed, and the topic retains its progress.
    Detached,
    /// Its stored state could not be recovered, so it keeps all data until it is deleted.
    Guarded,
}

/// One member of a subscription.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct MemberInfo {
    /// Its name.
    pub name: String,
    /// False during its grace period.
    pub connected: bool,
    /// Its share of each segment that is active or has a backlog.
    pub assignment: Vec<SegmentShare>,
    /// Keys that it is losing, which wait for its acknowledgements.
    #[cfg_attr(feature = "http", schema(value_type = Vec<Vec<u32>>))]
    pub handing_over: HashRanges,
    /// Whether it is sent nothing more until it acknowledges.
    pub at_unacked_limit: bool,
    /// How many messages it has, if it is connected to a queue or keyed subscription.
    pub in_flight: Option<u64>,
}

/// The part of a segment that a member reads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SegmentShare {
    /// The segment.
    #[cfg_attr(feature = "http", schema(value_type = u32))]
    pub segment: SegmentId,
    /// Whether the member reads all of it.
    pub whole: bool,
    /// The 32-bit key hashes that the member reads.
    #[cfg_attr(feature = "http", schema(value_type = Vec<Vec<u32>>))]
    pub hashes: HashRanges,
}

/// A region and its health.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RegionInfo {
    /// Its name.
    pub name: String,
    /// The directory on the server that holds its files, or its place in a cluster's bucket.
    pub dir: String,
    /// In a cluster, the name of the node that serves it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// How many topics it has.
    pub topics: u64,
    /// Why it cannot serve; `None` while it is healthy.
    pub fault: Option<String>,
    /// Whether its disk is so full that publishes are refused.
    pub disk_full: bool,
}

/// A node of a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct NodeInfo {
    /// The host and port of `url`.
    pub name: String,
    /// Where native clients reach it.
    pub url: String,
    /// Where Pulsar clients reach it.
    pub pulsar_url: Option<String>,
    /// Where its API and console are.
    pub http_url: Option<String>,
    /// Why it gives its regions to the others; `None` while it is healthy.
    pub fault: Option<String>,
}

/// Notice that messages were deleted before they could be read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Gap {
    /// The topic's full name.
    pub topic: String,
    /// How many are gone. Members that divide a segment each hear of the whole segment's loss.
    pub messages: u64,
    /// Why they were deleted.
    pub cause: GapCause,
}

/// Why messages were deleted unread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum GapCause {
    /// The subscription passed `backlog.max.bytes` on a topic with `backlog.policy=drop-oldest`.
    DropOldest,
    /// A reader holds nothing, and retention or a trim overtook it.
    Retention,
    /// Their file was damaged, and a repair gave them up.
    Damage,
}

impl GapCause {
    /// The server tells only of damage; the kind of consumer says what else it can be.
    pub(crate) fn unless_damaged(self, damaged: bool) -> Self {
        if damaged { Self::Damage } else { self }
    }
}
