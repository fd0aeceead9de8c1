//! Keeps the writer awake for a caller that commits one small thing after another.
//!
//! Waking a sleeping thread on an idle core can take as long as a fast disk takes to sync.

use std::time::{Duration, Instant};

/// About a round trip to a client on a nearby machine.
const LINGER: Duration = Duration::from_micros(150);
/// In a larger group, the wake-up is shared or is small beside the write.
const MOST_COMMITS: usize = 2;
const MOST_BYTES: u64 = 32 << 10;
/// Where lingering never pays, it costs less than a microsecond a commit.
const LONGEST_BACKOFF: u32 = 256;
/// Less than a scheduler lets a thread run.
const TIME_SLICE: Duration = Duration::from_micros(700);
/// A yield to a busy program costs a whole time slice, so that must be rare.
const PASSED_WHEN_CROWDED: u32 = 1024;

#[derive(Default)]
pub struct Linger {
    /// How many chances it lets pass after lingering in vain.
    backoff: u32,
    to_pass: u32,
}

impl Linger {
    /// Stays until there is work or a moment has passed, if that is likely to pay.
    pub fn after_group(&mut self, commits: usize, bytes: u64, has_work: impl Fn() -> bool) {
        let is_small = commits <= MOST_COMMITS && (1..=MOST_BYTES).contains(&bytes);
        if !is_small || has_work() || !self.takes_chance() {
            return;
        }
        let started = Instant::now();
        while !has_work() && started.elapsed() < LINGER {
            // The thread that it has just answered often waits for this very core.
            std::thread::yield_now();
        }
        self.learn(has_work(), started.elapsed());
    }

    fn takes_chance(&mut self) -> bool {
        let passes = self.to_pass > 0;
        self.to_pass -= u32::from(passes);
        !passes
    }

    fn learn(&mut self, found_work: bool, took: Duration) {
        if took > TIME_SLICE {
            self.to_pass = PASSED_WHEN_CROWDED;
        } else if found_work {
            self.backoff /= 2;
        } else {
            self.to_pass = self.backoff;
            self.backoff = (4 * (self.backoff + 1)).min(LONGEST_BACKOFF);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 10,000 chances it takes, if work follows those for which `pays` is true.
    fn chances_taken(took: Duration, pays: impl Fn(u32) -> bool) -> usize {
        let mut linger = Linger::default();
        let mut take = |chance| linger.takes_chance().then(|| linger.learn(pays(chance), took));
        (0..10_000).filter_map(&mut take).count()
    }

    #[test]
    fn it_goes_on_where_it_mostly_pays_and_gives_up_where_it_does_not() {
        assert_eq!(chances_taken(LINGER, |chance| chance % 100 != 0), 10_000);
        assert!(chances_taken(LINGER, |_| false) < 50);
        assert!(chances_taken(LINGER, |chance| chance % 2 == 0) < 200);
        assert!(chances_taken(LINGER, |chance| chance >= 1000) > 8700);
        assert_eq!(chances_taken(10 * LINGER, |_| true), 10);
    }
}
