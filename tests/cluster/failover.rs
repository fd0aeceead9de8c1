//! What carries across the death of a region's owner.

use std::collections::BTreeSet;
use std::time::Duration;

use braidmq::{
    Admin, Client, ErrorKind, Message, Position, RetryPolicy, StreamConsumer, SubscriptionState,
    TopicSettings,
};
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::cli::numbers;
use crate::harness::{Cluster, eventually, insist, publish, read, receive, scenario, text};

const NAMESPACE: &str = "plant/sensors";

async fn members(admin: &Admin, topic: &str, subscription: &str) -> Vec<(String, bool)> {
    let info = insist(async || admin.subscription(topic, subscription).await).await;
    info.members.into_iter().map(|member| (member.name, member.connected)).collect()
}

#[test]
fn a_retry_across_a_failover_stores_no_second_copy() {
    const VALUE: &str = "stored by the old owner and never confirmed";
    scenario(async {
        let cluster = Cluster::start().await;
        cluster.create("orders", "auto-1", TopicSettings::new()).await;
        let owner = cluster.owner("orders").await;
        let client = cluster.client_of(owner).await;
        let producer = client.producer("orders").await.unwrap();
        producer.send(Message::new("before")).await.unwrap();

        owner.to_store.deafen();
        let confirmation = producer.enqueue(Message::new(VALUE)).await.unwrap();
        eventually("the bucket has it", async || cluster.bucket.holds(VALUE).await).await;
        owner.kill();
        confirmation.await.unwrap();
        producer.send(Message::new("after")).await.unwrap();
        assert_eq!(read(&client, "orders").await, format!("before\n{VALUE}\nafter\n"));
    });
}

#[test]
fn a_restarted_node_does_not_wait_for_its_own_lease() {
    scenario(async {
        let cluster = Cluster::prepare().await;
        // Longer than the test's patience.
        cluster.set("lease", "10m");
        cluster.boot_three().await;
        let client = cluster.client().await;
        publish(&client, "orders", 0..10).await;
        let owner = cluster.owner("orders").await;
        owner.kill();
        cluster.boot(owner).await;
        publish(&client, "orders", 10..20).await;
        assert_eq!(read(&client, "orders").await, numbers(0..20));
        assert_eq!(client.admin().nodes().await.unwrap().len(), 3);
    });
}

#[test]
fn everything_is_there_after_all_nodes_die_and_another_starts() {
    scenario(async {
        let cluster = Cluster::start().await;
        let (topics, client) =
            (cluster.fill(&format!("{NAMESPACE}/")).await, cluster.client().await);
        for topic in &topics {
            publish(&client, topic, 0..10).await;
        }
        cluster.live().for_each(|node| node.kill());
        cluster.boot(&cluster.nodes[3]).await;
        let client = cluster.client().await;
        for topic in &topics {
            assert_eq!(read(&client, topic).await, numbers(0..10));
        }
    });
}

#[test]
fn registrations_and_progress_carry_across() {
    scenario(async {
        let cluster = Cluster::prepare().await;
        cluster.hurry();
        cluster.set("grace-period", "10m");
        cluster.boot_three().await;
        cluster.create("orders", "auto-2", TopicSettings::new()).await;
        let (client, node) = (cluster.client().await, &cluster.nodes[0]);
        let admin = client.admin();
        publish(&client, "orders", 0..10).await;
        let mut consumer = client.stream_consumer("orders", "billing").name("stays").await.unwrap();
        assert_eq!(receive(&mut consumer, 10).await, numbers(0..10));

        let mut process = cluster.spawn(node, "consume orders -s audit --name dies --no-ack");
        let lines = process.lines();
        assert_eq!(tokio::task::spawn_blocking(move || lines.next()).await.unwrap(), "0");
        drop(process);

        cluster.fail_over("orders").await;
        assert_eq!(members(&admin, "orders", "audit").await, [("dies".into(), false)]);
        publish(&client, "orders", 10..20).await;
        assert_eq!(receive(&mut consumer, 10).await, numbers(10..20));
        assert_eq!(members(&admin, "orders", "billing").await, [("stays".into(), true)]);
        let mut heir = client.stream_consumer("orders", "audit").name("dies").await.unwrap();
        assert_eq!(receive(&mut heir, 20).await, numbers(0..20));
    });
}

