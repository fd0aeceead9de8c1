//! `backlog.max.bytes` under both policies.

use braidmq::{Error, ErrorKind, Event, GapCause, Producer, key_hash};

use super::fixtures::*;
use crate::support::*;

/// Reaches into the fifth batch.
const CAP: (&str, &str) = ("backlog.max.bytes", "5000");
const DROP_OLDEST: (&str, &str) = ("backlog.policy", "drop-oldest");

async fn refusal(producer: &Producer) -> Error {
    soon(producer.send(padded(99, 1000))).await.unwrap_err()
}

#[tokio::test]
async fn at_the_cap_publishes_are_refused_by_name_until_acks_make_room() {
    let server = Server::with_orders(1, &[]).await;
    let mut consumer = server.consume_four_of_ten().await;
    consume(&mut server.join_orders("audit").await, 0..10).await;
    server.set_on_orders(&[CAP]).await;
    let producer = server.broker().client().producer(TOPIC).await.unwrap();
    let error = refusal(&producer).await;
    assert_eq!(error.kind(), ErrorKind::BacklogFull);
    assert!(error.to_string().contains("subscription billing"), "{error}");

    consume(&mut consumer, 4..10).await;
    eventually("publishing resumes", async || producer.send(padded(10, 1000)).await.is_ok()).await;
    consume(&mut consumer, 10..11).await;
}

#[tokio::test]
async fn a_detached_hold_counts_against_the_cap() {
    let server = Server::with_orders(1, &[(RETAIN, "true")]).await;
    server.consume_four_of_ten().await.unsubscribe().await.unwrap();
    server.set_on_orders(&[CAP]).await;
    let producer = server.broker().client().producer(TOPIC).await.unwrap();
    assert_eq!(refusal(&producer).await.kind(), ErrorKind::BacklogFull);
    server.set_on_orders(&[("backlog.max.bytes", "-1")]).await;
    producer.send(padded(10, 1000)).await.unwrap();
    server.assert_trim_keeps(4..11).await;
}

#[tokio::test]
async fn the_cap_is_passed_by_at_most_one_batch() {
    let server = Server::with_orders(4, &[]).await;
    server.hold_orders(GROUP).await;
    server.set_on_orders(&[CAP]).await;
    let producer = server.broker().client().producer(TOPIC).await.unwrap();
    for number in 0..20 {
        let _ = soon(producer.send(padded(number, 1000))).await;
    }
    assert!((1..=5).contains(&server.subscription(TOPIC, GROUP).await.backlog));
}

#[tokio::test]
async fn a_cap_limits_holds_and_not_the_topic() {
    for policy in ["reject", "drop-oldest"] {
        let server = Server::with_orders(1, &[CAP, ("backlog.policy", policy)]).await;
        server.publish_orders(0..20).await;
        server.assert_retention_keeps(0..20).await;
    }
}

#[tokio::test]
async fn drop_oldest_tells_the_consumer_once_what_it_missed() {
    for is_sealed in [false, true] {
        let mut server = Server::with_orders(1, &[CAP, DROP_OLDEST]).await;
        server.hold_orders(GROUP).await;
        server.publish_orders(0..10).await;
        if is_sealed {
            server.admin().split(TOPIC, 0).await.unwrap();
        }
        server.publish_orders(10..15).await;
        server.until_orders_stores(5).await;
        server.crash().await;

        let mut consumer = server.rejoin_orders().await;
        let notice = soon(consumer.receive_event()).await.unwrap();
        assert_eq!(gap_size(notice, GapCause::DropOldest), 10);
        consume(&mut consumer, 10..15).await;
        consumer.close().await.unwrap();
        server.publish_orders(15..16).await;
        consume(&mut server.rejoin_orders().await, 15..16).await;
    }
}

#[tokio::test]
async fn a_consumer_overtaken_while_it_reads_can_account_for_every_message() {
    let server = Server::with_orders(1, &[("backlog.max.bytes", "200000"), DROP_OLDEST]).await;
    let joining = server.broker().client().stream_consumer(TOPIC, GROUP).prefetch(64 << 10);
    let mut consumer = joining.await.unwrap();
    let publishing = async {
        for round in 0..5 {
            publish_batches(server.broker(), TOPIC, round * 20..round * 20 + 20, 40_000).await;
            server.set_on_orders(&[]).await;
        }
    };
    let mut next = 0;
    let mut read_to = async |end| {
        while next < end {
            match soon(consumer.receive_event()).await.unwrap() {
                Event::Message(message) => {
                    assert_eq!(number(&message), next);
                    next += 1;
                }
                notice => next += gap_size(notice, GapCause::DropOldest),
            }
        }
    };
    tokio::join!(publishing, read_to(50));
    read_to(100).await;
    assert_eq!(next, 100);
}

#[tokio::test]
async fn receiving_many_keeps_its_limit_counts_gaps_and_acknowledges_nothing() {
    let server = Server::with_orders(1, &[("backlog.max.bytes", "200000"), DROP_OLDEST]).await;
    let joining = server.broker().client().stream_consumer(TOPIC, GROUP).prefetch(128 << 10);
    let mut consumer = joining.await.unwrap();
    publish_batches(server.broker(), TOPIC, 0..100, 10_000).await;
    server.set_on_orders(&[("backlog.max.bytes", "200000")]).await;

    let mut messages = Vec::new();
    while messages.last().is_none_or(|last| number(last) < 99) {
        let before = messages.len();
        soon(consumer.receive_many(&mut messages, 3)).await.unwrap();
        assert!((1..=3).contains(&(messages.len() - before)));
        let last = number(messages.last().unwrap());
        assert_eq!(last + 1, messages.len() as u64 + consumer.missed());
    }
    assert!(consumer.missed() > 0);
    consumer.ack_cumulative(&messages[messages.len() - 3]).await.unwrap();
    assert_eq!(server.subscription(TOPIC, GROUP).await.backlog, 2);
}

#[tokio::test]
async fn drop_oldest_spares_segments_in_which_the_hold_gives_up_nothing() {
    let server = Server::with_orders(2, &[DROP_OLDEST]).await;
    let producer = server.broker().client().producer(TOPIC).await.unwrap();
    let publish_to = async |segment, numbers: std::ops::Range<u64>| {
        let mut keys = (0..100).map(|n| format!("key-{n}"));
        let key = keys.find(|key| key_hash(key.as_bytes()) >> 31 == segment).unwrap();
        for number in numbers {
            producer.send(padded(number, 1000).key(key.clone())).await.unwrap();
        }
    };
    publish_to(0, 0..10).await;
    server.rejoin_orders().await.close().await.unwrap();
    publish_to(1, 10..20).await;
    server.set_on_orders(&[CAP]).await;
    assert_eq!(stored_in(server.broker(), TOPIC).await, Vec::from_iter((0..10).chain(15..20)));
}

#[tokio::test]
async fn no_publish_slips_past_the_cap_while_a_region_recovers() {
    let mut server = Server::with_orders(1, &[]).await;
    // Many holds in a closed file make the first count of held bytes a long one.
    server.publish_orders(0..10).await;
    for group in 0..100 {
        consume(&mut server.join_orders(&format!("group-{group}")).await, 0..4).await;
    }
    publish_batches(server.broker(), TOPIC, 10..18, 200_000).await;
    server.set_on_orders(&[CAP]).await;
    for _ in 0..20 {
        server.restart().await;
        let producer = server.broker().client().producer(TOPIC).await.unwrap();
        assert_eq!(refusal(&producer).await.kind(), ErrorKind::BacklogFull);
    }
}
