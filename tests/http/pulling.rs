//! Pulling, settling and dead letters.

use std::collections::BTreeSet;

use braidmq::TopicSettings;
use serde_json::{Value, json};

use crate::support::{Http, Server, each, eventually, soon};

const JOBS: &str = "/v1/topics/t/subscriptions/s";

/// Exactly `count` messages, over as many pulls as that takes.
pub async fn pull(http: &Http, query: &str, count: usize) -> Vec<Value> {
    let mut messages = Vec::new();
    eventually("the messages come", async || {
        let request = format!("POST {JOBS}/pull?count={}&{query}", count - messages.len());
        messages.append(http.ok(&request, "").await["messages"].as_array_mut().unwrap());
        messages.len() >= count
    })
    .await;
    assert_eq!(messages.len(), count);
    messages
}

/// `more` is an object with the other fields.
pub fn receipts(messages: &[Value], mut more: Value) -> String {
    more["receipts"] = messages.iter().map(|message| message["receipt"].clone()).collect();
    more.to_string()
}

async fn ack(http: &Http, messages: &[Value]) {
    http.ok("POST /v1/receipts/ack", receipts(messages, json!({}))).await;
}

#[tokio::test]
async fn only_acknowledged_jobs_are_gone_after_a_power_cut() {
    let server = Server::start().await;
    server.http.ok("POST /v1/topics/t/lines", "a\nb\nc").await;
    let jobs = pull(&server.http, "", 3).await;
    assert_eq!(server.http.get(JOBS).await["kind"], "queue");
    ack(&server.http, &[jobs[0].clone(), jobs[2].clone()]).await;

    let Server { http, broker: _broker, .. } = server.after_power_cut().await;
    assert_eq!(http.get(JOBS).await["backlog"], 1);
    let late = http.send("POST /v1/receipts/ack", receipts(&jobs[1..2], json!({}))).await;
    late.fails(409, "restart");
    assert_eq!(pull(&http, "", 1).await[0]["id"], jobs[1]["id"]);
}

#[tokio::test]
async fn workers_that_pull_together_get_each_job_once() {
    let Server { http, broker: _broker, .. } = Server::start().await;
    http.ok("POST /v1/topics/t/lines", "x\n".repeat(400)).await;
    let work = async |query| {
        let jobs = pull(&http, query, 100).await;
        ack(&http, &jobs).await;
        jobs.into_iter().map(|job| job["id"].to_string())
    };
    let queries = ["lease=1h", "lease=1h", "name=a&lease=1h", "name=b&lease=1h"];
    let ids = futures_util::future::join_all(queries.map(work)).await;
    assert_eq!(ids.into_iter().flatten().collect::<BTreeSet<_>>().len(), 400);
    let shown = http.get(JOBS).await;
    assert_eq!(
        (shown["backlog"].as_u64(), shown["members"].as_array().unwrap().len()),
        (Some(0), 3)
    );
}

#[tokio::test]
async fn a_job_whose_lease_ends_comes_again_and_its_receipt_is_stale() {
    let Server { http, broker: _broker, .. } = Server::start().await;
    http.ok("POST /v1/topics/t/messages", "x").await;
    let first = pull(&http, "name=brief&lease=200ms&backoff=1ms&max_attempts=0", 1).await;
    let second = pull(&http, "lease=1h", 1).await;
    assert!(second[0]["attempt"].as_u64() > first[0]["attempt"].as_u64());
    http.ok("POST /v1/receipts/extend", receipts(&second, json!({}))).await;

    let both = receipts(&[first[0].clone(), second[0].clone()], json!({}));
    let answer = http.send("POST /v1/receipts/ack", both).await;
    assert_eq!((answer.status, &answer.json()["stale"]), (409, &json!([first[0]["receipt"]])));
    assert_eq!(http.get(JOBS).await["backlog"], 0);
}

