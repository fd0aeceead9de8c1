//! What a named producer is told of its last sequence id, and what becomes of its messages.

use std::ops::Range;

use braidmq::{TopicSettings, key_hash};

use super::wire::{member, send};
use super::*;
use crate::support::{numbers, read_all};

async fn deduplicating(segments: u32) -> Server {
    let server = Server::with(listen).await;
    let settings = TopicSettings::new().property("pulsar.deduplication", "true");
    server.admin().create_topic("orders", segments, settings).await.unwrap();
    server
}

struct Till {
    peer: Peer,
    last_sequence_id: i64,
    topic_epoch: u64,
}

impl Till {
    /// With the topic epoch that it had, if it reconnects.
    async fn open(server: &Server, client: &str, topic_epoch: Option<u64>) -> Self {
        Self::on("orders", server, client, topic_epoch).await
    }

    async fn on(topic: &str, server: &Server, client: &str, topic_epoch: Option<u64>) -> Self {
        let mut peer = Peer::dial(server).await;
        peer.call(2, Proto::new().bytes(1, client).number(4, 21), CONNECTED).await;
        let request = wire::producer(topic, 1).bytes(4, "till");
        let request = topic_epoch.into_iter().fold(request, |all, epoch| all.number(11, epoch));
        let success = peer.call(PRODUCER, request, PRODUCER_SUCCESS).await;
        let [last, topic_epoch] = [3, 5].map(|field| success.get_number(field).unwrap());
        Self { peer, last_sequence_id: last as i64, topic_epoch }
    }

    /// One batch. Each value is its id plus `added`, and odd and even ids are in different halves.
    async fn write(&mut self, ids: Range<u64>, added: u64) {
        let key = |id: u64| {
            let mut keys = (0..100).map(|n| format!("key-{n}"));
            keys.find(|key| u64::from(key_hash(key.as_bytes()) >> 31) == id % 2).unwrap()
        };
        let one = |id| member(&key(id), id, (id + added).to_string().as_bytes());
        let payload: Vec<u8> = ids.clone().flat_map(one).collect();
        let batch = entry(metadata(ids.start).number(11, ids.end - ids.start), &payload);
        self.peer.write(&send(1, ids.start, &batch)).await;
    }

    async fn send(&mut self, ids: Range<u64>, added: u64) {
        self.write(ids, added).await;
        self.peer.expect(SEND_RECEIPT).await;
    }
}

async fn stored(server: &Server) -> Vec<u64> {
    let mut all = numbers(&read_all(&server.broker().client(), "orders").await);
    all.sort_unstable();
    all
}

/// Ids 0 to 2 have receipts. Of 3 and 4 only 4 is stored, as a crash can leave them.
async fn with_a_hole() -> Server {
    let mut server = deduplicating(2).await;
    Till::open(&server, "test", None).await.send(0..3, 0).await;
    let lower_half = "segment://public/default/orders/0000-7fff-0";
    Till::on(lower_half, &server, "test", None).await.send(4..5, 0).await;
    server.crash().await;
    server
}

#[tokio::test]
async fn a_partly_duplicate_batch_stores_its_new_messages() {
    let server = deduplicating(1).await;
    let mut till = Till::open(&server, "test", None).await;
    till.send(1..6, 0).await;
    till.send(4..9, 0).await;
    assert_eq!(stored(&server).await, Vec::from_iter(1..9));
}

#[tokio::test]
async fn the_last_sequence_id_covers_every_receipt_though_a_segment_was_idle() {
    let mut server = deduplicating(2).await;
    let mut till = Till::open(&server, "test", None).await;
    till.send(0..2, 0).await;
    till.send(2..3, 0).await;
    server.crash().await;
    assert_eq!(Till::open(&server, "test", None).await.last_sequence_id, 2);
}

#[tokio::test]
async fn a_successor_is_told_the_id_before_a_hole_and_none_of_its_messages_is_dropped() {
    for reconnects_first in [false, true] {
        let mut server = with_a_hole().await;
        let mut till = Till::open(&server, "test", None).await;
        assert_eq!(till.last_sequence_id, 2);
        if reconnects_first {
            server.crash().await;
            till = Till::open(&server, "test", Some(till.topic_epoch)).await;
        }
        till.send(3..6, 100).await;
        assert_eq!(stored(&server).await, [0, 1, 2, 4, 103, 104, 105]);
    }
}

#[tokio::test]
async fn a_resend_or_an_earlier_start_fills_a_hole_with_no_second_copy() {
    for (topic_epoch, first) in [(Some(0), 3), (None, 2)] {
        let server = with_a_hole().await;
        Till::open(&server, "test", topic_epoch).await.send(first..6, 0).await;
        assert_eq!(stored(&server).await, Vec::from_iter(0..6));
    }
}

#[tokio::test]
async fn only_a_reconnecting_cpp_client_is_told_an_id_past_its_pending_messages() {
    for (client, renumbers) in [("Pulsar-CPP-v4.0.0", true), ("Pulsar-Java-v4.0.0", false)] {
        let mut server = deduplicating(1).await;
        let first = Till::open(&server, client, None).await;
        server.crash().await;
        let again = Till::open(&server, client, Some(first.topic_epoch)).await;
        assert_eq!(first.last_sequence_id, -1);
        assert_eq!(again.last_sequence_id, if renumbers { (1 << 32) - 1 } else { -1 });
    }
}
