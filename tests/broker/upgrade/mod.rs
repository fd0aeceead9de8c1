//! A data directory that an earlier build wrote, with every kind of stored state.
//!
//! `format-1.zst` is never written again once its format is released. A release with a new format
//! adds its own, with `cargo test --test broker write_the_fixture -- --ignored`.

mod archive;
mod checking;
mod writing;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use braidmq::SimulatedDisk;

use crate::engine::Raw;
use crate::support::*;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/broker/upgrade/format-1.zst");
const HOUR: Duration = Duration::from_secs(3600);

const EVENTS: &str = "shop/eu/events";
const JOBS: &str = "jobs";
const FAR: &str = "far";
const CAPPED: &str = "capped";
const BULK: &str = "bulk";
/// Written over the wire, for what only gateways and retries store.
const WIRE: &str = "wire";

/// The clock stands still at the fixture's birth, until a test moves it by whole hours.
fn birth() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000)
}

async fn start_on(disk: SimulatedDisk) -> (Server, Arc<AtomicU64>) {
    let hours = Arc::new(AtomicU64::new(0));
    let passed = Arc::clone(&hours);
    let now = move || birth() + HOUR * passed.load(Ordering::SeqCst) as u32;
    (Server::on(disk, |config| *config = config.clone().clock(now)).await, hours)
}

async fn wire_producer(server: &Server) -> Raw {
    let mut raw = Raw::connect(server).await;
    raw.call("open_producer", serde_json::json!({"producer_id": 1, "topic": WIRE}))
        .await
        .expect("success");
    raw
}

fn bulky(number: u64) -> braidmq::Message {
    numbered(number, 1).header("padding", "x".repeat(50_000))
}
