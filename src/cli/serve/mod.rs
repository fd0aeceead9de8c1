//! `braidmq serve`.

mod file;
mod settings;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use braidmq::{Broker, Config};
use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;

use self::settings::{Overrides, Settings};
use super::Globals;
use super::logging::{self, LogFormat};
use super::output::print;
use super::signals::Signals;

#[derive(Args)]
pub struct Serve {
    /// A TOML file whose keys are these flags' names; flags and variables override it
    #[arg(long, value_name = "FILE", env = "BRAIDMQ_CONFIG")]
    config: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
}

/// What the server prints once it takes connections.
#[derive(Serialize)]
struct Ready {
    url: String,
    pulsar_url: Option<String>,
    http_url: Option<String>,
    /// In a cluster, the bucket.
    data_dir: String,
    durability: &'static str,
}

impl Serve {
    pub async fn run(self, globals: &Globals) -> Result<()> {
        let Settings { config, log_format } = self.settings()?;
        logging::to_stderr(log_format)?;
        let outcome = Self::serve(config, globals).await;
        if let (Err(error), LogFormat::Json) = (&outcome, log_format) {
            // A collector may drop the plain line that follows.
            tracing::error!(error = format!("{error:#}"), "exiting");
        }
        outcome
    }

    async fn serve(config: Config, globals: &Globals) -> Result<()> {
        let (label, data_dir, durability) = storage(&config)?;
        raise_descriptor_limit();
        let mut signals = Signals::catch()?;

        let mut starting = std::pin::pin!(Broker::start(config));
        let broker = tokio::select! {
            broker = &mut starting => broker?,
            () = signals.next() => return drain(async { Ok(starting.await?) }, signals).await,
        };
        let url = broker.url().context("the server has no address")?;
        let ready = Ready {
            url,
            pulsar_url: broker.pulsar_url(),
            http_url: broker.http_url(),
            data_dir,
            durability,
        };
        tracing::info!(
            url = ready.url,
            pulsar_url = ready.pulsar_url,
            http_url = ready.http_url,
            data_dir = %ready.data_dir,
            "serving"
        );
        globals.show(&ready, |ready| {
            print::fields([
                ("Listening on", ready.url.clone()),
                ("Pulsar clients", ready.pulsar_url.clone().unwrap_or_else(|| "off".into())),
                ("Console and API", ready.http_url.clone().unwrap_or_else(|| "off".into())),
                (label, ready.data_dir.clone()),
                ("Durability", ready.durability.into()),
            ])
        })?;

        tokio::select! {
            error = broker.failed() => Err(error).context("the server stopped"),
            () = signals.next() => drain(async { Ok(broker) }, signals).await,
        }
    }

    pub fn settings(&self) -> Result<Settings> {
        let mut config = settings::defaults();
        if let Some(path) = &self.config {
            file::apply(path, &mut config)
                .with_context(|| format!("cannot use the configuration {}", path.display()))?;
        }
        self.overrides.apply(&mut config)?;
        Ok(config)
    }
}

/// Where the data goes: a label, the place, and when it is safe.
fn storage(config: &Config) -> Result<(&'static str, String, &'static str)> {
    #[cfg(feature = "cluster")]
    if config.cluster.is_on() {
        let durability = "in the bucket before each confirmation";
        return Ok(("Bucket", config.cluster.bucket.url.clone(), durability));
    }
    let data_dir = std::path::absolute(&config.data_dir)?.display().to_string();
    Ok(("Data directory", data_dir, "synced to disk before each confirmation"))
}

/// Each connection takes a descriptor, and the usual soft limit is only 1,024.
fn raise_descriptor_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

/// Stops a broker, which may still be starting.
async fn drain(broker: impl Future<Output = Result<Broker>>, mut signals: Signals) -> Result<()> {
    tracing::info!("draining");
    let drained =
        async { broker.await?.shutdown().await.context("the server did not stop cleanly") };
    tokio::select! {
        drained = drained => drained,
        () = signals.next() => bail!("a second signal cut the drain short; confirmed data is safe"),
    }
}
