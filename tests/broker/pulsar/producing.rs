//! Receipts, refusals, and what a crash may keep.

use std::time::{Duration, SystemTime};

use braidmq::{Message, TopicSettings};

use super::wire::{member, open_entry, send};
use super::*;
use crate::support::{QUIET, eventually, read_all};

#[tokio::test]
async fn a_receipt_waits_for_the_disk() {
    let mut server = Server::with(listen).await;
    let mut peer = Peer::producer(&server).await;
    server.disk.hold_syncs();
    peer.publish(0, b"kept").await;
    eventually("the sync is held", async || server.disk.waiting_syncs() > 0).await;
    assert!(tokio::time::timeout(QUIET, peer.answer()).await.is_err());
    server.disk.release_syncs();
    peer.expect(SEND_RECEIPT).await;
    server.crash().await;
    assert_eq!(read_all(&server.broker().client(), "orders").await[0].value(), b"kept");
}

#[tokio::test]
async fn nothing_overtakes_an_entry_that_fails_its_checksum() {
    let server = Server::with(listen).await;
    let mut peer = Peer::producer(&server).await;
    let mut frames = [0, 1, 2].map(|n| send(1, n, &entry(metadata(n), b"value")));
    *frames[1].last_mut().unwrap() ^= 1;
    peer.write(&frames.concat()).await;
    assert_eq!(peer.expect(SEND_RECEIPT).await.get_number(2), Some(0));
    let refusal = peer.expect(SEND_ERROR).await;
    assert_eq!((refusal.get_number(2), refusal.get_number(3)), (Some(1), Some(9)));
    peer.expect(CLOSE_PRODUCER).await;
    assert_eq!(read_all(&server.broker().client(), "orders").await.len(), 1);
}

#[tokio::test]
async fn a_message_over_the_limit_fails_alone_and_in_its_turn() {
    let server = Server::with(|config| {
        listen(config);
        config.max_message_size = 100;
    })
    .await;
    let mut peer = Peer::producer(&server).await;
    for (sequence_id, size) in [(0, 100), (1, 101), (2, 1)] {
        peer.publish(sequence_id, &vec![0; size]).await;
    }
    peer.expect(SEND_RECEIPT).await;
    assert!(text(&peer.expect(SEND_ERROR).await, 4).contains("over the limit of 100 bytes"));
    assert_eq!(peer.expect(SEND_RECEIPT).await.get_number(2), Some(2));
}

#[tokio::test]
async fn resending_through_crashes_splits_and_other_batching_stores_each_message_once() {
    const TOTAL: u64 = 600;
    let (mut server, mut random) = (Server::with(listen).await, fastrand::Rng::with_seed(3));
    let settings = TopicSettings::new().property("pulsar.deduplication", "true");
    server.admin().create_topic("orders", 4, settings).await.unwrap();
    let mut confirmed = 0;
    for round in 0..=12 {
        let mut peer = Peer::connect(&server).await;
        let returning = wire::producer("orders", 1).bytes(4, "till").number(11, 0);
        peer.call(PRODUCER, returning, PRODUCER_SUCCESS).await;
        let (mut next, end, mut ends) = (confirmed, TOTAL.min(50 * (round + 1)), Vec::new());
        if round < 12 {
            server.disk.fail_after(random.u64(..6));
        }
        while next < end {
            let numbers = next..end.min(next + random.u64(1..20));
            let one = |n: u64| member(&format!("key-{n}"), n, n.to_string().as_bytes());
            let payload: Vec<u8> = numbers.clone().flat_map(one).collect();
            peer.write(&send(
                1,
                next,
                &entry(metadata(next).number(11, numbers.end - next), &payload),
            ))
            .await;
            next = numbers.end;
            ends.push(next);
        }
        // Receipts that are not read are lost, as they can be in a crash.
        for end in ends {
            match round {
                12 => drop(peer.expect(SEND_RECEIPT).await),
                _ => match tokio::time::timeout(QUIET / 10, peer.next()).await {
                    Ok(Some((SEND_RECEIPT, ..))) if random.u8(..4) > 0 => confirmed = end,
                    _ => break,
                },
            }
        }
        server.crash().await;
        if round % 4 == 1 {
            server.admin().split("orders", round as u32 / 4).await.unwrap();
        }
    }
    let stored = read_all(&server.broker().client(), "orders").await;
    let mut numbers: Vec<u64> = stored.iter().map(|message| message.json().unwrap()).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, (0..TOTAL).collect::<Vec<_>>());
}

