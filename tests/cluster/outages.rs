//! While etcd or the object store is away.

use braidmq::{Client, Error, Message, TopicSettings};
use tokio::time::{sleep, timeout};

use crate::cli::numbers;
use crate::harness::{Cluster, LEASE, Node, finish, insist, publish, read, receive, scenario};

#[test]
fn without_etcd_topics_are_served_and_none_is_created() {
    scenario(async {
        let cluster = Cluster::start().await;
        let topics = cluster.fill("").await;
        cluster.etcd.kill();
        sleep(LEASE * 2).await;

        for (turn, node) in (0..).zip(cluster.live()) {
            let client = cluster.client_of(node).await;
            for topic in &topics {
                publish(&client, topic, turn..turn + 1).await;
                let mut consumer = client.stream_consumer(topic, "audit").await.unwrap();
                assert_eq!(receive(&mut consumer, 1).await, numbers(turn..turn + 1));
                consumer.close().await.unwrap();
            }
        }
        let hasty = cluster.dial(cluster.url(&cluster.nodes[0])).request_timeout(LEASE);
        let creation =
            hasty.await.unwrap().admin().create_topic("new", 1, TopicSettings::new()).await;
        assert!(creation.as_ref().is_err_and(|error| error.is_transient()), "{creation:?}");

        cluster.etcd.boot().await;
        let client = cluster.client().await;
        publish(&client, "new", 0..1).await;
        cluster.fail_over(&topics[0]).await;
        assert_eq!(read(&client, &topics[0]).await, numbers(0..3));
    });
}

#[test]
fn without_the_object_store_nothing_is_confirmed_or_delivered_and_nothing_is_lost() {
    scenario(async {
        let cluster = Cluster::start().await;
        let client = cluster.client().await;
        let producer = client.producer("orders").await.unwrap();
        let mut consumer = client.stream_consumer("orders", "billing").await.unwrap();

        cluster.live().for_each(|node| node.to_store.refuse());
        let mut confirmation = producer.enqueue(Message::new("waits")).await.unwrap();
        let (confirmed, delivered) = tokio::join!(
            timeout(LEASE * 2, &mut confirmation),
            timeout(LEASE * 2, consumer.receive())
        );
        assert!(confirmed.is_err() && delivered.is_err(), "{confirmed:?} {delivered:?}");

        cluster.live().for_each(|node| node.to_store.mend());
        confirmation.await.unwrap();
        assert_eq!(consumer.receive().await.unwrap().value(), b"waits");
        assert_eq!(read(&client, "orders").await, "waits\n");
    });
}

/// Takes the object store from the owner of `orders`, while a topic beside that waits for a commit.
async fn cut_off_owner(cluster: &Cluster) -> (&Node, Client) {
    for topic in ["orders", "trimmed"] {
        cluster.create(topic, "auto-1", TopicSettings::new()).await;
    }
    let owner = cluster.owner("orders").await;
    let client = cluster.client_of(owner).await;
    for topic in ["orders", "trimmed"] {
        publish(&client, topic, 0..10).await;
    }
    owner.to_store.refuse();
    assert!(timeout(LEASE / 4, client.admin().trim_topic("trimmed")).await.is_err());
    (owner, client)
}

#[test]
fn a_node_that_alone_has_lost_the_object_store_gives_up_its_regions() {
    scenario(async {
        let cluster = Cluster::start().await;
        let (owner, client) = cut_off_owner(&cluster).await;
        publish(&client, "orders", 10..20).await;
        owner.to_store.mend();
        cluster.balanced().await;
        assert_eq!(read(&client, "orders").await, numbers(0..20));
    });
}

#[test]
fn a_node_that_has_lost_the_object_store_still_stops_and_hands_over() {
    scenario(async {
        let cluster = Cluster::prepare().await;
        cluster.set("lease", "10m");
        cluster.boot_three().await;
        let (owner, client) = cut_off_owner(&cluster).await;
        owner.stop().await;
        publish(&client, "orders", 10..20).await;
        assert_eq!(read(&client, "orders").await, numbers(0..20));
    });
}

#[test]
fn an_etcd_that_lost_its_data_is_rebuilt_from_the_bucket() {
    scenario(async {
        let cluster = Cluster::start().await;
        let client = cluster.client().await;
        insist(async || client.admin().create_region("cold", None).await).await;
        let topics = cluster.fill("plant/sensors/").await;
        let mut consumer = client.namespace_consumer("plant/sensors", "alerts").await.unwrap();
        for topic in &topics {
            publish(&client, topic, 0..10).await;
        }
        receive(&mut consumer, 10 * topics.len()).await;
        consumer.close().await.unwrap();
        let rebuild =
            async || finish(cluster.with_settings("cluster rebuild", &cluster.nodes[3]), "").await;
        rebuild().await.fails_with(&["nothing to rebuild"]);

        // The nodes must not take an empty etcd's word that no topic exists.
        cluster.etcd.kill();
        std::fs::remove_dir_all(cluster.path("etcd")).unwrap();
        cluster.etcd.boot().await;
        sleep(LEASE).await;
        let hasty = cluster.dial(cluster.url(&cluster.nodes[0])).request_timeout(LEASE);
        let described = hasty.await.unwrap().admin().topic(&topics[0]).await;
        assert!(described.as_ref().err().is_none_or(Error::is_transient), "{described:?}");
        cluster.live().for_each(|node| node.kill());
        let refused = finish(cluster.serve(&cluster.nodes[0], ""), "").await;
        refused.fails_with(&["braidmq cluster rebuild"]);

        rebuild().await.ok();
        cluster.boot_three().await;
        let admin = client.admin();
        assert_eq!(insist(async || admin.topics().await).await, topics);
        for topic in &topics {
            publish(&client, topic, 10..20).await;
            assert_eq!(read(&client, topic).await, numbers(0..20));
            assert_eq!(
                insist(async || admin.subscription(topic, "alerts").await).await.backlog,
                10
            );
        }
    });
}
