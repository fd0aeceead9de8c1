//! The listener for Pulsar clients. Each connection is a translation onto its own in-process
//! [`Client`](crate::Client), where the permission check and every rule already are.
//! `docs/pulsar.md` is its manual.

mod annex;
mod avro;
pub mod catalog;
mod consumer;
mod discovery;
mod entries;
mod frames;
mod handles;
pub mod ids;
mod ingest;
mod link;
mod listener;
mod outbox;
pub mod placement;
mod producer;
mod refusal;
mod roster;
mod scalable;
mod schemas;
mod segments;
mod session;
mod tokens;

use std::net::SocketAddr;
use std::time::Duration;

pub use self::listener::{Listener, serve_alone};
use self::roster::Roster;
use crate::actors::{Budget, Config, Service};
use crate::entrance::Entrance;
use crate::model::ids::SegmentId;
use crate::model::names::{SubscriptionName, TopicName};

/// Large frames that are being read.
const READING_BUDGET: usize = 16 << 20;
/// Entries that are read and not yet answered.
const SENDING_BUDGET: usize = 16 << 20;

/// What every connection shares.
struct Gateway {
    entrance: Entrance,
    /// For watches and lookups alone, which change nothing. It is set once the actors are up.
    service: tokio::sync::SetOnce<Service>,
    max_message_size: usize,
    keep_alive: Duration,
    reading: Budget,
    sending: Budget,
    producers: Roster<(TopicName, Option<SegmentId>)>,
    members: scalable::Members,
    consumers: Roster<(TopicName, SubscriptionName)>,
}

impl Gateway {
    fn new(entrance: Entrance, config: &Config) -> Self {
        Self {
            entrance,
            service: Default::default(),
            members: Default::default(),
            max_message_size: config.max_message_size,
            keep_alive: config.keep_alive,
            reading: Budget::new(READING_BUDGET),
            sending: Budget::new(SENDING_BUDGET),
            producers: Roster::default(),
            consumers: Roster::default(),
        }
    }
}

/// The service URL of a listener at `address`.
pub fn url(entrance: &Entrance, address: SocketAddr) -> String {
    let scheme = if entrance.tls().is_some() { "pulsar+ssl" } else { "pulsar" };
    format!("{scheme}://{address}")
}
