//! The real actors, storage and clients on one thread, with a simulated disk, network and clock.
//! A seed decides everything that happens.

mod faults;
mod machine;

use std::path::Path;
use std::rc::Rc;
use std::sync::mpsc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::task::LocalSet;

use self::faults::{Fault, Storms, Tally};
use self::machine::{GRACE_PERIOD, Machine};
use crate::checker;
use crate::history::{self, Event};
use crate::running::setting;
use crate::workload::plan::Plan;
use crate::workload::{Timing, World};

const TIMING: Timing = Timing {
    grace_period: GRACE_PERIOD,
    longest_delay: Duration::from_secs(1),
    patience: Duration::from_secs(120),
    is_exact: true,
};
/// In real time. Only a task that spins, and so keeps the simulated clock still, reaches it.
const LONGEST_RUN: Duration = Duration::from_secs(600);
/// A long run stops after this many seeds have failed.
const MOST_FAILURES: usize = 10;

struct Run {
    events: Vec<(Duration, Event)>,
    tally: Tally,
}

async fn live() -> Run {
    let machine = Machine::new();
    machine.boot().await.unwrap();
    let server = Rc::clone(&machine);
    let connect = move |line| std::future::ready(server.client(line)).boxed_local();
    let world = World::new(Plan::random(), TIMING, Box::new(connect));
    let admin = world.start().await;

    let (mut storms, mut is_sound) = (Storms::new(Rc::clone(&world), machine), true);
    for _ in 0..fastrand::u8(1..=3) {
        world.storm();
        is_sound = is_sound && storms.blow(fastrand::u32(5..60)).await && world.calm(&admin).await;
    }
    if is_sound {
        world.end(&admin).await;
    }
    Run { events: world.take_history(), tally: storms.tally }
}

fn simulate(seed: u64) -> Result<Run, String> {
    let (finished, run) = mpsc::channel();
    let simulate = move || {
        braidmq::simulation::seed_thread(seed);
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let _ = finished.send(LocalSet::new().block_on(&runtime.unwrap(), live()));
    };
    std::thread::Builder::new().name(format!("seed {seed}")).spawn(simulate).unwrap();
    run.recv_timeout(LONGEST_RUN).map_err(|cause| format!("seed {seed} panicked or spins: {cause}"))
}

fn judge(seed: u64) -> Result<Run, String> {
    let run = simulate(seed)?;
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("seed-{seed}.history"));
    let replay = format!("BRAIDMQ_SEED={seed} cargo test --test faults every_guarantee");
    match checker::explain(&run.events, &file) {
        Some(reports) => Err(format!("seed {seed} failed; `{replay}` replays it\n{reports}")),
        None => Ok(run),
    }
}

#[derive(Debug, Default)]
struct Totals {
    seeds: u64,
    faults: Tally,
    confirmed: usize,
    delivered: usize,
    failures: Vec<String>,
}

impl Totals {
    fn crashes(&self) -> u64 {
        [Fault::PowerLoss, Fault::Kill].iter().filter_map(|fault| self.faults.get(fault)).sum()
    }

    fn add(&mut self, Run { events, tally }: Run) {
        tally
            .into_iter()
            .for_each(|(fault, count)| *self.faults.entry(fault).or_default() += count);
        self.confirmed +=
            events.iter().filter(|(_, e)| matches!(e, Event::Confirmed { .. })).count();
        self.delivered +=
            events.iter().filter(|(_, e)| matches!(e, Event::Received { .. })).count();
    }

    fn summary(&self) -> String {
        let Self { seeds, faults, confirmed, delivered, .. } = self;
        format!(
            "{seeds} seeds, {} crashes, {confirmed} confirmed, {delivered} delivered, {faults:?}",
            self.crashes()
        )
    }
}

#[test]
fn every_guarantee_holds_under_every_fault() {
    let (first, crashes) = match (setting("BRAIDMQ_SEED"), setting("BRAIDMQ_CRASHES")) {
        (Some(seed), None) => {
            return assert!(judge(seed).inspect_err(|why| eprintln!("{why}")).is_ok());
        }
        (first, crashes) => (first.unwrap_or(0), crashes.unwrap_or(250)),
    };
    let totals = Mutex::new(Totals::default());
    let next_seed = || {
        let totals = &mut *totals.lock();
        let goes_on = totals.crashes() < crashes && totals.failures.len() < MOST_FAILURES;
        if goes_on && totals.seeds % 200 == 199 {
            eprintln!("{}", totals.summary());
        }
        totals.seeds += u64::from(goes_on);
        goes_on.then(|| first + totals.seeds - 1)
    };
    let work = || {
        for outcome in std::iter::from_fn(next_seed).map(judge) {
            match outcome.inspect_err(|why| eprintln!("{why}")) {
                Ok(run) => totals.lock().add(run),
                Err(why) => totals.lock().failures.push(why),
            }
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    let totals = totals.into_inner();
    eprintln!("{}", totals.summary());
    assert!(totals.failures.is_empty(), "{} seeds failed", totals.failures.len());
    assert!(totals.confirmed > 0 && totals.delivered > 0);
}

#[test]
fn a_seed_replays_its_history_exactly() {
    for seed in 0..setting("BRAIDMQ_REPLAYS").unwrap_or(2) {
        let [first, second] = [(); 2].map(|()| history::print(&simulate(seed).unwrap().events));
        let parting = first.lines().zip(second.lines()).find(|(first, second)| first != second);
        assert!(first == second, "seed {seed} parts at {parting:#?}");
    }
}
