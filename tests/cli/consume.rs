//! Printing and acknowledging a subscription's messages.

use std::io::Read;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Process, Server, assert_has, eventually, numbers};

/// Far more than a pipe holds.
const MANY: u32 = 200_000;

fn server_with(count: u32, flags: &str) -> Server {
    let server = Server::with(flags);
    server.feed("produce orders", numbers(0..count)).ok();
    server
}

/// A consumer that has begun to write, and so is about to block. Its `0` is already read.
fn blocked_consumer(server: &Server, flags: &str) -> Process {
    let mut consumer = server.spawn(&format!("consume orders --subscription billing {flags}"));
    consumer.0.stdout.as_mut().unwrap().read_exact(&mut [0; 2]).unwrap();
    consumer
}

#[test]
fn count_takes_and_acknowledges_exactly_that_many() {
    let server = server_with(10, "");
    let consume = |flags| server.ok(&format!("consume orders --subscription billing {flags}"));
    assert_eq!(consume("--count 3 --kind stream"), numbers(0..3));
    assert_eq!(consume("--count 2 --no-ack"), numbers(3..5));
    assert_eq!(server.backlog("orders billing"), 7);
    assert_eq!(consume("--count 7"), numbers(3..10));
    assert_eq!(consume("--idle 50ms"), "");
    assert_eq!(server.members("orders billing"), 0);
    consume("--count 0 --unsubscribe");
    assert_eq!(server.json("subscription list orders"), json!([]));
}

#[test]
fn from_applies_only_to_a_new_subscription() {
    let server = server_with(3, "");
    server.ok("consume orders -s late --from latest --count 0");
    server.feed("produce orders", "new\n").ok();
    assert_eq!(server.ok("consume orders -s late --from earliest --count 1"), "new\n");
    assert_eq!(
        server.ok("consume orders -s old --from 2001-01-01T00:00:00+02:00 --count 1"),
        "0\n"
    );
}

#[test]
fn json_has_exactly_the_documented_fields() {
    let server = Server::start();
    server.feed("produce orders --key k --header a=1 --header b=x=y", "say \"hi\"\n").ok();
    server.feed("produce orders --key-separator :", b"\xff:\xfe\n").ok();
    server.feed("produce orders", "bare\n").ok();
    let expected = [
        json!({"id": "0:0", "key": "k", "value": "say \"hi\"", "headers": {"a": "1", "b": "x=y"}}),
        json!({"id": "0:1", "key_base64": "/w==", "value_base64": "/g==", "headers": {}}),
        json!({"id": "0:2", "key": null, "value": "bare", "headers": {}}),
    ];
    let messages = server.json_lines("consume orders -s billing --count 3");
    assert_eq!(messages.len(), 3);
    for (mut message, expected) in messages.into_iter().zip(expected) {
        let mut take = |field| message.as_object_mut().unwrap().remove(field).unwrap();
        assert_eq!((take("topic"), take("attempt")), (json!("public/default/orders"), json!(1)));
        take("publish_time").as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        assert_eq!(message, expected);
    }
}

#[test]
fn a_namespace_consumer_follows_the_matching_topics() {
    let server = Server::start();
    for (topic, tier) in [("a", "gold"), ("b", "free"), ("c", "gold")] {
        server.ok(&format!("topic create shop/eu/{topic} --property tier={tier}"));
        server.feed(&format!("produce shop/eu/{topic}"), topic).ok();
    }
    let printed = server.ok("consume --namespace shop/eu --where tier=gold -s audit --count 2");
    assert!(printed == "a\nc\n" || printed == "c\na\n", "{printed}");
    server.run("subscription delete --namespace shop/eu audit").fails_with(&["--yes"]);
    server.ok("subscription delete --namespace shop/eu audit --yes");
    assert_eq!(server.json("subscription list shop/eu/a"), json!([]));
}

#[test]
fn bad_arguments_are_explained() {
    let server = Server::start();
    for (words, cause) in [
        ("consume orders", "--subscription"),
        ("consume -s a", "<TOPIC>"),
        ("consume orders -s a --where k=v", "cannot be used with"),
        ("consume orders -s a --kind shared", "keyed"),
        ("consume orders -s a --idle 2", "not a duration"),
        ("consume orders -s a --from 2026-03-01T09:30:00", "with its offset"),
        ("consume --namespace shop -s a", "TENANT/NAMESPACE"),
    ] {
        server.run(words).fails_with(&[cause]);
    }
}

#[test]
fn a_signal_is_a_clean_close() {
    let server = server_with(1, "");
    let mut consumer = server.spawn("consume orders -s billing --name worker-1");
    assert_eq!(consumer.lines().next(), "0");
    assert_has(&server.ok("subscription show orders billing"), &["worker-1"]);
    consumer.stop(Signal::INT).ok();
    assert_eq!((server.members("orders billing"), server.backlog("orders billing")), (0, 0));
}

#[test]
fn a_closed_pipe_is_a_clean_close_whether_idle_or_writing() {
    for (count, least_backlog) in [(1, 0), (MANY, u64::from(MANY / 2))] {
        let server = server_with(count, "");
        let mut consumer = blocked_consumer(&server, "");
        drop(consumer.0.stdout.take());
        consumer.finish("").ok();
        assert_eq!(server.members("orders billing"), 0);
        assert!(server.backlog("orders billing") >= least_backlog);
    }
}

#[test]
fn a_signal_while_blocked_tears_no_line_and_acknowledges_nothing_unwritten() {
    let server = server_with(MANY, "");
    let mut consumer = blocked_consumer(&server, "");
    consumer.signal(Signal::TERM);
    consumer.wait();
    let printed = consumer.finish("").ok();
    let written = 1 + printed.lines().count() as u32;
    assert!(printed == numbers(1..written));
    assert!(server.backlog("orders billing") >= u64::from(MANY - written));
    assert_eq!(server.members("orders billing"), 0);
}

#[test]
fn blocked_output_is_neither_idleness_nor_a_lost_connection() {
    let server = server_with(MANY, "--keep-alive 1s");
    let mut consumer = blocked_consumer(&server, "--idle 3s");
    std::thread::sleep(Duration::from_millis(4500));
    assert!(consumer.finish("").ok() == numbers(1..MANY));
    assert_eq!(server.backlog("orders billing"), 0);
}

#[test]
fn dropped_messages_are_announced() {
    let server = Server::start();
    server.ok("topic create orders --set backlog.max.bytes=1KiB --set backlog.policy=drop-oldest");
    server.ok("consume orders -s billing --count 0");
    server.feed("produce orders", numbers(0..1000)).ok();
    // It fills the cap alone, so nothing older stays.
    let last = format!("{}\n", "x".repeat(2000));
    server.feed("produce orders", &last).ok();
    eventually("the oldest are dropped", || server.backlog("orders billing") == 1);
    let consume = "consume orders -s billing --count 1 --no-ack";
    let gap = json!({"topic": "public/default/orders", "messages": 1000, "cause": "drop-oldest"});
    assert_eq!(server.json_lines(consume)[0], json!({"gap": gap}));
    let consumed = server.run(consume);
    assert_has(&consumed.stderr, &["1000 messages", "drop-oldest"]);
    assert_eq!(consumed.ok(), last);
}

#[test]
fn an_outage_does_not_pass_for_a_drained_topic() {
    let mut server = Server::on_own_address();
    server.feed("produce orders", "paid\n").ok();
    let mut consumer = server.spawn("consume orders -s billing --idle 3s");
    consumer.lines().next();
    server.process.stop(Signal::KILL);
    consumer.finish("").fails_with(&["lost the connection", "messages may be left"]);
}
