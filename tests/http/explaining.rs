//! Each cause that `explain` knows, brought about.

use std::sync::atomic::Ordering;

use braidmq::Client;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use crate::pulling::{pull, receipts};
use crate::support::{Http, Server, eventually, soon};

const EXPLAIN: &str = "/v1/topics/t/subscriptions/s/explain";

/// Waits for a finding, and checks what it says.
async fn finds(http: &Http, cause: &str, says: &str) -> Value {
    let mut found = None;
    eventually(cause, async || {
        let findings = http.get(EXPLAIN).await["findings"].take();
        found = findings.as_array().unwrap().iter().find(|f| f["cause"] == cause).cloned();
        found.is_some()
    })
    .await;
    let found = found.unwrap();
    assert!(found["summary"].as_str().unwrap().contains(says), "{found}");
    found
}

fn keyed_lines(count: usize) -> String {
    (0..count).map(|n| format!("key-{n}:{n:080}\n")).collect()
}

#[tokio::test]
async fn a_subscription_is_followed_from_caught_up_to_abandoned() {
    let (Server { http, broker, .. }, clock) = Server::with_clock().await;
    let consumer = broker.client().stream_consumer("t", "s").await.unwrap();
    finds(&http, "caught_up", "no backlog").await;
    http.ok("POST /v1/topics/t/lines", "a\nb").await;
    finds(&http, "flowing", "2 messages").await;
    clock.store(300, Ordering::Relaxed);
    finds(&http, "unacknowledged", "5m old").await;
    http.ok("POST /v1/topics/t/subscriptions/s/pause", "").await;
    let paused = finds(&http, "paused", "2 messages").await;
    assert_eq!(paused["command"], "braidmq subscription resume public/default/t s");
    consumer.close().await.unwrap();
    finds(&http, "no_members", "It has no members").await;
    http.send("GET /v1/topics/t/subscriptions/x/explain", "").await.fails(404, "no subscription");
}

#[tokio::test]
async fn a_lost_member_is_named() {
    let Server { http, broker, .. } = Server::with(|c| c.listen = c.http_listen).await;
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, server) = (format!("braid://{}", relay.local_addr().unwrap()), broker.local_addr());
    let relaying = tokio::spawn(async move {
        let mut far = TcpStream::connect(server.unwrap()).await?;
        tokio::io::copy_bidirectional(&mut relay.accept().await?.0, &mut far).await
    });
    let client = Client::connect(url).await.unwrap();
    let _consumer = client.stream_consumer("t", "s").name("worker-1").await.unwrap();
    relaying.abort();
    finds(&http, "grace_period", "\"worker-1\"").await;
}

#[tokio::test]
async fn a_handover_names_the_member_that_it_waits_for() {
    let Server { http, broker, .. } = Server::start().await;
    http.ok("POST /v1/topics/t/lines?key_separator=:", keyed_lines(100)).await;
    let mut slow = broker.client().stream_consumer("t", "s").name("slow").await.unwrap();
    for _ in 0..100 {
        soon(slow.receive()).await.unwrap();
    }
    let _new = broker.client().stream_consumer("t", "s").name("new").await.unwrap();
    finds(&http, "handover", "Member \"slow\"").await;
}

