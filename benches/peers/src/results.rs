//! Every sample of a run, as it is saved and merged.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::limits::Limit;
use crate::systems::Contestant;
use crate::workloads::Workload;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Metric {
    ThousandsPerSecond,
    MegabytesPerSecond,
    P50Micros,
    P99Micros,
    CpuSecondsPerMillion,
    IdleMebibytes,
    PeakMebibytes,
    Millis,
}

impl Metric {
    pub fn unit(self) -> &'static str {
        match self {
            Self::ThousandsPerSecond => "k/s",
            Self::MegabytesPerSecond => "MB/s",
            Self::P50Micros | Self::P99Micros => "µs",
            Self::CpuSecondsPerMillion => "s",
            Self::IdleMebibytes | Self::PeakMebibytes => "MiB",
            Self::Millis => "ms",
        }
    }

    pub fn is_rate(self) -> bool {
        matches!(self, Self::ThousandsPerSecond | Self::MegabytesPerSecond)
    }
}

/// What one contestant gave in one round.
pub type Figures = Vec<(Metric, f64)>;

#[derive(Default, Serialize, Deserialize)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn push(&mut self, sample: f64) {
        self.0.push(sample);
    }

    pub fn push_micros(&mut self, time: Duration) {
        self.push(time.as_secs_f64() * 1e6);
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn sum(&self) -> f64 {
        self.0.iter().sum()
    }

    /// Interpolates between the two nearest samples.
    pub fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let rank = share * sorted.len().saturating_sub(1) as f64;
        let at = |rank: f64| sorted.get(rank as usize).copied().unwrap_or(f64::NAN);
        at(rank.floor()) + (at(rank.ceil()) - at(rank.floor())) * rank.fract()
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Results {
    pub machine: String,
    pub versions: BTreeMap<Contestant, String>,
    pub samples: BTreeMap<Workload, BTreeMap<Metric, BTreeMap<Contestant, Samples>>>,
    pub limits: BTreeMap<Limit, Samples>,
    pub failures: Vec<String>,
}

impl Results {
    pub fn get(&self, workload: Workload, metric: Metric, who: Contestant) -> Option<&Samples> {
        self.samples.get(&workload)?.get(&metric)?.get(&who)
    }

    pub fn entry(&mut self, workload: Workload, metric: Metric, who: Contestant) -> &mut Samples {
        let metrics = self.samples.entry(workload).or_default();
        metrics.entry(metric).or_default().entry(who).or_default()
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        std::fs::write(path, serde_json::to_string_pretty(self)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Adds the samples of a saved run, as further rounds.
    pub fn load(&mut self, path: &Path) -> Result<()> {
        let read = || anyhow::Ok(serde_json::from_slice::<Self>(&std::fs::read(path)?)?);
        let part = read().with_context(|| format!("cannot read {}", path.display()))?;
        let agrees = |(who, version)| self.versions.get(who).is_none_or(|known| known == version);
        ensure!(
            (self.machine.is_empty() || self.machine == part.machine)
                && part.versions.iter().all(agrees),
            "{} was measured on another machine or with other versions",
            path.display()
        );
        self.machine = part.machine;
        self.versions.extend(part.versions);
        self.failures.extend(part.failures);
        for (limit, samples) in part.limits {
            self.limits.entry(limit).or_default().append(samples);
        }
        for (workload, metrics) in part.samples {
            for (metric, contestants) in metrics {
                for (who, samples) in contestants {
                    self.entry(workload, metric, who).append(samples);
                }
            }
        }
        Ok(())
    }
}
