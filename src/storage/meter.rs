//! How long a store's syncs take, and how fast it grows. It is touched once for each sync.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::storage::store::{SYNC_BOUNDS, Usage};

const RATE_WINDOW_SECONDS: u64 = 60;

pub struct Meter {
    opened: Instant,
    totals: Usage,
    /// The bytes written in each recent second since the opening.
    recent: VecDeque<(u64, u64)>,
}

impl Meter {
    pub fn new(now: Instant) -> Self {
        Self { opened: now, totals: Usage::default(), recent: VecDeque::new() }
    }

    pub fn wrote(&mut self, bytes: u64, started: Instant, now: Instant) {
        let (took, second) = (now - started, (now - self.opened).as_secs());
        self.totals.syncs[SYNC_BOUNDS.partition_point(|bound| *bound < took.as_secs_f64())] += 1;
        self.totals.sync_time += took;
        match self.recent.back_mut() {
            Some((latest, sum)) if *latest == second => *sum += bytes,
            _ => self.recent.push_back((second, bytes)),
        }
        self.recent.pop_front_if(|(oldest, _)| *oldest + RATE_WINDOW_SECONDS <= second);
    }

    pub fn usage(&self, room: u64) -> Usage {
        self.usage_at(room, Instant::now())
    }

    fn usage_at(&self, room: u64, now: Instant) -> Usage {
        let age = now - self.opened;
        let recent = self.recent.iter().filter(|(at, _)| at + RATE_WINDOW_SECONDS > age.as_secs());
        let span = age.clamp(Duration::from_secs(1), Duration::from_secs(RATE_WINDOW_SECONDS));
        let bytes: u64 = recent.map(|(_, bytes)| bytes).sum();
        Usage { room, bytes_per_second: (bytes as f64 / span.as_secs_f64()) as u64, ..self.totals }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_is_that_of_the_last_minute() {
        let start = Instant::now();
        let (mut meter, at) = (Meter::new(start), |second| start + Duration::from_secs(second));
        for second in 1..=200 {
            meter.wrote(if second <= 100 { 50 } else { 600 }, at(second), at(second));
        }
        let rates = [200, 230, 260].map(|second| meter.usage_at(0, at(second)).bytes_per_second);
        assert_eq!(rates, [600, 300, 0]);
        assert_eq!(meter.recent.len(), 60);
    }
}
