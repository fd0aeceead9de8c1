//! The server's log, and a client's notices of reconnects and retries.

use std::io::{IsTerminal, stderr};

use anyhow::{Context, Result};
use tracing_subscriber::filter::{LevelFilter, Targets, filter_fn};
use tracing_subscriber::fmt::{self, format};
use tracing_subscriber::prelude::*;

use super::output::print::escape;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

pub fn to_stderr(format: LogFormat) -> Result<()> {
    let filter = std::env::var("BRAIDMQ_LOG").unwrap_or_else(|_| "info".into());
    let filter: Targets = filter.parse().context("BRAIDMQ_LOG must be a level such as debug")?;
    // Libraries report each malformed request and each retry, and can quote a token or a key.
    let is_debug = filter.default_level() > Some(LevelFilter::INFO);
    let sources = filter_fn(move |line| {
        let is_from = |name| line.target().starts_with(name);
        let is_bucket = || is_from("slatedb") || is_from("object_store");
        is_from("braidmq") || is_debug && is_bucket() && *line.level() <= LevelFilter::INFO
    });
    let lines = fmt::layer()
        .with_writer(stderr)
        .with_target(false)
        // Reporting a closed stderr on stderr would panic.
        .log_internal_errors(false);
    // A name or a path must not start a line of its own, or move the cursor.
    let fields = format::debug_fn(|out, field, value| {
        let value = escape(&format!("{value:?}"));
        match field.name() {
            "message" => out.write_str(&value),
            name => write!(out, "{name}={value}"),
        }
    });
    let lines = match format {
        LogFormat::Text => {
            lines.with_ansi(stderr().is_terminal()).fmt_fields(fields.delimited(" ")).boxed()
        }
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(sources).with(filter).init();
    Ok(())
}
