//! Runs one case: publishes, consumes, compares the two, and gives the figures.

use std::time::Instant;

use anyhow::{Result, ensure};
use braidmq::TopicSettings;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::cases::{BASE, Case, Kind, Timing};
use crate::interface::{Consuming, Host, Publishing};
use crate::load::{Load, subscription, topic};
use crate::milliseconds;
use crate::table::{Figures, figures};

/// How many things are opened at once.
const AT_ONCE: usize = 64;

pub async fn run(case: Case) -> Result<Figures> {
    let (load, mut host) = (Load::new(case), Host::start(&case).await?);
    if case.timing == Timing::Live && case.subscriptions > 1 {
        warm_memory(2 * case.subscriptions * case.messages * case.size);
    }
    let (started, is_live) = (Instant::now(), case.timing == Timing::Live);
    create_topics(&host, &case).await?;
    let producers = host.producers(&load).await?;
    let consumers = if is_live { host.consumers(&load).await? } else { Vec::new() };
    let (set_up, cpu_before) = (milliseconds(started), host.usage()?.cpu_seconds()?);

    let mut started = Instant::now();
    let (publish_ms, mut finished) =
        tokio::try_join!(publish(producers), consume(&load, consumers))?;
    let mut cpu = [host.usage()?.cpu_seconds()? - cpu_before, 0.0];
    let mut peak = host.usage()?.memory_mib("VmHWM")?;
    if !is_live {
        if let (Timing::Cold, Host::Process(server)) = (case.timing, &mut host) {
            server.restart()?;
        }
        let cpu_before = host.usage()?.cpu_seconds()?;
        started = Instant::now();
        finished = consume(&load, host.consumers(&load).await?).await?;
        cpu[1] = host.usage()?.cpu_seconds()? - cpu_before;
        peak = peak.max(host.usage()?.memory_mib("VmHWM")?);
    }
    let leave_ms = milliseconds(finished);
    check_acknowledged(&host, &case).await?;

    let published = load.tally.count as f64;
    let delivered = published * case.subscriptions as f64;
    let consume_ms = (finished - started).as_secs_f64() * 1e3;
    let mut result = if is_live {
        figures([
            ("Set-up, ms", set_up),
            ("Delivered, k/s", delivered / consume_ms),
            ("Leave, ms", leave_ms),
            ("CPU in all, s", host.usage()?.cpu_seconds()?),
        ])
    } else {
        // Sizes are compared in bytes.
        let (unit, per, each) = match case.size != BASE.size {
            true => ("MB/s", "GB", case.size as f64 / 1e3),
            false => ("k/s", "million", 1.0),
        };
        vec![
            (format!("Publish, {unit}"), published * each / publish_ms),
            (format!("Consume, {unit}"), delivered * each / consume_ms),
            (format!("CPU in, s/{per}"), cpu[0] * 1e6 / (published * each)),
            (format!("CPU out, s/{per}"), cpu[1] * 1e6 / (delivered * each)),
        ]
    };
    result.extend(figures([("Peak, MiB", peak)]));
    Ok(result)
}

/// A virtual machine pays dearly for its first touch of a page. Only a large fan-out fills enough
/// socket buffers to need such pages, so it would seem to cost the server more for each message.
fn warm_memory(bytes: usize) {
    std::hint::black_box(vec![1u8; bytes]);
}

pub async fn create_topics(host: &Host, case: &Case) -> Result<()> {
    let admin = host.client().await?.admin();
    let create =
        async |index| Ok(admin.create_topic(&topic(index), case.segments, fixed()).await?);
    open_all(0..case.topics, create).await.map(drop)
}

pub fn fixed() -> TopicSettings {
    TopicSettings::new().attribute("autoscale", false)
}

/// In order, and a few at a time.
pub async fn open_all<I, T, F: Future<Output = Result<T>>>(
    items: impl IntoIterator<Item = I>,
    open: impl FnMut(I) -> F,
) -> Result<Vec<T>> {
    stream::iter(items).map(open).buffered(AT_ONCE).try_collect().await
}

/// Gives the milliseconds that it took.
pub async fn publish(producers: Vec<Publishing>) -> Result<f64> {
    let started = Instant::now();
    try_join_all(producers).await?;
    Ok(milliseconds(started))
}

/// Gives the time at which the last subscription had all.
pub async fn consume(load: &Load, subscriptions: Vec<Consuming>) -> Result<Instant> {
    let (mut last, published) = (Instant::now(), load.tally);
    for (consumed, finished) in try_join_all(subscriptions).await? {
        ensure!(consumed == published, "published {published:?}, but consumed {consumed:?}");
        last = last.max(finished);
    }
    Ok(last)
}

async fn check_acknowledged(host: &Host, case: &Case) -> Result<()> {
    if case.kind != Kind::Reader {
        let (admin, last) = (host.client().await?.admin(), subscription(case.subscriptions - 1));
        let backlog = admin.subscription(&topic(case.topics - 1), &last).await?.backlog;
        ensure!(backlog == 0, "{backlog} messages are not acknowledged");
    }
    Ok(())
}
