//! Moving in from a single server.

use crate::cli::{Finished, assert_has, numbers};
use crate::harness::{Cluster, finish, scenario, text};

async fn import(cluster: &Cluster, dir: &str) -> Finished {
    let bucket = &cluster.bucket;
    let words = format!(
        "cluster import {dir} --etcd {} --bucket {} --s3-endpoint http://{} \
         --s3-access-key {} --s3-secret-key {}",
        cluster.etcd.url(),
        bucket.url(),
        bucket.address,
        bucket.access_key,
        bucket.secret_key,
    );
    finish(cluster.command(&words), "").await
}

#[test]
fn a_backup_moves_in_with_its_messages_progress_and_dead_letters() {
    scenario(async {
        let cluster = Cluster::prepare().await;
        let single = &cluster.nodes[3];
        let flags = format!(
            "serve --wal-file-size 1MiB --listen {} --http-listen {} --pulsar-listen off",
            single.name, single.http_address
        );
        single.boot(cluster.command(&flags)).await;
        cluster.ok(single, "region create cold").await;
        cluster
            .ok(single, "topic create archive --segments 1 --set region=cold --property a=b")
            .await;
        cluster.ok(single, "topic create orders --segments 1").await;
        cluster.ok(single, "consume --namespace plant/sensors -s alerts --count 0").await;
        cluster.run(single, "produce archive", &numbers(0..200_000)).await.ok();
        cluster.run(single, "produce orders --key ada", &numbers(0..500)).await.ok();
        cluster.ok(single, "topic split orders 0").await;
        cluster.run(single, "produce orders --key ada", &numbers(500..1000)).await.ok();
        cluster.ok(single, "consume orders -s billing --count 400").await;
        cluster.run(single, "produce jobs", "hopeless\n").await.ok();
        let client = cluster.client_of(single).await;
        let mut worker = client.queue_consumer("jobs", "work").await.unwrap();
        worker.receive().await.unwrap().dead_letter("it cannot be done").await.unwrap();
        worker.close().await.unwrap();
        let originals = cluster.ok(single, "read orders --json").await;
        cluster.ok(single, "read orders --count 700 --checkpoint place").await;
        cluster.ok(single, "backup copy").await;
        single.stop().await;
        drop(client);

        import(&cluster, "absent").await.fails_with(&["absent"]);
        import(&cluster, "copy").await.ok();
        cluster.set("lease", "10m");
        cluster.boot_three().await;
        import(&cluster, "copy").await.fails_with(&["cluster"]);

        let node = &cluster.nodes[0];
        assert_eq!(cluster.ok(node, "read orders --json").await, originals);
        assert_eq!(cluster.ok(node, "read orders --checkpoint place").await, numbers(700..1000));
        assert!(cluster.ok(node, "read archive").await == numbers(0..200_000));
        let archive = cluster.json(node, "topic show archive").await;
        assert_eq!([&archive["attributes"]["region"], &archive["properties"]["a"]], ["cold", "b"]);
        cluster.run(node, "produce orders --key ada", &numbers(1000..1100)).await.ok();
        assert_eq!(
            cluster.ok(node, "consume orders -s billing --count 700").await,
            numbers(400..1100)
        );

        assert_has(&cluster.ok(node, "dead-letter list jobs work").await, &["it cannot be done"]);
        cluster.ok(node, "dead-letter redrive jobs work").await;
        let mut worker = cluster.client().await.queue_consumer("jobs", "work").await.unwrap();
        assert_eq!(text(&worker.receive().await.unwrap()), "hopeless");

        for topic in cluster.fill("plant/sensors/").await {
            assert_has(&cluster.ok(node, &format!("subscription list {topic}")).await, &["alerts"]);
        }
    });
}
