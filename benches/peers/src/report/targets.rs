//! The rows of the table, and what BraidMQ is to reach in each.

use super::figure;
use crate::limits::Limit;
use crate::results::Metric::{self, *};
use crate::results::{Results, Samples};
use crate::systems::Contestant::{self, *};
use crate::workloads::Workload::{self, *};

pub struct Row {
    pub title: &'static str,
    /// `None` takes each contestant's highest.
    pub workload: Option<Workload>,
    pub metric: Metric,
    goals: &'static [Goal],
}

enum Goal {
    /// So many times as good as the best of these.
    Times(f64, &'static [Contestant]),
    PercentOfDisk(f64),
    AtMost(f64),
}

use Goal::*;

const PEERS: &[Contestant] = &[Iggy, Nats, Valkey];
const BROKERS: &[Contestant] = &[Iggy, Nats];

const fn row(title: &'static str, of: Workload, metric: Metric, goals: &'static [Goal]) -> Row {
    Row { title, workload: Some(of), metric, goals }
}

#[rustfmt::skip]
pub const ROWS: [Row; 17] = [
    row("Publish 100 B, 4 segments, 4 × 1,000", Bulk, ThousandsPerSecond,
        &[Times(3.0, &[Iggy]), Times(1.0, &[IggyUnsynced])]),
    row("Publish 100 B, each side's best settings", Best, ThousandsPerSecond, &[Times(2.0, PEERS)]),
    row("Publish 1 KiB, 4 segments, 4 × 1,000", BulkKib, MegabytesPerSecond,
        &[Times(2.0, PEERS), PercentOfDisk(65.0)]),
    row("Publish 100 B, 64 topics, 64 × 10", Topics, ThousandsPerSecond,
        &[Times(2.0, &[Valkey]), Times(10.0, BROKERS)]),
    row("Publish 100 B, 64 × 1", Singles, ThousandsPerSecond,
        &[Times(1.0, &[Valkey]), Times(10.0, BROKERS)]),
    row("The same from 64 tasks on one client", Tasks, ThousandsPerSecond, &[Times(2.0, &[Valkey])]),
    row("Consume a 100 B backlog", Consume, ThousandsPerSecond, &[Times(2.0, PEERS)]),
    row("Consume a 1 KiB backlog", ConsumeKib, MegabytesPerSecond, &[Times(1.5, PEERS)]),
    row("Queue, each message acknowledged", Queue, ThousandsPerSecond, &[Times(2.0, &[Nats, Valkey])]),
    row("One publish at a time, p50", Latency, P50Micros, &[Times(1.0, PEERS)]),
    row("One publish at a time, p99", Latency, P99Micros, &[Times(1.0, PEERS)]),
    row("End to end at 500 a second, p99", EndToEnd, P99Micros, &[Times(2.0, PEERS)]),
    row("Server CPU for a million, 100 B bulk", Bulk, CpuSecondsPerMillion, &[Times(4.0, PEERS)]),
    row("Idle memory", Idle, IdleMebibytes, &[Times(1.0, &[Nats])]),
    Row { title: "Peak memory, in the worst workload", workload: None, metric: PeakMebibytes,
        goals: &[AtMost(128.0)] },
    row("Start after SIGKILL with 2 GB stored", Restart, Millis, &[AtMost(100.0)]),
    row("Handover after a clean close", Handover, Millis, &[Times(1.0, &[Iggy])]),
];

/// Ordered so that a row's result is the least of its goals'.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Missed,
    /// Something that it is compared with was not measured.
    Open,
    Met,
}

pub struct Verdict {
    pub reached: Option<String>,
    pub target: String,
    pub outcome: Outcome,
}

impl Row {
    pub fn samples<'a>(&self, results: &'a Results, who: Contestant) -> Option<&'a Samples> {
        let workloads =
            results.samples.keys().filter(|&&it| self.workload.is_none_or(|own| own == it));
        let samples = workloads.filter_map(|&workload| results.get(workload, self.metric, who));
        samples.max_by(|one, other| one.median().total_cmp(&other.median()))
    }

    pub fn verdicts(&self, results: &Results) -> Vec<Verdict> {
        self.goals.iter().map(|goal| self.judge(goal, results)).collect()
    }

    fn judge(&self, goal: &Goal, results: &Results) -> Verdict {
        let median = |who| self.samples(results, who).map(Samples::median);
        let ours = median(Braidmq);
        let outcome = |is_met: Option<bool>, is_complete| match is_met {
            Some(false) => Outcome::Missed,
            Some(true) if is_complete => Outcome::Met,
            _ => Outcome::Open,
        };
        match *goal {
            Times(times, rivals) => {
                let ratio = |&who: &Contestant| {
                    let ratio = ours? / median(who)?;
                    Some((if self.metric.is_rate() { ratio } else { ratio.recip() }, who))
                };
                let ratios: Vec<_> = rivals.iter().filter_map(ratio).collect();
                let closest = ratios.iter().min_by(|one, other| one.0.total_cmp(&other.0));
                let is_met = closest.map(|&(ratio, _)| ratio >= times);
                Verdict {
                    reached: closest
                        .map(|(ratio, who)| format!("{}× {}", figure(*ratio), who.title())),
                    target: format!("{times}×"),
                    outcome: outcome(is_met, ratios.len() == rivals.len()),
                }
            }
            PercentOfDisk(percent) => {
                let disk = results.limits.get(&Limit::DiskRate).map(Samples::median);
                let share = ours.zip(disk).map(|(ours, disk)| 100.0 * ours / disk);
                Verdict {
                    reached: share.map(|share| format!("{}% of the disk", figure(share))),
                    target: format!("{percent}%"),
                    outcome: outcome(share.map(|share| share >= percent), true),
                }
            }
            AtMost(limit) => Verdict {
                reached: None,
                target: format!("{limit} {}", self.metric.unit()),
                outcome: outcome(ours.map(|ours| ours <= limit), true),
            },
        }
    }
}
