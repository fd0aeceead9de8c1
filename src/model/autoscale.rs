//! Decides when a topic's segments split and merge.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::attributes::Attributes;
use super::ids::SegmentId;
use super::layout::{Layout, Reshape};

/// A pair merges when together it stays under this fraction of the split rates, so that the
/// merged segment is far from splitting again.
const MERGE_FRACTION: f64 = 0.1;

/// When topics with `autoscale=true` change shape.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AutoscaleConfig {
    /// How long a publish rate is averaged before it is judged.
    pub interval: Duration,
    /// A segment splits above this many published messages a second.
    pub split_messages_per_second: u64,
    /// A segment splits above this many published bytes a second.
    pub split_bytes_per_second: u64,
    /// The least time from any split or merge of a topic to its next automatic split.
    pub split_cooldown: Duration,
    /// How long two neighbours must stay cold to merge, and the least time from any split or
    /// merge of their topic.
    pub merge_cooldown: Duration,
}

impl Default for AutoscaleConfig {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(5),
            split_messages_per_second: 1_000_000,
            split_bytes_per_second: 128 << 20,
            split_cooldown: Duration::from_secs(30),
            merge_cooldown: Duration::from_secs(300),
        }
    }
}

#[derive(Debug, Default)]
struct Load {
    messages: u64,
    bytes: u64,
    /// The last interval's rate, where 1 is the split rate.
    heat: f64,
    /// When it was last too busy to merge.
    last_warm: Option<Instant>,
}

#[derive(Debug)]
pub struct Autoscaler {
    loads: BTreeMap<SegmentId, Load>,
    /// When the interval began; `None` until something is published in it.
    measuring_since: Option<Instant>,
    started: Instant,
    reshaped: Option<Instant>,
}

impl Autoscaler {
    pub fn new(now: Instant) -> Self {
        Self { loads: BTreeMap::new(), measuring_since: None, started: now, reshaped: None }
    }

    pub fn published(&mut self, segment: SegmentId, messages: u64, bytes: usize, now: Instant) {
        let load = self.loads.entry(segment).or_default();
        load.messages += messages;
        load.bytes += bytes as u64;
        self.measuring_since.get_or_insert(now);
    }

    /// Starts the cooldowns. Changes made by command count too.
    pub fn reshaped(&mut self, now: Instant) {
        self.reshaped = Some(now);
    }

    /// Whether [`Self::decide`] can change anything without another publish.
    pub fn has_work(layout: &Layout, attributes: &Attributes) -> bool {
        attributes.autoscale && layout.active().len() != attributes.segments_min as usize
    }

    /// Ends an interval, with at most one change.
    pub fn decide(
        &mut self,
        config: &AutoscaleConfig,
        layout: &Layout,
        attributes: &Attributes,
        now: Instant,
    ) -> Option<Reshape> {
        self.measure(config, layout, now);
        if !attributes.autoscale {
            return None;
        }
        let active = layout.active();
        let (min, max) = (attributes.segments_min as usize, attributes.segments_max as usize);
        let heat = |id| self.loads.get(&id).map_or(0.0, |load| load.heat);
        let quiet_for = |since: Option<Instant>| now - since.unwrap_or(self.started);

        let splittable = active.iter().filter(|segment| segment.range.0 < segment.range.1);
        if active.len() < min {
            let widest = splittable.max_by_key(|segment| segment.range.1 - segment.range.0)?;
            return Some(Reshape::Split(widest.id));
        }
        let hottest = splittable.map(|s| s.id).max_by(|a, b| heat(*a).total_cmp(&heat(*b)));
        if let Some(hottest) = hottest.filter(|id| heat(*id) > 1.0)
            && active.len() < max
            && self.reshaped.is_none_or(|at| now - at >= config.split_cooldown)
        {
            return Some(Reshape::Split(hottest));
        }

        let stayed_cold = |id| {
            let last_warm = self.loads.get(&id).and_then(|load| load.last_warm);
            quiet_for(last_warm.max(self.reshaped)) >= config.merge_cooldown
        };
        let pairs = active.windows(2).map(|pair| (pair[0].id, pair[1].id));
        let (left, right) = pairs
            .filter(|(left, right)| active.len() > max || stayed_cold(*left) && stayed_cold(*right))
            .min_by(|a, b| (heat(a.0) + heat(a.1)).total_cmp(&(heat(b.0) + heat(b.1))))?;
        (active.len() > min).then_some(Reshape::Merge(left, right))
    }

    fn measure(&mut self, config: &AutoscaleConfig, layout: &Layout, now: Instant) {
        let elapsed = self.measuring_since.take().map_or(Duration::ZERO, |since| now - since);
        let seconds = elapsed.max(config.interval).as_secs_f64();
        self.loads.retain(|id, _| layout.get(*id).is_some_and(|segment| segment.is_active()));
        for load in self.loads.values_mut() {
            let by_messages = load.messages as f64 / config.split_messages_per_second as f64;
            let by_bytes = load.bytes as f64 / config.split_bytes_per_second as f64;
            load.heat = by_messages.max(by_bytes) / seconds;
            (load.messages, load.bytes) = (0, 0);
            if load.heat > MERGE_FRACTION / 2.0 {
                load.last_warm = Some(now);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Publishes `rate` messages a second, evenly over the segments, and follows each decision.
    fn run(scaler: &mut Autoscaler, layout: &mut Layout, now: &mut Instant, rate: u32, s: u32) {
        let config = AutoscaleConfig::default();
        let attributes = Attributes { segments_max: 4, ..Attributes::default() };
        for _ in 0..s / 5 {
            for segment in layout.active() {
                let width = u64::from(segment.range.1 - segment.range.0) + 1;
                scaler.published(segment.id, (u64::from(rate) * 5 * width) >> 16, 0, *now);
            }
            *now += config.interval;
            if let Some(reshape) = scaler.decide(&config, layout, &attributes, *now) {
                *layout = layout.reshaped(reshape, &[0, 0]).unwrap();
                scaler.reshaped(*now);
            }
        }
    }

    #[test]
    fn a_topic_grows_under_load_and_shrinks_after_it_within_its_bounds_and_cooldowns() {
        let mut now = Instant::now();
        let (mut scaler, mut layout) = (Autoscaler::new(now), Layout::new(1).unwrap());
        let mut segments_after = |rate, seconds| {
            run(&mut scaler, &mut layout, &mut now, rate, seconds);
            layout.active().len()
        };
        assert_eq!(segments_after(900_000, 60), 1);
        assert_eq!(segments_after(50_000_000, 30), 2);
        assert_eq!(segments_after(50_000_000, 600), 4);
        assert_eq!(segments_after(900_000, 600), 4);
        assert_eq!(segments_after(1_000, 295), 4);
        assert_eq!(segments_after(1_000, 10), 3);
        assert_eq!(segments_after(1_000, 3_000), 1);
    }
}
