//! Iggy over TCP, through the low-level calls of its SDK, as its own benchmark uses them.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use bytes::Bytes;
use iggy::prelude::{
    Client, CompressionAlgorithm, ConsumerGroupClient, DEFAULT_ROOT_PASSWORD,
    DEFAULT_ROOT_USERNAME, Identifier, IggyExpiry, IggyMessage, MaxTopicSize, MessageClient,
    Partitioning, PersonalAccessTokenClient, PollingStrategy, StreamClient, TcpClient,
    TcpClientConfig, TopicClient, UserClient,
};

use super::{Acks, Consumer, Groups, Member, Producer, System};
use crate::load::{Shape, values};

/// A poll takes the lesser of these. Both more and less were slower at 1 KiB.
const POLL_SIZE: u32 = 10_000;
const POLL_BYTES: usize = 3_000_000;
const MAX_STREAMS: u32 = 4096;

const SETTINGS: [(&str, &str); 9] = [
    ("IGGY_SYSTEM_SHARDING_CPU_ALLOCATION", "all"),
    ("IGGY_HTTP_ENABLED", "false"),
    ("IGGY_QUIC_ENABLED", "false"),
    ("IGGY_WEBSOCKET_ENABLED", "false"),
    ("IGGY_TELEMETRY_ENABLED", "false"),
    ("IGGY_TCP_SOCKET_OVERRIDE_DEFAULTS", "true"),
    ("IGGY_TCP_SOCKET_NODELAY", "true"),
    ("IGGY_TCP_SOCKET_RECV_BUFFER_SIZE", "4 MB"),
    ("IGGY_TCP_SOCKET_SEND_BUFFER_SIZE", "4 MB"),
];

const DURABLE_SETTINGS: [(&str, &str); 3] = [
    ("IGGY_SYSTEM_PARTITION_ENFORCE_FSYNC", "true"),
    ("IGGY_SYSTEM_PARTITION_MESSAGES_REQUIRED_TO_SAVE", "1"),
    ("IGGY_SYSTEM_STATE_ENFORCE_FSYNC", "true"),
];

pub struct Iggy {
    port: u16,
    is_durable: bool,
    /// A password takes long to check, which would count against its start.
    token: OnceLock<String>,
}

/// A connection, and the topic that it uses.
pub struct Link {
    client: TcpClient,
    stream: Identifier,
    topic: Identifier,
}

/// Streams, topics and groups are numbered from zero as they are created.
fn first() -> Result<Identifier> {
    Ok(Identifier::numeric(0)?)
}

/// Two streams whose first partitions are on the same shard.
struct Place {
    /// Holds the log.
    stream: u32,
    /// A connection lands on any shard, and moves to the one that it first publishes to. A
    /// consumer publishes here, to save a hop on every poll.
    landing: u32,
}

impl Place {
    /// Iggy's hash puts seven of the first eight streams on the same one of two shards. So streams
    /// are picked by that hash, for the logs to take the shards in turn.
    fn of(log: usize) -> Result<Self> {
        let shards = std::thread::available_parallelism()?.get();
        let shard = |stream: u32| {
            let hash = murmur3::murmur3_32_of_slice(&(u64::from(stream) << 32).to_le_bytes(), 0);
            (hash >> 16) as usize % shards
        };
        let mut streams = (0..MAX_STREAMS).filter(|&stream| shard(stream) == log % shards);
        let (landing, stream) =
            streams.next().zip(streams.nth(log / shards)).context("Iggy has too few streams")?;
        Ok(Self { stream, landing })
    }
}

impl Iggy {
    async fn connect(&self, log: usize) -> Result<Link> {
        let server_address = format!("127.0.0.1:{}", self.port);
        let mut config = TcpClientConfig { server_address, nodelay: true, ..Default::default() };
        config.reconnection.enabled = false;
        let client = TcpClient::create(Arc::new(config))?;
        Client::connect(&client).await?;
        if let Some(token) = self.token.get() {
            client.login_with_personal_access_token(token).await?;
        } else {
            client.login_user(DEFAULT_ROOT_USERNAME, DEFAULT_ROOT_PASSWORD).await?;
            let made =
                client.create_personal_access_token("bench", IggyExpiry::NeverExpire).await?;
            self.token.get_or_init(|| made.token);
        }
        Ok(Link { client, stream: Identifier::numeric(Place::of(log)?.stream)?, topic: first()? })
    }

    async fn create_streams(&self, logs: usize, partitions: u32) -> Result<Link> {
        let link = self.connect(0).await?;
        let places = (0..logs).map(Place::of).collect::<Result<Vec<_>>>()?;
        let streams: BTreeSet<_> = places.iter().flat_map(|it| [it.stream, it.landing]).collect();
        for number in 0..=streams.last().copied().unwrap_or(0) {
            link.client.create_stream(&format!("s{number}")).await?;
        }
        for stream in streams {
            let stream = Identifier::numeric(stream)?;
            let (plain, forever) = (CompressionAlgorithm::None, IggyExpiry::NeverExpire);
            let size = MaxTopicSize::Unlimited;
            link.client.create_topic(&stream, "t", partitions, plain, None, forever, size).await?;
        }
        Ok(link)
    }
}

impl Link {
    async fn send_to(&self, partition: u32, batch: &mut [IggyMessage]) -> Result<()> {
        let partition = Partitioning::partition_id(partition);
        Ok(self.client.send_messages(&self.stream, &self.topic, &partition, batch).await?)
    }

