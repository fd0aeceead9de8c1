//! A healthy cluster looks like one server, through any node.

use braidmq::{ErrorKind, Message, TopicSettings};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::cli::numbers;
use crate::harness::{Cluster, eventually, publish, read, receive, scenario};
use crate::puppet::{Puppet, Report};

const PUBLIC: &str = "public/default/";

/// Its lease is so long that a busy machine moves no region.
pub async fn steady() -> Cluster {
    let cluster = Cluster::prepare().await;
    cluster.set("lease", "10m");
    cluster.boot_three().await;
    cluster
}

pub fn column<'a>(rows: &'a Value, field: &str) -> Vec<&'a str> {
    rows.as_array().unwrap().iter().map(|row| row[field].as_str().unwrap()).collect()
}

#[test]
fn any_node_serves_any_topic_to_the_library() {
    scenario(async {
        let cluster = steady().await;
        let topics = cluster.fill(PUBLIC).await;
        for (turn, node) in (0..).zip(cluster.live()) {
            let client = cluster.client_of(node).await;
            assert_eq!(client.admin().topics().await.unwrap(), topics);
            for topic in &topics {
                publish(&client, topic, turn * 10..turn * 10 + 10).await;
                assert_eq!(read(&client, topic).await, numbers(0..turn * 10 + 10));
                let mut consumer = client.stream_consumer(topic, "audit").await.unwrap();
                assert_eq!(receive(&mut consumer, 10).await, numbers(turn * 10..turn * 10 + 10));
                consumer.close().await.unwrap();
            }
        }
    });
}

#[test]
fn any_node_shows_the_whole_cluster_to_the_command_line() {
    scenario(async {
        let cluster = steady().await;
        let (topics, owners) = (cluster.fill(PUBLIC).await, cluster.balanced().await);
        let regions = ["auto-1", "auto-2", "auto-3", "auto-4", "auto-5", "default"];
        assert_eq!(Vec::from_iter(owners.keys()), regions);
        let described = cluster.live().map(|node| {
            json!({
                "name": node.name,
                "url": format!("braid://{}", node.name),
                "pulsar_url": format!("pulsar://{}", node.pulsar_address),
                "http_url": format!("http://{}", node.http_address),
            })
        });
        let described = Value::from_iter(described);

        let topic = &topics[0];
        for (turn, node) in (0..).zip(cluster.live()) {
            let listed = cluster.json(node, "node list").await;
            for field in ["name", "url", "pulsar_url", "http_url"] {
                assert_eq!(column(&listed, field), column(&described, field));
            }
            let listed = cluster.json(node, "region list").await;
            assert_eq!(column(&listed, "node"), Vec::from_iter(owners.values()));
            assert!(
                listed.as_array().unwrap().iter().all(|region| region["topics"] == 1),
                "{listed}"
            );
            let listed = cluster.ok(node, "topic list").await;
            assert!(topics.iter().all(|topic| listed.contains(topic)), "{listed}");

            let lines = numbers(turn * 10..turn * 10 + 10);
            cluster.run(node, &format!("produce {topic}"), &lines).await.ok();
            assert_eq!(
                cluster.ok(node, &format!("consume {topic} -s audit --count 10")).await,
                lines
            );
            assert_eq!(
                cluster.json(node, &format!("topic show {topic}")).await["messages"],
                turn * 10 + 10
            );
            cluster.run(node, "backup copy", "").await.fails_with(&["cluster"]);
        }
        assert!(!cluster.path("braidmq-data").exists());
    });
}

