//! Measures BraidMQ beside Iggy, NATS JetStream and Valkey. See `benches/README.md`.

mod limits;
mod load;
mod report;
mod results;
mod rounds;
mod server;
mod systems;
mod workloads;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, value_parser};

use crate::load::Shape;
use crate::report::chart::Chart;
use crate::report::table::Tables;
use crate::results::Results;
use crate::systems::Contestant;
use crate::workloads::Workload;

/// Some clients allocate for each message, and the load generator is not to hold them back.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures BraidMQ beside Iggy, NATS JetStream and Valkey, and prints Markdown tables.
#[derive(Parser)]
#[command(name = "benches/run", bin_name = "benches/run")]
struct Options {
    /// The workloads to run [default: all]
    workloads: Vec<Workload>,
    /// Only these, separated by commas [default: all that are found]
    #[arg(long, value_delimiter = ',')]
    systems: Vec<Contestant>,
    /// Unsynced modes take part in every second round
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// The length of a sample
    #[arg(long, default_value = "1.5", value_parser = seconds)]
    seconds: Duration,
    /// The load generator's threads, for every workload and system
    #[arg(long, value_parser = value_parser!(u8).range(1..))]
    threads: Option<u8>,
    /// Other settings to try in the workload `best`, for every system
    #[arg(long, value_name = "TOPICS,SEGMENTS,CONNECTIONS,BATCH", value_parser = shape)]
    best: Option<Shape>,
    /// Where the servers keep their data, and so which disk is measured
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/target"))]
    dir: PathBuf,
    /// Save every sample as JSON
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Measure nothing, and report on these saved runs together
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["workloads", "systems"])]
    load: Vec<PathBuf>,
    /// Draw the chart as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

fn seconds(text: &str) -> Result<Duration> {
    let seconds = text.parse()?;
    ensure!((0.01..=60.0).contains(&seconds), "it must be from 0.01 to 60");
    Ok(Duration::from_secs_f64(seconds))
}

fn shape(text: &str) -> Result<Shape> {
    let numbers = text.split(',').map(str::parse).collect::<Result<Vec<usize>, _>>()?;
    let [topics @ 1..=256, segments @ 1..=64, connections @ 1..=256, batch @ 1..=100_000] =
        numbers[..]
    else {
        bail!("it takes four numbers, from 1 to 256, 64, 256 and 100000");
    };
    Ok(Shape { topics, segments, connections, batch, ..Shape::ONE })
}

fn main() -> ExitCode {
    match run(Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: Options) -> Result<()> {
    let mut results = Results::default();
    let outcome = match options.load.is_empty() {
        true => rounds::run(&options, &mut results),
        false => options.load.iter().try_for_each(|path| results.load(path)),
    };
    // A run that was cut short keeps what it has measured.
    if results.samples.is_empty() && outcome.is_err() {
        return outcome;
    }
    print!("{}", Tables(&results));
    if let Some(path) = &options.save {
        results.save(path)?;
    }
    if let Some(path) = &options.chart {
        std::fs::write(path, Chart(&results).to_string())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    outcome?;
    ensure!(results.failures.is_empty(), "some samples failed");
    Ok(())
}