#[tokio::test]
async fn holds_are_listed_with_the_time_until_the_cap() {
    let (Server { http, broker, .. }, clock) = Server::with_clock().await;
    http.ok("PUT /v1/topics/t", r#"{"attributes":{"backlog.max.bytes":100000}}"#).await;
    let client = broker.client();
    client.stream_consumer("t", "weekend").await.unwrap().close().await.unwrap();
    http.ok("POST /v1/topics/t/lines", keyed_lines(100)).await;
    let _own = client.stream_consumer("t", "s").start(braidmq::Position::Latest).await.unwrap();
    clock.store(10, Ordering::Relaxed);

    let stored = http.get("/v1/topics/t").await["stored_bytes"].as_u64().unwrap();
    let explanation = client.admin().explain("t", "s").await.unwrap();
    let holds = explanation.holds.iter().map(|hold| (&*hold.subscription, hold.held_bytes));
    assert_eq!(holds.collect::<Vec<_>>(), [("weekend", stored), ("s", 0)]);
    let (forecast, rate) = (explanation.forecast, stored.div_ceil(10));
    assert_eq!(forecast.bytes_per_second, rate);
    assert_eq!(forecast.cap_in_ms, Some((100_000 - stored) * 1000 / rate));
    assert!(forecast.summary.contains("is reached in 1m"), "{forecast:?}");

    http.ok("POST /v1/topics/t/lines", keyed_lines(1000)).await;
    let finding = finds(&http, "backlog_cap", "\"weekend\"").await;
    assert!(finding["summary"].as_str().unwrap().ends_with("publishes are refused."));
    http.send("POST /v1/topics/t/lines", "x").await.fails(507, "weekend");
    http.ok("PATCH /v1/topics/t", r#"{"attributes":{"backlog.policy":"drop-oldest"}}"#).await;
    http.ok("POST /v1/topics/t/lines", keyed_lines(900)).await;
    finds(&http, "backlog_cap", "are dropped").await;
}

#[tokio::test]
async fn a_filling_disk_is_forecast_and_a_full_one_found() {
    let Server { http, broker, disk } = Server::start().await;
    disk.set_capacity(64 << 20);
    let _consumer = broker.client().stream_consumer("t", "s").await.unwrap();
    let is_forecast = async || {
        http.ok("POST /v1/topics/t/messages", "x").await;
        let forecast = broker.client().admin().explain("t", "s").await.unwrap().forecast;
        let (room, rate) = (forecast.disk_room_bytes.unwrap(), forecast.disk_bytes_per_second);
        (1..64 << 20).contains(&room) && rate > 0 && forecast.disk_in_ms == Some(room * 1000 / rate)
    };
    eventually("the disk has a forecast", is_forecast).await;
    disk.set_capacity(disk.used());
    finds(&http, "disk_full", "region default").await;
}

#[tokio::test]
async fn a_member_that_takes_nothing_is_out_of_credit() {
    let Server { http, broker, .. } = Server::start().await;
    let _idle =
        broker.client().stream_consumer("t", "s").name("idle").prefetch(64 << 10).await.unwrap();
    for _ in 0..3 {
        http.ok("POST /v1/topics/t/lines", keyed_lines(1000)).await;
    }
    finds(&http, "out_of_credit", "Member \"idle\"").await;
}

#[tokio::test]
async fn failing_parked_and_delayed_jobs_are_told_apart() {
    let Server { http, broker: _broker, .. } = Server::start().await;
    http.ok("POST /v1/topics/t/lines?key_separator=:", "hopeless:1\nfailing:2\nfailing:3").await;
    http.ok("POST /v1/topics/t/messages?delay=1h", "later").await;
    let jobs = pull(&http, "kind=keyed&park=true&lease=1h", 2).await;
    http.ok("POST /v1/receipts/reject", receipts(&jobs[..1], json!({"dead_letter": true}))).await;
    http.ok("POST /v1/receipts/reject", receipts(&jobs[1..], json!({"retry_after": "1h"}))).await;
    tokio::select! {
        job = pull(&http, "", 1) => panic!("nothing is due, yet there is {job:?}"),
        _ = finds(&http, "delayed", "1 message") => {}
    }
    finds(
        &http,
        "backoff",
        "1 message in backoff, with 1 message behind busy keys; the retry of message 0:1",
    )
    .await;
    finds(&http, "parked_keys", "1 key").await;
    finds(&http, "dead_letters", "1 dead letter").await;

    let all = crate::figures::scrape(&http).await;
    let own =
        |name| all[&format!(r#"subscription_{name}{{topic="public/default/t",subscription="s"}}"#)];
    assert_eq!([own("retrying_messages"), own("dead_letters"), all["dead_letters"]], [1.0; 3]);
    assert!(all["delivered_messages_total"] >= 2.0);
}
