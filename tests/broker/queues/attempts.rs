//! Leases, attempts and acknowledgements, through crashes of either side.

use super::*;

#[tokio::test]
async fn a_late_reply_is_stale_and_leaves_the_newer_attempt_alone() {
    let server = Server::start().await;
    let client = server.client().await;
    server.publish(TOPIC, 0..3, 3).await;
    let mut slow = client.queue_consumer(TOPIC, GROUP).lease(QUIET).await.unwrap();
    let mut late: Vec<Job> = Vec::new();
    while late.len() < 3 {
        let job = next(&mut slow).await;
        if late.iter().all(|seen| number(seen) != number(&job)) {
            late.push(job);
        }
    }
    let mut other = client.queue_consumer(TOPIC, GROUP).lease(HOUR).await.unwrap();
    let current = [next(&mut other).await, next(&mut other).await, next(&mut other).await];
    assert!(current.iter().all(|job| job.attempt() > 1));

    assert_fails(late[0].ack().await, ErrorKind::StaleAck);
    assert_fails(late[1].dead_letter("late").await, ErrorKind::StaleAck);
    assert_fails(late[2].extend().await, ErrorKind::StaleAck);
    let info = work(&server).await;
    assert_eq!((backlog(&server).await, info.in_flight, info.dead_letters), (3, 3, 0));
    for job in current {
        job.ack().await.unwrap();
    }
    assert_eq!(backlog(&server).await, 0);
}

#[tokio::test]
async fn an_extended_lease_outlasts_its_length() {
    let server = Server::start().await;
    server.publish(TOPIC, 0..1, 1).await;
    let lease = Duration::from_secs(2);
    let mut consumer =
        server.client().await.queue_consumer(TOPIC, GROUP).lease(lease).await.unwrap();
    let job = next(&mut consumer).await;
    for _ in 0..13 {
        assert_idle(&mut consumer).await;
        job.extend().await.unwrap();
    }
    job.ack().await.unwrap();
}

#[tokio::test]
async fn confirmed_acks_survive_a_crash_however_many_holes_they_leave() {
    let (mut server, hours) = with_clock().await;
    server.publish(TOPIC, 0..100_000, 1000).await;
    let mut consumer =
        server.broker().client().queue_consumer(TOPIC, GROUP).lease(HOUR).await.unwrap();
    let mut acks = Vec::new();
    for _ in 0..100_000 {
        let job = next(&mut consumer).await;
        acks.push(if number(&job).is_multiple_of(2) {
            job.ack()
        } else {
            job.retry_after(HOUR, "odd")
        });
    }
    for ack in acks {
        soon(ack).await.unwrap();
    }
    hours.store(2, Ordering::Relaxed);
    server.crash().await;

    assert_eq!(backlog(&server).await, 50_000);
    let mut consumer = server.client().await.queue_consumer(TOPIC, GROUP).await.unwrap();
    let mut rest = finish(&mut consumer, 50_000).await;
    rest.sort_unstable();
    assert!(rest.into_iter().eq((1..100_000).step_by(2)));
    assert_idle(&mut consumer).await;
}

#[tokio::test]
async fn crashes_of_the_worker_count_and_outlive_a_crash_of_the_server() {
    let mut server = Server::start().await;
    server.publish(TOPIC, 0..1, 1).await;
    let client = server.client().await;
    let mut consumer = client.queue_consumer(TOPIC, GROUP).retry(attempts(3)).await.unwrap();
    for attempt in 1..=3 {
        assert_eq!(next(&mut consumer).await.attempt(), attempt);
        match attempt {
            2 => server.crash().await,
            _ => server.proxy.cut(),
        }
    }
    eventually("it is a dead letter", async || work(&server).await.dead_letters == 1).await;
    let letter = letters(&server).await.remove(0);
    assert_eq!((letter.attempts, letter.error.as_str()), (3, "its consumer's connection was lost"));
    assert_idle(&mut consumer).await;
}

