//! Namespace consumers, which are on every node at once.

use std::collections::BTreeSet;

use braidmq::{Client, ErrorKind, Message, Position, StreamConsumer, TopicSettings};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use tokio::time::sleep;

use crate::harness::{
    Cluster, LEASE, PATIENCE, eventually, insist, members, publish, read, scenario, text,
};

const NAMESPACE: &str = "plant/sensors";

/// Publishes `number` on each topic.
async fn publish_on_all(client: &Client, topics: &[String], number: u32) {
    for topic in topics {
        publish(client, topic, number..number + 1).await;
    }
}

/// Receives `number` from each topic and nothing else, and has that acknowledged.
async fn expect_on_all(consumer: &mut StreamConsumer, topics: &[String], number: u32) {
    let mut awaited = BTreeSet::from_iter(topics.iter().map(String::as_str));
    while !awaited.is_empty() {
        let message = consumer.receive().await.unwrap();
        assert_eq!(text(&message), number.to_string(), "on {}", message.topic());
        match consumer.ack_cumulative(&message).await {
            Ok(()) => _ = awaited.remove(message.topic()),
            // A region moved under it, so it comes again.
            Err(error) => assert_eq!(error.kind(), ErrorKind::StaleAck),
        }
    }
}

#[test]
fn a_namespace_consumer_follows_its_topics_through_a_join_and_a_failover() {
    scenario(async {
        let cluster = Cluster::start().await;
        let (mut topics, client) =
            (cluster.fill(&format!("{NAMESPACE}/")).await, cluster.client().await);
        let mut consumer =
            client.namespace_consumer(NAMESPACE, "alerts").name("only").await.unwrap();
        publish_on_all(&client, &topics, 0).await;
        expect_on_all(&mut consumer, &topics, 0).await;

        cluster.boot(&cluster.nodes[3]).await;
        topics.extend(cluster.fill(&format!("{NAMESPACE}/late-")).await);
        publish_on_all(&client, &topics, 1).await;
        expect_on_all(&mut consumer, &topics, 1).await;

        cluster.fail_over(&topics[0]).await;
        cluster.balanced().await;
        publish_on_all(&client, &topics, 2).await;
        expect_on_all(&mut consumer, &topics, 2).await;

        consumer.unsubscribe().await.unwrap();
        topics.extend(cluster.fill(&format!("{NAMESPACE}/unheld-")).await);
        cluster.fail_over(&topics[0]).await;
        let admin = client.admin();
        for topic in &topics {
            assert_eq!(
                insist(async || admin.subscriptions(topic).await).await,
                [""; 0],
                "on {topic}"
            );
        }
    });
}

#[test]
fn topics_created_while_a_namespace_consumer_is_offline_are_held_for_it() {
    scenario(async {
        let cluster = Cluster::start().await;
        let client = cluster.client().await;
        let (admin, mut topics) = (client.admin(), Vec::new());
        let join = || client.namespace_consumer(NAMESPACE, "alerts").start(Position::Latest);
        join().await.unwrap().close().await.unwrap();

        cluster.nodes[0].kill();
        cluster.boot(&cluster.nodes[3]).await;
        cluster.balanced().await;
        // The group has never been in this one.
        insist(async || admin.create_region("new", None).await).await;
        for region in cluster.balanced().await.keys() {
            let topic = format!("{NAMESPACE}/{region}");
            cluster.create(&topic, region, TopicSettings::new().attribute("retention.ms", 1)).await;
            publish(&client, &topic, 0..1).await;
            topics.push(topic);
        }
        cluster.fail_over(&topics[0]).await;
        for topic in &topics {
            insist(async || admin.trim_topic(topic).await).await;
            assert_eq!(read(&client, topic).await, "0\n", "on {topic}");
        }
        expect_on_all(&mut join().await.unwrap(), &topics, 0).await;
    });
}

/// The node that takes a topic could confirm the leave before it has the topic, and its member.
#[test]
fn a_close_while_a_node_hands_its_topics_over_leaves_no_member() {
    scenario(async {
        let cluster = Cluster::prepare().await;
        cluster.set("lease", "10m");
        cluster.set("grace-period", "10m");
        cluster.boot_three().await;
        let [stopping, _, laggard, _] = &cluster.nodes[..] else { unreachable!() };
        let (client, mut regions) = (cluster.client().await, cluster.balanced().await);
        regions.retain(|_, node| *node == stopping.name);
        let (mut producers, mut consumers) = (Vec::new(), Vec::new());
        let topic_in = |region| format!("plant/{region}/heat");
        for region in regions.keys() {
            cluster.create(&topic_in(region), region, TopicSettings::new()).await;
            producers.push(client.producer(topic_in(region)).await.unwrap());
            let joining = client.namespace_consumer(format!("plant/{region}"), "alerts");
            consumers.push(joining.close_timeout(PATIENCE).await.unwrap());
        }

        // The node that stops stays until the laggard has its share, and answers meanwhile.
        laggard.to_etcd.freeze();
        // Commits that wait draw the closing of the regions out.
        stopping.to_store.freeze();
        for producer in &producers {
            drop(producer.enqueue(Message::new("waiting")).await.unwrap());
        }
        sleep(LEASE / 4).await;
        let closing = async {
            eventually("the node stops", async || stopping.log().contains("draining")).await;
            sleep(LEASE / 4).await;
            let mut closes: FuturesUnordered<_> =
                consumers.into_iter().map(StreamConsumer::close).collect();
            let mending = sleep(LEASE / 2).map(|()| stopping.to_store.mend());
            tokio::join!(closes.next(), mending).0.unwrap().unwrap();
            laggard.to_etcd.mend();
            closes.try_collect::<()>().await.unwrap();
        };
        tokio::join!(stopping.stop(), closing);
        for topic in regions.keys().map(topic_in) {
            assert_eq!(members(&client.admin(), &topic, "alerts").await, [], "on {topic}");
        }
    });
}
