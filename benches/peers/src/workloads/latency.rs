//! How long one message takes, to its confirmation and to a consumer.

use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use super::Setup;
use super::rig::{Rig, same};
use crate::load::{Shape, Tally};
use crate::results::{Figures, Metric, Samples};
use crate::systems::{Acks, Consumer, System};

const INTERVAL: Duration = Duration::from_millis(2);
/// Time for the consumer to start waiting.
const LEAD: Duration = Duration::from_millis(50);

fn percentiles(latencies: &Samples) -> Figures {
    vec![(Metric::P50Micros, latencies.median()), (Metric::P99Micros, latencies.quantile(0.99))]
}

pub async fn one_at_a_time<S: System>(setup: &Setup) -> Result<Figures> {
    let mut rig = Rig::<S>::new(setup, Shape::ONE).await?;
    let mut figures = percentiles(&rig.publish(setup.duration, u64::MAX).await?.latencies);
    figures.push(rig.peak_memory()?);
    rig.check().await?;
    Ok(figures)
}

/// Each message is timed from when it was due, so a stall counts against all that it held back.
pub async fn end_to_end<S: System>(setup: &Setup) -> Result<Figures> {
    let mut rig = Rig::<S>::new(setup, Shape::ONE).await?;
    let mut sender = rig.senders().await?.remove(0);
    let consumer = rig.consumer(0, Acks::None).await?;
    let (earlier, mut alarm) = (rig.published[0].messages, Alarm::new()?);
    let count = setup.duration.div_duration_f64(INTERVAL).ceil() as u32;
    let start = Instant::now() + LEAD;
    let schedule = (0..count).map(move |nth| start + INTERVAL * nth);

    let due_times = schedule.clone();
    let sending = tokio::spawn(async move {
        for due in due_times {
            alarm.wait_until(due).await?;
            sender.send().await?;
        }
        anyhow::Ok(sender)
    });
    let receiving = tokio::spawn(async move {
        let (mut arrivals, mut consumed) = (Vec::new(), Tally::default());
        let note = |value: &[u8]| {
            arrivals.push(Instant::now());
            consumed.add(value);
        };
        consumer.receive(earlier + u64::from(count), note).await?;
        anyhow::Ok((arrivals, consumed))
    });
    let (mut sender, (arrivals, consumed)) =
        tokio::try_join!(async { sending.await? }, async { receiving.await? })?;
    rig.collect(&mut sender);
    same(rig.published[0], consumed)?;
    rig.check_counts().await?;

    let mut latencies = Samples::default();
    for (due, &arrived) in schedule.zip(&arrivals[earlier as usize..]) {
        latencies.push_micros(arrived - due);
    }
    let mut figures = percentiles(&latencies);
    figures.push(rig.peak_memory()?);
    Ok(figures)
}

/// Tokio's timers are only exact to a millisecond, which would swamp the result.
struct Alarm(Receiver);

impl Alarm {
    fn new() -> Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
        // It is read like a pipe.
        Ok(Self(Receiver::from_owned_fd_unchecked(timer)?))
    }

    async fn wait_until(&mut self, due: Instant) -> Result<()> {
        let wait = due.saturating_duration_since(Instant::now());
        // Zero would disarm it.
        if !wait.is_zero() {
            let once = Itimerspec { it_interval: Timespec::default(), it_value: wait.try_into()? };
            rustix::time::timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once)?;
            self.0.read_u64().await?;
        }
        Ok(())
    }
}
