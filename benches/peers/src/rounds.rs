//! Runs each workload in rounds, in which the contestants take turns.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::Options;
use crate::report::figure;
use crate::results::{Figures, Results};
use crate::server::{Binary, kibibytes};
use crate::systems::Contestant;
use crate::workloads::{self, Round, Setup, Workload};

/// A sample that takes longer has lost a message, or hangs.
const PATIENCE: Duration = Duration::from_secs(300);

pub fn run(options: &Options, results: &mut Results) -> Result<()> {
    let mut binaries = Vec::new();
    for who in chosen(&options.systems) {
        let Some(binary) = Binary::find(who)? else {
            eprintln!("{} is not measured: set {}", who.title(), who.binary().0);
            continue;
        };
        results.versions.insert(who, binary.version()?);
        binaries.push(binary);
    }
    ensure!(!binaries.is_empty(), "no server was found");
    let cores = std::thread::available_parallelism()?.get();
    results.machine = describe_machine(cores)?;
    let scratch = tempfile::tempdir_in(std::path::absolute(&options.dir)?)
        .with_context(|| format!("cannot write in {}", options.dir.display()))?;
    let run = Run { options, binaries, cores, scratch: scratch.path(), stop: catch_signals()? };
    for workload in chosen(&options.workloads) {
        run.measure(workload, results)?;
        options.save.iter().try_for_each(|path| results.save(path))?;
    }
    Ok(())
}

/// All of them, unless some were named.
fn chosen<T: ValueEnum + PartialEq + 'static>(named: &[T]) -> impl Iterator<Item = T> {
    T::value_variants().iter().filter(|it| named.is_empty() || named.contains(it)).cloned()
}

struct Run<'a> {
    options: &'a Options,
    binaries: Vec<Binary>,
    cores: usize,
    scratch: &'a Path,
    stop: watch::Receiver<bool>,
}

impl Run<'_> {
    fn measure(&self, workload: Workload, results: &mut Results) -> Result<()> {
        let Options { rounds, seconds: duration, best, threads, .. } = *self.options;
        let name = workload.to_possible_value().context("a workload has no name")?;
        let threads = threads.map_or(workload.threads(self.cores), usize::from);
        let enter = |binary: &Binary| {
            let setup =
                Setup { binary: binary.clone(), scratch: self.scratch.into(), duration, best };
            (binary.contestant, workloads::trial(workload, setup))
        };
        let entered = self.binaries.iter().filter(|binary| workload.includes(binary.contestant));
        let mut trials: Vec<_> = entered.map(enter).collect();

        for round in 1..=rounds {
            for &limit in workload.limits() {
                results.limits.entry(limit).or_default().push(limit.measure(self.scratch)?);
            }
            for (who, trial) in &mut trials {
                if round % 2 == 0 && !is_in_every_round(workload, *who) {
                    continue;
                }
                let what = format!("{}, round {round}, {}", name.get_name(), who.title());
                let started = Instant::now();
                let outcome = self.sample(threads, trial.round(round == rounds));
                ensure!(!*self.stop.borrow(), "interrupted");
                match outcome {
                    Ok(figures) => {
                        eprintln!("{what}: {} ({:.1?})", list(&figures), started.elapsed());
                        for (metric, value) in figures {
                            results.entry(workload, metric, *who).push(value);
                        }
                    }
                    Err(error) => {
                        eprintln!("{}", results.failures.push_mut(format!("{what}: {error:#}")));
                    }
                }
            }
            // So that none always comes first, or always after the same other.
            trials.reverse();
        }
        Ok(())
    }

    /// A runtime of its own ends all that the clients leave running.
    fn sample(&self, threads: usize, round: Round) -> Result<Figures> {
        // What the last one left unwritten is not to slow this one.
        rustix::fs::syncfs(File::open(self.scratch)?)?;
        let mut builder =
            if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
        let mut stop = self.stop.clone();
        builder.worker_threads(threads).enable_all().build()?.block_on(async {
            tokio::select! {
                figures = round => figures,
                () = tokio::time::sleep(PATIENCE) => Err(anyhow!("no end after {PATIENCE:?}")),
                _ = stop.wait_for(|&is_stopped| is_stopped) => Err(anyhow!("interrupted")),
            }
        })
    }
}

/// Of the unsynced modes, only Iggy's bulk rate is part of a target.
fn is_in_every_round(workload: Workload, who: Contestant) -> bool {
    who.is_durable() || (workload, who) == (Workload::Bulk, Contestant::IggyUnsynced)
}

fn list(figures: &Figures) -> String {
    let figures =
        figures.iter().map(|(metric, value)| format!("{} {}", figure(*value), metric.unit()));
    Vec::from_iter(figures).join(", ")
}

/// Turns true on SIGINT or SIGTERM, so that the servers are stopped and their data is removed.
fn catch_signals() -> Result<watch::Receiver<bool>> {
    let runtime = Builder::new_current_thread().enable_io().build()?;
    let catch = |kind| runtime.block_on(async { signal(kind) });
    let (mut interrupt, mut terminate) =
        (catch(SignalKind::interrupt())?, catch(SignalKind::terminate())?);
    let (stop, is_stopped) = watch::channel(false);
    std::thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        });
        stop.send(true)
    });
    Ok(is_stopped)
}

fn describe_machine(cores: usize) -> Result<String> {
    let processors = std::fs::read_to_string("/proc/cpuinfo").context("this needs Linux")?;
    let model = processors.lines().find_map(|line| line.strip_prefix("model name\t: "));
    let memory = kibibytes(&std::fs::read_to_string("/proc/meminfo")?, "MemTotal")? / 1_048_576.0;
    Ok(format!("{cores} cores ({}), {memory:.0} GiB", model.unwrap_or(std::env::consts::ARCH)))
}
