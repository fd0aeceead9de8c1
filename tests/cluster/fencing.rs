//! An owner that does not know that it was replaced.
//!
//! It may confirm only what its successor has. So each test publishes through both, and then looks
//! for every receipt in the log of the successor alone.

use std::time::Duration;

use braidmq::{Message, Producer, Receipt, TopicSettings};
use tokio::time::sleep;

use crate::harness::{Cluster, Node, eventually, insist, scenario, text};

/// Its clients are so patient that they stay with the old owner.
async fn start() -> Cluster {
    let cluster = Cluster::prepare().await;
    cluster.hurry();
    cluster.set("keep-alive", "10m");
    cluster.boot_three().await;
    cluster.create("orders", "auto-1", TopicSettings::new()).await;
    cluster
}

async fn producer(cluster: &Cluster, node: &Node) -> Producer {
    let client = cluster.client_of(node).await;
    insist(async || client.producer("orders").await).await
}

async fn send(producer: &Producer, value: impl ToString) -> (String, Receipt) {
    (value.to_string(), producer.send(Message::new(value.to_string())).await.unwrap())
}

async fn assert_log_is(cluster: &Cluster, old: &Node, confirmed: Vec<(String, Receipt)>) {
    old.kill();
    cluster.balanced().await;
    let (mut reader, mut log) =
        (cluster.client().await.reader("orders").await.unwrap(), Vec::new());
    while let Some(message) = reader.receive().await.unwrap() {
        log.push((text(&message).to_owned(), message.id()));
    }
    for (value, receipt) in &confirmed {
        // The receipt of a retry may not say where its original is.
        let is_it = |(stored, id): &(String, _)| {
            stored == value && receipt.id().is_none_or(|own| own == *id)
        };
        assert!(log.iter().any(is_it), "{value:?} was confirmed at {:?}: {log:?}", receipt.id());
    }
    assert_eq!(log.len(), confirmed.len(), "{log:?}");
}

#[test]
fn a_paused_owner_confirms_nothing_that_its_successor_lacks() {
    scenario(async {
        let cluster = start().await;
        let old = cluster.owner("orders").await;
        let stale = producer(&cluster, old).await;
        let mut confirmed = vec![send(&stale, "before").await];

        // One put is on its way when it pauses, and arrives after the takeover.
        old.to_store.freeze();
        let on_its_way = stale.enqueue(Message::new("on its way")).await.unwrap();
        sleep(Duration::from_millis(300)).await;
        old.freeze();
        let unread = stale.enqueue(Message::new("in its socket")).await.unwrap();
        cluster.taken_from(old).await;
        confirmed.push(send(&producer(&cluster, cluster.other_than(old)).await, "new").await);

        // With no word from etcd, only the store can stop it.
        old.to_etcd.freeze();
        old.to_store.mend();
        old.thaw();
        sleep(Duration::from_secs(1)).await;
        old.to_etcd.mend();
        confirmed.push(("on its way".into(), on_its_way.await.unwrap()));
        confirmed.push(("in its socket".into(), unread.await.unwrap()));
        assert_log_is(&cluster, old, confirmed).await;
    });
}

#[test]
fn an_owner_that_is_cut_off_from_etcd_alone_confirms_nothing_that_its_successor_lacks() {
    scenario(async {
        let cluster = start().await;
        let old = cluster.owner("orders").await;
        let (stale, is_over) = (producer(&cluster, old).await, std::cell::Cell::new(false));
        let mut consumer =
            cluster.client_of(old).await.stream_consumer("orders", "audit").await.unwrap();
        let through_the_old = async {
            let mut confirmed = Vec::new();
            while !is_over.get() {
                confirmed.push(send(&stale, format!("old {}", confirmed.len())).await);
                sleep(Duration::from_millis(20)).await;
            }
            confirmed
        };
        let through_the_new = async {
            old.to_etcd.freeze();
            cluster.taken_from(old).await;
            let (fresh, mut confirmed) =
                (producer(&cluster, cluster.other_than(old)).await, Vec::new());
            for number in 0..20 {
                confirmed.push(send(&fresh, format!("new {number}")).await);
                sleep(Duration::from_millis(20)).await;
            }
            // Its clients find the successor, though it cannot tell them who that is.
            confirmed.push(send(&stale, "last").await);
            while text(&consumer.receive().await.unwrap()) != "last" {}
            old.to_etcd.mend();
            is_over.set(true);
            confirmed
        };
        let (mut confirmed, more) = tokio::join!(through_the_old, through_the_new);
        confirmed.extend(more);

        let admin = cluster.client().await.admin();
        eventually("it is back", async || admin.nodes().await.is_ok_and(|all| all.len() == 3))
            .await;
        cluster.balanced().await;
        assert_log_is(&cluster, old, confirmed).await;
    });
}
