//! A notice of dropped messages lasts until a job that came after it is settled.

use braidmq::{Client, Event, Position, SubscriptionKind, TopicSettings};

use super::*;

const KINDS: [SubscriptionKind; 2] = [SubscriptionKind::Queue, SubscriptionKind::Keyed];

async fn join(client: &Client, kind: SubscriptionKind) -> WorkConsumer {
    let builder = match kind {
        SubscriptionKind::Queue => client.queue_consumer(TOPIC, GROUP),
        _ => client.keyed_consumer(TOPIC, GROUP),
    };
    builder.name("worker").lease(HOUR).retry(attempts(0)).await.unwrap()
}

/// With a subscription, and a topic that drops all but its newest batch.
async fn capped(kind: SubscriptionKind) -> Server {
    let server = Server::start().await;
    let settings = TopicSettings::new()
        .attribute("backlog.max.bytes", 1)
        .attribute("backlog.policy", "drop-oldest");
    server.admin().create_topic(TOPIC, 1, settings).await.unwrap();
    join(&server.broker().client(), kind).await.close().await.unwrap();
    server
}

/// Publishes a batch of one, which drops the earlier ones.
async fn overtake(server: &Server, number: u64) {
    server.publish(TOPIC, number..number + 1, 100).await;
    let stored = async || server.admin().topic(TOPIC).await.unwrap().messages;
    eventually("the older ones are dropped", async || stored().await == 1).await;
}

async fn notice(consumer: &mut WorkConsumer) -> u64 {
    match soon(consumer.receive_event()).await.unwrap() {
        Event::Gap(gap) => gap.messages,
        Event::Message(job) => panic!("expected a gap, got message {}", number(&job)),
    }
}

#[tokio::test]
async fn a_notice_outlasts_a_crash_a_cut_and_a_close_but_not_a_later_ack() {
    for kind in KINDS {
        let mut server = capped(kind).await;
        server.publish(TOPIC, 0..10, 100).await;
        overtake(&server, 10).await;
        let client = server.client().await;
        let mut consumer = join(&client, kind).await;
        for round in 0..3 {
            assert_eq!(notice(&mut consumer).await, 10);
            // Its take is on disk, and so is the progress past the gap.
            let unsettled = next(&mut consumer).await;
            match round {
                0 => server.crash().await,
                1 => server.proxy.cut(),
                _ => {
                    consumer.close().await.unwrap();
                    consumer = join(&client, kind).await;
                }
            }
            drop(unsettled);
        }
        assert_eq!(notice(&mut consumer).await, 10);
        assert_eq!(finish(&mut consumer, 1).await, [10]);
        server.crash().await;
        server.publish(TOPIC, 11..12, 100).await;
        assert_eq!((finish(&mut consumer, 1).await, consumer.missed()), (vec![11], 0));
    }
}

#[tokio::test]
async fn an_earlier_jobs_ack_leaves_it_and_it_comes_with_nothing_to_deliver() {
    for kind in KINDS {
        let mut server = capped(kind).await;
        let client = server.client().await;
        let mut consumer = join(&client, kind).await;
        server.publish(TOPIC, 0..2, 100).await;
        let (earlier, failing) = (next(&mut consumer).await, next(&mut consumer).await);
        overtake(&server, 2).await;
        assert_eq!(finish(&mut consumer, 1).await, [2]);
        failing.retry_after(Duration::ZERO, "again").await.unwrap();
        assert_eq!(notice(&mut consumer).await, 1);
        earlier.ack().await.unwrap();

        server.crash().await;
        assert_eq!((notice(&mut consumer).await, backlog(&server).await), (1, 0));
        consumer.seek(Position::Latest).await.unwrap();
        server.crash().await;
        server.publish(TOPIC, 3..4, 100).await;
        assert_eq!((finish(&mut consumer, 1).await, consumer.missed()), (vec![3], 0));
    }
}
