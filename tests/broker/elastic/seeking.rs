use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use braidmq::{ErrorKind, Position};

use crate::support::*;

#[tokio::test]
async fn a_seek_starts_exactly_in_the_middle_of_a_batch_and_leaks_no_prefetch() {
    let server = Server::start().await;
    let client = server.client().await;
    server.publish("t", 0..100, 1).await;
    let mut reader = client.reader("t").await.unwrap();
    for _ in 0..37 {
        reader.receive().await.unwrap();
    }
    let mut consumer = client.stream_consumer("t", "s").await.unwrap();
    receive(&mut consumer, 1).await;
    consumer.seek(reader.checkpoint()).await.unwrap();
    assert_eq!(numbers(&receive(&mut consumer, 63).await), Vec::from_iter(37..100));
    assert_silent(&mut consumer).await;
}

#[tokio::test]
async fn an_ack_from_before_a_seek_moves_nothing() {
    let server = Server::start().await;
    server.publish("t", 0..100, 1).await;
    let mut consumer = server.client().await.stream_consumer("t", "s").await.unwrap();
    let old = receive(&mut consumer, 80).await;

    // The consumer has not heard of this seek when it acknowledges, so the server must refuse.
    server.proxy.hold_replies(true);
    server.admin().seek("t", "s", Position::Earliest).await.unwrap();
    let unaware = consumer.ack_cumulative(&old[49]);
    server.proxy.hold_replies(false);
    assert_eq!(unaware.await.unwrap_err().kind(), ErrorKind::StaleAck);
    assert_eq!(consumer.ack_cumulative(&old[79]).await.unwrap_err().kind(), ErrorKind::StaleAck);

    assert_eq!(server.subscription("t", "s").await.backlog, 100);
    let again = receive(&mut consumer, 10).await;
    assert_eq!(numbers(&again), Vec::from_iter(0..10));
    consumer.ack_cumulative(&again[9]).await.unwrap();
    assert_eq!(server.subscription("t", "s").await.backlog, 90);
}

#[tokio::test]
async fn a_seek_by_time_moves_every_segment_and_survives_a_crash() {
    let seconds = Arc::new(AtomicU64::new(1_000));
    let at = |seconds| UNIX_EPOCH + Duration::from_secs(seconds);
    let clock = Arc::clone(&seconds);
    let now = move || at(clock.load(Ordering::Relaxed));
    let mut server = Server::with(|config| *config = config.clone().clock(now)).await;
    let client = server.client().await;
    client.stream_consumer("t", "s").await.unwrap().close().await.unwrap();
    for (round, parent) in (0..3).zip(0..) {
        server.publish("t", round * 100..round * 100 + 100, 20).await;
        server.admin().split("t", parent).await.unwrap();
        seconds.fetch_add(10, Ordering::Relaxed);
    }

    for (to, expected) in
        [(at(1_020).into(), 200..300), (Position::Latest, 300..300), (at(1_001).into(), 100..300)]
    {
        server.admin().seek("t", "s", to).await.unwrap();
        server.crash().await;
        let mut consumer = client.stream_consumer("t", "s").await.unwrap();
        assert_eq!(server.subscription("t", "s").await.backlog, expected.end - expected.start);
        assert_complete_in_key_order(
            &receive(&mut consumer, expected.clone().count()).await,
            expected,
        );
        consumer.close().await.unwrap();
    }
}

#[tokio::test]
async fn a_paused_subscription_takes_acks_and_delivers_nothing_until_resumed() {
    let mut server = Server::start().await;
    server.publish("t", 0..5, 1).await;
    let mut consumer = server.client().await.stream_consumer("t", "s").await.unwrap();
    let first = receive(&mut consumer, 5).await;
    server.admin().pause("t", "s").await.unwrap();
    server.publish("t", 5..10, 1).await;
    consumer.ack_cumulative(&first[4]).await.unwrap();
    assert_silent(&mut consumer).await;

    server.crash().await;
    eventually("back", async || server.subscription("t", "s").await.members[0].connected).await;
    assert!(server.subscription("t", "s").await.paused);
    assert_silent(&mut consumer).await;
    server.admin().resume("t", "s").await.unwrap();
    assert_eq!(numbers(&receive(&mut consumer, 5).await), [5, 6, 7, 8, 9]);
}

#[tokio::test]
async fn a_seek_of_a_namespace_leaks_no_prefetch_from_any_topic() {
    let server = Server::start().await;
    for (topic, first) in [("shop/eu/a", 0), ("shop/eu/b", 100)] {
        server.publish(topic, first..first + 100, 1).await;
    }
    let mut consumer = server.client().await.namespace_consumer("shop/eu", "s").await.unwrap();
    // The other topic's batch is in the buffer too, since one of its messages has come.
    receive(&mut consumer, 101).await;
    consumer.seek(Position::Earliest).await.unwrap();
    let mut again = numbers(&receive(&mut consumer, 200).await);
    again.sort_by_key(|number| number / 100);
    assert_eq!(again, Vec::from_iter(0..200));
    assert_silent(&mut consumer).await;
}
