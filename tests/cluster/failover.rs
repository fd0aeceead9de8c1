//! What carries across the death of a region's owner.

use std::collections::BTreeSet;
use std::time::Duration;

use braidmq::{Message, Position, RetryPolicy, SubscriptionState, TopicSettings};
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::cli::numbers;
use crate::harness::{
    Cluster, eventually, insist, members, publish, read, receive, scenario, text,
};

const NAMESPACE: &str = "plant/sensors";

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
