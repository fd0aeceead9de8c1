//! Three nodes under the workload of `tests/faults`, through rounds of every fault.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use braidmq::Client;
use futures_util::FutureExt;
use rustix::process::Signal;
use tokio::time::{Instant, sleep};

use crate::harness::{Cluster, LEASE, Node, insist};
use crate::history::{Event, Index, Topic};
use crate::running::{on_one_thread, setting};
use crate::workload::plan::{LATE, TOPICS};
use crate::workload::pulsar::{self, SHARED_TOPICS};
use crate::workload::{Timing, World};

const TIMING: Timing = Timing {
    grace_period: Duration::from_secs(1),
    longest_delay: Duration::from_millis(2_500),
    // Pulsar's client waits up to a minute between its attempts to reconnect.
    patience: Duration::from_secs(180),
    is_exact: false,
};
const ROUNDS_IN_A_STORM: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillUntilTakenOver,
    KillAndRestartAtOnce,
    FreezeUntilTakenOver,
    RollingRestart,
    EtcdKilled,
    EtcdFrozen,
    OneNodeLosesEtcd,
    StoreFrozen,
    StoreRefusing,
    /// It carries out requests, and their answers are lost.
    StoreUnheard,
    OneNodeLosesStore,
}

const FAULTS: [Fault; 11] = [
    Fault::KillUntilTakenOver,
    Fault::KillAndRestartAtOnce,
    Fault::FreezeUntilTakenOver,
    Fault::RollingRestart,
    Fault::EtcdKilled,
    Fault::EtcdFrozen,
    Fault::OneNodeLosesEtcd,
    Fault::StoreFrozen,
    Fault::StoreRefusing,
    Fault::StoreUnheard,
    Fault::OneNodeLosesStore,
];

#[derive(Clone, Copy, Debug)]
struct Round {
    fault: Fault,
    /// A fault of one node strikes this topic's owner.
    topic: Topic,
    /// Of an outage; or how long a node stays away after its regions were taken.
    length: Duration,
}

/// Each fault in turn, in an order that the seed picks.
fn schedule(seed: u64) -> impl Iterator<Item = Round> {
    let mut random = fastrand::Rng::with_seed(seed);
    let cycle = move || {
        let mut faults = FAULTS;
        random.shuffle(&mut faults);
        faults.map(|fault| {
            let topic =
                random.choice(TOPICS.into_iter().filter(|t| *t != LATE).collect::<Vec<_>>());
            let leases = match fault {
                Fault::KillUntilTakenOver
                | Fault::FreezeUntilTakenOver
                | Fault::OneNodeLosesEtcd
                | Fault::OneNodeLosesStore => 0.0..0.5,
                _ => 0.75..2.5,
            };
            let length = LEASE.mul_f64(leases.start + (leases.end - leases.start) * random.f64());
            Round { fault, topic: topic.unwrap(), length }
        })
    };
    std::iter::repeat_with(cycle).flatten()
}

/// With the time of day, to find the place in the nodes' logs.
fn tell(world: &World, text: String) {
    let text = format!("{} {text}", jiff::Timestamp::now().strftime("%T%.3f"));
    eprintln!("{text}");
    world.history.note(text);
}

