//! NATS JetStream with file storage, through `async-nats` and its batch extensions.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context as _, Result};
use async_nats::Subject;
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::{self, Context, stream};
use bytes::Bytes;
use futures_util::StreamExt;
use jetstream_extra::batch_publish::BatchPublishExt;
use jetstream_extra::batch_publish_fast::FastPublishExt;

use super::{Acks, Consumer, Producer, System, log_name};
use crate::load::Shape;

const PULL_SIZE: usize = 10_000;
const ACK_EVERY: u64 = 1000;
/// The most that the client puts in one atomic batch.
const ATOMIC_LIMIT: usize = 1000;
/// Below this size, plain publishes that overlap are faster than a batch.
const MIN_BATCH: usize = 100;
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Nats {
    port: u16,
    is_durable: bool,
}

impl Nats {
    async fn connect(&self) -> Result<Context> {
        let client = async_nats::connect(format!("127.0.0.1:{}", self.port)).await?;
        let mut context = jetstream::new(client);
        context.set_timeout(PATIENCE);
        Ok(context)
    }
}

impl System for Nats {
    type Producer = Publisher;
    type Consumer = (PullConsumer, Acks);

    const BEST: Shape = Shape { topics: 8, connections: 8, batch: ATOMIC_LIMIT, ..Shape::ONE };
    const CACHE_MEGABYTES_PER_SECOND: f64 = 200.0;

    fn new(port: u16, is_durable: bool) -> Self {
        Self { port, is_durable }
    }

    fn configure(&self, command: &mut Command, dir: &Path) -> Result<()> {
        let sync = if self.is_durable { "sync_interval: always" } else { "" };
        let settings =
            format!("listen: 127.0.0.1:{}\njetstream {{\nstore_dir: data\n{sync}\n}}\n", self.port);
        std::fs::write(dir.join("nats.conf"), settings)?;
        command.args(["--config", "nats.conf"]);
        Ok(())
    }

    async fn create(&self, shape: Shape) -> Result<()> {
        let context = self.connect().await?;
        for log in 0..shape.topics {
            let config = stream::Config {
                name: log_name(log),
                allow_atomic_publish: self.is_durable,
                allow_batch_publish: !self.is_durable,
                ..Default::default()
            };
            context.create_stream(config).await?;
        }
        Ok(())
    }

    async fn producer(&self, log: usize) -> Result<Publisher> {
        let (context, subject) = (self.connect().await?, log_name(log).into());
        Ok(Publisher { context, subject, is_durable: self.is_durable })
    }

    async fn consumer(&self, log: usize, acks: Acks, _: usize) -> Result<Self::Consumer> {
        let (durable_name, ack_policy) = match acks {
            Acks::None => (None, AckPolicy::None),
            Acks::Cumulative => (Some("stream".into()), AckPolicy::All),
            Acks::Single => (Some("queue".into()), AckPolicy::Explicit),
        };
        let config = pull::Config {
            durable_name,
            ack_policy,
            max_ack_pending: -1,
            memory_storage: acks == Acks::None,
            ..Default::default()
        };
        Ok((self.connect().await?.create_consumer_on_stream(config, log_name(log)).await?, acks))
    }

    async fn stored(&self, log: usize) -> Result<u64> {
        Ok(self.connect().await?.get_stream(log_name(log)).await?.cached_info().state.messages)
    }
}

pub struct Publisher {
    context: Context,
    subject: Subject,
    is_durable: bool,
}

impl Producer for Publisher {
    type Batch = Vec<Bytes>;

    fn prepare(&self, values: &[Bytes]) -> Result<Self::Batch> {
        Ok(values.to_vec())
    }

    async fn send(&self, values: &mut Self::Batch) -> Result<()> {
        let Self { context, subject, is_durable } = self;
        let (last, others) = values.split_last().context("the batch is empty")?;
        if *is_durable && values.len() >= MIN_BATCH {
            // Only an atomic batch shares its syncs among messages.
            let mut batch = context.batch_publish().ack_first(false).build();
            for value in others {
                batch.add(subject.clone(), value.clone()).await?;
            }
            batch.commit(subject.clone(), last.clone()).await?;
        } else if !is_durable && values.len() >= MIN_BATCH {
            let mut batch = context.fast_publish().flow(1000).build()?;
            for value in others {
                batch.add(subject.clone(), value.clone()).await?;
            }
            batch.commit(subject.clone(), last.clone()).await?;
        } else {
            let mut acks = Vec::with_capacity(values.len());
            for value in values.iter() {
                acks.push(context.publish(subject.clone(), value.clone()).await?);
            }
            for ack in acks {
                ack.await?;
            }
        }
        Ok(())
    }
}

impl Consumer for (PullConsumer, Acks) {
    async fn receive(self, count: u64, mut each: impl FnMut(&[u8]) + Send) -> Result<()> {
        let (consumer, acks) = self;
        let mut messages = consumer.stream().max_messages_per_batch(PULL_SIZE).messages().await?;
        for left in (0..count).rev() {
            let message = messages.next().await.context("the consumer was closed")??;
            each(&message.payload);
            let acked = match acks {
                Acks::None => continue,
                _ if left == 0 => message.double_ack().await,
                Acks::Cumulative if left % ACK_EVERY != 0 => continue,
                _ => message.ack().await,
            };
            acked.map_err(anyhow::Error::from_boxed)?;
        }
        Ok(())
    }
}
