//! A retry stores no second copy, and a producer that cannot succeed says so.

use std::time::Duration;

use braidmq::{Broker, Client, Config, ErrorKind, SimulatedDisk, TopicSettings};
use fastrand::Rng;
use serde_json::json;

use super::fixtures::*;
use super::raw::{Batch, Raw};
use crate::support::*;

#[tokio::test]
async fn a_batch_whose_receipt_was_lost_is_not_stored_again() {
    for crashes in [false, true] {
        let mut server = start(1).await;
        let producer = server.client().await.producer(TOPIC).await.unwrap();
        server.proxy.hold_replies(true);
        let mut confirmations = Vec::new();
        for number in 0..2 {
            confirmations.push(producer.enqueue(numbered(number, KEYS)).await.unwrap());
            eventually("it is stored", async || stored_count(&server).await > number).await;
        }
        match crashes {
            true => server.crash().await,
            false => server.proxy.cut(),
        }
        server.proxy.hold_replies(false);

        let last = soon(confirmations.pop().unwrap()).await.unwrap();
        assert_eq!(last.id().unwrap().offset, 1);
        soon(producer.send(numbered(2, KEYS))).await.unwrap();
        assert_eq!(stored(&server).await, [0, 1, 2]);
    }
}

#[tokio::test]
async fn a_pipelined_producer_stores_each_message_once_through_cuts_faults_and_crashes() {
    let mut server = start(4).await;
    let producer = server.client().await.producer(TOPIC).await.unwrap();
    let mut rng = Rng::with_seed(16);
    for round in 0..24 {
        for number in round * 50..round * 50 + 50 {
            producer.enqueue(padded(number, rng.usize(..2000))).await.unwrap();
            if rng.u32(..8) == 0 {
                tokio::task::yield_now().await;
            }
        }
        match rng.u32(..6) {
            0 => server.crash().await,
            1 => server.restart().await,
            2 => server.disk.fail_next_sync(),
            _ => server.proxy.cut(),
        }
        soon(producer.flush()).await.unwrap();
    }
    server.crash().await;
    assert_complete_in_key_order(&read_all(&server.client().await, TOPIC).await, 0..1200);
}

#[tokio::test]
async fn a_duplicate_is_confirmed_only_once_the_original_is_durable() {
    let server = start(1).await;
    let (mut first, mut second) = (Raw::producer(&server).await, Raw::producer(&server).await);
    server.disk.hold_syncs();
    let original = first.start_publish(&Batch::numbered(0)).await;
    let retry = second.start_publish(&Batch::numbered(0)).await;
    let either = async {
        tokio::select! {
            early = first.answer(original) => early,
            early = second.answer(retry) => early,
        }
    };
    assert!(tokio::time::timeout(QUIET, either).await.is_err());

    server.disk.release_syncs();
    assert_eq!(first.answer(original).await.expect("stored")["offset"], 0);
    assert_eq!(second.answer(retry).await.expect("stored")["offset"], 0);
    assert_eq!(stored(&server).await, [0]);
}

#[tokio::test]
async fn an_overlapping_resend_stores_only_the_new_batches_and_a_gap_is_refused() {
    let server = start(1).await;
    let mut raw = Raw::producer(&server).await;
    for sequence in (0..5).chain(3..8) {
        raw.publish(&Batch::numbered(sequence)).await.expect("stored");
    }
    raw.publish(&Batch::numbered(9)).await.assert_error("out_of_sequence", "batch 8 is next");
    assert_eq!(stored(&server).await, Vec::from_iter(0..8));
}

#[tokio::test]
async fn a_retry_is_recognised_after_its_original_was_trimmed() {
    let mut server = start(1).await;
    Raw::producer(&server).await.publish(&Batch::numbered(0)).await.expect("stored");
    server.admin().trim_topic(TOPIC).await.unwrap();
    server.crash().await;
    Raw::producer(&server).await.publish(&Batch::numbered(0)).await.expect("stored");
    assert_eq!(stored_count(&server).await, 0);
}

#[tokio::test]
async fn only_the_deleted_segments_with_the_latest_batches_still_recognise_retries() {
    let mut server = start(2).await;
    let (admin, fixed) = (server.admin(), TopicSettings::new().attribute("autoscale", false));
    admin.update_topic(TOPIC, fixed).await.unwrap();
    let mut raw = Raw::producer(&server).await;
    let retry = async |raw: &mut Raw, segment: u32| {
        let fields = json!({"producer_id": 1, "segment": segment});
        let hashes = vec![if segment == 0 { 0 } else { u32::MAX }];
        let batch = Batch { hashes, ..Batch::value(b"first") }.encode();
        let request = raw.request("publish", fields, &batch).await;
        raw.answer(request).await
    };
    // Segment 0 has the lowest id, and one of the latest batches.
    for (round, whole) in (0..260).map(|round| 1 + 3 * round).chain([0, 781]).enumerate() {
        let first_child = 2 + 3 * round as u32;
        retry(&mut raw, whole).await.expect("stored");
        admin.split(TOPIC, whole).await.unwrap();
        admin.merge(TOPIC, first_child, first_child + 1).await.unwrap();
        admin.trim_topic(TOPIC).await.unwrap();
    }
    server.crash().await;
    let mut raw = Raw::producer(&server).await;
    retry(&mut raw, 1).await.assert_error("sealed", "segment 1");
    retry(&mut raw, 1 + 3 * 20).await.expect("stored");
    retry(&mut raw, 0).await.expect("stored");
}

#[tokio::test]
async fn a_send_times_out_and_the_next_is_not_taken_for_its_duplicate() {
    let server = start(1).await;
    let client = server.client().await;
    let producer = client.producer(TOPIC).send_timeout(Duration::from_secs(2)).await.unwrap();
    server.proxy.hold_replies(true);
    let error = soon(producer.send(numbered(0, KEYS))).await.unwrap_err();
    assert_error(&error, ErrorKind::TimedOut, "no confirmation");
    eventually("it was stored all the same", async || stored_count(&server).await == 1).await;

    server.proxy.hold_replies(false);
    soon(producer.send(numbered(1, KEYS))).await.unwrap();
    assert_eq!(stored(&server).await, [0, 1]);
    assert_eq!(producer.flush().await.unwrap_err().kind(), ErrorKind::TimedOut);
}

#[tokio::test]
async fn a_queued_message_that_a_restarted_server_finds_too_large_fails_instead_of_looping() {
    let (disk, proxy) = (SimulatedDisk::new(1), Proxy::start().await);
    let boot = async |max_message_size| {
        let mut config = Config::new("/data").listen(([127, 0, 0, 1], 0));
        (config.wal_file_size, config.max_message_size) = (1 << 20, max_message_size);
        let broker = Broker::start(config.simulated_disk(disk.clone())).await.unwrap();
        proxy.set_target(broker.local_addr());
        broker
    };
    let broker = boot(4 << 20).await;
    let producer = Client::connect(proxy.url()).await.unwrap().producer(TOPIC).await.unwrap();
    proxy.set_target(None);
    broker.shutdown().await.unwrap();

    let queued = producer.enqueue(padded(0, 2 << 20)).await.unwrap();
    let _broker = boot(1000).await;
    assert_error(&soon(queued).await.unwrap_err(), ErrorKind::TooLarge, "over the limit");
    soon(producer.send(numbered(1, KEYS))).await.unwrap();
}
