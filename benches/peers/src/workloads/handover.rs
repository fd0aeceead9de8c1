//! From the start of one member's close until the other has all that it left unacknowledged.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::mpsc;

use super::Setup;
use super::rig::same;
use crate::load::{Tally, values};
use crate::results::{Figures, Metric, Samples};
use crate::systems::{Groups, Member};

const HANDOVERS: usize = 20;
/// Enough random keys that both members get some.
const MESSAGES: usize = 32;
/// Time for the member that stays to finish its own share.
const SETTLE: Duration = Duration::from_millis(10);

pub async fn measure<S: Groups>(setup: &Setup) -> Result<Figures> {
    let server = setup.start::<S>()?;
    server.system.create_group().await?;
    let mut stays = server.system.join().await?;
    let (report, mut arrivals) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut consumed = Tally::default();
        while !report.is_closed() {
            let taken = stays.take(|value| consumed.add(value)).await;
            let _ = report.send(taken.map(|()| (consumed, Instant::now())));
        }
    });

    let (mut published, mut times) = (Tally::default(), Samples::default());
    for _ in 0..HANDOVERS {
        let (mut leaves, values) = (server.system.join().await?, values(MESSAGES, 100));
        tokio::time::sleep(SETTLE).await;
        server.system.scatter(&values).await?;
        published += Tally::of(&values);
        leaves.hold().await?;
        tokio::time::sleep(SETTLE).await;

        let started = Instant::now();
        leaves.leave().await?;
        let (consumed, arrived) = loop {
            let (consumed, arrived) = arrivals.recv().await.context("a member has stopped")??;
            if consumed.messages >= published.messages {
                break (consumed, arrived);
            }
        };
        same(published, consumed)?;
        let time = arrived.checked_duration_since(started).context("nothing was handed over")?;
        times.push_micros(time);
    }
    Ok(vec![(Metric::Millis, times.median() / 1e3)])
}
