//! Publishing, by `braidmq bench`, beside plain puts to the same object store.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use object_store::{ObjectStoreExt, PutPayload};
use serde_json::Value;
use tokio::time::Instant;

use super::{heading, noise, quantile, start};
use crate::harness::{Bucket, Cluster};
use crate::running::{on_one_thread, setting};

const MIB: usize = 1 << 20;

fn duration() -> Duration {
    Duration::from_secs(setting("BRAIDMQ_SECONDS").unwrap_or(5))
}

/// Each put's seconds, and the bytes a second of them all.
async fn put(bucket: &Bucket, size: usize, concurrency: usize) -> (Vec<f64>, f64) {
    let (payload, count) = (PutPayload::from(noise(size)), Cell::new(0));
    let path = |number: usize| format!("{}-puts/{number}", bucket.prefix).into();
    let began = Instant::now();
    let putting = async |_| {
        let mut seconds = Vec::new();
        while began.elapsed() < duration() {
            let (sent, path) = (Instant::now(), path(count.replace(count.get() + 1)));
            bucket.store.put(&path, payload.clone()).await.unwrap();
            seconds.push(sent.elapsed().as_secs_f64());
        }
        seconds
    };
    let seconds = join_all((0..concurrency).map(putting)).await.concat();
    let rate = (count.get() * size) as f64 / began.elapsed().as_secs_f64();
    for number in 0..count.get() {
        bucket.store.delete(&path(number)).await.unwrap();
    }
    (seconds, rate)
}

async fn bench(cluster: &Cluster, words: &str) -> Value {
    cluster.json(&cluster.nodes[0], &format!("bench {words} --duration {:?}", duration())).await
}

#[test]
#[ignore = "a measurement"]
fn bulk_publishing() {
    on_one_thread(async {
        let cluster = start(None).await;
        let (mut rows, mut best) = (Vec::new(), 0.0_f64);
        for (mebibytes, concurrency) in [(4, 1), (4, 4), (4, 16), (16, 4)] {
            let (_, rate) = put(&cluster.bucket, mebibytes * MIB, concurrency).await;
            rows.push((format!("Puts of {mebibytes} MiB, {concurrency} at once"), rate));
            best = best.max(rate);
        }
        for flags in [
            "--size 1024 --batch 4000 --topics 1 --producers 4",
            "--size 1024 --batch 4000 --topics 6 --producers 6",
            "--size 100 --batch 20000 --topics 6 --producers 6",
        ] {
            let report = bench(&cluster, &format!("publish {flags}")).await;
            rows.push((
                format!("`bench publish {flags}`"),
                report["bytes_per_second"].as_f64().unwrap(),
            ));
        }
        heading(&["Load", "MB/s", "Of the best put rate"]);
        for (load, rate) in rows {
            println!("| {load} | {:.0} | {:.0}% |", rate / 1e6, rate / best * 100.0);
        }
    });
}

#[test]
#[ignore = "a measurement"]
fn latency() {
    on_one_thread(async {
        let cluster = start(None).await;
        let (puts, _) = put(&cluster.bucket, 100, 1).await;
        let publishes = &bench(&cluster, "latency --size 100").await["latency_us"];
        heading(&["100 bytes, one at a time", "p50", "p99"]);
        let [p50, p99] = [0.5, 0.99].map(|part| quantile(&puts, part) * 1e3);
        println!("| A put | {p50:.1} ms | {p99:.1} ms |");
        let [p50, p99] = ["p50", "p99"].map(|name| publishes[name].as_f64().unwrap() / 1e3);
        println!("| A publish | {p50:.1} ms | {p99:.1} ms |");
    });
}
