//! BraidMQ with its default settings, through its public client.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use braidmq::{Client, Message, StreamConsumer, TopicSettings};
use bytes::Bytes;

use super::{Acks, Consumer, Groups, Member, Producer, System, log_name};
use crate::load::Shape;

const ACK_EVERY: u64 = 1000;

pub struct Braidmq {
    port: u16,
}

impl Braidmq {
    async fn connect(&self) -> Result<Client> {
        Ok(Client::connect(format!("braid://127.0.0.1:{}", self.port)).await?)
    }
}

impl System for Braidmq {
    type Producer = braidmq::Producer;
    type Consumer = Subscriber;

    const BEST: Shape = Shape { connections: 16, batch: 2000, ..Shape::ONE };
    const CACHE_MEGABYTES_PER_SECOND: f64 = 0.0;

    fn new(port: u16, _: bool) -> Self {
        Self { port }
    }

    fn configure(&self, command: &mut Command, dir: &Path) -> Result<()> {
        command.args(["serve", "--listen", &format!("127.0.0.1:{}", self.port)]);
        command.args(["--pulsar-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]);
        command.arg("--data-dir").arg(dir.join("data"));
        Ok(())
    }

    /// Its producers route each message to a segment by its key.
    fn translate(shape: Shape) -> Shape {
        shape
    }

    async fn create(&self, shape: Shape) -> Result<()> {
        let admin = self.connect().await?.admin();
        for log in 0..shape.topics {
            // A split would change the workload while it runs.
            let settings = TopicSettings::new().attribute("autoscale", false);
            admin.create_topic(&log_name(log), shape.segments as u32, settings).await?;
        }
        Ok(())
    }

    async fn producer(&self, log: usize) -> Result<Self::Producer> {
        Ok(self.connect().await?.producer(log_name(log)).await?)
    }

    async fn consumer(&self, log: usize, acks: Acks, _: usize) -> Result<Subscriber> {
        let (client, topic) = (self.connect().await?, log_name(log));
        Ok(match acks {
            Acks::None => Subscriber::Stream(client.stream_consumer(topic, "plain").await?, false),
            Acks::Cumulative => Subscriber::Stream(client.stream_consumer(topic, "s").await?, true),
            Acks::Single => Subscriber::Queue(client.queue_consumer(topic, "queue").await?),
        })
    }

    async fn stored(&self, log: usize) -> Result<u64> {
        Ok(self.connect().await?.admin().topic(&log_name(log)).await?.messages)
    }
}

impl Producer for braidmq::Producer {
    type Batch = Vec<Message>;

    fn prepare(&self, values: &[Bytes]) -> Result<Self::Batch> {
        let key = || format!("{:08x}", fastrand::u32(..));
        Ok(values.iter().map(|value| Message::new(value.clone()).key(key())).collect())
    }

    async fn send(&self, batch: &mut Self::Batch) -> Result<()> {
        Ok(self.send_all(batch).await?)
    }
}

pub enum Subscriber {
    /// With whether it acknowledges.
    Stream(StreamConsumer, bool),
    Queue(braidmq::WorkConsumer),
}

impl Consumer for Subscriber {
    async fn receive(self, count: u64, mut each: impl FnMut(&[u8]) + Send) -> Result<()> {
        match self {
            Self::Stream(mut consumer, acknowledges) => {
                let (mut left, mut messages) = (count, Vec::new());
                while left > 0 {
                    consumer.receive_many(&mut messages, left.min(ACK_EVERY) as usize).await?;
                    messages.iter().for_each(|message| each(message.value()));
                    let (before, last) = (left, messages.last().filter(|_| acknowledges));
                    left -= messages.len() as u64;
                    let is_due = before.div_ceil(ACK_EVERY) > left.div_ceil(ACK_EVERY);
                    if let Some(last) = last.filter(|_| is_due) {
                        let ack = consumer.ack_cumulative(last);
                        if left == 0 {
                            ack.await?;
                        }
                    }
                    messages.clear();
                }
            }
            Self::Queue(mut consumer) => {
                for left in (0..count).rev() {
                    let job = consumer.receive().await?;
                    each(job.value());
                    let ack = job.ack();
                    if left == 0 {
                        ack.await?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Groups for Braidmq {
    type Member = StreamConsumer;

    async fn create_group(&self) -> Result<()> {
        self.create(Shape { segments: 2, ..Shape::ONE }).await
    }

    async fn join(&self) -> Result<StreamConsumer> {
        Ok(self.connect().await?.stream_consumer(log_name(0), "group").await?)
    }

    async fn scatter(&self, values: &[Bytes]) -> Result<()> {
        let producer = self.producer(0).await?;
        Ok(producer.send_all(producer.prepare(values)?).await?)
    }
}

impl Member for StreamConsumer {
    async fn take(&mut self, mut each: impl FnMut(&[u8]) + Send) -> Result<()> {
        let message = self.receive().await?;
        each(message.value());
        drop(self.ack_cumulative(&message));
        Ok(())
    }

    async fn hold(&mut self) -> Result<()> {
        self.receive().await?;
        Ok(())
    }

    async fn leave(self) -> Result<()> {
        Ok(self.close().await?)
    }
}