async fn inflict(cluster: &Cluster, world: &World, Round { fault, topic, length }: Round) {
    let victim = cluster.owner(topic).await;
    tell(world, format!("{fault:?}, {length:.1?}; {topic} is on {}", victim.name));
    let each = |act: fn(&Node)| cluster.live().for_each(act);
    match fault {
        Fault::KillUntilTakenOver => {
            victim.kill();
            cluster.taken_from(victim).await;
            sleep(length).await;
            cluster.boot(victim).await;
        }
        Fault::KillAndRestartAtOnce => {
            victim.kill();
            cluster.boot(victim).await;
        }
        Fault::FreezeUntilTakenOver => {
            victim.freeze();
            cluster.taken_from(victim).await;
            sleep(length).await;
            victim.thaw();
        }
        Fault::RollingRestart => {
            for node in &cluster.nodes[..3] {
                node.stop().await;
                cluster.boot(node).await;
            }
        }
        Fault::EtcdKilled => {
            cluster.etcd.kill();
            sleep(length).await;
            cluster.etcd.boot().await;
        }
        Fault::EtcdFrozen => {
            cluster.etcd.signal(Signal::STOP);
            sleep(length).await;
            cluster.etcd.signal(Signal::CONT);
        }
        Fault::OneNodeLosesEtcd => {
            victim.to_etcd.freeze();
            cluster.taken_from(victim).await;
            sleep(length).await;
            victim.to_etcd.mend();
        }
        Fault::OneNodeLosesStore => {
            victim.to_store.freeze();
            cluster.taken_from(victim).await;
            sleep(length).await;
        }
        Fault::StoreFrozen => {
            each(|node| node.to_store.freeze());
            sleep(length).await;
        }
        Fault::StoreRefusing => {
            each(|node| node.to_store.refuse());
            sleep(length).await;
        }
        Fault::StoreUnheard => {
            each(|node| node.to_store.deafen());
            sleep(length).await;
            each(|node| node.to_store.refuse());
        }
    }
    each(|node| node.to_store.mend());
    tell(world, "  it is over".into());
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Service {
    NativeConfirmation,
    NativeDelivery,
    PulsarConfirmation,
    PulsarDelivery,
}

/// What each topic has yet to do for a message that was sent after `since`.
fn owed(
    events: &[(Duration, Event)],
    since: Index,
    pulsar_producers: &[Index],
) -> BTreeSet<(Topic, Service)> {
    use Service::*;
    let native = TOPICS.into_iter().flat_map(|t| [(t, NativeConfirmation), (t, NativeDelivery)]);
    let pulsar =
        SHARED_TOPICS.into_iter().flat_map(|t| [(t, PulsarConfirmation), (t, PulsarDelivery)]);
    let mut owed: BTreeSet<_> = native.chain(pulsar).collect();
    for (_, event) in &events[since..] {
        match *event {
            Event::Confirmed { message, .. } if message >= since => {
                let Event::Sent { topic, producer, .. } = events[message].1 else { continue };
                let is_pulsar = pulsar_producers.contains(&producer);
                owed.remove(&(
                    topic,
                    if is_pulsar { PulsarConfirmation } else { NativeConfirmation },
                ));
            }
            Event::Received { message, group, place, .. } if message >= since => {
                owed.remove(&(
                    group.0,
                    if place.is_none() { PulsarDelivery } else { NativeDelivery },
                ));
            }
            _ => {}
        }
    }
    owed
}

/// False after a stall.
async fn makes_progress(world: &World, clients: &pulsar::Clients) -> bool {
    let (since, deadline) = (world.history.next_index(), Instant::now() + TIMING.patience);
    let mut last = None;
    loop {
        sleep(Duration::from_millis(200)).await;
        let owed = world.history.inspect(|events| owed(events, since, &clients.producers));
        if owed.is_empty() {
            tell(world, format!("  all have progressed, last {last:?}"));
            return true;
        }
        if Instant::now() > deadline {
            world.history.record(Event::Stalled(format!("since #{since}, waiting for {owed:?}")));
            return false;
        }
        last = owed.into_iter().next();
    }
}

#[test]
fn three_nodes_keep_every_guarantee_through_every_fault() {
    let seed = setting("BRAIDMQ_SEED").unwrap_or_else(|| fastrand::u64(..1 << 32));
    let count = setting("BRAIDMQ_ROUNDS").map_or(FAULTS.len(), |rounds| rounds as usize);
    eprintln!("BRAIDMQ_SEED={seed}");
    fastrand::seed(seed);
    on_one_thread(async {
        let cluster = Cluster::prepare().await;
        cluster.hurry();
        cluster.set("grace-period", format!("{:?}", TIMING.grace_period));
        cluster.set("cache-size", "64KiB");
        cluster.set("auto-create-topics", false);
        cluster.boot_three().await;

        // Clients go straight to the nodes that they learn of, so no line can carry them.
        let names: Vec<_> = cluster.live().map(|node| &*node.name).collect();
        let url = format!("braid://{}", names.join(","));
        let connect = move |_line| {
            let url = url.clone();
            async move { insist(async || Client::connect(&url).await).await }.boxed_local()
        };
        let world = World::new(pulsar::plan(), TIMING, Box::new(connect));
        let admin = world.start().await;
        let clients = pulsar::Clients::start(&world, &admin, &cluster.pulsar_url(), None).await;

        let (mut survived, mut is_well) = (BTreeMap::new(), makes_progress(&world, &clients).await);
        for (number, round) in (1..=count).zip(schedule(seed)) {
            if !is_well {
                break;
            }
            world.storm();
            inflict(&cluster, &world, round).await;
            is_well = makes_progress(&world, &clients).await;
            *survived.entry(round.fault).or_insert(0) += 1;
            if is_well && (number % ROUNDS_IN_A_STORM == 0 || number == count) {
                cluster.balanced().await;
                is_well = world.calm(&admin).await;
                tell(&world, format!("the calm after round {number} is over"));
            }
        }
        if is_well {
            world.end(&admin).await;
        }
        let events = world.judge(&format!("cluster-{seed}"), || cluster.log());
        clients.assert_served();
        let reshapes = events.iter().filter(|(_, e)| matches!(e, Event::Sealed { .. })).count();
        eprintln!("with {reshapes} splits and merges, through {survived:?}");
        assert!(reshapes > 0);
    });
}
