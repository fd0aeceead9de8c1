//! Requests to the object store, counted on their way to it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use braidmq::{Client, Message};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::{heading, noise, start};
use crate::harness::{Bucket, tap};
use crate::running::{on_one_thread, setting};

/// As providers price them. A POST is a bulk delete, or either end of an upload in parts.
const KINDS: [&str; 5] = ["PUT", "LIST", "GET, HEAD", "POST", "DELETE"];
const MESSAGE_SIZE: usize = 16 << 10;
const MESSAGES_AT_ONCE: usize = 256;
/// A region has three rounds of upkeep after it is opened, a minute apart.
const TIDYING: Duration = Duration::from_secs(200);

#[derive(Default)]
struct Counts {
    requests: [u64; KINDS.len()],
    bytes: usize,
}

impl Counts {
    /// A client awaits each answer, so a request starts a piece.
    fn see(&mut self, piece: &[u8]) {
        self.bytes += piece.len();
        let line =
            String::from_utf8_lossy(&piece[..memchr::memchr(b'\r', piece).unwrap_or(0).min(2048)]);
        let kind = match line.split_once(" /").filter(|_| line.ends_with(" HTTP/1.1")) {
            Some(("PUT", _)) => 0,
            Some(("GET", target)) if target.contains("list-type=") => 1,
            Some(("GET" | "HEAD", _)) => 2,
            Some(("POST", _)) => 3,
            Some(("DELETE", _)) => 4,
            _ => return,
        };
        self.requests[kind] += 1;
    }

    fn print(&self, load: &str, scale: f64) {
        let cells = self.requests.map(|count| format!("{:.0}", count as f64 * scale));
        println!("| {load} | {} | {:.0} |", cells.join(" | "), self.bytes as f64 * scale / 1e6);
    }
}

async fn publish(client: &Client, topic: &str, rounds: usize) {
    let producer = client.producer(topic).await.unwrap();
    let messages = vec![Message::new(noise(MESSAGE_SIZE)); MESSAGES_AT_ONCE];
    for _ in 0..rounds {
        producer.enqueue_all(&messages).await.unwrap();
    }
    producer.flush().await.unwrap();
}

async fn consume(client: &Client, topic: &str, rounds: usize) {
    let mut consumer = client.stream_consumer(topic, "cold").await.unwrap();
    for count in 1..=rounds * MESSAGES_AT_ONCE {
        let message = consumer.receive().await.unwrap();
        if count % MESSAGES_AT_ONCE == 0 {
            consumer.ack_cumulative(&message).await.unwrap();
        }
    }
}

#[test]
#[ignore = "a measurement"]
fn requests() {
    on_one_thread(async {
        let counts = Arc::new(Mutex::new(Counts::default()));
        let (seen, take) = (Arc::clone(&counts), || std::mem::take(&mut *counts.lock().unwrap()));
        let store = Bucket::from_environment(String::new()).address;
        let cluster =
            start(Some(tap(store, move |piece| seen.lock().unwrap().see(piece)).await)).await;
        let (topics, client) = (cluster.fill("").await, cluster.client().await);
        let idle = Duration::from_secs(setting("BRAIDMQ_IDLE_SECONDS").unwrap_or(60));
        let round = topics.len() * MESSAGES_AT_ONCE * MESSAGE_SIZE;
        let rounds =
            (setting("BRAIDMQ_MEGABYTES").unwrap_or(1_000) as usize * 1_000_000).div_ceil(round);
        let per_gigabyte = 1e9 / (rounds * round) as f64;
        heading(&[&["Three nodes, six regions"][..], &KINDS, &["MB sent"]].concat());

        sleep(TIDYING).await;
        take();
        sleep(idle).await;
        take().print(&format!("An idle hour, from {idle:?}"), 3_600.0 / idle.as_secs_f64());

        let began = Instant::now();
        join_all(topics.iter().map(|topic| publish(&client, topic, rounds))).await;
        let rate = 1e3 / per_gigabyte / began.elapsed().as_secs_f64();
        take().print(&format!("A GB published, at {rate:.0} MB/s"), per_gigabyte);
        sleep(idle).await;
        take().print(&format!("The {idle:?} after that GB, idling included"), per_gigabyte);

        for node in &cluster.nodes[..3] {
            node.stop().await;
        }
        cluster.boot_three().await;
        take();
        join_all(topics.iter().map(|topic| consume(&client, topic, rounds))).await;
        take().print("A GB consumed, with nothing cached", per_gigabyte);

        let producer = client.producer(&topics[0]).await.unwrap();
        for _ in 0..1_000 {
            producer.send(Message::new("small")).await.unwrap();
        }
        take().print("1,000 publishes, one at a time", 1.0);
    });
}
