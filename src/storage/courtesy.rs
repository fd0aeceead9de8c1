//! Tells bulk work when to go in slices, so that publishes can pass between them.

/// About 50 µs of a disk or a socket.
const SLICE_SIZE: usize = 128 << 10;
/// How long publishes count as live after the last, in bytes of bulk work.
const PATIENCE: usize = 32 << 20;

/// Slices cost throughput, so work goes whole while nobody publishes.
#[derive(Default)]
pub struct Courtesy {
    publishes: Option<u64>,
    bytes_left: usize,
}

impl Courtesy {
    /// The most bytes for one step, given a count that each publish raises.
    pub fn slice(&mut self, publishes: u64) -> usize {
        if self.is_due(publishes) { SLICE_SIZE } else { usize::MAX }
    }

    /// Whether anyone has published lately, given the same count.
    pub fn is_due(&mut self, publishes: u64) -> bool {
        if self.publishes.replace(publishes).is_some_and(|known| known != publishes) {
            self.bytes_left = PATIENCE;
        }
        self.bytes_left > 0
    }

    pub fn moved(&mut self, bytes: usize) {
        self.bytes_left = self.bytes_left.saturating_sub(bytes);
    }
}
