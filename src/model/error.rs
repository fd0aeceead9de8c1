//! The one error type that crosses the wire and reaches applications.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A result whose error is BraidMQ's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure: a stable [`ErrorKind`] for programs, and a sentence for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
    /// With [`ErrorKind::Moved`]: the URL of the node to ask, if one is known yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    node: Option<NodeUrl>,
}

/// Where a node of a cluster serves the native protocol. It is one word, to keep errors small.
pub(crate) type NodeUrl = Arc<String>;

/// What went wrong. On the wire each kind is its name in snake case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A name, setting or request is not valid. Nothing changed.
    InvalidInput,
    /// A message or frame is over the size limit.
    TooLarge,
    /// A batch is malformed or fails its checksum.
    CorruptBatch,
    /// The peer broke the protocol, and the connection is closed.
    Protocol,
    /// The two sides share no protocol version.
    UnsupportedVersion,
    /// The token is missing, not valid or expired.
    Unauthenticated,
    /// The token does not grant this. Nothing changed.
    Forbidden,
    /// The topic does not exist.
    TopicNotFound,
    /// The subscription does not exist.
    SubscriptionNotFound,
    /// The region does not exist.
    RegionNotFound,
    /// Something of that name exists already.
    AlreadyExists,
    /// A stated limit was reached.
    LimitReached,
    /// The segment was sealed and did not store the batch. Clients route it again.
    Sealed,
    /// The batch is not its producer's next one, and was not stored.
    OutOfSequence,
    /// The acknowledgement came after a reconnect, a seek or the end of its lease. Its messages are delivered again.
    StaleAck,
    /// The job was acknowledged, rejected or given back before. Nothing changed.
    AlreadySettled,
    /// The subscription is of another kind. Nothing changed.
    WrongKind,
    /// An exclusive consumer and another cannot be on one subscription at once.
    InUse,
    /// Another consumer joined under this member's name.
    Replaced,
    /// The disk is nearly full, so publishes are refused.
    DiskFull,
    /// A subscription holds as much as the topic's `backlog.max.bytes`, so publishes are refused.
    BacklogFull,
    /// Stored data is damaged.
    Damaged,
    /// The topic is served by another node, or is on its way to one. Nothing changed, and clients
    /// follow it by themselves.
    Moved,
    /// The server cannot be reached or cannot serve now. A change may or may not have happened.
    Unavailable,
    /// No answer came in time. A change may or may not have happened.
    TimedOut,
    /// The producer, consumer or client is closed.
    Closed,
    /// The broker could not start: its port or data directory cannot be used.
    Startup,
    /// A fault in the server, or a kind that this client does not know.
    #[serde(other)]
    Internal,
}

impl Error {
    /// An error of `kind` whose text names the cause.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into().into(), node: None }
    }

    #[cfg(feature = "cluster")]
    pub(crate) fn moved(message: String, node: Option<NodeUrl>) -> Self {
        Self { node, ..Self::new(ErrorKind::Moved, message) }
    }

    pub(crate) fn node(&self) -> Option<&NodeUrl> {
        self.node.as_ref()
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub(crate) fn protocol(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Protocol, message)
    }

    pub(crate) fn stale_ack() -> Self {
        let message = "a reconnect or a seek came between the message and its acknowledgement";
        Self::new(ErrorKind::StaleAck, message)
    }

    pub(crate) fn stale_job() -> Self {
        let message =
            "the attempt was over already: its lease ran out, or a reconnect or a seek ended it";
        Self::new(ErrorKind::StaleAck, message)
    }

    pub(crate) fn limit(limit: usize, what: &str) -> Self {
        Self::new(ErrorKind::LimitReached, format!("the limit of {limit} {what} is reached"))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same request may succeed later with nothing else changed.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind, ErrorKind::Unavailable | ErrorKind::Moved | ErrorKind::TimedOut)
    }
}
