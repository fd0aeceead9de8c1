//! How many messages a work consumer asks for. It follows the application's pace, so a fast one
//! never waits and a slow one keeps nothing from the other members.

/// The most messages that it asks to have buffered.
pub const MOST_BUFFERED: usize = 16_384;
/// A longer wait is taken for an empty subscription, and not for a slow link or disk.
const LONGEST_ROUND_TRIP_TICKS: u32 = 10;

#[derive(Default)]
pub struct Demand {
    /// Asked for and not yet offered. Below zero if an offer crossed a cancellation.
    asked: i64,
    /// Half of what the application takes in one tick of its own time.
    window: usize,
    handed_this_tick: usize,
    /// The same, but carried over the ticks that it spends waiting for the server.
    pace: usize,
    ticks_without: u32,
    /// Whether the application's last look found nothing.
    pub is_starved: bool,
}

impl Demand {
    pub fn window(&self) -> usize {
        self.window
    }

    #[inline]
    pub fn handed_out(&mut self) {
        self.handed_this_tick += 1;
        self.pace += 1;
        self.window = self.window.max(self.pace / 2).min(MOST_BUFFERED);
    }

    pub fn offered(&mut self, messages: u64) {
        self.asked -= messages as i64;
    }

    /// Returns how many messages the application took since the last tick.
    ///
    /// If waiting counted against its pace, a slow link would keep it at one message a round trip.
    pub fn tick(&mut self, is_waiting: bool) -> usize {
        self.ticks_without =
            if self.handed_this_tick > 0 { 0 } else { self.ticks_without.saturating_add(1) };
        if !is_waiting || self.ticks_without > LONGEST_ROUND_TRIP_TICKS {
            self.window = (self.window / 4).max(self.handed_this_tick / 2).min(MOST_BUFFERED);
            self.pace = 0;
        }
        std::mem::take(&mut self.handed_this_tick)
    }

    /// How many more to ask for, or if negative to cancel. Zero while it is not worth a command.
    #[inline]
    pub fn change(&self, buffered: usize) -> i64 {
        // What a starved application has buffered is waiting for its keys.
        let floor = if self.is_starved { (2 * buffered).clamp(1, MOST_BUFFERED) } else { 0 };
        let target = self.window.max(floor) as i64;
        let wanted = (target - buffered as i64).max(0);
        let is_low =
            2 * (self.asked + buffered as i64) <= target || self.is_starved && self.asked <= 0;
        match wanted - self.asked {
            more if more > 0 && is_low => more,
            fewer if self.asked > 2 * target => fewer,
            _ => 0,
        }
    }

    pub fn take_change(&mut self, buffered: usize) -> i32 {
        let change = self.change(buffered);
        self.asked += change;
        change as i32
    }

    /// The connection is gone, and what was asked with it.
    pub fn reset(&mut self) {
        self.asked = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The application takes all that it asked for as soon as it comes, and then waits.
    fn round_trip(demand: &mut Demand, ticks: u32) -> i32 {
        demand.is_starved = true;
        let asked = demand.take_change(0);
        (0..ticks).for_each(|_| _ = demand.tick(true));
        demand.offered(asked as u64);
        (0..asked).for_each(|_| demand.handed_out());
        asked
    }

    #[test]
    fn a_fast_application_gets_ever_more_over_a_slow_link_until_it_is_busy_or_idle() {
        for (is_waiting, ticks) in [(false, 9), (true, 20)] {
            let mut demand = Demand::default();
            let last = (0..30).map(|_| round_trip(&mut demand, 3)).last();
            assert_eq!(last, Some(MOST_BUFFERED as i32));
            (0..ticks).for_each(|_| _ = demand.tick(is_waiting));
            assert_eq!(demand.window(), 0);
        }
    }

    #[test]
    fn a_slow_application_gets_one_at_a_time_however_long_it_waits() {
        let mut demand = Demand::default();
        for _ in 0..30 {
            assert_eq!(round_trip(&mut demand, 3), 1);
            demand.tick(false);
        }
    }
}
