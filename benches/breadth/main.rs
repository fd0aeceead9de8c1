//! Times each feature through each interface, and at ten times its usual size.
//!
//! `cargo bench --bench breadth -- [--rounds N] [--list] [WORD...]` runs every row, or those whose
//! `table/name` contains a WORD. `benches/README.md` explains them.

mod cases;
mod catch_up;
mod elastic;
mod interface;
mod load;
mod python;
mod queues;
mod server;
mod storage;
mod table;
mod trial;

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use braidmq::ErrorKind;
use clap::Parser;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::table::{Figures, Outcome};

const LONGEST_ROW: Duration = Duration::from_secs(120);

#[derive(Parser)]
struct Arguments {
    /// Runs only the rows whose `table/name` contains one of these.
    words: Vec<String>,
    /// How often to run each row. The median is printed.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Prints the rows' names, and runs nothing.
    #[arg(long)]
    list: bool,
    /// Runs the row with this index, and prints its outcome as JSON.
    #[arg(long, hide = true)]
    row: Option<usize>,
    /// Cargo passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

struct Row {
    table: &'static str,
    name: String,
    measure: LocalBoxFuture<'static, Result<Figures>>,
}

impl Row {
    fn new(
        table: &'static str,
        name: impl Into<String>,
        measure: impl Future<Output = Result<Figures>> + 'static,
    ) -> Self {
        Self { table, name: name.into(), measure: measure.boxed_local() }
    }

    fn path(&self) -> String {
        format!("{}/{}", self.table, self.name)
    }
}

fn rows() -> Vec<Row> {
    let cases = cases::all().into_iter();
    let cases = cases.map(|(table, name, case)| Row::new(table, name, trial::run(case)));
    let others = [
        Row::new("catch-up", "1 consumer, 100 B", catch_up::consumers(1, 100)),
        Row::new("catch-up", "1 consumer, 1 KiB", catch_up::consumers(1, 1024)),
        Row::new("catch-up", "10 consumers, 1 KiB", catch_up::consumers(10, 1024)),
        Row::new("catch-up", "no consumer, 1 busy thread", catch_up::busy_threads(1)),
        Row::new("catch-up", "no consumer, 2 busy threads", catch_up::busy_threads(2)),
        Row::new("idle", "10,000 topics", storage::topics(10_000)),
        Row::new("idle", "100,000 topics", storage::topics(100_000)),
        Row::new("waiting", "a million delayed", queues::waiting(queues::delayed)),
        Row::new("waiting", "a million behind one key", queues::waiting(queues::stuck)),
        Row::new("failing", "1% of keys", queues::failing()),
        Row::new("handover", "after a clean close", elastic::handover()),
        Row::new("workers", "1 ms a message", elastic::workers()),
        Row::new("split", "under 4 x 1,000", elastic::split()),
        Row::new("backlog", "5 GB of 100 B", storage::backlog()),
        Row::new("window", "10 GB through 256 MiB", storage::window()),
        Row::new("python", "Pulsar client", python::measure()),
    ];
    cases.chain(others).collect()
}

fn main() -> Result<()> {
    let (arguments, mut rows) = (Arguments::parse(), rows());
    if let Some(index) = arguments.row {
        println!("{}", serde_json::to_string(&run_here(rows.swap_remove(index))?)?);
        return Ok(());
    }
    let Arguments { words, rounds, list, .. } = arguments;
    let is_in = |row: &Row, word: &String| row.path().contains(word);
    for word in &words {
        ensure!(rows.iter().any(|row| is_in(row, word)), "no row has {word:?}; see --list");
    }
    let is_wanted = |row: &Row| words.is_empty() || words.iter().any(|word| is_in(row, word));
    let wanted: Vec<_> = rows.iter().enumerate().filter(|(_, row)| is_wanted(row)).collect();
    if list {
        wanted.iter().for_each(|(_, row)| println!("{}", row.path()));
        return Ok(());
    }
    let mut failures = 0;
    for table in wanted.chunk_by(|(_, a), (_, b)| a.table == b.table) {
        let mut results: Vec<_> = table.iter().map(|(_, row)| (&*row.name, Vec::new())).collect();
        // Neighbours alternate, so that they see the same drift of the machine.
        for _ in 0..rounds {
            for ((index, row), (_, outcomes)) in table.iter().zip(&mut results) {
                outcomes.push(run_apart(*index).unwrap_or_else(|error| {
                    eprintln!("{}: {error}", row.path());
                    failures += 1;
                    Err("Failed".into())
                }));
            }
        }
        table::print(table[0].1.table, &results);
    }
    ensure!(failures == 0, "{failures} rows failed");
    Ok(())
}

/// In a process of its own, so that no row inherits another's heap.
fn run_apart(index: usize) -> Result<Outcome> {
    let mut command = Command::new(std::env::current_exe()?);
    let output = command.args(["--row", &index.to_string()]).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the row failed");
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn run_here(row: Row) -> Result<Outcome> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let bounded = async { tokio::time::timeout(LONGEST_ROW, row.measure).await? };
    block_on(bounded).map(Ok).or_else(|error| {
        if let Some(missing) = error.downcast_ref::<python::Missing>() {
            return Ok(Err(format!("Not measured: {missing}")));
        }
        match error.downcast_ref::<braidmq::Error>().map(braidmq::Error::kind) {
            Some(ErrorKind::LimitReached | ErrorKind::TooLarge) => {
                Ok(Err(format!("Refused: {error}")))
            }
            _ => Err(error),
        }
    })
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}
