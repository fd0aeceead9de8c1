//! Why a subscription stands where it does. Field names are stable; the sentences are not.

use serde::{Deserialize, Serialize};

use super::info::SubscriptionState;

/// The answer to "why is this stuck?".
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Explanation {
    /// Never empty. What holds up delivery comes first, and then what refuses publishes.
    pub findings: Vec<Finding>,
    /// The topic's largest holds, largest first, and this subscription's.
    pub holds: Vec<HoldInfo>,
    /// When a limit is reached.
    pub forecast: Forecast,
}

/// One thing that bears on a subscription.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Finding {
    /// What it is, for programs.
    pub cause: Cause,
    /// What it is, in a sentence.
    pub summary: String,
    /// What to do about it, if anything.
    pub next_step: Option<String>,
    /// A shell command for that step.
    pub command: Option<String>,
}

/// The kind of a [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// Its stored state could not be recovered.
    Guarded,
    /// A member came to damaged data.
    Damaged,
    /// Delivery is paused.
    Paused,
    /// No consumer is a member.
    NoMembers,
    /// A disconnected member keeps its share.
    GracePeriod,
    /// Keys that change member wait for their old owner.
    Handover,
    /// Too much is unacknowledged.
    AtLimit,
    /// Keys wait for their dead letters.
    ParkedKeys,
    /// Failed messages wait to be retried.
    Backoff,
    /// Messages wait for running jobs of their keys.
    BusyKeys,
    /// A member has all that it has asked for.
    OutOfCredit,
    /// Messages are not due yet.
    Delayed,
    /// Nothing holds up delivery, yet the backlog is old.
    Unacknowledged,
    /// Nothing holds up delivery.
    Flowing,
    /// There is no backlog.
    CaughtUp,
    /// Some messages have had their last attempt.
    DeadLetters,
    /// A hold has reached the topic's `backlog.max.bytes`.
    BacklogCap,
    /// The region's disk is full.
    DiskFull,
    /// One that this client does not know.
    #[serde(other)]
    Other,
}

/// What one subscription keeps stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct HoldInfo {
    /// The subscription's name.
    pub subscription: String,
    /// The subscription's state.
    pub state: SubscriptionState,
    /// The size of the batches that it keeps.
    pub held_bytes: u64,
}

/// What the last minute's rates lead to, if nothing more is acknowledged or deleted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Forecast {
    /// All of this in a sentence or two.
    pub summary: String,
    /// How fast the topic grows.
    pub bytes_per_second: u64,
    /// Until the largest hold reaches `backlog.max.bytes`; `None` with no cap or no growth.
    pub cap_in_ms: Option<u64>,
    /// How fast its region's log grows, with all its topics.
    pub disk_bytes_per_second: u64,
    /// What publishes may still take of the disk; `None` in a cluster, which has none.
    pub disk_room_bytes: Option<u64>,
    /// Until publishes are refused for lack of room; `None` with no growth or no disk.
    pub disk_in_ms: Option<u64>,
}
