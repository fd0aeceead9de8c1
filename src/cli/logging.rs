//! The server's log, and a client's notices of reconnects and retries.

use std::io::{IsTerminal, stderr};

use anyhow::{Context, Result};
use tracing_subscriber::filter::{LevelFilter, Targets};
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
    // The HTTP library reports each malformed request as an error, and can quote a path that holds a token.
    let filter = filter.with_targets(
        ["actix_http", "actix_web", "actix_router"].map(|name| (name, LevelFilter::OFF)),
    );
    // The bucket's libraries tell of each step and retry, and the broker says what came of them.
    let is_debug = filter.default_level() > Some(LevelFilter::INFO);
    let level = if is_debug { LevelFilter::INFO } else { LevelFilter::OFF };
    let libraries = ["slatedb", "object_store", "h2", "hyper_util", "tower"];
    let filter = filter.with_targets(libraries.map(|name| (name, level)));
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
    tracing_subscriber::registry().with(lines).with(filter).init();
    Ok(())
}