#[tokio::test]
async fn failed_jobs_become_dead_letters_to_page_redrive_and_purge() {
    let Server { http, broker: _broker, .. } = Server::start().await;
    http.ok("POST /v1/topics/t/lines", "a\nb\nc").await;
    for attempt in [1, 2] {
        let jobs = pull(&http, "max_attempts=2&backoff=1ms", 3).await;
        assert!(jobs.iter().all(|job| job["attempt"] == attempt), "{jobs:?}");
        http.ok("POST /v1/receipts/reject", receipts(&jobs, json!({"error": "no \"route\""})))
            .await;
    }
    let first = http.get(&format!("{JOBS}/dead-letters?count=2")).await;
    let rest = http.get(&format!("{JOBS}/dead-letters?from={}", first["cursor"])).await;
    assert_eq!(each(&first, "error"), json!(["no \"route\"", "no \"route\""]));
    assert_eq!(
        (each(&rest, "attempt"), &first["end"], &rest["end"]),
        (json!([2]), &json!(false), &json!(true))
    );
    assert_eq!(
        http.ok("POST /v1/topics/copy/bulk", first["messages"].to_string()).await["published"],
        2
    );

    assert_eq!(http.ok(&format!("POST {JOBS}/dead-letters/redrive"), "").await["dead_letters"], 3);
    let jobs = pull(&http, "", 3).await;
    ack(&http, &jobs[..2]).await;
    http.ok("POST /v1/receipts/reject", receipts(&jobs[2..], json!({"dead_letter": true}))).await;
    assert_eq!(http.ok(&format!("POST {JOBS}/dead-letters/purge"), "").await["dead_letters"], 1);
    assert_eq!(http.get(&format!("{JOBS}/dead-letters")).await["messages"], json!([]));
}

#[tokio::test]
async fn giving_back_and_leaving_cost_no_attempt() {
    let Server { http, broker: _broker, .. } = Server::start().await;
    http.ok("POST /v1/topics/t/messages", "x").await;
    let job = pull(&http, "lease=1h", 1).await;
    http.ok("POST /v1/receipts/give-back", receipts(&job, json!({}))).await;
    assert_eq!(pull(&http, "", 1).await[0]["attempt"], 1);
    http.ok(&format!("POST {JOBS}/leave"), "").await;
    assert_eq!(pull(&http, "name=next", 1).await[0]["attempt"], 1);
    http.ok(&format!("POST {JOBS}/leave?name=next&unsubscribe=true"), "").await;
    assert_eq!(http.get("/v1/topics/t/subscriptions").await, json!([]));
}

