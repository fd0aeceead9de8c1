//! How the fixture is made.

use std::path::Path;

use braidmq::simulation::Disk;
use braidmq::{Compression, RetryPolicy, TopicSettings};
use serde_json::json;

use super::*;
use crate::engine::Batch;

#[tokio::test]
#[ignore = "it replaces a file of the repository"]
async fn write_the_fixture() {
    let (mut server, _) = start_on(SimulatedDisk::new(1)).await;
    events(&server).await;
    far_region(&server).await;
    packs_and_indexes(&server).await;
    // What follows is only in the log, and what came before is in a checkpoint.
    server.restart().await;
    jobs(&server).await;
    gap_notice(&server).await;
    wire(&server).await;
    let _registered =
        server.client().await.stream_consumer(FAR, "paused").name("away").await.unwrap();
    archive::save(&archive::files(&server.disk.power_loss(), Path::new("/data")), FIXTURE);
}

async fn events(server: &Server) {
    let (client, admin) = (server.client().await, server.admin());
    let settings = TopicSettings::new().attribute("retain.progress.after.unsubscribe", true);
    admin.create_topic(EVENTS, 1, settings.property("tier", "gold")).await.unwrap();
    for (round, compression) in (0..).zip([Compression::None, Compression::Lz4, Compression::Zstd])
    {
        let producer = client.producer(EVENTS).compression(compression).await.unwrap();
        let message = |n| numbered(n, 8).header("from", "till").event_time(birth() - HOUR);
        producer
            .send_all((round * 40..round * 40 + 40).map(message).collect::<Vec<_>>())
            .await
            .unwrap();
        match round {
            0 => admin.split(EVENTS, 0).await.unwrap(),
            1 => admin.merge(EVENTS, 1, 2).await.unwrap(),
            _ => {}
        }
    }
    let mut detached = client.stream_consumer(EVENTS, "detached").await.unwrap();
    let taken = receive(&mut detached, 25).await;
    detached.ack_cumulative(&taken[24]).await.unwrap();
    detached.unsubscribe().await.unwrap();
    let follower = client.namespace_consumer("shop/eu", "gold").filter("tier", "gold");
    follower.await.unwrap().close().await.unwrap();
}

async fn far_region(server: &Server) {
    let admin = server.admin();
    admin.create_region("second", None).await.unwrap();
    let settings = TopicSettings::new().attribute("region", "second").attribute("mode", "full");
    admin.create_topic(FAR, 2, settings).await.unwrap();
    server.publish(FAR, 0..10, 4).await;
    server.client().await.stream_consumer(FAR, "paused").await.unwrap().close().await.unwrap();
    admin.pause(FAR, "paused").await.unwrap();
}

async fn packs_and_indexes(server: &Server) {
    let has = |ending| {
        let names = server.disk.list(Path::new("/data/regions/default")).unwrap();
        names.iter().any(|name| name.ends_with(ending))
    };
    let producer = server.client().await.producer(BULK).await.unwrap();
    for number in 0..60 {
        producer.send(bulky(number)).await.unwrap();
        if number == 24 {
            server.admin().trim_topic(BULK).await.unwrap();
            eventually("the first file is moved", async || has(".pack.index")).await;
        }
    }
    eventually("a full file is indexed", async || has(".wal.index")).await;
}

async fn jobs(server: &Server) {
    let client = server.client().await;
    server.publish(JOBS, 0..8, 4).await;
    client.producer(JOBS).await.unwrap().send(numbered(8, 100).delay(HOUR)).await.unwrap();

    let mut queue = client.queue_consumer(JOBS, "queue").lease(HOUR).await.unwrap();
    let mut held = Vec::new();
    while held.len() < 8 {
        held.push(soon(queue.receive()).await.unwrap());
    }
    held.sort_by_key(|job| number(job));
    server.admin().pause(JOBS, "queue").await.unwrap();
    held[0].dead_letter("redriven").await.unwrap();
    server.admin().redrive(JOBS, "queue").await.unwrap();
    held[1].dead_letter("hopeless").await.unwrap();
    held[2].retry_after(HOUR, "later").await.unwrap();
    held[3].retry_after(Duration::ZERO, "again").await.unwrap();
    for job in [&held[4], &held[6]] {
        job.ack().await.unwrap();
    }
    queue.close().await.unwrap();

    let policy = RetryPolicy::new().max_attempts(7).park(true);
    let mut keyed = client.keyed_consumer(JOBS, "keyed").retry(policy).await.unwrap();
    soon(keyed.receive()).await.unwrap().dead_letter("parked").await.unwrap();
    keyed.close().await.unwrap();
}

async fn gap_notice(server: &Server) {
    let (client, admin) = (server.client().await, server.admin());
    let settings = TopicSettings::new().attribute("backlog.policy", "drop-oldest");
    admin.create_topic(CAPPED, 1, settings.attribute("backlog.max.bytes", 1)).await.unwrap();
    client.queue_consumer(CAPPED, "queue").await.unwrap().close().await.unwrap();
    server.publish(CAPPED, 0..10, 4).await;
    server.publish(CAPPED, 10..11, 4).await;
    let stored = async || admin.topic(CAPPED).await.unwrap().messages;
    eventually("the first batch is dropped", async || stored().await == 1).await;
    let mut queue = client.queue_consumer(CAPPED, "queue").await.unwrap();
    soon(queue.receive()).await.unwrap();
    queue.close().await.unwrap();
}

async fn wire(server: &Server) {
    let mut raw = wire_producer(server).await;
    for sequence in 0..3 {
        let fields = json!({"producer_id": 1, "segment": 0, "serials": ["named", 42]});
        let request = raw.request("publish", fields, &Batch::numbered(sequence)).await;
        raw.answer(request).await.expect("stored");
    }
    let note = json!({"put_note": {"topic": WIRE, "name": "note", "value": "remembered"}});
    raw.call("admin", json!({"request": note})).await.expect("success");

    let subscribe = json!({
        "consumer_id": 2, "source": {"topic": WIRE}, "subscription": "ahead", "member": "m",
        "instance": 1, "credit": u32::MAX, "terms": {"exclusive": true},
    });
    raw.call("subscribe", subscribe).await.expect("success");
    let generation = raw.event("deliver").await.fields["generation"].clone();
    let sent = json!({"generation": generation, "through": {"delivery": 1, "offset": 2}});
    let spans = json!([{"segment": 0, "offset": 1, "count": 1}]);
    raw.call("ack_each", json!({"sent": sent, "spans": spans})).await.expect("success");
    raw.call("unsubscribe", json!({"consumer_id": 2, "scope": "member"})).await.expect("success");
}
