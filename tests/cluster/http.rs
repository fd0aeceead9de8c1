//! The API, the console's figures and the commands reach every topic from any node.

use braidmq::TopicSettings;
use serde_json::{Value, json};

use crate::cli::{assert_has, numbers};
use crate::harness::{Cluster, Node, eventually, finish, publish, scenario};
use crate::serving::{column, steady};

async fn ok(cluster: &Cluster, node: &Node, request: &str, body: &str) -> Value {
    let (status, answer) = cluster.http(node, request, body).await;
    assert!((200..300).contains(&status), "{request}: {status} {answer}");
    answer
}

async fn gauge(cluster: &Cluster, node: &Node, name: &str) -> Option<u64> {
    let (page, prefix) = (ok(cluster, node, "GET /metrics", "").await, format!("braidmq_{name} "));
    page.as_str()?.lines().find_map(|line| line.strip_prefix(&prefix))?.parse().ok()
}

/// Asks until every node has answered in time.
async fn whole_stats(cluster: &Cluster, node: &Node, rest: &str) -> Value {
    let mut stats = Value::Null;
    eventually("the figures are complete", async || {
        stats = ok(cluster, node, &format!("GET /v1/stats{rest}"), "").await;
        stats["complete"] == true
    })
    .await;
    stats
}

#[test]
fn figures_cover_the_cluster_and_name_a_node_that_is_silent() {
    scenario(async {
        let cluster = steady().await;
        let (topics, client) = (cluster.fill("public/default/").await, cluster.client().await);
        for (count, topic) in (1..).zip(&topics) {
            client.stream_consumer(topic, "audit").await.unwrap().close().await.unwrap();
            publish(&client, topic, 0..count).await;
        }
        let names: Vec<_> = cluster.live().map(|node| &*node.name).collect();
        for node in cluster.live() {
            assert_eq!(column(&ok(&cluster, node, "GET /v1/nodes", "").await, "name"), names);
            let stats = whole_stats(&cluster, node, "?search=AUTO&count=3").await;
            let totals = ["topics", "subscriptions", "backlog", "matching"].map(|key| &stats[key]);
            assert_eq!(totals, [6, 6, 21, 5]);
            assert_eq!(column(&stats["top"], "name"), [&topics[4], &topics[3], &topics[2]]);
            let recent = whole_stats(&cluster, node, "?order=recent&count=2").await;
            assert_eq!(column(&recent["top"], "name"), [&topics[5], &topics[4]]);
            let one = ok(&cluster, node, "GET /v1/topics/default/stats", "").await;
            assert_eq!([&one["published"], &one["holds"][0]["backlog"]], [6, 6]);

            let own = [("topics", 2), ("cluster_owned_regions", 2), ("cluster_lease_held", 1)];
            let shared = [("cluster_nodes", 3), ("cluster_unserved_regions", 0)];
            for (name, value) in own.into_iter().chain(shared) {
                assert_eq!(gauge(&cluster, node, name).await, Some(value), "{name}");
            }
            let page = ok(&cluster, node, "GET /metrics", "").await.to_string();
            assert!(!page.contains("region_room_bytes{"), "{page}");
        }

        cluster.nodes[2].freeze();
        eventually("only the frozen node is missed", async || {
            let stats = ok(&cluster, &cluster.nodes[0], "GET /v1/stats", "").await;
            assert_eq!(stats["complete"], false);
            stats["silent_nodes"] == json!([names[2]]) && stats["topics"] == 4
        })
        .await;
    });
}

#[test]
fn other_nodes_show_a_token_only_what_it_may_consume() {
    scenario(async {
        let cluster = Cluster::prepare().await;
        finish(cluster.command("token key token.key"), "").await.ok();
        let bearing = async |grants: &str| {
            let command = cluster.command(&format!("token create --key token.key {grants}"));
            format!(" --oauth2-bearer {}", finish(command, "").await.ok())
        };
        let (operator, user) = (bearing("--admin *").await, bearing("--consume shop/eu").await);
        cluster.set("token-key", "token.key");
        cluster.set("lease", "10m");
        cluster.set("regions", 2);
        let [first, second, ..] = &cluster.nodes[..] else { unreachable!() };
        tokio::join!(cluster.boot(first), cluster.boot(second));
        eventually("each node has a region", async || {
            let regions = ok(&cluster, first, &format!("GET /v1/regions{operator}"), "").await;
            let nodes = [0, 1].map(|index| regions[index]["node"].as_str());
            !nodes.contains(&None) && nodes[0] != nodes[1]
        })
        .await;
        for region in ["auto-1", "default"] {
            for namespace in ["shop%2Feu", "shop%2Fus"] {
                let request = format!("PUT /v1/topics/{namespace}%2F{region}{operator}");
                ok(
                    &cluster,
                    first,
                    &request,
                    &json!({"attributes": {"region": region}}).to_string(),
                )
                .await;
            }
            for (namespace, status) in [("shop%2Feu", 200), ("shop%2Fus", 403)] {
                let request = format!("GET /v1/topics/{namespace}%2F{region}/stats{user}");
                assert_eq!(cluster.http(first, &request, "").await.0, status);
            }
        }
        let stats = whole_stats(&cluster, first, &user).await;
        assert_eq!(column(&stats["top"], "name"), ["shop/eu/auto-1", "shop/eu/default"]);
        assert_eq!(stats["topics"], 2);
        assert_eq!(cluster.http(first, &format!("GET /v1/nodes{user}"), "").await.0, 403);
    });
}

