//! The command line. It uses only the library's public API.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod allocator;
mod backup;
mod bench;
mod checkpoint;
#[cfg(feature = "cluster")]
mod cluster;
mod confirm;
mod consume;
mod dead_letter;
mod logging;
mod node;
mod output;
mod produce;
mod read;
mod region;
mod serve;
mod signals;
mod subscription;
mod token;
mod topic;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, Result, anyhow, bail};
use braidmq::text::units;
use braidmq::{Client, DEFAULT_PORT, ErrorKind};
use clap::{Args, CommandFactory, Parser, Subcommand};
use serde::Serialize;
use tokio::runtime::Builder;

use self::logging::LogFormat;
use self::output::print::{self, notice};

/// A durable message broker with elastic topics.
#[derive(Parser)]
#[command(name = "braidmq", version)]
struct Cli {
    #[command(flatten)]
    globals: Globals,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
struct Globals {
    /// The server to connect to, or several of a cluster with commas; braids:// for TLS
    #[arg(long, global = true, env = "BRAIDMQ_URL")]
    #[arg(default_value_t = format!("braid://127.0.0.1:{DEFAULT_PORT}"))]
    url: String,
    /// The token to present; other users can see flags, so prefer the variable or a file
    #[arg(long, global = true, env = "BRAIDMQ_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds the token, and is read again when it is renewed
    #[arg(long, global = true, value_name = "FILE", env = "BRAIDMQ_TOKEN_FILE")]
    token_file: Option<PathBuf>,
    /// A PEM file of the authorities to trust for TLS, in place of the system's
    #[arg(long, global = true, value_name = "FILE", env = "BRAIDMQ_CA_FILE")]
    ca_file: Option<PathBuf>,
    /// Print one JSON value, or one per line for messages
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(serve::Serve),
    /// Publish one message per line of a file or stdin
    Produce(produce::Produce),
    /// Print and acknowledge a subscription's messages
    Consume(consume::Consume),
    /// Print a topic's messages, with no subscription
    Read(read::Read),
    /// Manage topics
    #[command(subcommand)]
    Topic(topic::TopicCommand),
    /// Manage subscriptions
    #[command(subcommand)]
    Subscription(subscription::SubscriptionCommand),
    /// Manage the messages that a queue or keyed subscription gave up on
    #[command(subcommand)]
    DeadLetter(dead_letter::DeadLetterCommand),
    /// Manage regions
    #[command(subcommand)]
    Region(region::RegionCommand),
    /// Show a cluster's nodes
    #[command(subcommand)]
    Node(node::NodeCommand),
    /// Set a cluster up from a backup, or from its own bucket
    #[cfg(feature = "cluster")]
    #[command(subcommand)]
    Cluster(cluster::ClusterCommand),
    /// Make keys and tokens
    #[command(subcommand)]
    Token(token::TokenCommand),
    /// Copy a running server's data into a directory
    Backup(backup::Backup),
    /// Verify a stopped server's data directory, or repair it
    Check(backup::Check),
    /// Measure a running server
    Bench(bench::Bench),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    allocator::tune();
    let Err(error) = run(Cli::parse()) else { return ExitCode::SUCCESS };
    notice(format_args!("error: {error:#}"));
    if let Some(step) = error.downcast_ref().and_then(next_step) {
        notice(step);
    }
    ExitCode::FAILURE
}

fn run(Cli { globals, command }: Cli) -> Result<()> {
    // The server's settings choose the format of its log.
    if !matches!(command, Command::Serve(_)) {
        logging::to_stderr(LogFormat::Text)?;
    }
    // The broker has threads of its own; only a benchmark's producers need more than one here.
    let mut builder = match command {
        Command::Bench(_) => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    let runtime = builder.enable_all().build().context("cannot start the runtime")?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Serve(command) => command.run(&globals).await,
            Command::Produce(command) => command.run(&globals).await,
            Command::Consume(command) => command.run(&globals).await,
            Command::Read(command) => command.run(&globals).await,
            Command::Topic(command) => command.run(&globals).await,
            Command::Subscription(command) => command.run(&globals).await,
            Command::DeadLetter(command) => command.run(&globals).await,
            Command::Region(command) => command.run(&globals).await,
            Command::Node(command) => command.run(&globals).await,
            #[cfg(feature = "cluster")]
            Command::Cluster(command) => command.run(&globals).await,
            Command::Token(command) => command.run(&globals),
            Command::Backup(command) => command.run(&globals).await,
            Command::Check(command) => command.run(&globals),
            Command::Bench(command) => command.run(&globals).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "braidmq", &mut script);
                print::line(String::from_utf8(script)?.trim_end())
            }
        }
    });
    // A stuck name lookup must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// Advice that the library cannot give, because it names commands.
fn next_step(error: &braidmq::Error) -> Option<&'static str> {
    Some(match error.kind() {
        ErrorKind::TopicNotFound => "See the topics with `braidmq topic list`.",
        ErrorKind::SubscriptionNotFound => {
            "See a topic's subscriptions with `braidmq subscription list TOPIC`."
        }
        ErrorKind::RegionNotFound => "See the regions with `braidmq region list`.",
        ErrorKind::AlreadyExists => "Choose another name, or use the one that exists.",
        ErrorKind::Unauthenticated | ErrorKind::Forbidden => {
            "Make a token with `braidmq token create`, and pass it in BRAIDMQ_TOKEN or with \
             --token-file."
        }
        ErrorKind::Damaged => {
            "Stop the server, and see what is lost with `braidmq check DATA_DIR`."
        }
        ErrorKind::Replaced => "Give each consumer its own --name.",
        ErrorKind::DiskFull => "Free space with `braidmq topic trim` or `braidmq topic delete`.",
        ErrorKind::BacklogFull => {
            "Consume the backlog, or raise backlog.max.bytes with `braidmq topic set`."
        }
        ErrorKind::Unavailable | ErrorKind::TimedOut => {
            "Check that the server is running, and look at its log."
        }
        _ => return None,
    })
}

impl Globals {
    async fn connect(&self) -> Result<Client> {
        let mut client = Client::connect(&self.url);
        client = match (&self.token, &self.token_file) {
            (Some(_), Some(_)) => bail!(
                "there is both a token (--token or BRAIDMQ_TOKEN) and a token file; give only one"
            ),
            (Some(token), None) => client.token(token),
            (None, Some(path)) => client.token_file(path),
            (None, None) => client,
        };
        if let Some(path) = &self.ca_file {
            client = client.ca_file(path);
        }
        client.await.map_err(|error| match error.is_transient() {
            true => anyhow!(
                "{error}; start a server with `braidmq serve`, or name one with --url or \
                 BRAIDMQ_URL"
            ),
            false => error.into(),
        })
    }

    /// Prints a result as JSON, or as `for_people` words it.
    fn show<T: Serialize>(&self, value: &T, for_people: impl FnOnce(&T) -> String) -> Result<()> {
        print::line(&if self.json { serde_json::to_string(value)? } else { for_people(value) })
    }

    /// Prints names, as objects so that fields can be added.
    fn show_names(&self, heading: &str, names: &[String]) -> Result<()> {
        let objects: Vec<_> = names.iter().map(|name| serde_json::json!({"name": name})).collect();
        self.show(&objects, |_| print::table([heading], names.iter().map(|name| [name.clone()])))
    }

    /// Reports a change that has no result to print.
    fn done(&self, sentence: &str) -> Result<()> {
        if self.json {
            return print::line(&serde_json::json!({"done": sentence}).to_string());
        }
        notice(sentence);
        Ok(())
    }
}
