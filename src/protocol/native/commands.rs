//! The commands of both directions. Each is a map of one entry: its name, then its named fields.
//! Names arrive as plain text, so that a bad one fails its request and not the connection.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::BATCH_COST;
use super::admin::{AdminAnswer, AdminRequest};
use crate::model::error::{Error, NodeUrl};
use crate::model::ids::{Generation, Mark, ProducerId, SegmentId, Span, TopicId};
use crate::model::info::{Properties, SubscriptionKind};
use crate::model::layout::Layout;
use crate::model::names::Label;
use crate::model::position::{Checkpoint, Position};
use crate::model::ranges::HashRanges;
use crate::model::settlement::{Repeat, Settlement, Terms, Ticket, Tickets};
use crate::protocol::token::Token;

/// Chosen by the client, and echoed in the one answer to its request.
pub type RequestId = u64;
/// A producer's or consumer's number on its connection, chosen by the client.
pub type HandleId = u64;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientCommand {
    Hello {
        min_version: u32,
        max_version: u32,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        token: Option<Token>,
    },
    /// Replaces the connection's token with one that grants no less.
    Authenticate {
        request_id: RequestId,
        token: Token,
    },
    Ping {},
    /// Gives back any loan, and asks for one of `bytes`.
    Borrow {
        bytes: usize,
    },
    Repay {},
    OpenProducer {
        request_id: RequestId,
        producer_id: HandleId,
        topic: String,
        /// Set on a reconnect, which never creates a topic or moves to its successor.
        topic_id: Option<TopicId>,
    },
    /// The frame's body is the batch.
    Publish {
        request_id: RequestId,
        producer_id: HandleId,
        segment: SegmentId,
        /// The producer's name, and the serial below which this batch completes its messages in
        /// the segment's hashes.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        serials: Option<(Label, u64)>,
    },
    CloseProducer {
        request_id: RequestId,
        producer_id: HandleId,
        /// Batch numberings that can never be sent again, which the server may forget.
        #[serde(default)]
        finished: Vec<(SegmentId, ProducerId)>,
    },
    Subscribe(Box<Subscribe>),
    Flow {
        consumer_id: HandleId,
        bytes: u32,
        /// On a queue or keyed subscription: how many more messages it wants, or fewer.
        #[serde(default)]
        messages: i32,
    },
    Settle {
        request_id: RequestId,
        generation: Generation,
        settlement: Box<Settlement>,
    },
    Ack {
        request_id: RequestId,
        consumer_id: HandleId,
        positions: Vec<AckPosition>,
    },
    /// Acknowledges these messages alone, for an exclusive member that was sent `sent`.
    AckEach {
        request_id: RequestId,
        sent: AckPosition,
        spans: Vec<Span>,
    },
    Release {
        consumer_id: HandleId,
        generation: Generation,
        handover: u64,
        received: Mark,
        held: Option<Vec<u32>>,
    },
    Seek {
        request_id: RequestId,
        consumer_id: HandleId,
        to: Position,
    },
    Unsubscribe {
        request_id: RequestId,
        consumer_id: HandleId,
        scope: Scope,
        /// For a namespace consumer that is on other nodes too: the namespace's subscription
        /// stays, and the answer is [`Answer::Left`].
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        keeps_group: bool,
    },
    Fetch {
        request_id: RequestId,
        fetch: Box<Fetch>,
    },
    DeadLetters {
        request_id: RequestId,
        topic: String,
        subscription: String,
        /// The number of the first one wanted.
        from: u64,
    },
    Admin {
        request_id: RequestId,
        request: Box<AdminRequest>,
    },
    /// Asks for a backup's next part. With `start`, it first takes the snapshot.
    Backup {
        request_id: RequestId,
        backup_id: HandleId,
        #[serde(default)]
        start: bool,
    },
}

