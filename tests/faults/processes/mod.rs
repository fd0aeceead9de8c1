//! The workload against the real binary, behind a loopback proxy that cuts and stalls.

mod overload;
mod server;

use std::rc::Rc;
use std::time::Duration;

use braidmq::{Admin, Client};
use futures_util::FutureExt;
use rustix::process::Signal;
use tokio::time::{Instant, sleep};

use self::server::{Port, Server, Usage};
use crate::history::Event;
use crate::network::Line;
use crate::running::{on_one_thread, setting};
use crate::workload::plan::Plan;
use crate::workload::{Timing, World, chance, pause, pulsar};

const FLAGS: &str = "--keep-alive 500ms --grace-period 1s --wal-file-size 1MiB --cache-size 64KiB \
                     --auto-create-topics false --threads 2";
const TIMING: Timing = Timing {
    grace_period: Duration::from_secs(1),
    longest_delay: Duration::from_millis(2_500),
    patience: Duration::from_secs(300),
    is_exact: false,
};
const KILLS_IN_A_STORM: u64 = 25;

struct Trial {
    server: Rc<Server>,
    world: Rc<World>,
    admin: Admin,
}

impl Trial {
    async fn start(plan: Plan) -> Self {
        let server = Server::start(FLAGS, &[]).await;
        let target = Rc::clone(&server);
        let connect = move |line| connect(Rc::clone(&target), line).boxed_local();
        let world = World::new(plan, TIMING, Box::new(connect));
        let admin = world.start().await;
        Self { server, world, admin }
    }

    /// Harms a client, or freezes the server for a while.
    async fn harass(&self) {
        pause(Duration::from_secs(1)).await;
        if chance(85) {
            return self.world.harm_a_client();
        }
        self.world.history.note("SIGSTOP");
        self.server.signal(Signal::STOP);
        pause(TIMING.longest_delay).await;
        self.server.signal(Signal::CONT);
    }

    async fn kill(&self) {
        if chance(30) {
            self.harass().await;
        }
        pause(Duration::from_millis(1_500)).await;
        if chance(10) {
            self.server.signal(Signal::STOP);
            pause(Duration::from_millis(300)).await;
        }
        self.world.history.note("SIGKILL");
        self.server.kill().await;
        self.server.boot().await;
    }

    async fn survive(&self, kills: u64) -> bool {
        for first in (0..kills).step_by(KILLS_IN_A_STORM as usize) {
            self.world.storm();
            for _ in first..kills.min(first + KILLS_IN_A_STORM) {
                self.kill().await;
            }
            // So that the calm shows the server at work again, and not only started.
            sleep(Duration::from_secs(1)).await;
            if !self.world.calm(&self.admin).await {
                return false;
            }
        }
        true
    }

    async fn judge(&self, has_drained: bool, name: &str) {
        if has_drained {
            self.world.end(&self.admin).await;
        }
        let events = self.world.judge(name, || self.server.log());
        let count =
            |note: &str| events.iter().filter(|(_, e)| *e == Event::Note(note.into())).count();
        eprintln!("through {} kills and {} freezes", count("SIGKILL"), count("SIGSTOP"));
    }
}

async fn connect(server: Rc<Server>, line: Rc<Line>) -> Client {
    let address = server.proxy(Port::Native, Rc::clone(&line)).await;
    loop {
        match Client::connect(address.to_string()).await {
            Ok(client) => return client,
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
}

#[test]
fn native_clients_survive_kills_and_freezes() {
    on_one_thread(async {
        let trial = Trial::start(Plan::everything(true)).await;
        let has_drained = trial.survive(setting("BRAIDMQ_KILLS").unwrap_or(5)).await;
        trial.judge(has_drained, "kills").await;
    });
}

#[test]
#[ignore = "it needs Pulsar's Python client, so tests/interop/run runs it"]
fn pulsar_and_native_clients_survive_kills_and_freezes() {
    on_one_thread(async {
        let trial = Trial::start(pulsar::plan()).await;
        let line = Rc::<Line>::default();
        let url = format!("pulsar://{}", trial.server.proxy(Port::Pulsar, Rc::clone(&line)).await);
        let clients = pulsar::Clients::start(&trial.world, &trial.admin, &url, Some(line)).await;
        let has_drained = trial.survive(setting("BRAIDMQ_KILLS").unwrap_or(10)).await;
        trial.judge(has_drained, "pulsar-kills").await;
        clients.assert_served();
    });
}

/// One server process lives through it all, with no topic that keeps its history.
#[test]
#[ignore = "it takes BRAIDMQ_SOAK_MINUTES, or 30"]
fn a_soak_leaves_memory_descriptors_and_disk_flat() {
    on_one_thread(async {
        let trial = Trial::start(Plan::everything(false)).await;
        let (start, length) = (
            Instant::now(),
            Duration::from_secs(60 * setting("BRAIDMQ_SOAK_MINUTES").unwrap_or(30)),
        );
        let (mut samples, mut has_drained) = (Vec::new(), true);
        while has_drained && start.elapsed() < length {
            trial.world.storm();
            let storm = Instant::now();
            while storm.elapsed() < length / 30 {
                trial.harass().await;
            }
            has_drained = trial.world.calm(&trial.admin).await;
            samples.push(trial.server.usage());
            eprintln!("{:>5} s {:?}", start.elapsed().as_secs(), samples.last().unwrap());
        }
        trial.judge(has_drained, "soak").await;

        // The first third fills the caches. Medians pass over what a storm leaves for a moment.
        let (middle, last) = samples[samples.len() / 3..].split_at(samples.len() / 3);
        type Measure = fn(&Usage) -> u64;
        let measures: [(&str, Measure, u64); 3] = [
            ("memory", |usage| usage.memory_kib, 1 << 10),
            // The cache of open files alone moves them by 30.
            ("descriptors", |usage| usage.descriptors, 32),
            ("disk", |usage| usage.disk_kib, 2 << 10),
        ];
        for (what, measure, slack) in measures {
            let [before, after] = [middle, last].map(|part| {
                let mut values: Vec<_> = part.iter().map(measure).collect();
                values.sort_unstable();
                values[values.len() / 2]
            });
            eprintln!("{what}: {before} in the middle third, {after} in the last");
            assert!(after <= before + slack, "{what} grew from {before} to {after}");
        }
    });
}
