//! Figures about topics, for metrics and the console.

// A client alone only needs to know them when it sees them.
#![cfg_attr(not(feature = "server"), allow(dead_code))]

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::error::{Error, Result};
use super::info::{SubscriptionInfo, SubscriptionKind, SubscriptionState};
use super::names::TopicName;

const MAX_COUNT: usize = 1000;

/// Which topics an [`Overview`] lists.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::IntoParams))]
#[serde(deny_unknown_fields)]
pub struct Selection {
    /// Lists only topics whose full name contains this, in any case.
    #[serde(default)]
    pub search: String,
    #[serde(default)]
    #[cfg_attr(feature = "http", param(inline))]
    pub order: Order,
    /// The most topics to list: 50 by default, and at most 1,000.
    count: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Order {
    #[default]
    Backlog,
    Recent,
    Stored,
    Name,
}

/// One server's totals, and its first topics.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overview {
    pub time_ms: u64,
    pub topics: usize,
    pub subscriptions: usize,
    pub flow: Flow,
    pub complete: bool,
    pub matching: usize,
    /// Each with its weight in the order, by which several nodes' are merged.
    pub top: Vec<(u64, TopicFigures)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
pub struct TopicStats {
    pub time_ms: u64,
    #[serde(flatten)]
    pub topic: TopicFigures,
    /// The 200 subscriptions that hold the most.
    pub holds: Vec<SubscriptionFigures>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
pub struct TopicFigures {
    #[cfg_attr(feature = "http", schema(value_type = String))]
    pub name: TopicName,
    /// Active segments.
    pub segments: usize,
    pub subscriptions: usize,
    #[serde(flatten)]
    pub flow: Flow,
    pub oldest_unacked_age_ms: Option<u64>,
    #[serde(skip)]
    pub last_publish_ms: u64,
    #[serde(skip)]
    pub holds: Vec<SubscriptionFigures>,
}

/// What adds up over topics.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
pub struct Flow {
    /// Messages since the topic's region started.
    pub published: u64,
    pub published_bytes: u64,
    /// Messages sent to members since then, redeliveries included.
    pub delivered: u64,
    pub stored_bytes: u64,
    /// Added up over subscriptions.
    pub backlog: u64,
    pub dead_letters: u64,
    /// Connected members.
    pub members: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
pub struct SubscriptionFigures {
    pub name: String,
    pub kind: SubscriptionKind,
    pub state: SubscriptionState,
    pub paused: bool,
    /// Connected members.
    pub members: u64,
    /// Estimated where members that divide a segment are apart.
    pub backlog: u64,
    pub held_bytes: u64,
    pub oldest_unacked_age_ms: Option<u64>,
    pub in_flight: u64,
    pub retrying: u64,
    pub dead_letters: u64,
}

impl From<SubscriptionInfo> for SubscriptionFigures {
    fn from(info: SubscriptionInfo) -> Self {
        let work = info.work.map(|work| (work.in_flight, work.retrying, work.dead_letters));
        let (in_flight, retrying, dead_letters) = work.unwrap_or_default();
        Self {
            name: info.name,
            kind: info.kind,
            state: info.state,
            paused: info.paused,
            members: info.members.iter().filter(|member| member.connected).count() as u64,
            backlog: info.backlog,
            held_bytes: info.held_bytes,
            oldest_unacked_age_ms: info.oldest_unacked_age_ms,
            in_flight,
            retrying,
            dead_letters,
        }
    }
}

impl<'a> std::iter::Sum<&'a Self> for Flow {
    fn sum<I: Iterator<Item = &'a Self>>(flows: I) -> Self {
        flows.fold(Self::default(), |sum, flow| Self {
            published: sum.published + flow.published,
            published_bytes: sum.published_bytes + flow.published_bytes,
            delivered: sum.delivered + flow.delivered,
            stored_bytes: sum.stored_bytes + flow.stored_bytes,
            backlog: sum.backlog + flow.backlog,
            dead_letters: sum.dead_letters + flow.dead_letters,
            members: sum.members + flow.members,
        })
    }
}

impl Selection {
    pub fn count(&self) -> Result<usize> {
        let count = Some(self.count.unwrap_or(50)).filter(|count| *count <= MAX_COUNT);
        count.ok_or_else(|| Error::invalid(format!("count must be at most {MAX_COUNT}")))
    }
}

impl Order {
    pub fn weigh(self, topic: &TopicFigures) -> u64 {
        match self {
            Self::Backlog => topic.flow.backlog,
            Self::Recent => topic.last_publish_ms,
            Self::Stored => topic.flow.stored_bytes,
            Self::Name => 0,
        }
    }
}

/// The `count` topics of most weight, and of equal weight by name.
pub fn heaviest(topics: Vec<(u64, &TopicFigures)>, count: usize) -> Vec<(u64, &TopicFigures)> {
    first(topics, count, |&(weight, topic)| (Reverse(weight), &topic.name))
}

/// The first `count` items in the order of `key`, without sorting the rest.
pub fn first<T, K: Ord>(mut items: Vec<T>, count: usize, key: impl Fn(&T) -> K) -> Vec<T> {
    if count < items.len() {
        items.select_nth_unstable_by_key(count, &key);
        items.truncate(count);
    }
    items.sort_unstable_by_key(key);
    items
}