#[tokio::test]
async fn time_in_the_buffer_costs_no_attempt() {
    let server = Server::start().await;
    server.publish(TOPIC, 0..200, 200).await;
    let (client, lease) = (server.client().await, Duration::from_millis(300));
    let mut consumer =
        client.keyed_consumer(TOPIC, GROUP).lease(lease).retry(attempts(2)).await.unwrap();
    // A brisk start makes it prefetch.
    for _ in 0..50 {
        drop(next(&mut consumer).await.ack());
    }
    tokio::time::sleep(4 * lease).await;
    let info = work(&server).await;
    assert_eq!((info.dead_letters, info.retrying), (0, 0));
    // A stall could outlast the short lease.
    consumer.close().await.unwrap();
    let mut consumer = client.keyed_consumer(TOPIC, GROUP).lease(HOUR).await.unwrap();
    let mut first_attempts = 0;
    while first_attempts < 150 {
        let job = next(&mut consumer).await;
        first_attempts += u32::from(job.attempt() == 1 && number(&job) >= 50);
        drop(job.ack());
    }
}

#[tokio::test]
async fn a_close_costs_no_attempt_and_a_drop_costs_one() {
    let server = Server::start().await;
    server.publish(TOPIC, 0..1, 1).await;
    let client = server.client().await;
    let mut closes = client.queue_consumer(TOPIC, GROUP).await.unwrap();
    next(&mut closes).await.give_back().await.unwrap();
    assert_eq!(next(&mut closes).await.attempt(), 1);
    closes.close().await.unwrap();

    let mut drops = client.queue_consumer(TOPIC, GROUP).await.unwrap();
    assert_eq!(next(&mut drops).await.attempt(), 1);
    drop(drops);
    let mut last = client.queue_consumer(TOPIC, GROUP).await.unwrap();
    assert_eq!(next(&mut last).await.attempt(), 2);
}

#[tokio::test]
async fn a_backoff_survives_a_crash() {
    let mut server = Server::start().await;
    server.publish(TOPIC, 0..2, 1).await;
    let policy = RetryPolicy::new().backoff(HOUR);
    let mut consumer =
        server.client().await.keyed_consumer(TOPIC, GROUP).retry(policy).await.unwrap();
    next(&mut consumer).await.reject("down").await.unwrap();
    server.crash().await;
    eventually("it reconnects", async || {
        server.subscription(TOPIC, GROUP).await.members[0].connected
    })
    .await;
    assert_idle(&mut consumer).await;
    let info = work(&server).await;
    assert!(info.retrying == 1 && info.next_retry_ms > Some(40 * 60_000), "{info:?}");
}

#[tokio::test]
async fn settling_twice_is_refused_and_changes_nothing() {
    let server = Server::start().await;
    server.publish(TOPIC, 0..1, 1).await;
    let mut consumer = server.client().await.queue_consumer(TOPIC, GROUP).await.unwrap();
    let job = next(&mut consumer).await;
    job.ack().await.unwrap();
    assert_fails(job.ack().await, ErrorKind::AlreadySettled);
    assert_fails(job.dead_letter("no").await, ErrorKind::AlreadySettled);
    assert_eq!((backlog(&server).await, work(&server).await.dead_letters), (0, 0));
}

#[tokio::test]
async fn a_seek_forgets_acks_and_makes_older_jobs_stale() {
    let mut server = Server::start().await;
    server.publish(TOPIC, 0..10, 10).await;
    let mut consumer = server.client().await.queue_consumer(TOPIC, GROUP).await.unwrap();
    let before = next(&mut consumer).await;
    finish(&mut consumer, 9).await;
    consumer.seek(braidmq::Position::Earliest).await.unwrap();
    assert_fails(before.ack().await, ErrorKind::StaleAck);
    assert_eq!(next(&mut consumer).await.attempt(), 1);

    consumer.seek(braidmq::Position::Latest).await.unwrap();
    server.crash().await;
    assert_eq!(backlog(&server).await, 0);
}
