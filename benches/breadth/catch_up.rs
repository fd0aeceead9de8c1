//! What consumers that catch up from the disk cost a live publisher.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use braidmq::Message;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};

use crate::cases::{BASE, Case};
use crate::interface::Host;
use crate::load::Load;
use crate::server::Server;
use crate::table::{Figures, figures, percentile};
use crate::trial::{consume, create_topics, publish};
use crate::{LONGEST_ROW, block_on, milliseconds};

const INTERVAL: Duration = Duration::from_millis(1);
const ALONE: Duration = Duration::from_secs(1);

pub async fn consumers(subscriptions: usize, size: usize) -> Result<Figures> {
    // About a second of reading, and far more than the server's caches.
    let messages = (1_500_000_000 / (size + 100) / subscriptions).max(200_000);
    let case = Case { subscriptions, size, messages, ..BASE };
    let (load, host) = (Load::new(case), Host::start(&case).await?);
    let Host::Process(server) = &host else { bail!("the publisher needs a socket") };
    create_topics(&host, &case).await?;
    publish(host.producers(&load).await?).await?;
    compare(server, async {
        let started = Instant::now();
        consume(&load, host.consumers(&load).await?).await?;
        Ok((load.tally.count * subscriptions * size) as f64 / 1e3 / milliseconds(started))
    })
    .await
}

/// What other programs' threads cost, with nothing read: the part that is not the server's.
pub async fn busy_threads(count: usize) -> Result<Figures> {
    compare(&Server::start()?, async {
        let started = Instant::now();
        let spin = || while started.elapsed() < ALONE {};
        std::thread::scope(|scope| (0..count).for_each(|_| drop(scope.spawn(spin))));
        Ok(0.0)
    })
    .await
}

/// `work` gives the megabytes that it read a second.
async fn compare(server: &Server, work: impl Future<Output = Result<f64>>) -> Result<Figures> {
    // The server finishes with the files that it has just filled.
    tokio::time::sleep(ALONE / 2).await;
    let ((), alone) = beside(server.url(), tokio::time::sleep(ALONE).map(Ok)).await?;
    let (rate, beside) = beside(server.url(), work).await?;
    let [p50, p99] = [50, 99].map(|at| [&alone, &beside].map(|all| percentile(all.clone(), at)));
    Ok(figures([
        ("Read, MB/s", rate),
        ("p50 alone, µs", p50[0]),
        ("p50 beside, µs", p50[1]),
        ("p99 alone, µs", p99[0]),
        ("p99 beside, µs", p99[1]),
        ("p99 ratio", p99[1] / p99[0]),
        ("Peak, MiB", server.usage()?.memory_mib("VmHWM")?),
    ]))
}

/// Does `work` while another thread publishes at a fixed rate. Also gives the microseconds from
/// when each publish was due to its confirmation.
async fn beside<T>(url: String, work: impl Future<Output = Result<T>>) -> Result<(T, Vec<f64>)> {
    let (is_done, (ready, is_ready)) = (Arc::new(AtomicBool::new(false)), mpsc::channel());
    let stop = Arc::clone(&is_done);
    let publish = async move {
        let producer = braidmq::Client::connect(url).await?.producer("live").await?;
        let message = Message::new(vec![0; 100]);
        producer.send(message.clone()).await?;
        let (pacer, mut times) = tokio::sync::mpsc::unbounded_channel();
        // Tokio's timers are no finer than the interval.
        std::thread::spawn(move || {
            let started = Instant::now();
            let mut due = started;
            while !stop.load(Ordering::Relaxed) && due < started + LONGEST_ROW {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                let _ = pacer.send(due);
                due += INTERVAL;
            }
        });
        ready.send(())?;
        let send = async |due| {
            producer.send(message.clone()).await?;
            anyhow::Ok(milliseconds(due) * 1e3)
        };
        let sends = stream::poll_fn(|cx| times.poll_recv(cx)).map(send);
        sends.buffer_unordered(usize::MAX).try_collect().await
    };
    let publisher = tokio::task::spawn_blocking(|| block_on(publish));
    // If the publisher failed, its result says why.
    let _ = is_ready.recv();
    let outcome = work.await;
    is_done.store(true, Ordering::Relaxed);
    Ok((outcome?, publisher.await??))
}
