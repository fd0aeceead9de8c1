//! The workloads, each written once for all systems.

mod handover;
mod latency;
mod restart;
mod rig;
mod throughput;

use std::path::PathBuf;
use std::pin::Pin;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::limits::Limit;
use crate::load::Shape;
use crate::results::{Figures, Metric};
use crate::server::{Binary, Server};
use crate::systems::braidmq::Braidmq;
use crate::systems::iggy::Iggy;
use crate::systems::nats::Nats;
use crate::systems::valkey::Valkey;
use crate::systems::{Acks, Contestant, System};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// Publish 100 B, 4 segments, 4 x 1,000; also the server's CPU
    Bulk,
    /// Publish 100 B with each side's best settings
    Best,
    /// Publish 1 KiB, 4 segments, 4 x 1,000
    BulkKib,
    /// Publish 100 B, 64 topics, 64 x 10
    Topics,
    /// Publish 100 B, 64 x 1
    Singles,
    /// The same from 64 tasks on one client
    Tasks,
    /// Consume and acknowledge a 100 B backlog
    Consume,
    /// Consume and acknowledge a 1 KiB backlog
    ConsumeKib,
    /// A queue, with each message acknowledged singly
    Queue,
    /// One publish at a time
    Latency,
    /// End to end at 500 messages a second
    EndToEnd,
    /// Idle memory
    Idle,
    /// Start after SIGKILL with 2 GB stored
    Restart,
    /// Handover after a clean close
    Handover,
}

impl Workload {
    pub fn includes(self, who: Contestant) -> bool {
        use Contestant::*;
        match self {
            Self::Bulk | Self::BulkKib | Self::Topics | Self::Singles => true,
            Self::Latency | Self::EndToEnd => true,
            Self::Best | Self::Consume | Self::ConsumeKib | Self::Idle => who.is_durable(),
            Self::Tasks => matches!(who, Braidmq | Valkey | ValkeyUnsynced),
            Self::Queue => matches!(who, Braidmq | Nats | Valkey),
            Self::Restart => matches!(who, Braidmq | Iggy | Nats),
            Self::Handover => matches!(who, Braidmq | Iggy),
        }
    }

    /// The limits that bound it, which are measured in its rounds.
    pub fn limits(self) -> &'static [Limit] {
        match self {
            Self::BulkKib => &[Limit::DiskRate],
            Self::ConsumeKib => &[Limit::LoopbackRate],
            Self::Latency => &[Limit::DiskLatency, Limit::LoopbackLatency],
            _ => &[],
        }
    }

    /// The load generator's threads. Small batches lose more to hops between threads than they gain.
    pub fn threads(self, cores: usize) -> usize {
        match self {
            Self::Bulk | Self::Best | Self::BulkKib => cores.min(4),
            _ => 1,
        }
    }
}

/// What a contestant's rounds of one workload have in common.
#[derive(Clone)]
pub struct Setup {
    pub binary: Binary,
    pub scratch: PathBuf,
    pub duration: Duration,
    /// Replaces the system's own best settings.
    pub best: Option<Shape>,
}

impl Setup {
    fn start<S: System>(&self) -> Result<Server<S>> {
        Server::start(&self.binary, &self.scratch)
    }
}

pub type Round<'a> = Pin<Box<dyn Future<Output = Result<Figures>> + 'a>>;

/// One contestant in one workload.
pub trait Trial {
    fn round(&mut self, is_last: bool) -> Round<'_>;
}

pub fn trial(workload: Workload, setup: Setup) -> Box<dyn Trial> {
    use Contestant::*;
    match setup.binary.contestant {
        Braidmq => Entry::<self::Braidmq>::boxed(workload, setup),
        Iggy | IggyUnsynced => Entry::<self::Iggy>::boxed(workload, setup),
        Nats | NatsUnsynced => Entry::<self::Nats>::boxed(workload, setup),
        Valkey | ValkeyUnsynced => Entry::<self::Valkey>::boxed(workload, setup),
    }
}

struct Entry<S> {
    workload: Workload,
    setup: Setup,
    /// Only the restarts keep their data from round to round.
    filled: Option<rig::Rig<S>>,
}

impl<S: System> Entry<S> {
    fn boxed(workload: Workload, setup: Setup) -> Box<dyn Trial> {
        Box::new(Self { workload, setup, filled: None })
    }
}

impl<S: System> Trial for Entry<S> {
    fn round(&mut self, is_last: bool) -> Round<'_> {
        const ONE: Shape = Shape::ONE;
        const BULK: Shape = Shape { segments: 4, connections: 4, batch: 1000, ..ONE };
        let Self { workload, setup, filled } = self;
        let setup = &*setup;
        let publish = |shape| Box::pin(throughput::publish::<S>(setup, shape));
        let consume = |size, acks| Box::pin(throughput::consume::<S>(setup, size, acks, is_last));
        match workload {
            Workload::Bulk => publish(BULK),
            Workload::Best => publish(setup.best.unwrap_or(S::BEST)),
            Workload::BulkKib => publish(Shape { size: 1024, ..BULK }),
            Workload::Topics => publish(Shape { topics: 64, connections: 64, batch: 10, ..ONE }),
            Workload::Singles => publish(Shape { connections: 64, ..ONE }),
            Workload::Tasks => publish(Shape { tasks: 64, ..ONE }),
            Workload::Consume => consume(100, Acks::Cumulative),
            Workload::ConsumeKib => consume(1024, Acks::Cumulative),
            Workload::Queue => consume(100, Acks::Single),
            Workload::Latency => Box::pin(latency::one_at_a_time::<S>(setup)),
            Workload::EndToEnd => Box::pin(latency::end_to_end::<S>(setup)),
            Workload::Idle => Box::pin(idle::<S>(setup)),
            Workload::Restart => Box::pin(restart::measure(setup, filled, is_last)),
            Workload::Handover => match setup.binary.contestant {
                Contestant::Braidmq => Box::pin(handover::measure::<Braidmq>(setup)),
                Contestant::Iggy => Box::pin(handover::measure::<Iggy>(setup)),
                _ => Box::pin(async { anyhow::bail!("it does not share segments among members") }),
            },
        }
    }
}

async fn idle<S: System>(setup: &Setup) -> Result<Figures> {
    let server = setup.start::<S>()?;
    tokio::time::sleep(Duration::from_millis(250)).await;
    Ok(vec![(Metric::IdleMebibytes, server.memory_mib("VmRSS")?)])
}