#[test]
fn any_node_serves_any_topic_over_http() {
    scenario(async {
        let cluster = steady().await;
        let (topics, owners) = (cluster.fill(PUBLIC).await, cluster.balanced().await);
        let mut published = Vec::new();
        for node in cluster.live() {
            let ok = async |request: String, body: &str| {
                let (status, answer) = cluster.http(node, &request, body).await;
                assert!(
                    (200..300).contains(&status),
                    "{request} on {}: {status} {answer}",
                    node.name
                );
                answer
            };
            let listed = ok("GET /v1/regions".into(), "").await;
            assert_eq!(column(&listed, "node"), Vec::from_iter(owners.values()));
            for path in ["/v1/topics", "/v1/stats"] {
                let listed = ok(format!("GET {path}"), "").await.to_string();
                assert!(topics.iter().all(|topic| listed.contains(topic)), "{listed}");
            }
            published.push(&*node.name);
            for topic in owners.keys().map(|name| format!("/v1/topics/{name}")) {
                ok(format!("POST {topic}/messages"), &node.name).await;
                let page = ok(format!("GET {topic}/messages"), "").await;
                assert_eq!(column(&page["messages"], "value"), published);
                let pulled = ok(format!("POST {topic}/subscriptions/jobs/pull?wait=60s"), "").await;
                assert_eq!(column(&pulled["messages"], "value"), [&node.name]);
                let receipts = json!({"receipts": column(&pulled["messages"], "receipt")});
                ok("POST /v1/receipts/ack".into(), &receipts.to_string()).await;
                ok(format!("POST {topic}/subscriptions/jobs/leave"), "").await;
                assert_eq!(ok(format!("GET {topic}/subscriptions/jobs"), "").await["backlog"], 0);
            }
        }
    });
}

/// Sends a message to each topic, and receives it on a subscription that it has to itself.
pub async fn pulsar_round_trip(url: &str, topics: &[String], credentials: &[&str]) {
    let groups: Vec<_> = topics.iter().map(|topic| (&**topic, "shared")).collect();
    let (puppet, mut reports) = Puppet::start(url, &groups, credentials).await;
    for (number, topic) in topics.iter().enumerate() {
        puppet.send(number, topic, "key", url);
    }
    let (mut unconfirmed, mut undelivered) = (topics.len(), Vec::from_iter(0..topics.len()));
    while unconfirmed > 0 || !undelivered.is_empty() {
        match reports.next().await.unwrap() {
            Report::Sent { is_confirmed, sent } => {
                assert!(is_confirmed, "{}", topics[sent]);
                unconfirmed -= 1;
            }
            Report::Received { received, consumer, value } => {
                puppet.settle(received, true);
                undelivered.retain(|own| *own != consumer || value != url);
            }
        }
    }
    puppet.close();
    while reports.next().await.is_some() {}
}

#[test]
fn any_node_leads_pulsar_clients_to_any_topic() {
    scenario(async {
        let cluster = steady().await;
        let (mut topics, mut lines) = (cluster.fill(PUBLIC).await, String::new());
        topics.push(format!("{PUBLIC}created-by-pulsar"));
        for node in cluster.live() {
            let url = format!("pulsar://{}", node.pulsar_address);
            pulsar_round_trip(&url, &topics, &[]).await;
            lines += &format!("{url}\n");
        }
        let client = cluster.client().await;
        for topic in &topics {
            assert_eq!(read(&client, topic).await, lines);
        }
    });
}

#[test]
fn regions_even_out_when_a_node_joins_and_are_handed_over_when_it_stops() {
    scenario(async {
        let cluster = Cluster::prepare().await;
        // Longer than the test's patience, so only a handover can move a region.
        cluster.set("lease", "10m");
        cluster.boot(&cluster.nodes[0]).await;
        let (topics, client) = (cluster.fill(PUBLIC).await, cluster.client().await);
        let producers =
            join_all(topics.iter().map(async |t| client.producer(t).await.unwrap())).await;
        let sent = std::cell::Cell::new(0);
        let send = async || {
            let message = Message::new(sent.replace(sent.get() + 1).to_string());
            join_all(producers.iter().map(async |p| p.send(message.clone()).await.unwrap())).await;
        };

        let mut before = cluster.balanced().await;
        for (joiner, share) in cluster.nodes[1..].iter().zip([3, 2, 1]) {
            tokio::join!(cluster.boot(joiner), send());
            let after = cluster.balanced().await;
            let moved = after.iter().filter(|(region, node)| before[*region] != **node);
            assert_eq!(Vec::from_iter(moved.map(|(_, node)| node)), vec![&joiner.name; share]);
            before = after;
            send().await;
        }
        // The first is the only one that the client was told of.
        for leaver in &cluster.nodes[..3] {
            tokio::join!(leaver.stop(), send());
            cluster.balanced().await;
            send().await;
        }
        let nodes = client.admin().nodes().await.unwrap();
        assert_eq!(Vec::from_iter(nodes.iter().map(|node| &node.name)), [&cluster.nodes[3].name]);
        for topic in &topics {
            assert_eq!(read(&client, topic).await, numbers(0..sent.get()));
        }
    });
}