/// Its consumer may since have joined and left on another node, which this one cannot know.
#[test]
fn a_join_that_waited_for_its_region_leaves_no_member_if_its_connection_is_gone() {
    scenario(async {
        let cluster = Cluster::prepare().await;
        cluster.set("lease", "10m");
        cluster.set("grace-period", "10m");
        join_all(cluster.nodes[..2].iter().map(|node| cluster.boot(node))).await;
        cluster.balanced().await;
        cluster.ok(&cluster.nodes[0], "consume orders -s audit --count 0").await;
        let owner = cluster.owner("orders").await;
        let heir = cluster.other_than(owner);

        heir.to_store.freeze();
        owner.stop().await;
        let process = cluster.spawn(heir, "consume orders -s audit --name gone");
        sleep(Duration::from_millis(700)).await;
        drop(process);
        sleep(Duration::from_millis(300)).await;
        heir.to_store.mend();
        assert_eq!(members(&cluster.client().await.admin(), "orders", "audit").await, []);
    });
}

#[test]
fn scattered_acks_attempts_and_dead_letters_carry_across() {
    scenario(async {
        let cluster = Cluster::start().await;
        cluster.create("jobs", "auto-3", TopicSettings::new()).await;
        let client = cluster.client().await;
        publish(&client, "jobs", 0..9).await;
        let policy = RetryPolicy::new().max_attempts(50);
        let mut worker = client.queue_consumer("jobs", "work").retry(policy).await.unwrap();
        let mut jobs = Vec::new();
        while jobs.len() < 9 {
            jobs.push(worker.receive().await.unwrap());
        }
        for job in jobs {
            let settled = match text(&job).parse::<u32>().unwrap() % 3 {
                0 => job.ack(),
                1 => job.dead_letter("it is hopeless"),
                _ => job.reject("it failed"),
            };
            settled.await.unwrap();
        }
        worker.close().await.unwrap();

        cluster.fail_over("jobs").await;
        let (mut worker, mut left) =
            (client.queue_consumer("jobs", "work").await.unwrap(), BTreeSet::new());
        while left.len() < 3 {
            let job = worker.receive().await.unwrap();
            assert!(job.attempt() > 1 && left.insert(text(&job).to_owned()));
            job.ack().await.unwrap();
        }
        assert_eq!(Vec::from_iter(left), ["2", "5", "8"]);
        let info = client.admin().subscription("jobs", "work").await.unwrap();
        assert_eq!((info.backlog, info.work.unwrap().dead_letters), (0, 3));
    });
}

#[test]
fn a_detached_hold_keeps_its_data_across() {
    scenario(async {
        let cluster = Cluster::start().await;
        let settings = TopicSettings::new().attribute("retain.progress.after.unsubscribe", true);
        let client = cluster.client().await;
        cluster.create("orders", "default", settings.attribute("retention.ms", 1)).await;
        let mut consumer = client.stream_consumer("orders", "billing").await.unwrap();
        publish(&client, "orders", 0..10).await;
        receive(&mut consumer, 10).await;
        consumer.unsubscribe().await.unwrap();
        publish(&client, "orders", 10..20).await;

        cluster.fail_over("orders").await;
        let admin = client.admin();
        insist(async || admin.trim_topic("orders").await).await;
        let info = admin.subscription("orders", "billing").await.unwrap();
        assert_eq!((info.state, info.backlog), (SubscriptionState::Detached, 10));
        assert_eq!(read(&client, "orders").await, numbers(10..20));
        let resuming = client.stream_consumer("orders", "billing").start(Position::Latest);
        assert_eq!(receive(&mut resuming.await.unwrap(), 10).await, numbers(10..20));
    });
}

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
