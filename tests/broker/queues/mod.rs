//! Queue and keyed subscriptions.

mod attempts;
mod dead_letters;
mod delays;
mod gaps;
mod keys;
mod sharing;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use braidmq::{DeadLetter, ErrorKind, Job, RetryPolicy, WorkConsumer, WorkInfo};

use crate::support::*;

const TOPIC: &str = "jobs";
const GROUP: &str = "workers";
const HOUR: Duration = Duration::from_secs(3600);

/// A server, and the hours by which its wall clock is ahead.
async fn with_clock() -> (Server, Arc<AtomicU32>) {
    let hours = Arc::new(AtomicU32::new(0));
    let ahead = Arc::clone(&hours);
    let clock = move || SystemTime::now() + HOUR * ahead.load(Ordering::Relaxed);
    (Server::with(|config| *config = config.clone().clock(clock)).await, hours)
}

fn attempts(most: u32) -> RetryPolicy {
    RetryPolicy::new().max_attempts(most).backoff(Duration::from_millis(1))
}

async fn next(consumer: &mut WorkConsumer) -> Job {
    soon(consumer.receive()).await.unwrap()
}

/// Acknowledges the next `count` jobs, and returns their numbers once that is on disk.
async fn finish(consumer: &mut WorkConsumer, count: usize) -> Vec<u64> {
    let (mut numbers, mut acks) = (Vec::new(), Vec::new());
    for _ in 0..count {
        let job = next(consumer).await;
        numbers.push(number(&job));
        acks.push(job.ack());
    }
    soon(futures_util::future::try_join_all(acks)).await.unwrap();
    numbers
}

async fn assert_idle(consumer: &mut WorkConsumer) {
    if let Ok(event) = tokio::time::timeout(QUIET, consumer.receive_event()).await {
        panic!("expected nothing, got {event:?}");
    }
}

async fn work(server: &Server) -> WorkInfo {
    server.subscription(TOPIC, GROUP).await.work.unwrap()
}

async fn backlog(server: &Server) -> u64 {
    server.subscription(TOPIC, GROUP).await.backlog
}

async fn letters(server: &Server) -> Vec<DeadLetter> {
    let (mut listing, mut letters) = (server.admin().dead_letters(TOPIC, GROUP), Vec::new());
    while let Some(letter) = listing.next().await.unwrap() {
        letters.push(letter);
    }
    letters
}

#[track_caller]
fn assert_fails<T>(outcome: braidmq::Result<T>, kind: ErrorKind) {
    assert_eq!(outcome.err().map(|error| error.kind()), Some(kind));
}