#[test]
fn a_topic_is_created_deleted_and_created_anew_through_different_nodes() {
    scenario(async {
        let cluster = steady().await;
        let clients = join_all(cluster.live().map(|node| cluster.client_of(node))).await;
        for (turn, region) in cluster.balanced().await.keys().enumerate() {
            let [creator, user, deleter] = [0, 1, 2].map(|offset| &clients[(turn + offset) % 3]);
            let settings = TopicSettings::new().attribute("region", region);
            creator.admin().create_topic("orders", 1, settings).await.unwrap();
            let again = user.admin().create_topic("orders", 1, TopicSettings::new()).await;
            assert_eq!(again.unwrap_err().kind(), ErrorKind::AlreadyExists);
            let own = turn as u32..turn as u32 + 1;
            publish(user, "orders", own.clone()).await;
            for client in &clients {
                assert_eq!(
                    client.admin().topic("orders").await.unwrap().attributes["region"],
                    *region
                );
                assert_eq!(read(client, "orders").await, numbers(own.clone()));
            }
            deleter.admin().delete_topic("orders").await.unwrap();
            for admin in clients.iter().map(|client| client.admin()) {
                assert_eq!(
                    admin.topic("orders").await.unwrap_err().kind(),
                    ErrorKind::TopicNotFound
                );
                assert_eq!(admin.topics().await.unwrap(), [""; 0]);
            }
        }
    });
}

#[test]
fn of_racing_creations_in_different_regions_exactly_one_wins() {
    scenario(async {
        let cluster = steady().await;
        let admins =
            join_all(cluster.live().map(async |n| cluster.client_of(n).await.admin())).await;
        let regions = Vec::from_iter(cluster.balanced().await.into_keys());
        for topic in (0..10).map(|number| format!("raced-{number}")) {
            let create = async |(region, admin): (&String, &braidmq::Admin)| {
                let settings = TopicSettings::new().attribute("region", region);
                match admin.create_topic(&topic, 1, settings).await {
                    Ok(()) => Some(region.clone()),
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => None,
                    Err(error) => panic!("{error:?}"),
                }
            };
            let winners = join_all(regions.iter().zip(admins.iter().cycle()).map(create)).await;
            let stored_in = &admins[0].topic(&topic).await.unwrap().attributes["region"];
            assert_eq!(Vec::from_iter(winners.iter().flatten()), [stored_in]);
        }
        let regions = admins[0].regions().await.unwrap();
        assert_eq!(regions.iter().map(|region| region.topics).sum::<u64>(), 10);
    });
}

#[test]
fn topics_that_name_no_region_are_spread_over_all() {
    scenario(async {
        let cluster = steady().await;
        let client = cluster.client().await;
        let topics: Vec<_> = (0..60).map(|number| format!("spread-{number}")).collect();
        join_all(topics.iter().map(|topic| publish(&client, topic, 0..1))).await;
        let regions = client.admin().regions().await.unwrap();
        assert!(regions.iter().all(|region| region.topics > 0), "{regions:?}");
        assert_eq!(client.admin().topics().await.unwrap().len(), 60);
    });
}

#[test]
fn a_dropped_region_leaves_the_bucket_and_its_name_starts_empty() {
    const VALUE: &str = "a value that only the dropped region has";
    scenario(async {
        let cluster = steady().await;
        let [first, second, third, _] = &cluster.nodes[..] else { unreachable!() };
        cluster.run(first, "produce kept", "stays\n").await.ok();
        cluster.ok(first, "region create cold").await;
        cluster.run(second, "region create cold", "").await.fails_with(&["cold", "exists"]);
        cluster.ok(second, "topic create archive --set region=cold").await;
        cluster.run(third, "produce archive", VALUE).await.ok();
        assert!(cluster.bucket.holds(VALUE).await);

        cluster.ok(third, "region drop cold --yes").await;
        for node in cluster.live() {
            cluster.run(node, "topic show archive", "").await.fails_with(&["archive"]);
            assert!(!cluster.ok(node, "region list").await.contains("cold"));
        }
        eventually("the data is gone", async || !cluster.bucket.holds(VALUE).await).await;

        cluster.ok(second, "region create cold").await;
        cluster.ok(first, "topic create archive --set region=cold").await;
        assert_eq!(cluster.ok(third, "read archive").await, "");
        assert_eq!(cluster.ok(third, "read kept").await, "stays\n");
    });
}
