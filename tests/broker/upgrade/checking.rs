//! This build must find all that `writing` left.

use braidmq::{Client, ErrorKind, SubscriptionState, TopicSettings, WorkConsumer};
use serde_json::json;

use super::*;
use crate::engine::Batch;

#[tokio::test]
async fn the_fixture_opens_whole_and_is_whole_again_once_this_build_has_rewritten_it() {
    for restarts in [false, true] {
        let (mut server, hours) = start_on(archive::load(FIXTURE)).await;
        if restarts {
            server.restart().await;
        }
        let client = server.client().await;
        let names = [BULK, CAPPED, FAR, JOBS, WIRE].map(|name| format!("public/default/{name}"));
        assert_eq!(client.admin().topics().await.unwrap(), [&names[..], &[EVENTS.into()]].concat());
        far_region(&server, &client).await;
        events(&server, &client).await;
        let bulk = read_all(&client, BULK).await;
        assert!(bulk.iter().map(|message| message.to_message()).eq((25..60).map(bulky)));
        wire(&server, &client).await;
        let mut overtaken = client.queue_consumer(CAPPED, "queue").await.unwrap();
        assert_eq!((finish(&mut overtaken, 1).await[0].0, overtaken.missed()), (10, 10));
        keyed(&server, &client).await;
        queue(&server, &client, &hours).await;
    }
}

async fn events(server: &Server, client: &Client) {
    let topic = client.admin().topic(EVENTS).await.unwrap();
    assert_eq!((topic.epoch, &topic.segments[3].parents[..]), (2, &[1, 2][..]));
    assert_eq!(topic.properties["tier"], "gold");
    assert_eq!(topic.attributes["retain.progress.after.unsubscribe"], "true");
    let messages = read_all(client, EVENTS).await;
    assert_complete_in_key_order(&messages, 0..120);
    for message in messages {
        let sent = numbered(number(&message), 8).header("from", "till").event_time(birth() - HOUR);
        assert_eq!((message.to_message(), message.publish_time()), (sent, birth()));
    }

    assert_eq!(server.subscription(EVENTS, "detached").await.state, SubscriptionState::Detached);
    let mut resumed = client.stream_consumer(EVENTS, "detached").await.unwrap();
    assert_complete_in_key_order(&receive(&mut resumed, 95).await, 25..120);

    assert_eq!(server.subscription(EVENTS, "gold").await.backlog, 120);
    for (tier, held_for) in [("gold", &["gold"][..]), ("tin", &[])] {
        let (topic, settings) =
            (format!("shop/eu/{tier}"), TopicSettings::new().property("tier", tier));
        client.admin().create_topic(&topic, 1, settings).await.unwrap();
        assert_eq!(client.admin().subscriptions(&topic).await.unwrap(), held_for);
    }
}

async fn far_region(server: &Server, client: &Client) {
    let region = client.admin().regions().await.unwrap().remove(1);
    assert_eq!((&*region.name, region.topics, region.fault), ("second", 1, None));
    assert_eq!(client.admin().topic(FAR).await.unwrap().attributes["mode"], "full");
    assert_complete_in_key_order(&read_all(client, FAR).await, 0..10);
    let info = server.subscription(FAR, "paused").await;
    let members: Vec<_> =
        info.members.iter().map(|m| (&*m.name, m.connected, m.assignment.len())).collect();
    assert_eq!((info.paused, info.backlog, members), (true, 10, vec![("away", false, 2)]));
}

/// Acknowledges `count` jobs, and gives their numbers and attempts, sorted.
async fn finish(worker: &mut WorkConsumer, count: usize) -> Vec<(u64, u32)> {
    let mut done = Vec::new();
    for _ in 0..count {
        let job = soon(worker.receive()).await.unwrap();
        job.ack().await.unwrap();
        done.push((number(&job), job.attempt()));
    }
    done.sort_unstable();
    done
}

async fn queue(server: &Server, client: &Client, hours: &AtomicU64) {
    let mut letters = client.admin().dead_letters(JOBS, "queue");
    let letter = letters.next().await.unwrap().unwrap();
    assert_eq!(
        (letter.number, number(&letter.message), letter.attempts, &*letter.error),
        (1, 1, 1, "hopeless")
    );
    assert!(letters.next().await.unwrap().is_none());

    client.admin().resume(JOBS, "queue").await.unwrap();
    let mut worker = client.queue_consumer(JOBS, "queue").await.unwrap();
    assert_eq!(finish(&mut worker, 4).await, [(0, 1), (3, 2), (5, 1), (7, 1)]);
    assert!(tokio::time::timeout(QUIET, worker.receive()).await.is_err());
    hours.store(1, Ordering::SeqCst);
    assert_eq!(finish(&mut worker, 1).await, [(8, 1)]);
    let info = server.subscription(JOBS, "queue").await;
    assert_eq!((info.backlog, info.work.unwrap().retrying), (1, 1));
}

async fn keyed(server: &Server, client: &Client) {
    assert_eq!(
        client.queue_consumer(JOBS, "keyed").await.unwrap_err().kind(),
        ErrorKind::WrongKind
    );
    let work = server.subscription(JOBS, "keyed").await.work.unwrap();
    assert_eq!(
        (work.retry.max_attempts, work.retry.park, work.parked_keys, work.dead_letters),
        (7, true, 1, 1)
    );
    let mut worker = client.keyed_consumer(JOBS, "keyed").await.unwrap();
    assert_eq!(finish(&mut worker, 6).await, [1, 2, 3, 5, 6, 7].map(|number| (number, 1)));
    client.admin().redrive(JOBS, "keyed").await.unwrap();
    assert_eq!([finish(&mut worker, 1).await, finish(&mut worker, 1).await], [[(0, 1)], [(4, 1)]]);
}

async fn wire(server: &Server, client: &Client) {
    let mut raw = wire_producer(server).await;
    assert_eq!(raw.publish(&Batch::numbered(2)).await.expect("stored")["offset"], 2);
    assert_eq!(numbers(&read_all(client, WIRE).await), [0, 1, 2], "a retry is known as one");
    let serials = json!({"request": {"get_serials": {"topic": WIRE, "producer": "named"}}});
    let serials = raw.call("admin", serials).await.expect("success")["answer"].to_string();
    assert!(serials.contains("42"), "{serials}");
    let notes = raw
        .call_for_bytes("admin", json!({"request": {"list_notes": {"topic": WIRE, "prefix": ""}}}))
        .await;
    assert!(String::from_utf8_lossy(&notes).contains("remembered"));

    let mut consumer = client.stream_consumer(WIRE, "ahead").exclusive(true).await.unwrap();
    assert_eq!(numbers(&receive(&mut consumer, 2).await), [0, 2]);
}
