//! A node that cannot be safe does not start, and says why.

use std::net::{Ipv4Addr, TcpListener};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;

use crate::cli::{Finished, Process, numbers};
use crate::harness::{Cluster, finish, publish, read, scenario, tap};

async fn start_with(cluster: &Cluster, flags: &str) -> Finished {
    let finished = finish(cluster.serve(&cluster.nodes[3], flags), "").await;
    assert!(!finished.stderr.contains(&cluster.bucket.secret_key), "{}", finished.stderr);
    finished
}

/// A failed start has left nothing that is in the way of a good one.
async fn assert_starts(cluster: &Cluster) {
    cluster.boot(&cluster.nodes[0]).await;
    publish(&cluster.client().await, "orders", 0..1).await;
}

#[test]
fn a_missing_bucket_and_wrong_credentials_are_named() {
    scenario(async {
        let cluster = Cluster::prepare().await;
        start_with(&cluster, "--bucket s3://absent")
            .await
            .fails_with(&["absent", "does not exist"]);
        for flag in ["--s3-access-key", "--s3-secret-key"] {
            let refused = start_with(&cluster, &format!("{flag} mistyped")).await;
            refused.fails_with(&["credentials"]);
        }
        assert_starts(&cluster).await;
    });
}

#[test]
fn a_store_that_ignores_conditional_writes_is_refused() {
    scenario(async {
        let cluster = Cluster::prepare().await;
        // The signature covers the conditions, so it has to go with them.
        let careless = tap(cluster.bucket.address, |piece| {
            for header in ["\r\nif-none-match:", "\r\nif-match:", "\r\nauthorization:"] {
                if let Some(at) = memchr::memmem::find(piece, header.as_bytes()) {
                    piece[at + 2] = b'x';
                }
            }
        });
        let (endpoint, prefix) = (careless.await, &cluster.bucket.prefix);
        let flags = format!("--s3-endpoint {endpoint} --bucket s3://careless/{prefix}");
        start_with(&cluster, &flags).await.fails_with(&["conditional"]);
        assert_starts(&cluster).await;
    });
}

#[test]
fn an_unreachable_etcd_is_named() {
    scenario(async {
        let cluster = Cluster::prepare().await;
        let silent = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let silent = silent.local_addr().unwrap().to_string();
        start_with(&cluster, &format!("--etcd http://{silent}"))
            .await
            .fails_with(&["etcd", &silent]);
        cluster.etcd.kill();
        let refusing = cluster.etcd.address.to_string();
        start_with(&cluster, &format!("--etcd http://{refusing}"))
            .await
            .fails_with(&["etcd", &refusing]);
        cluster.etcd.boot().await;
        assert_starts(&cluster).await;
    });
}

#[test]
fn an_unreachable_store_is_named() {
    scenario(async {
        let cluster = Cluster::prepare().await;
        cluster.nodes[3].to_store.refuse();
        start_with(&cluster, "").await.fails_with(&[&cluster.nodes[3].to_store.url()]);
        assert_starts(&cluster).await;
    });
}

#[test]
fn a_node_waits_for_a_store_that_is_slow_to_answer() {
    scenario(async {
        let cluster = Cluster::prepare().await;
        let to_store = &cluster.nodes[0].to_store;
        to_store.freeze();
        let thaw = async {
            // Longer than a region waits before it asks again.
            tokio::time::sleep(Duration::from_secs(4)).await;
            to_store.mend();
        };
        tokio::join!(assert_starts(&cluster), thaw);
    });
}

#[test]
fn a_second_signal_stops_a_node_that_waits_for_its_store() {
    scenario(async {
        let cluster = Cluster::prepare().await;
        let silent = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let flags = format!("--s3-endpoint http://{}", silent.local_addr().unwrap());
        let mut command = cluster.serve(&cluster.nodes[0], &flags);
        let mut node = Process::start(command.stderr(Stdio::piped()));
        let _request = silent.accept().await.unwrap();
        node.signal(Signal::INT);
        node.stop(Signal::TERM).fails_with(&["a second signal"]);
    });
}

#[test]
fn two_clusters_share_servers_and_never_each_others_halves() {
    scenario(async {
        let cluster = Cluster::prepare().await;
        let [first, second, ..] = &cluster.nodes[..] else { unreachable!() };
        let other_bucket = format!("--bucket {}-other", cluster.bucket.url());
        // One prefix begins with the other, in etcd as in the bucket.
        let other_etcd = "--etcd-prefix /braidmq-other";
        cluster.boot(first).await;
        let own = cluster.client_of(first).await;
        publish(&own, "orders", 0..5).await;
        for half in [&other_bucket, other_etcd] {
            start_with(&cluster, half).await.fails_with(&["etcd", "bucket", "cluster"]);
        }

        second.boot(cluster.serve(second, &format!("{other_bucket} {other_etcd}"))).await;
        let other = cluster.client_of(second).await;
        publish(&other, "orders", 5..10).await;
        for half in [&other_bucket, other_etcd] {
            start_with(&cluster, half).await.fails_with(&["etcd", "bucket", "cluster"]);
        }
        for (client, stored) in [(own, 0..5), (other, 5..10)] {
            assert_eq!(read(&client, "orders").await, numbers(stored));
            assert_eq!(client.admin().nodes().await.unwrap().len(), 1);
        }
    });
}

#[test]
fn settings_that_cannot_work_are_named() {
    scenario(async {
        let cluster = Cluster::prepare().await;
        for (flags, named) in [
            ("--lease 1s", "lease"),
            ("--regions 0", "regions"),
            ("--bucket ftp://braidmq", "s3://"),
            ("--bucket s3://", "bucket"),
        ] {
            start_with(&cluster, flags).await.fails_with(&[named]);
        }
        assert!(cluster.bucket.objects().await.is_empty());
    });
}
