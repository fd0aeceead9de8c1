//! With several members of etcd. Each here is a link of its own to the one server.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use braidmq::{Client, TopicSettings};
use memchr::memmem::find;
use tokio::time::sleep;

use crate::harness::{Cluster, LEASE, Link, finish, publish, scenario, tap};

async fn two_members(cluster: &Cluster) -> [Link; 2] {
    let members = [Link::to(cluster.etcd.address).await, Link::to(cluster.etcd.address).await];
    cluster.set("etcd", members.each_ref().map(Link::url).join(","));
    members
}

/// Starts a node whose first member meets `fault` just as a request with `text` in it sets out.
async fn strike_at(cluster: &Cluster, text: &'static str, fault: fn(&Link)) -> (Client, Arc<Link>) {
    // HTTP/2's RST_STREAM, by which the node takes a request back. A real one may come too late.
    const RESET: [u8; 5] = [0, 0, 4, 3, 0];
    const UNKNOWN_FRAME: u8 = 0xf0;
    let first = Arc::new(Link::to(cluster.etcd.address).await);
    let (link, has_struck) = (Arc::clone(&first), AtomicBool::new(false));
    let url = tap(first.address(), move |piece| {
        if find(piece, text.as_bytes()).is_some() && !has_struck.swap(true, SeqCst) {
            fault(&link);
        }
        let mut from = 0;
        while let Some(at) = find(&piece[from..], &RESET).filter(|_| has_struck.load(SeqCst)) {
            from += at + 3;
            piece[from] = UNKNOWN_FRAME;
        }
    });
    cluster.set("etcd", format!("{},{}", url.await, cluster.etcd.url()));
    cluster.boot(&cluster.nodes[0]).await;
    cluster.balanced().await;
    (cluster.client().await, first)
}

fn assert_moved_on(cluster: &Cluster) {
    assert!(cluster.log().contains("etcd did not answer"), "the first member never failed");
}

#[test]
fn one_frozen_member_fails_no_request_and_holds_up_no_takeover() {
    scenario(async {
        let cluster = Cluster::prepare().await;
        let members = two_members(&cluster).await;
        // Room for one slow renewal besides the lost one.
        cluster.set("lease", "10s");
        cluster.boot_three().await;
        members[0].freeze();
        members[0].deafen();

        for (turn, node) in cluster.live().enumerate() {
            let admin = cluster.client_of(node).await.admin();
            for number in 0..10 {
                let topic = format!("topic-{turn}-{number}");
                admin.create_topic(&topic, 1, TopicSettings::new()).await.unwrap();
            }
            assert_eq!(admin.topics().await.unwrap().len(), 10 * (turn + 1));
        }
        let log = cluster.log();
        assert!(!log.contains("the lease ran out"), "{log}");
        cluster.fail_over("topic-0-0").await;
        publish(&cluster.client().await, "topic-0-0", 0..1).await;
    });
}

#[test]
fn a_creation_that_a_frozen_member_held_brings_no_dropped_region_back() {
    scenario(async {
        let cluster = Cluster::prepare().await;
        // In a put, the key is followed by the tag of its value.
        let (client, first) = strike_at(&cluster, "regions/brief\x12", Link::freeze).await;
        let admin = client.admin();
        admin.create_region("brief", None).await.unwrap();
        admin.drop_region("brief").await.unwrap();
        first.mend();
        sleep(LEASE).await;
        let regions = admin.regions().await.unwrap();
        assert!(regions.iter().all(|region| region.name != "brief"), "{regions:?}");
        assert_moved_on(&cluster);
    });
}

#[test]
fn a_deletion_that_a_frozen_member_held_spares_a_new_namespace_subscription() {
    scenario(async {
        let cluster = Cluster::prepare().await;
        // The tags and lengths of a deletion, and then its key.
        let deletion = "\x1a\x1d\x0a\x1b/braidmq#/groups/a/b/alerts";
        let (client, first) = strike_at(&cluster, deletion, Link::freeze).await;
        let join = async || client.namespace_consumer("a/b", "alerts").await.unwrap();
        join().await.unsubscribe().await.unwrap();
        join().await.close().await.unwrap();
        first.mend();
        sleep(LEASE).await;
        publish(&client, "a/b/heat", 0..1).await;
        assert_eq!(client.admin().subscriptions("a/b/heat").await.unwrap(), ["alerts"]);
        assert_moved_on(&cluster);
    });
}

#[test]
fn a_drop_whose_answer_from_etcd_is_lost_succeeds() {
    scenario(async {
        let cluster = Cluster::prepare().await;
        let (client, _first) = strike_at(&cluster, r#""is_dropping":true"#, Link::deafen).await;
        let admin = client.admin();
        admin.create_region("brief", None).await.unwrap();
        admin.drop_region("brief").await.unwrap();
        assert!(!cluster.log().contains("changed in etcd meanwhile"));
        assert_moved_on(&cluster);
    });
}

#[test]
fn a_full_etcd_is_named_and_no_member_is_blamed() {
    scenario(async {
        let cluster = Cluster::prepare().await;
        let members = two_members(&cluster).await;
        members[1].refuse();
        cluster.boot(&cluster.nodes[0]).await;
        cluster.balanced().await;
        let mut alarm = Command::new("curl");
        alarm.args([
            "-sf",
            "--noproxy",
            "*",
            "-d",
            r#"{"action": "ACTIVATE", "alarm": "NOSPACE"}"#,
        ]);
        alarm.arg(format!("{}/v3/maintenance/alarm", cluster.etcd.url()));
        finish(alarm, "").await.ok();

        let refused = cluster.run(&cluster.nodes[0], "region create more", "").await;
        refused.fails_with(&["space exceeded"]);
        let log = cluster.log();
        assert!(log.contains("space exceeded") && !log.contains("lost the watch"), "{log}");
    });
}