    /// It has no blocking read, so this polls without a pause until there are messages.
    async fn poll(
        &self,
        consumer: &iggy::prelude::Consumer,
        partition: Option<u32>,
        from: PollingStrategy,
        count: u32,
        commits: bool,
    ) -> Result<Vec<IggyMessage>> {
        let Self { client, stream, topic } = self;
        loop {
            let polled =
                client.poll_messages(stream, topic, partition, consumer, &from, count, commits);
            let messages = polled.await?.messages;
            if !messages.is_empty() {
                return Ok(messages);
            }
        }
    }

    async fn poll_group(&self, commits: bool) -> Result<Vec<IggyMessage>> {
        let group = iggy::prelude::Consumer::group(first()?);
        self.poll(&group, None, PollingStrategy::next(), POLL_SIZE, commits).await
    }
}

impl System for Iggy {
    type Producer = Link;
    type Consumer = Poller;

    const BEST: Shape = Shape { topics: 8, connections: 8, batch: 10_000, ..Shape::ONE };
    const CACHE_MEGABYTES_PER_SECOND: f64 = 1300.0;

    fn new(port: u16, is_durable: bool) -> Self {
        Self { port, is_durable, token: OnceLock::new() }
    }

    fn configure(&self, command: &mut Command, dir: &Path) -> Result<()> {
        command.arg("--with-default-root-credentials").env_clear().envs(SETTINGS);
        command.env("IGGY_TCP_ADDRESS", format!("127.0.0.1:{}", self.port));
        command.env("IGGY_SYSTEM_PATH", dir.join("data"));
        if self.is_durable {
            command.envs(DURABLE_SETTINGS);
        }
        Ok(())
    }

    async fn create(&self, shape: Shape) -> Result<()> {
        self.create_streams(shape.topics, 1).await.map(drop)
    }

    async fn producer(&self, log: usize) -> Result<Link> {
        self.connect(log).await
    }

    async fn consumer(&self, log: usize, acks: Acks, size: usize) -> Result<Poller> {
        anyhow::ensure!(acks != Acks::Single, "Iggy cannot acknowledge single messages");
        let (mut link, landing) = (self.connect(log).await?, Place::of(log)?.landing);
        let stream = std::mem::replace(&mut link.stream, Identifier::numeric(landing)?);
        link.send_to(0, &mut link.prepare(&values(1, 1))?).await?;
        let poll_size = POLL_BYTES.div_ceil(size).min(POLL_SIZE as usize) as u64;
        Ok(Poller { link: Link { stream, ..link }, commits: acks == Acks::Cumulative, poll_size })
    }

    async fn stored(&self, log: usize) -> Result<u64> {
        let Link { client, stream, topic } = self.connect(log).await?;
        Ok(client.get_topic(&stream, &topic).await?.context("the topic is gone")?.messages_count)
    }
}

impl Producer for Link {
    type Batch = Vec<IggyMessage>;

    /// An id saves the server from making one.
    fn prepare(&self, values: &[Bytes]) -> Result<Self::Batch> {
        let message = |value: &Bytes| {
            Ok(IggyMessage::builder().id(fastrand::u128(1..)).payload(value.clone()).build()?)
        };
        values.iter().map(message).collect()
    }

    async fn send(&self, batch: &mut Self::Batch) -> Result<()> {
        self.send_to(0, batch).await
    }
}

pub struct Poller {
    link: Link,
    commits: bool,
    poll_size: u64,
}

impl Consumer for Poller {
    async fn receive(self, count: u64, mut each: impl FnMut(&[u8]) + Send) -> Result<()> {
        let Self { link, commits, poll_size } = self;
        let (consumer, mut offset) = (iggy::prelude::Consumer::new(first()?), 0);
        while offset < count {
            let (from, size) = (PollingStrategy::offset(offset), poll_size.min(count - offset));
            let messages = link.poll(&consumer, Some(0), from, size as u32, commits).await?;
            messages.iter().for_each(|message| each(&message.payload));
            offset += messages.len() as u64;
        }
        Ok(())
    }
}

impl Groups for Iggy {
    type Member = Link;

    async fn create_group(&self) -> Result<()> {
        let Link { client, stream, topic } = self.create_streams(1, 2).await?;
        client.create_consumer_group(&stream, &topic, "group").await?;
        Ok(())
    }

    async fn join(&self) -> Result<Link> {
        let link = self.connect(0).await?;
        link.client.join_consumer_group(&link.stream, &link.topic, &first()?).await?;
        Ok(link)
    }

    async fn scatter(&self, values: &[Bytes]) -> Result<()> {
        let link = self.connect(0).await?;
        for (partition, values) in (0..).zip(values.chunks(values.len().div_ceil(2))) {
            link.send_to(partition, &mut link.prepare(values)?).await?;
        }
        Ok(())
    }
}

impl Member for Link {
    async fn take(&mut self, mut each: impl FnMut(&[u8]) + Send) -> Result<()> {
        self.poll_group(true).await?.iter().for_each(|message| each(&message.payload));
        Ok(())
    }

    async fn hold(&mut self) -> Result<()> {
        self.poll_group(false).await.map(drop)
    }

    async fn leave(self) -> Result<()> {
        Ok(self.client.leave_consumer_group(&self.stream, &self.topic, &first()?).await?)
    }
}
