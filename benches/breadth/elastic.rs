//! Handovers, many workers, and splits under load.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use braidmq::Message;
use futures_util::future::try_join_all;

use crate::cases::BASE;
use crate::load::{Load, to_messages};
use crate::milliseconds;
use crate::server::Server;
use crate::table::{Figures, figures, percentile};
use crate::trial::fixed;

/// From the start of a close until the other member has the leaver's unacknowledged message.
pub async fn handover() -> Result<Figures> {
    let server = Server::start()?;
    let client = server.client().await?;
    client.admin().create_topic("t", 2, fixed()).await?;
    let (producer, mut stays) =
        (client.producer("t").await?, client.stream_consumer("t", "s").await?);
    let mut times = Vec::new();
    for _ in 0..200 {
        let mut leaves = client.stream_consumer("t", "s").await?;
        let share = leaves.shares().into_values().next().unwrap_or_default();
        let key = (0..100)
            .map(|n| n.to_string())
            .find(|key| share.contains(braidmq::key_hash(key.as_bytes())));
        producer.send(Message::new("x").key(key.unwrap_or_default())).await?;
        leaves.receive().await?;

        let started = Instant::now();
        let handed_over =
            async { stays.receive().await.map(|message| (message, milliseconds(started))) };
        let ((), (message, time)) = tokio::try_join!(leaves.close(), handed_over)?;
        times.push(time);
        stays.ack_cumulative(&message).await?;
    }
    Ok(figures([("Median, ms", percentile(times, 50))]))
}

/// Workers on threads of their own, because Tokio's timers are no finer than the work itself.
pub async fn workers() -> Result<Figures> {
    const BACKLOG: usize = 48_000;
    let server = Server::start()?;
    let client = server.client().await?;
    client.admin().create_topic("t", 1, fixed()).await?;
    let messages = Load::new(BASE).encode(to_messages).concat();
    let backlog: Vec<_> = messages.into_iter().cycle().take(BACKLOG).collect();
    client.producer("t").await?.send_all(backlog).await?;

    let mut rates = Vec::new();
    for (workers, count) in [(1, BACKLOG / 32), (32, BACKLOG)] {
        let (subscription, done) = (format!("s-{workers}"), AtomicUsize::new(0));
        let work = || crate::block_on(work(&server, &subscription, &done, count));
        let started = Instant::now();
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..workers).map(|_| scope.spawn(work)).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("a worker panicked"))
        })?;
        rates.push(count as f64 / started.elapsed().as_secs_f64());
        let backlog = client.admin().subscription("t", &subscription).await?.backlog;
        ensure!(backlog as usize == BACKLOG - count, "{backlog} messages are left");
    }
    Ok(figures([
        ("1 worker, a second", rates[0]),
        ("32 workers, a second", rates[1]),
        ("Ratio", rates[1] / rates[0]),
    ]))
}

async fn work(server: &Server, subscription: &str, done: &AtomicUsize, count: usize) -> Result<()> {
    let mut consumer = server.client().await?.stream_consumer("t", subscription).await?;
    while done.load(Ordering::Relaxed) < count {
        if let Ok(message) =
            tokio::time::timeout(Duration::from_millis(5), consumer.receive()).await
        {
            let message = message?;
            std::thread::sleep(Duration::from_millis(1));
            consumer.ack_cumulative(&message);
            done.fetch_add(1, Ordering::Relaxed);
            tokio::task::yield_now().await;
        }
    }
    Ok(consumer.close().await?)
}

/// The slowest batch around each split, with four producers publishing flat out.
pub async fn split() -> Result<Figures> {
    let server = Server::start()?;
    let admin = server.client().await?.admin();
    admin.create_topic("t", 1, fixed()).await?;
    let (batch, is_done) = (to_messages(&Load::new(BASE).batches[0]), AtomicBool::new(false));
    let publish = async |_| {
        let (producer, mut sends) = (server.client().await?.producer("t").await?, Vec::new());
        while !is_done.load(Ordering::Relaxed) {
            let started = Instant::now();
            producer.send_all(&batch).await?;
            sends.push((started, Instant::now()));
        }
        anyhow::Ok(sends)
    };
    let reshape = async {
        let mut splits = Vec::new();
        for parent in (0..60).step_by(3) {
            tokio::time::sleep(Duration::from_millis(50)).await;
            let started = Instant::now();
            admin.split("t", parent).await?;
            splits.push((started, Instant::now() + Duration::from_millis(20)));
            tokio::time::sleep(Duration::from_millis(50)).await;
            admin.merge("t", parent + 1, parent + 2).await?;
        }
        is_done.store(true, Ordering::Relaxed);
        anyhow::Ok(splits)
    };
    let (sends, splits) = tokio::try_join!(try_join_all((0..4).map(publish)), reshape)?;
    let sends = sends.concat();
    let took = |(start, end): &(Instant, Instant)| (*end - *start).as_secs_f64() * 1e3;
    let slowest = |(from, to): &(Instant, Instant)| {
        sends.iter().filter(|(start, end)| end >= from && start <= to).map(took).fold(0.0, f64::max)
    };
    let during: Vec<_> = splits.iter().map(slowest).collect();
    Ok(figures([
        ("Any batch, ms", percentile(sends.iter().map(took).collect(), 50)),
        ("The slowest of a split, ms", percentile(during.clone(), 50)),
        ("At worst, ms", percentile(during, 100)),
    ]))
}
