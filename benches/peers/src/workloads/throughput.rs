//! Publishing flat out, and consuming a backlog.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Setup;
use super::rig::{Rig, same};
use crate::load::{Shape, Tally};
use crate::results::{Figures, Metric};
use crate::systems::{Acks, Consumer, System};

/// However long a sample is, it fills neither the disk nor, with Valkey, the memory.
const MAX_PUBLISHED: u64 = 3_000_000_000;
const MAX_BACKLOG: u64 = 1_000_000_000;
const MIN_BULK: usize = 1000;

fn rates(moved: Tally, elapsed: Duration) -> Figures {
    vec![
        (Metric::ThousandsPerSecond, moved.messages as f64 / 1e3 / elapsed.as_secs_f64()),
        (Metric::MegabytesPerSecond, moved.bytes as f64 / 1e6 / elapsed.as_secs_f64()),
    ]
}

/// A virtual machine pays dearly for its first touch of a page, which cost Iggy a quarter of its
/// rate. A server that had run for a while would be reusing pages, so this touches and frees some.
fn warm_memory(scratch: &Path, bytes: u64) -> Result<()> {
    let (mut file, block) = (tempfile::tempfile_in(scratch)?, vec![0; 1 << 20]);
    Ok((0..bytes >> 20).try_for_each(|_| file.write_all(&block))?)
}

pub async fn publish<S: System>(setup: &Setup, shape: Shape) -> Result<Figures> {
    if shape.batch >= MIN_BULK {
        let bytes = S::CACHE_MEGABYTES_PER_SECOND * 1e6 * setup.duration.as_secs_f64();
        warm_memory(&setup.scratch, MAX_PUBLISHED.min(bytes as u64))?;
    }
    let mut rig = Rig::<S>::new(setup, shape).await?;
    let burst = rig.publish(setup.duration, MAX_PUBLISHED).await?;
    let mut figures = rates(burst.sent, burst.elapsed);
    let cpu = burst.server_cpu_seconds / burst.sent.messages as f64 * 1e6;
    figures.extend([(Metric::CpuSecondsPerMillion, cpu), rig.peak_memory()?]);
    rig.check().await?;
    Ok(figures)
}

/// The backlog is what the system takes in during one sample's time. With `rereads`, it is read
/// once more for its digest.
pub async fn consume<S: System>(
    setup: &Setup,
    size: usize,
    acks: Acks,
    rereads: bool,
) -> Result<Figures> {
    let shape = Shape { size, connections: 4, batch: 1000, ..Shape::ONE };
    let mut rig = Rig::<S>::new(setup, shape).await?;
    rig.publish(setup.duration, MAX_BACKLOG).await?;
    let published = rig.published[0];

    // Some consumers fetch as soon as they exist, so the clock starts first.
    let started = Instant::now();
    let consumer = rig.consumer(0, acks).await?;
    let drain = tokio::spawn(async move {
        let mut consumed = Tally::default();
        consumer.receive(published.messages, |value| consumed.glance(value)).await?;
        anyhow::Ok((consumed, started.elapsed()))
    });
    let (consumed, elapsed) = drain.await??;
    same(published.at_a_glance(), consumed)?;

    let mut figures = rates(consumed, elapsed);
    figures.push(rig.peak_memory()?);
    if rereads {
        rig.check().await?;
    }
    Ok(figures)
}