#[tokio::test]
async fn a_keyed_subscription_holds_a_key_until_its_job_is_settled() {
    let Server { http, broker: _broker, .. } = Server::start().await;
    http.ok("POST /v1/topics/t/lines?key_separator=:", "k:1\nk:2\nother:3").await;
    let jobs = pull(&http, "kind=keyed&lease=1h", 2).await;
    assert_eq!([&jobs[0]["value"], &jobs[1]["value"]], ["1", "3"]);
    assert_eq!(http.ok(&format!("POST {JOBS}/pull?wait=0"), "").await["messages"], json!([]));
    ack(&http, &jobs).await;
    assert_eq!(pull(&http, "", 1).await[0]["value"], "2");
    assert_eq!(http.get(JOBS).await["members"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_stream_repeats_what_is_not_acknowledged() {
    let Server { http, broker: _broker, .. } = Server::start().await;
    http.ok("POST /v1/topics/t/lines", "a\nb").await;
    let first = pull(&http, "kind=stream", 1).await;
    assert_eq!(pull(&http, "", 1).await, first);
    http.send("POST /v1/receipts/reject", receipts(&first, json!({}))).await.fails(409, "stream");
    ack(&http, &first).await;
    assert_eq!(pull(&http, "", 1).await[0]["value"], "b");
    assert_eq!(http.get(JOBS).await["backlog"], 1);
}

#[tokio::test]
async fn a_namespace_pull_takes_the_topics_that_match() {
    let Server { http, broker: _broker, .. } = Server::start().await;
    http.ok("POST /v1/topics/out/messages", "x").await;
    http.ok("PUT /v1/topics/in", r#"{"properties":{"team":"a"}}"#).await;
    http.ok("POST /v1/topics/in/messages", "x").await;
    let request =
        "POST /v1/namespaces/public%2Fdefault/subscriptions/s/pull?where=team=a&wait=60s&count=9";
    assert_eq!(each(&http.ok(request, "").await, "topic"), json!(["public/default/in"]));
    assert_eq!(http.get("/v1/topics/out/subscriptions").await, json!([]));
}

#[tokio::test]
async fn a_waiting_pull_ends_with_a_message_or_the_shutdown() {
    let Server { http, broker, .. } = Server::start().await;
    let wait =
        async |name: &str| http.ok(&format!("POST {JOBS}/pull?wait=50s&name={name}"), "").await;
    let has_joined = async |members: usize| {
        let count = async || {
            http.send(&format!("GET {JOBS}"), "").await.json()["members"].as_array().map(Vec::len)
        };
        eventually("it has joined", async || count().await == Some(members)).await;
    };
    let publish = async {
        has_joined(1).await;
        http.ok("POST /v1/topics/t/messages", "x").await
    };
    assert_eq!(each(&tokio::join!(wait("a"), publish).0, "value"), json!(["x"]));
    let stop = async {
        has_joined(2).await;
        soon(broker.shutdown()).await.unwrap();
    };
    assert_eq!(tokio::join!(wait("b"), stop).0["messages"], json!([]));
}

#[tokio::test]
async fn a_bad_pull_or_receipt_names_its_cause() {
    let Server { http, broker: _broker, .. } = Server::start().await;
    http.ok(&format!("POST {JOBS}/pull?wait=0"), "").await;
    for (query, status, cause) in [
        ("wait=2m", 400, "at most 60s"),
        ("count=0", 400, "count must be"),
        ("lease=soon", 400, "not a duration"),
        ("lease=5m", 409, "another lease"),
        ("name=b&kind=stream", 409, "queue"),
        ("name=b&lease=1ms", 400, "10 ms"),
        ("name=b&where=a=b", 400, "namespace"),
    ] {
        http.send(&format!("POST {JOBS}/pull?{query}"), "").await.fails(status, cause);
    }
    http.send("POST /v1/receipts/ack", r#"{"receipts":["x"]}"#).await.fails(400, "not a receipt");
}

#[tokio::test]
async fn an_idle_member_leaves_unless_it_has_a_job_on_lease() {
    let Server { http, broker: _broker, .. } = Server::start().await;
    http.ok("POST /v1/topics/t/messages", "x").await;
    let job = pull(&http, "name=busy&lease=1h", 1).await;
    http.ok(&format!("POST {JOBS}/pull?name=idle&wait=0"), "").await;
    let members = async || http.get(JOBS).await["members"].as_array().unwrap().len();
    assert_eq!(members().await, 2);
    eventually("one has left", async || members().await < 2).await;
    ack(&http, &job).await;
}

#[tokio::test]
async fn a_stream_repeats_nothing_that_a_seek_or_a_deletion_has_voided() {
    let Server { http, .. } = &Server::start().await;
    http.ok("POST /v1/topics/t/lines", "a\nb").await;
    let before = pull(http, "kind=stream", 2).await;
    http.ok(&format!("POST {JOBS}/seek"), r#"{"to":"latest"}"#).await;
    http.ok("POST /v1/topics/t/lines", "c").await;
    let request = format!("POST {JOBS}/pull?count=9");
    let gives = async |value: &str| each(&http.ok(&request, "").await, "value") == json!([value]);
    eventually("it gives what follows the seek", async || gives("c").await).await;
    http.send("POST /v1/receipts/ack", receipts(&before, json!({}))).await.fails(409, "a seek");

    http.ok("DELETE /v1/topics/t", "").await;
    http.ok("POST /v1/topics/t/lines", "d").await;
    eventually("it gives the new topic's", async || gives("d").await).await;
}

#[tokio::test]
async fn a_gap_is_repeated_until_a_later_message_is_settled() {
    for kind in ["stream", "queue"] {
        let server = Server::start().await;
        let (http, request) = (&server.http, format!("POST {JOBS}/pull?kind={kind}&wait=50ms"));
        let cap = TopicSettings::new().attribute("backlog.max.bytes", 1);
        let settings = cap.attribute("backlog.policy", "drop-oldest");
        let admin = server.broker.client().admin();
        admin.create_topic("t", 1, settings).await.unwrap();
        http.ok(&request, "").await;
        admin.pause("t", "s").await.unwrap();
        http.ok("POST /v1/topics/t/messages", "dropped").await;
        http.ok("POST /v1/topics/t/messages", "kept").await;
        eventually("one is dropped", async || admin.topic("t").await.unwrap().messages == 1).await;
        admin.resume("t", "s").await.unwrap();

        let later = pull(http, "", 1).await;
        assert_eq!(http.ok(&request, "").await["gaps"][0]["messages"], 1);
        ack(http, &later).await;
        assert_eq!(http.ok(&request, "").await["gaps"], json!([]));
    }
}
