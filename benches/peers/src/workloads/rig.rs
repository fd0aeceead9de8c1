//! A server with its logs, the tasks that publish to them, and the check of what it stored.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::task::JoinSet;

use super::Setup;
use crate::load::{Shape, Tally, values};
use crate::results::{Metric, Samples};
use crate::server::Server;
use crate::systems::{Acks, Consumer, Producer, System};

/// The tasks of a workload repeat no fewer messages than this among them.
const DISTINCT_MESSAGES: usize = 4096;

pub struct Rig<S> {
    pub server: Server<S>,
    shape: Shape,
    /// For each log, all that the server has confirmed.
    pub published: Vec<Tally>,
}

/// One task's share of the load.
pub struct Sender<P: Producer> {
    producer: Arc<P>,
    log: usize,
    batches: Vec<(P::Batch, Tally)>,
    turn: usize,
    sent: Tally,
}

impl<P: Producer> Sender<P> {
    pub async fn send(&mut self) -> Result<()> {
        self.turn = (self.turn + 1) % self.batches.len();
        let (batch, tally) = &mut self.batches[self.turn];
        self.producer.send(batch).await?;
        self.sent += *tally;
        Ok(())
    }
}

/// What the tasks did while the clock ran.
pub struct Burst {
    pub sent: Tally,
    pub elapsed: Duration,
    /// Of each batch, in microseconds.
    pub latencies: Samples,
    pub server_cpu_seconds: f64,
}

impl<S: System> Rig<S> {
    pub async fn new(setup: &Setup, shape: Shape) -> Result<Self> {
        let (server, shape) = (setup.start::<S>()?, S::translate(shape));
        server.system.create(shape).await?;
        Ok(Self { server, shape, published: vec![Tally::default(); shape.topics] })
    }

    /// Each has sent one batch, so that no first-use cost is timed.
    pub async fn senders(&mut self) -> Result<Vec<Sender<S::Producer>>> {
        let Shape { size, topics, connections, tasks, batch, .. } = self.shape;
        let count = DISTINCT_MESSAGES.div_ceil(connections * tasks * batch);
        let mut senders = Vec::new();
        for log in (0..topics).cycle().take(connections) {
            let producer = Arc::new(self.server.system.producer(log).await?);
            for _ in 0..tasks {
                let prepare = |values| Ok((producer.prepare(values)?, Tally::of(values)));
                let values = values(count * batch, size);
                let batches = values.chunks(batch).map(prepare).collect::<Result<_>>()?;
                let (producer, sent) = (Arc::clone(&producer), Tally::default());
                let mut sender = Sender { producer, log, batches, turn: 0, sent };
                sender.send().await?;
                self.collect(&mut sender);
                senders.push(sender);
            }
        }
        Ok(senders)
    }

    /// Notes and returns what `sender` has sent since the last time.
    pub fn collect(&mut self, sender: &mut Sender<S::Producer>) -> Tally {
        self.published[sender.log] += sender.sent;
        std::mem::take(&mut sender.sent)
    }

    /// Ends after `duration`, or about `max_bytes` of values.
    pub async fn publish(&mut self, duration: Duration, max_bytes: u64) -> Result<Burst> {
        let senders = self.senders().await?;
        let (quota, mut tasks) = (max_bytes / senders.len() as u64, JoinSet::new());
        let (cpu_before, started) = (self.server.cpu_seconds()?, Instant::now());
        for mut sender in senders {
            tasks.spawn(async move {
                let (mut latencies, mut began) = (Samples::default(), Instant::now());
                while began - started < duration && sender.sent.bytes < quota {
                    sender.send().await?;
                    let confirmed = Instant::now();
                    latencies.push_micros(confirmed - began);
                    began = confirmed;
                }
                anyhow::Ok((sender, latencies))
            });
        }
        let outcomes = tasks.join_all().await;
        let (elapsed, cpu_after) = (started.elapsed(), self.server.cpu_seconds()?);

        let (mut sent, mut latencies) = (Tally::default(), Samples::default());
        for outcome in outcomes {
            let (mut sender, times) = outcome?;
            sent += self.collect(&mut sender);
            latencies.append(times);
        }
        Ok(Burst { sent, elapsed, latencies, server_cpu_seconds: cpu_after - cpu_before })
    }

    pub async fn consumer(&self, log: usize, acks: Acks) -> Result<S::Consumer> {
        self.server.system.consumer(log, acks, self.shape.size).await
    }

    pub fn peak_memory(&self) -> Result<(Metric, f64)> {
        Ok((Metric::PeakMebibytes, self.server.memory_mib("VmHWM")?))
    }

    pub async fn check_counts(&self) -> Result<()> {
        for (log, Tally { messages, .. }) in self.published.iter().enumerate() {
            let stored = self.server.system.stored(log).await?;
            ensure!(stored == *messages, "log {log} holds {stored} messages of {messages}");
        }
        Ok(())
    }

    /// Reads back every log, and compares it with what was published.
    pub async fn check(&self) -> Result<()> {
        self.check_counts().await?;
        let mut tasks = JoinSet::new();
        for (log, &published) in self.published.iter().enumerate() {
            let consumer = self.consumer(log, Acks::None).await?;
            tasks.spawn(async move {
                let mut consumed = Tally::default();
                consumer.receive(published.messages, |value| consumed.add(value)).await?;
                same(published, consumed)
            });
        }
        tasks.join_all().await.into_iter().collect()
    }
}

pub fn same(published: Tally, consumed: Tally) -> Result<()> {
    ensure!(published == consumed, "published {published:?}, but consumed {consumed:?}");
    Ok(())
}
