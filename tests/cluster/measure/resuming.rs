//! How long after a node's end its topics confirm again.
//!
//! Each region has a topic, and each topic a native and a Pulsar producer that send one message
//! after another. A producer has resumed at the end of its longest silence after the signal, and a
//! try counts its slowest producer on the node's topics.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use braidmq::{Message, Producer};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::{heading, quantile, start};
use crate::harness::{Cluster, Node};
use crate::puppet::{Puppet, Report, Reports};
use crate::running::{on_one_thread, setting};

const PAUSE: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(300);

/// When one producer's messages were confirmed.
type Pulse = Rc<RefCell<Vec<Instant>>>;

async fn beat_natively(producer: Producer, pulse: Pulse) {
    loop {
        match producer.send(Message::new("beat")).await {
            Ok(_) => pulse.borrow_mut().push(Instant::now()),
            Err(error) => assert!(error.is_transient(), "{error}"),
        }
        sleep(PAUSE).await;
    }
}

/// The client's own wait for a batch is the pause.
async fn beat_by_pulsar(
    (puppet, mut reports): (Puppet, Reports),
    topics: Vec<String>,
    pulses: Vec<Pulse>,
) {
    let send = |which: usize| puppet.send(which, &topics[which], "key", "beat");
    (0..topics.len()).for_each(send);
    while let Some(report) = reports.next().await {
        match report {
            Report::Sent { sent, is_confirmed } => {
                pulses[sent].borrow_mut().extend(is_confirmed.then(Instant::now));
                send(sent);
            }
            Report::Received { received, .. } => puppet.settle(received, true),
        }
    }
}

async fn all_beat_again(pulses: &[Vec<Pulse>]) {
    let since = Instant::now();
    // The first of two may have been on its way.
    let has_beaten =
        |pulse: &Pulse| pulse.borrow().iter().rev().nth(1).is_some_and(|at| *at > since);
    while !pulses.iter().flatten().all(has_beaten) {
        assert!(since.elapsed() < PATIENCE, "a producer has not resumed");
        sleep(PAUSE).await;
    }
}

fn seconds_to_resume(pulse: &Pulse, signalled: Instant) -> f64 {
    let mut beats = vec![signalled];
    beats.extend(pulse.borrow().iter().filter(|at| **at > signalled));
    let silence = beats.windows(2).max_by_key(|pair| pair[1] - pair[0]).unwrap();
    (silence[1] - signalled).as_secs_f64()
}

/// The native and the Pulsar figure. Clients are new, so that no backoff is left from another try.
async fn try_once(
    cluster: &Cluster,
    topics: &[String],
    victim: &Node,
    end: impl AsyncFn(&Node),
) -> [f64; 2] {
    let owners = cluster.balanced().await;
    let pulses = [(); 2].map(|()| Vec::from_iter(topics.iter().map(|_| Pulse::default())));
    let (client, mut tasks) = (cluster.client().await, JoinSet::new());
    for (topic, pulse) in topics.iter().zip(&pulses[0]) {
        tasks.spawn_local(beat_natively(client.producer(topic).await.unwrap(), Rc::clone(pulse)));
    }
    let groups: Vec<_> = topics.iter().map(|topic| (&**topic, "shared")).collect();
    let puppet = Puppet::start(&cluster.pulsar_url(), &groups, &[]).await;
    tasks.spawn_local(beat_by_pulsar(puppet, topics.to_vec(), pulses[1].clone()));
    all_beat_again(&pulses).await;
    // So that the signal falls anywhere between two renewals of the lease.
    sleep(Duration::from_millis(fastrand::u64(500..2_500))).await;

    let signalled = Instant::now();
    end(victim).await;
    cluster.taken_from(victim).await;
    all_beat_again(&pulses).await;
    tasks.shutdown().await;
    pulses.map(|pulses| {
        let struck = pulses.iter().zip(owners.values()).filter(|(_, node)| **node == victim.name);
        struck.map(|(pulse, _)| seconds_to_resume(pulse, signalled)).fold(0.0, f64::max)
    })
}

fn measure(signal: &str, end: impl AsyncFn(&Node), clear_away: fn(&Node)) {
    on_one_thread(async {
        let cluster = start(None).await;
        let (topics, mut tries) = (cluster.fill("public/default/").await, Vec::new());
        let count = setting("BRAIDMQ_TRIES").unwrap_or(5) as usize;
        for victim in cluster.nodes[..3].iter().cycle().take(count) {
            tries.push(try_once(&cluster, &topics, victim, &end).await);
            clear_away(victim);
            cluster.boot(victim).await;
        }
        heading(&["Until all its topics confirm", "Tries", "Fastest", "Median", "Slowest"]);
        for (which, client) in ["native", "Pulsar"].into_iter().enumerate() {
            let seconds: Vec<_> = tries.iter().map(|both| both[which]).collect();
            let [least, median, most] = [0.0, 0.5, 1.0].map(|part| quantile(&seconds, part));
            println!(
                "| {signal}, {client} | {count} | {least:.2} s | {median:.2} s | {most:.2} s |"
            );
        }
    });
}

#[test]
#[ignore = "a measurement"]
fn after_sigkill() {
    measure("SIGKILL", async |node| node.kill(), |_| {});
}

/// As when a machine dies: no socket closes.
#[test]
#[ignore = "a measurement"]
fn after_sigstop() {
    measure("SIGSTOP", async |node| node.freeze(), Node::kill);
}

#[test]
#[ignore = "a measurement"]
fn after_sigterm() {
    measure("SIGTERM", async |node| node.stop().await, |_| {});
}
