//! Wrong clocks, on the server and in messages.

use super::fixtures::*;
use crate::support::*;

#[tokio::test]
async fn event_times_never_drive_retention() {
    let (server, clock) = ShiftedClock::server().await;
    server.create_orders(1, &[]).await;
    let producer = server.broker().client().producer(TOPIC).await.unwrap();
    // In 1970 and in 2100.
    for (number, seconds) in [(0, 1), (1, 4_102_444_800)] {
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
        producer.send(numbered(number, 1).event_time(time)).await.unwrap();
    }
    server.assert_retention_keeps(0..2).await;
    clock.shift_to(8 * DAY_MS);
    server.assert_retention_keeps(0..0).await;
}

#[tokio::test]
async fn held_data_survives_jumps_each_way() {
    let (mut server, clock) = ShiftedClock::server().await;
    server.create_orders(1, &[("retention.ms", "3600000")]).await;
    server.consume_four_of_ten().await.close().await.unwrap();
    for (published, days) in (10..).zip([1, -1, 3650, -3650, 0]) {
        clock.shift_to(days * DAY_MS);
        server.publish_orders(published..published + 1).await;
        server.assert_retention_keeps(4..published + 1).await;
        server.crash().await;
    }
    consume(&mut server.rejoin_orders().await, 4..15).await;
}

#[tokio::test]
async fn a_clock_that_falls_back_and_returns_releases_nothing_early() {
    let (server, clock) = ShiftedClock::server().await;
    server.create_orders(1, &[("retention.ms", "3600000")]).await;
    server.publish_orders(0..5).await;
    clock.shift_to(-DAY_MS);
    server.publish_orders(5..10).await;
    server.assert_retention_keeps(0..10).await;
    clock.shift_to(0);
    server.assert_retention_keeps(0..10).await;
}

#[tokio::test]
async fn stamps_from_the_future_do_not_stall_retention() {
    let (mut server, clock) = ShiftedClock::server().await;
    clock.shift_to(3650 * DAY_MS);
    server.publish("neighbour", 0..1, 1).await;
    clock.shift_to(0);

    // Every later batch in the region carries the neighbour's stamp.
    server.create_orders(1, &[("retention.ms", "100")]).await;
    server.consume_four_of_ten().await.close().await.unwrap();
    server.until_orders_stores(6).await;
    server.restart().await;
    consume(&mut server.rejoin_orders().await, 4..10).await;
    server.until_orders_stores(0).await;
}

#[tokio::test]
async fn a_jump_does_not_shorten_the_grace_period() {
    let (server, clock) = ShiftedClock::server().await;
    let client = server.client().await;
    let _member = client.stream_consumer(TOPIC, GROUP).name("away").await.unwrap();
    server.proxy.set_target(None);
    server.proxy.cut();
    let members = async || server.subscription(TOPIC, GROUP).await.members;
    eventually("it is away", async || !members().await[0].connected).await;
    for days in [1, -1] {
        clock.shift_to(days * DAY_MS);
        server.hold_orders(GROUP).await;
        assert_eq!(members().await.len(), 1);
    }
}

#[tokio::test]
async fn a_jump_ends_no_lease_and_no_backoff() {
    let (server, clock) = ShiftedClock::server().await;
    let hour = std::time::Duration::from_secs(3600);
    server.publish(TOPIC, 0..2, 2).await;
    let mut worker = server.client().await.queue_consumer(TOPIC, GROUP).lease(hour).await.unwrap();
    let held = soon(worker.receive()).await.unwrap();
    soon(worker.receive()).await.unwrap().retry_after(hour, "later").await.unwrap();
    for days in [1, -1] {
        clock.shift_to(days * DAY_MS);
        held.extend().await.unwrap();
        assert!(tokio::time::timeout(QUIET, worker.receive()).await.is_err());
    }
    held.ack().await.unwrap();
}