#[test]
fn a_node_tells_probes_that_it_has_lost_its_lease_or_is_leaving() {
    scenario(async {
        let cluster = Cluster::start().await;
        let node = &cluster.nodes[0];
        node.to_etcd.freeze();
        let has_lease = async || gauge(&cluster, node, "cluster_lease_held").await;
        eventually("its lease is over", async || has_lease().await == Some(0)).await;
        cluster.taken_from(node).await;
        node.to_etcd.mend();
        eventually("it has another", async || has_lease().await == Some(1)).await;
        cluster.balanced().await;
        eventually("it is ready", async || cluster.http(node, "GET /readyz", "").await.0 == 200)
            .await;

        // It cannot finish handing over until the bucket is back.
        node.to_store.freeze();
        let probe = async {
            eventually("it is not ready", async || {
                let (status, health) = cluster.http(node, "GET /readyz", "").await;
                status == 503 && health["status"] == "stopping"
            })
            .await;
            node.to_store.mend();
        };
        tokio::join!(node.stop(), probe);
    });
}

#[test]
fn commands_work_through_a_node_that_lacks_the_topic() {
    scenario(async {
        let cluster = steady().await;
        cluster.create("jobs", "default", TopicSettings::new()).await;
        let owner = cluster.owner("jobs").await;
        let node = cluster.other_than(owner);
        assert_has(&cluster.ok(node, "topic show jobs").await, &["Node", &owner.name]);
        assert_eq!(ok(&cluster, node, "GET /v1/topics/jobs", "").await["node"], owner.name);

        cluster.run(node, "produce jobs", &numbers(0..3)).await.ok();
        assert_eq!(cluster.ok(node, "read jobs").await, numbers(0..3));
        let path = "/v1/topics/jobs/subscriptions/work";
        let pulled = ok(&cluster, node, &format!("POST {path}/pull?wait=60s&count=1"), "").await;
        let failure =
            json!({"receipts": column(&pulled["messages"], "receipt"), "dead_letter": true});
        let (reject, failure) = ("POST /v1/receipts/reject", failure.to_string());
        assert_eq!(cluster.http(owner, reject, &failure).await.0, 409);
        ok(&cluster, node, reject, &failure).await;
        ok(&cluster, node, &format!("POST {path}/leave"), "").await;

        assert_eq!(cluster.json(node, "dead-letter list jobs work").await["value"], "0");
        let letters = ok(&cluster, node, &format!("GET {path}/dead-letters"), "").await;
        assert_eq!(column(&letters["messages"], "value"), ["0"]);
        let forecast = &cluster.json(node, "subscription explain jobs work").await["forecast"];
        assert_eq!([&forecast["disk_room_bytes"], &forecast["disk_in_ms"]], [&Value::Null; 2]);
        assert!(!forecast["summary"].as_str().unwrap().contains("disk"), "{forecast}");
        assert_eq!(cluster.json(node, "dead-letter redrive jobs work").await["messages"], 1);
        let consumed = cluster.ok(node, "consume jobs -s work --kind queue --count 3").await;
        assert_eq!(consumed.lines().count(), 3);

        for mode in ["publish", "consume", "latency"] {
            let words = format!("bench {mode} --topics 6 --size 1KiB --batch 5 --duration 50ms");
            assert!(cluster.json(node, &words).await["messages"].as_u64() > Some(0));
        }
        assert_eq!(
            column(&cluster.json(node, "topic list").await, "name"),
            ["public/default/jobs"]
        );
    });
}

#[test]
fn pulsars_admin_routes_reach_partitions_on_every_node() {
    scenario(async {
        let cluster = steady().await;
        let [first, second, third, ..] = &cluster.nodes[..] else { unreachable!() };
        let topic = "/admin/v2/persistent/public/default/orders";
        ok(&cluster, first, &format!("PUT {topic}/partitions"), "6").await;
        ok(&cluster, second, &format!("PUT {topic}/subscription/audit"), "").await;
        let client = cluster.client().await;
        for index in 0..6 {
            publish(&client, &format!("orders-partition-{index}"), 0..2).await;
        }
        for node in [first, second, third] {
            let stats = ok(&cluster, node, &format!("GET {topic}/partitioned-stats"), "").await;
            assert_eq!(
                [&stats["msgInCounter"], &stats["subscriptions"]["audit"]["msgBacklog"]],
                [12, 12]
            );
        }
        ok(&cluster, third, &format!("DELETE {topic}/partitions?force=true"), "").await;
        assert_eq!(
            ok(&cluster, first, "GET /admin/v2/persistent/public/default", "").await,
            json!([])
        );
    });
}