impl ClientCommand {
    /// `None` for a command that gets no answer of its own.
    #[cfg(feature = "server")]
    pub fn request_id(&self) -> Option<RequestId> {
        match self {
            Self::Authenticate { request_id, .. }
            | Self::OpenProducer { request_id, .. }
            | Self::Publish { request_id, .. }
            | Self::CloseProducer { request_id, .. }
            | Self::Settle { request_id, .. }
            | Self::Ack { request_id, .. }
            | Self::AckEach { request_id, .. }
            | Self::DeadLetters { request_id, .. }
            | Self::Seek { request_id, .. }
            | Self::Unsubscribe { request_id, .. }
            | Self::Fetch { request_id, .. }
            | Self::Backup { request_id, .. }
            | Self::Admin { request_id, .. } => Some(*request_id),
            Self::Subscribe(subscribe) => Some(subscribe.request_id),
            Self::Hello { .. }
            | Self::Ping {}
            | Self::Borrow { .. }
            | Self::Repay {}
            | Self::Flow { .. }
            | Self::Release { .. } => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subscribe {
    pub request_id: RequestId,
    pub consumer_id: HandleId,
    pub source: Source,
    pub subscription: String,
    #[serde(default)]
    pub kind: SubscriptionKind,
    pub member: String,
    #[serde(default)]
    pub generated_name: bool,
    pub instance: u64,
    #[serde(default)]
    pub reconnect: bool,
    #[serde(default)]
    pub start: Position,
    pub credit: u32,
    #[serde(default)]
    pub terms: Terms,
}

/// What a consumer reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Topic(String),
    Namespace {
        name: String,
        #[serde(default)]
        filter: Properties,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct AckPosition {
    pub generation: Generation,
    pub through: Mark,
}

/// How much ends when a member leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Only the handle. The member keeps its share, as after a lost connection.
    Handle,
    Member,
    /// Also the subscription, if this was its last member.
    Subscription,
}

/// A reader's request for what follows its checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fetch {
    pub from: Checkpoint,
    /// Where to stop. Without it, the server waits a while for new messages.
    pub until: Option<Checkpoint>,
    /// Whether batches come in the order in which they were stored, across segments.
    #[serde(default)]
    pub in_order: bool,
    /// Reads this segment alone, whatever is unread before it.
    #[serde(default)]
    pub segment: Option<SegmentId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServerCommand {
    Welcome(Welcome),
    Pong {},
    /// The cluster's nodes have changed.
    Nodes(Nodes),
    /// The last command on a connection that the server closes.
    Goodbye {
        error: Error,
    },
    Lend {
        bytes: usize,
    },
    Recall {},
    Success {
        request_id: RequestId,
        answer: Option<Box<Answer>>,
    },
    Error {
        request_id: RequestId,
        error: Error,
    },
    Stored {
        request_id: RequestId,
        /// Of the first message. Absent for a duplicate whose place is no longer remembered.
        offset: Option<u64>,
        /// The batch's place among the topic's. Absent for any duplicate.
        order: Option<u64>,
    },
    Layout {
        producer_id: HandleId,
        layout: Arc<Layout>,
    },
    Consumer {
        consumer_id: HandleId,
        generation: Generation,
        event: ConsumerEvent,
    },
    /// The server forgot the producer or consumer. After a transient error, open it again.
    Closed {
        handle_id: HandleId,
        error: Error,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Welcome {
    pub version: u32,
    pub max_message_size: usize,
    /// The publish credit that a connection always has.
    pub window: usize,
    pub max_loan: usize,
    pub keep_alive_ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Box<ClusterWelcome>>,
}

/// What a node of a cluster adds to its welcome.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterWelcome {
    pub own: NodeUrl,
    pub nodes: Nodes,
    /// How often to ping, so as to notice a dead node by the time that others take its place.
    pub pulse_ms: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nodes {
    /// Of two nodes' lists, the one with the higher number is the later.
    pub revision: i64,
    pub urls: Vec<NodeUrl>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Producer {
        topic_id: TopicId,
        layout: Arc<Layout>,
    },
    Fetched(Fetched),
    /// The tickets that the member no longer had.
    Settled {
        stale: Tickets,
    },
    /// The frame's body holds the batches, one for each dead letter. Empty past the last.
    DeadLetters {
        batches: Vec<BatchHeader>,
    },
    /// Whether the subscription has ended on all of this node's topics.
    Left {
        ended: bool,
    },
    Admin(AdminAnswer),
    BackupPart(BackupPart),
}

/// The frame's body holds the file's next bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackupPart {
    /// Relative to the data directory.
    pub file: String,
    pub bytes_left: u64,
}

/// The frame's body holds the batches.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fetched {
    /// The reader's place after `missed` and before the batches.
    pub from: Checkpoint,
    pub missed: u64,
    /// Whether damage destroyed them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub damaged: bool,
    pub segment: SegmentId,
    pub batches: Vec<BatchHeader>,
    /// Whether `until` is reached, with nothing in this answer.
    pub finished: bool,
}

/// What happens to one of a consumer's registrations.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConsumerEvent {
    Attached {
        topic: String,
        share: HashRanges,
    },
    Assigned {
        share: HashRanges,
    },
    /// The frame's body holds the batches.
    Deliver {
        delivery: u64,
        segment: SegmentId,
        #[serde(default, skip_serializing_if = "is_zero")]
        missed: u64,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        damaged: bool,
        batches: Vec<BatchHeader>,
    },
    /// The frame's body holds the batches.
    Offer(OfferHeader),
    /// The member no longer has these tickets.
    Withdrawn {
        tickets: Tickets,
    },
    Revoke {
        handover: u64,
        hashes: HashRanges,
    },
    Rewound {},
    Detached {},
}

/// Messages for a member of a queue or keyed subscription.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OfferHeader {
    /// The first message's, and one past the last's.
    pub tickets: (Ticket, Ticket),
    /// What it takes from the consumer's credit.
    pub cost: usize,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub missed: u64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub damaged: bool,
    /// One for each batch.
    pub segments: Vec<SegmentId>,
    pub batches: Vec<BatchHeader>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repeats: Vec<Repeat>,
}

/// Describes one batch in a frame's body.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BatchHeader {
    /// Of the stored batch's first message.
    pub offset: u64,
    /// The stored batch's place among the topic's.
    pub order: u64,
    pub time_ms: u64,
    pub size: usize,
    /// Which of the stored batch's messages are delivered, if not all. A batch in the body that
    /// has exactly this many messages holds only those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub picks: Option<Vec<u32>>,
}

/// Where a batch was stored, as far as the server still knows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placed {
    pub offset: Option<u64>,
    pub order: Option<u64>,
}

/// Batches on their way to a client.
#[cfg(feature = "server")]
#[derive(Debug, Default)]
pub struct Parcel {
    pub headers: Vec<BatchHeader>,
    pub bodies: Vec<bytes::Bytes>,
}

/// What a delivery of these batches takes from its consumer's credit.
pub fn delivery_cost(batches: &[BatchHeader]) -> usize {
    batches.iter().map(|batch| batch.size + BATCH_COST).sum::<usize>().max(BATCH_COST)
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}
