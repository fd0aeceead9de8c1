//! Keyed subscriptions with messages that fail or must wait.

use std::time::{Duration, Instant};

use anyhow::Result;
use braidmq::{Client, Message, RetryPolicy, WorkConsumer};

use crate::cases::BASE;
use crate::load::{Load, to_messages};
use crate::milliseconds;
use crate::server::Server;
use crate::table::{Figures, figures};

const MILLION: usize = 1_000_000;

/// Changes the message with this number.
type Change = fn(usize, Message) -> Message;

async fn fill(client: &Client, count: usize, change: Change) -> Result<()> {
    let plain = Load::new(BASE).encode(to_messages).concat();
    let producer = client.producer("jobs").await?;
    for start in (0..count).step_by(1000) {
        let batch = (start..start + 1000).map(|n| change(n, plain[n % plain.len()].clone()));
        drop(producer.enqueue_all(batch.collect::<Vec<_>>()).await?);
    }
    Ok(producer.flush().await?)
}

/// Thousands of messages acknowledged a second, until `count` are on disk. Keys that end in `00`
/// are rejected if `some_fail`.
async fn drain(mut consumer: WorkConsumer, count: usize, some_fail: bool) -> Result<f64> {
    let (started, mut acked) = (Instant::now(), 0);
    loop {
        let job = consumer.receive().await?;
        if some_fail && job.key().is_some_and(|key| key.ends_with(b"00")) {
            drop(job.reject("failed"));
            continue;
        }
        let ack = job.ack();
        acked += 1;
        if acked == count {
            ack.await?;
            return Ok(count as f64 / milliseconds(started));
        }
    }
}

pub async fn failing() -> Result<Figures> {
    const COUNT: usize = 2 * MILLION;
    let server = Server::start()?;
    let client = server.client().await?;
    fill(&client, COUNT, |_, message| message).await?;
    let usual = drain(client.keyed_consumer("jobs", "usual").await?, COUNT, false).await?;
    let retry = RetryPolicy::new().backoff(Duration::from_millis(10));
    let consumer = client.keyed_consumer("jobs", "failing").retry(retry).await?;
    let others = drain(consumer, COUNT / 100 * 99, true).await?;
    Ok(figures([("None fails, k/s", usual), ("The other keys, k/s", others)]))
}

pub fn delayed(number: usize, message: Message) -> Message {
    message.delay(Duration::from_millis(3_600_000 + number as u64))
}

pub fn stuck(_: usize, message: Message) -> Message {
    message.key("stuck")
}

/// A million messages that cannot go yet, and then one that can.
pub async fn waiting(hold: Change) -> Result<Figures> {
    let mut server = Server::start()?;
    fill(&server.client().await?, MILLION, hold).await?;
    server.client().await?.producer("jobs").await?.send(Message::new("x")).await?;
    server.restart()?;
    let (client, started) = (server.client().await?, Instant::now());
    let mut consumer = client.keyed_consumer("jobs", "work").await?;
    while let job = consumer.receive().await?
        && job.key().is_some()
    {
        job.retry_after(Duration::from_secs(3600), "stuck").await?;
    }
    Ok(figures([
        ("Passing them, ms", milliseconds(started)),
        ("Peak, MiB", server.usage()?.memory_mib("VmHWM")?),
    ]))
}
