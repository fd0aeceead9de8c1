//! A durable message broker, as one binary or inside your application.
//!
//! ```
//! use braidmq::{Broker, Config, Message};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! let broker = Broker::start(Config::new(dir.path())).await?;
//! let client = broker.client(); // or Client::connect("braid://127.0.0.1:7650").await?
//!
//! let producer = client.producer("orders").await?;
//! producer.send(Message::new("paid").key("customer-7")).await?; // resolves once it is on disk
//!
//! let mut consumer = client.stream_consumer("orders", "billing").await?;
//! let message = consumer.receive().await?;
//! assert_eq!(message.value(), b"paid");
//! consumer.ack_cumulative(&message).await?;
//! consumer.close().await?;
//! broker.shutdown().await?;
//! # Ok(()) }
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | none | [`Client`] and what it opens |
//! | `server` | `Broker`, to embed |
//! | `http` | its HTTP API, console and metrics |
//! | `pulsar` | its listener for Pulsar clients |
//! | `cluster` | brokers that serve as one, on etcd and an object store |
//! | `cli` (default) | the `braidmq` binary |

#[cfg(feature = "server")]
mod actors;
#[cfg(feature = "server")]
mod broker;
mod client;
#[cfg(feature = "cluster")]
mod cluster;
#[cfg(feature = "server")]
mod entrance;
#[cfg(feature = "http")]
mod http;
mod model;
mod protocol;
#[cfg(feature = "pulsar")]
mod pulsar;
#[cfg(feature = "server")]
mod security;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod simulation;
#[cfg(feature = "server")]
mod sockets;
#[cfg(feature = "server")]
mod storage;
#[cfg(feature = "server")]
pub mod text;

#[cfg(feature = "cluster")]
pub use self::{actors::LoadedRegion, cluster::ClusterConfig, storage::BucketConfig};
#[cfg(feature = "server")]
pub use self::{
    actors::{LostMessages, RegionCheck},
    broker::{Broker, Config},
    model::autoscale::AutoscaleConfig,
    model::grants::{Action, Grants},
    security::TokenKey,
    storage::SimulatedDisk,
};
pub use self::{
    client::{
        Ack, Acknowledger, Admin, BackupProgress, Client, ClientBuilder, Confirmation,
        ConsumerBuilder, DeadLetter, DeadLetters, Event, Job, Producer, ProducerBuilder, Reader,
        ReaderBuilder, Receipt, ReceivedMessage, Settled, StreamConsumer, WorkConsumer,
        WorkConsumerBuilder,
    },
    model::batch::Compression,
    model::error::{Error, ErrorKind, Result},
    model::explanation::{Cause, Explanation, Finding, Forecast, HoldInfo},
    model::ids::{MessageId, SegmentId, Stamp},
    model::info::{
        Gap, GapCause, Keeper, MemberInfo, NodeInfo, Properties, RegionInfo, SegmentInfo,
        SegmentShare, SegmentState, SubscriptionInfo, SubscriptionKind, SubscriptionState,
        TopicInfo, WorkInfo, WorkLimit,
    },
    model::message::{Message, key_hash},
    model::position::{Checkpoint, Position},
    model::ranges::HashRanges,
    model::retry::{RetryPolicy, RetryRules},
    protocol::native::TopicSettings,
};

/// The port of the native protocol, unless a server is told otherwise.
pub const DEFAULT_PORT: u16 = 7650;
