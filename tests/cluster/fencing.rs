//! An owner that does not know that it was replaced.
//!
//! It may confirm only what its successor has. So each test publishes through both, and then looks
//! for every receipt in the log of the successor alone.

use std::collections::BTreeMap;
use std::time::Duration;

use braidmq::{Message, Producer, TopicSettings};
use futures_util::FutureExt;
use tokio::time::sleep;

use crate::harness::{Cluster, Node, eventually, insist, scenario, text};

async fn start() -> Cluster {
    let cluster = Cluster::prepare().await;
    cluster.hurry();
    // The old owner must keep its connections.
    cluster.set("keep-alive", "10m");
    cluster.boot_three().await;
    cluster.create("orders", "auto-1", TopicSettings::new()).await;
    cluster
}

async fn producer(cluster: &Cluster, node: &Node) -> Producer {
    let client = cluster.client_of(node).await;
    insist(async || client.producer("orders").await).await
}

/// A value, and its id. The receipt of a retry may not say where the original is.
type Confirmed = (String, Option<String>);

async fn send(producer: &Producer, value: impl ToString) -> Confirmed {
    let receipt = producer.send(Message::new(value.to_string())).await.unwrap();
    (value.to_string(), receipt.id().map(|id| id.to_string()))
}

/// `None` for a failure that leaves it open whether the value is stored.
async fn post(cluster: &Cluster, node: &Node, value: &str) -> Option<Confirmed> {
    let (status, answer) = cluster.http(node, "POST /v1/topics/orders/messages", value).await;
    assert!(matches!(status, 200 | 503 | 504), "{status} {answer}");
    (status == 200).then(|| (value.into(), answer["id"].as_str().map(Into::into)))
}

async fn assert_log_has(cluster: &Cluster, old: &Node, confirmed: Vec<Confirmed>) {
    old.kill();
    cluster.balanced().await;
    let mut reader = cluster.client().await.reader("orders").await.unwrap();
    let mut log = BTreeMap::new();
    while let Some(message) = reader.receive().await.unwrap() {
        let earlier = log.insert(text(&message).to_owned(), message.id().to_string());
        assert_eq!(earlier, None, "{:?} is stored twice", text(&message));
    }
    for (value, id) in confirmed {
        let is_there = log.get(&value).is_some_and(|at| id.as_ref().is_none_or(|id| id == at));
        assert!(is_there, "{value:?} was confirmed at {id:?}: {log:?}");
    }
}

#[test]
fn a_paused_owner_confirms_nothing_that_its_successor_lacks() {
    scenario(async {
        let cluster = start().await;
        let old = cluster.owner("orders").await;
        let stale = producer(&cluster, old).await;
        let before = send(&stale, "before").await;

        // One put is on its way when it pauses, and arrives after the takeover.
        old.to_store.freeze();
        let takeover = async {
            sleep(Duration::from_millis(500)).await;
            old.freeze();
            let thawing = async {
                cluster.taken_from(old).await;
                let new = send(&producer(&cluster, cluster.other_than(old)).await, "new").await;
                // With no word from etcd, only the store can stop it.
                old.to_etcd.freeze();
                old.to_store.mend();
                old.thaw();
                sleep(Duration::from_secs(1)).await;
                old.to_etcd.mend();
                new
            };
            tokio::join!(thawing, post(&cluster, old, "in its socket"))
        };
        // A native client leaves a silent node. Over HTTP, its answer is still heard.
        let behind = sleep(Duration::from_millis(400)).then(|()| send(&stale, "sent"));
        let (posted, sent, (new, unread)) =
            tokio::join!(post(&cluster, old, "posted"), behind, takeover);
        let confirmed = [before, sent, new].into_iter().chain(posted).chain(unread).collect();
        assert_log_has(&cluster, old, confirmed).await;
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
        assert_log_has(&cluster, old, confirmed).await;
    });
}
