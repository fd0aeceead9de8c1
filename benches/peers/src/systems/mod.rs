//! What a workload needs of a broker, and the four brokers that give it.

pub mod braidmq;
pub mod iggy;
pub mod nats;
mod resp;
pub mod valkey;

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use bytes::Bytes;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::load::Shape;

/// A system in one of its modes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Contestant {
    Braidmq,
    Iggy,
    Nats,
    Valkey,
    IggyUnsynced,
    NatsUnsynced,
    ValkeyUnsynced,
}

impl Contestant {
    pub const DURABLE: [Self; 4] = [Self::Braidmq, Self::Iggy, Self::Nats, Self::Valkey];
    pub const UNSYNCED: [Self; 3] = [Self::IggyUnsynced, Self::NatsUnsynced, Self::ValkeyUnsynced];

    /// Whether it syncs before it confirms. Otherwise it keeps its default.
    pub fn is_durable(self) -> bool {
        Self::DURABLE.contains(&self)
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Braidmq => "BraidMQ",
            Self::Iggy => "Iggy",
            Self::Nats => "NATS",
            Self::Valkey => "Valkey",
            Self::IggyUnsynced => "Iggy unsynced",
            Self::NatsUnsynced => "NATS unsynced",
            Self::ValkeyUnsynced => "Valkey unsynced",
        }
    }

    /// The variable that may name its binary, and the name to look for on the path.
    pub fn binary(self) -> (&'static str, &'static str) {
        match self {
            Self::Braidmq => ("BRAIDMQ_BINARY", "braidmq"),
            Self::Iggy | Self::IggyUnsynced => ("IGGY_SERVER", "iggy-server"),
            Self::Nats | Self::NatsUnsynced => ("NATS_SERVER", "nats-server"),
            Self::Valkey | Self::ValkeyUnsynced => ("VALKEY_SERVER", "valkey-server"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Acks {
    /// The cheapest way to read.
    None,
    /// One acknowledgement covers all messages before it.
    Cumulative,
    /// The server tracks each message until it is acknowledged.
    Single,
}

/// A future that a task can hold.
pub trait Pending<T = ()>: Future<Output = Result<T>> + Send {}

impl<T, F: Future<Output = Result<T>> + Send> Pending<T> for F {}

/// One server, whose *logs* are the numbered things that can be published to and consumed.
/// Each producer and consumer has a connection of its own.
pub trait System: Send + Sync + Sized + 'static {
    type Producer: Producer;
    type Consumer: Consumer;

    /// How it takes 100 B messages fastest.
    const BEST: Shape;
    /// About how fast it fills fresh memory, the page cache included, when it takes in bulks.
    const CACHE_MEGABYTES_PER_SECOND: f64;

    fn new(port: u16, is_durable: bool) -> Self;

    /// Sets up `command` to serve on loopback, with its data in `dir`.
    fn configure(&self, command: &mut Command, dir: &Path) -> Result<()>;

    /// The same load in this system's terms, in which `topics` counts its logs.
    fn translate(shape: Shape) -> Shape {
        Shape { topics: shape.topics * shape.segments, segments: 1, ..shape }
    }

    fn create(&self, shape: Shape) -> impl Pending;

    fn producer(&self, log: usize) -> impl Pending<Self::Producer>;

    /// Starts at the log's first message. There is at most one for each log and kind of `acks`.
    /// `size` is that of a value, for a client that has to size its reads.
    fn consumer(&self, log: usize, acks: Acks, size: usize) -> impl Pending<Self::Consumer>;

    /// How many messages the server says that the log holds.
    fn stored(&self, log: usize) -> impl Pending<u64>;
}

pub trait Producer: Send + Sync + 'static {
    type Batch: Send;

    /// Does all that can be done before the clock starts.
    fn prepare(&self, values: &[Bytes]) -> Result<Self::Batch>;

    /// Ends when the server has confirmed every message.
    fn send(&self, batch: &mut Self::Batch) -> impl Pending;
}

pub trait Consumer: Send + 'static {
    /// Passes `count` values to `each`, and ends when the server has their acknowledgements.
    fn receive(self, count: u64, each: impl FnMut(&[u8]) + Send) -> impl Pending;
}

/// A system that shares one topic of two segments among the members of a group.
pub trait Groups: System {
    type Member: Member;

    fn create_group(&self) -> impl Pending;

    fn join(&self) -> impl Pending<Self::Member>;

    /// Publishes `values` so that both segments get some.
    fn scatter(&self, values: &[Bytes]) -> impl Pending;
}

pub trait Member: Send + 'static {
    /// Waits for messages, passes at least one value to `each`, and acknowledges them.
    fn take(&mut self, each: impl FnMut(&[u8]) + Send) -> impl Pending;

    /// Waits for a message, and leaves it unacknowledged.
    fn hold(&mut self) -> impl Pending;

    fn leave(self) -> impl Pending;
}

fn log_name(log: usize) -> String {
    format!("log{log}")
}
