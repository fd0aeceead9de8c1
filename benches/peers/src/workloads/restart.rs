//! From starting a killed server until it says how many messages it holds.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Setup;
use super::rig::Rig;
use crate::load::Shape;
use crate::results::{Figures, Metric};
use crate::server::{PATIENCE, POLL_INTERVAL};
use crate::systems::System;

const STORED: u64 = 2_000_000_000;
/// Published before each later kill, so that every start has a fresh tail to recover.
const TAIL: u64 = 50_000_000;

/// The server stays dead between rounds, and its data is read back after the last.
pub async fn measure<S: System>(
    setup: &Setup,
    filled: &mut Option<Rig<S>>,
    is_last: bool,
) -> Result<Figures> {
    let shape = Shape { size: 1024, segments: 4, connections: 4, batch: 1000, ..Shape::ONE };
    let mut rig = match filled.take() {
        Some(rig) => rig,
        None => {
            let mut rig = Rig::<S>::new(setup, shape).await?;
            rig.publish(Duration::MAX, STORED).await?;
            rig.server.crash()?;
            rig
        }
    };

    let started = Instant::now();
    rig.server.boot()?;
    // One of Iggy's shards answers while another is still loading.
    while let Err(error) = rig.check_counts().await {
        if started.elapsed() > PATIENCE {
            return Err(error);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    let figures = vec![(Metric::Millis, started.elapsed().as_secs_f64() * 1e3), rig.peak_memory()?];

    if is_last {
        rig.check().await?;
    } else {
        rig.publish(Duration::MAX, TAIL).await?;
        rig.server.crash()?;
        *filled = Some(rig);
    }
    Ok(figures)
}
