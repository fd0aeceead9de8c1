//! Pulsar's official Python client, which its own CPU limits.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::server::Server;
use crate::table::Figures;
use crate::trial::fixed;

#[derive(Debug, thiserror::Error)]
#[error("set PULSAR_PYTHON to a Python that has pulsar-client")]
pub struct Missing;

pub async fn measure() -> Result<Figures> {
    let python = std::env::var_os("PULSAR_PYTHON").ok_or(Missing)?;
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/load.py");
    let server = Server::start()?;
    server.client().await?.admin().create_topic("bench", 1, fixed()).await?;
    let (url, usage) = (format!("pulsar://127.0.0.1:{}", server.pulsar_port), server.usage()?);
    let mut figures = Figures::new();
    for job in ["publish", "consume"] {
        let before = usage.cpu_seconds()?;
        let output = Command::new(&python).args([script, job, &url]).output()?;
        let result: Value = serde_json::from_slice(&output.stdout).context("the script failed")?;
        let figure = |name: &str| result[name].as_f64().context("a figure is missing");
        let seconds = figure("seconds")?;
        figures.extend([
            (format!("{job}, k/s"), figure("messages")? / seconds / 1e3),
            (format!("{job}: client cores"), figure("cpu_seconds")? / seconds),
            (format!("{job}: server cores"), (usage.cpu_seconds()? - before) / seconds),
        ]);
    }
    Ok(figures)
}