#[tokio::test]
async fn binary_keys_and_times_cross_in_both_directions() {
    let server = Server::with(listen).await;
    let (client, at) =
        (server.broker().client(), |ms| SystemTime::UNIX_EPOCH + Duration::from_millis(ms));
    let native = Message::new("native").key(&b"\xff\x00"[..]).event_time(at(77));
    client.producer("orders").await.unwrap().send(native).await.unwrap();
    let mut producer = Peer::producer(&server).await;
    let own = metadata(0).bytes(6, "/wA=").number(12, 88).number(17, 1).number(19, 99);
    producer.write(&send(1, 0, &entry(own, b"pulsar"))).await;
    producer.expect(SEND_RECEIPT).await;

    let stored = read_all(&client, "orders").await;
    assert_eq!(stored[1].key(), Some(&b"\xff\x00"[..]));
    assert_eq!((stored[1].event_time(), stored[1].deliver_at()), (Some(at(88)), Some(at(99))));
    let mut consumer = Peer::consumer(&server, 0, 2).await;
    for stored in stored {
        let metadata = open_entry(&consumer.answer().await.2).0;
        assert_eq!((&*text(&metadata, 6), metadata.get_number(17)), ("/wA=", Some(1)));
        assert_eq!(metadata.get_number(12).map(at), stored.event_time());
        assert_eq!(metadata.get_number(3).map(at), Some(stored.publish_time()));
    }
}

#[tokio::test]
async fn a_schema_is_added_and_found_by_request() {
    let server = Server::with(listen).await;
    let mut peer = Peer::producer(&server).await;
    let request = || Proto::new().number(1, 7).bytes(2, "topic://public/default/orders");
    assert_eq!(peer.call(34, request(), 35).await.get_number(2), Some(11));
    let schema = |data: &str| Proto::new().bytes(1, "s").bytes(3, data).number(4, 4);
    for (data, version) in [(r#""int""#, 0), (r#"["int"]"#, 1), (r#" "int" "#, 0)] {
        let added = peer.call(39, request().bytes(3, schema(data)), 40).await;
        assert_eq!(added.get_bytes(4).unwrap().0, u64::to_be_bytes(version));
    }
    assert_eq!(peer.call(34, request(), 35).await.get_bytes(4), Some(schema(r#"["int"]"#)));
    for (data, cause) in [("{".into(), "not JSON"), (" ".repeat(70_000), "over the limit")] {
        let refused = peer.call(39, request().bytes(3, schema(&data)), 40).await;
        assert!(refused.get_number(2) == Some(18) && text(&refused, 3).contains(cause));
    }
}

#[tokio::test]
async fn transactions_and_topic_watches_are_refused_in_their_own_answers() {
    let server = Server::with(listen).await;
    let mut peer = Peer::producer(&server).await;
    let transactions = [50, 52, 54, 56, 58, 60].map(|kind| (kind, kind + 1, 4));
    for (kind, answer, error_field) in transactions.into_iter().chain([(62, 63, 2), (64, ERROR, 2)])
    {
        let refusal = peer.call(kind, pair(kind, 0), answer).await;
        assert_eq!(
            (refusal.get_number(1), refusal.get_number(error_field)),
            (Some(kind), Some(22))
        );
    }
    peer.write(&frame(6, pair(1, 0).number(4, 9), &entry(metadata(0), b"value"))).await;
    assert!(text(&peer.expect(SEND_ERROR).await, 4).contains("transactions"));
    assert!(read_all(&server.broker().client(), "orders").await.is_empty());
}
