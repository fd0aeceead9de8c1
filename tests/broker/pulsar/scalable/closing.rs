//! Command 82, with the rules and races of the native close.

use super::*;

#[tokio::test]
async fn a_leavers_share_moves_at_once_while_its_connection_stays() {
    let server = with_orders(2).await;
    let (mut a, mut b) = (Member::join(&server, "a").await, Member::join(&server, "b").await);
    assert_eq!(b.segments.len(), 1);
    assert_eq!(a.leave().await, SUCCESS);
    assert_eq!(members(&server).await, [("b".into(), true)]);
    b.until_assigned(&[0, 1]).await;
    server.publish("orders", 0..20, 20).await;
    assert_eq!(sorted(&b.receive(20).await), Vec::from_iter(0..20));
}

#[tokio::test]
async fn it_acknowledges_nothing_and_loses_no_ack_that_was_sent_before_it() {
    let mut server = with_orders(1).await;
    server.publish("orders", 0..10, 1).await;
    let mut member = Member::join(&server, "a").await;
    let received = member.receive(10).await;
    member.ack_through(&received[3]).await;
    assert_eq!(member.leave().await, SUCCESS);
    server.crash().await;
    assert_eq!(members(&server).await, []);
    let again = Member::join(&server, "b").await.receive(6).await;
    assert_eq!(sorted(&again), Vec::from_iter(4..10));
}

#[tokio::test]
async fn an_unknown_id_succeeds_and_cannot_name_another_connections_member() {
    let server = with_orders(1).await;
    let mut member = Member::join(&server, "a").await;
    Peer::connect(&server).await.call(LEAVE, pair(7, 1), SUCCESS).await;
    assert_eq!(members(&server).await, [("a".into(), true)]);
    assert_eq!([member.leave().await, member.leave().await], [SUCCESS; 2]);
}

#[tokio::test]
async fn it_and_its_repeat_are_answered_only_once_the_removal_is_durable() {
    let server = with_orders(1).await;
    let mut peer = Peer::connect(&server).await;
    peer.call(REGISTER, register("a", 1, 0), REGISTERED).await;
    server.disk.hold_syncs();
    peer.send(LEAVE, pair(7, 1)).await;
    eventually("the removal is being synced", async || server.disk.waiting_syncs() > 0).await;
    peer.send(LEAVE, pair(8, 1)).await;
    let early = tokio::time::timeout(QUIET, peer.answer()).await;
    server.disk.release_syncs();
    assert!(early.is_err());
    for request_id in [7, 8] {
        assert_eq!(peer.expect(SUCCESS).await.get_number(1), Some(request_id));
    }
}

#[tokio::test]
async fn it_waits_for_the_registration_that_it_follows() {
    let server = with_orders(1).await;
    let mut peer = Peer::connect(&server).await;
    server.disk.hold_syncs();
    peer.send(REGISTER, register("a", 1, 0)).await;
    peer.send(LEAVE, pair(7, 1)).await;
    eventually("the registration is being synced", async || server.disk.waiting_syncs() > 0).await;
    server.disk.release_syncs();
    assert_eq!(peer.expect(REGISTERED).await.get_number(2), None);
    peer.expect(SUCCESS).await;
    assert_eq!(members(&server).await, []);
}

#[tokio::test]
async fn a_member_that_rejoined_under_the_same_name_survives_the_old_ids_leave() {
    let server = with_orders(1).await;
    let (mut old, mut new) = (Member::join(&server, "a").await, Member::join(&server, "a").await);
    assert_eq!(old.leave().await, SUCCESS);
    assert_eq!(members(&server).await, [("a".into(), true)]);
    server.publish("orders", 0..1, 1).await;
    assert_eq!(sorted(&new.receive(1).await), [0]);
}

#[tokio::test]
async fn of_joins_and_leaves_in_one_write_the_last_join_stays() {
    let server = with_orders(1).await;
    let mut peer = Peer::connect(&server).await;
    let round =
        |id| [frame(REGISTER, register("a", id, 0), &[]), frame(LEAVE, pair(0, id - 1), &[])];
    peer.write(&(1..=20).flat_map(round).flatten().collect::<Vec<_>>()).await;
    let mut answers = 0;
    while answers < 40 {
        let (kind, body, _) = peer.answer().await;
        assert!(
            kind != ERROR
                && (kind != REGISTERED
                    || body.get_number(2).is_none()
                    || body.get_number(1) != Some(20))
        );
        answers += usize::from(kind != ASSIGNMENT);
    }
    assert_eq!(members(&server).await, [("a".into(), true)]);
    peer.send(LEAVE, pair(0, 20)).await;
    while peer.answer().await.0 != SUCCESS {}
    assert_eq!(members(&server).await, []);
}

#[tokio::test]
async fn a_removal_that_fails_is_never_confirmed_before_it_is_repeated() {
    let mut server = with_orders(1).await;
    let mut peer = Peer::connect(&server).await;
    peer.call(REGISTER, register("a", 1, 0), REGISTERED).await;
    server.disk.fail_next_sync();
    peer.call(LEAVE, pair(7, 1), SUCCESS).await;
    server.crash().await;
    assert_eq!(members(&server).await, []);
}

/// It takes the 30 seconds for which the server tries.
#[tokio::test]
async fn a_removal_that_never_reaches_the_disk_is_answered_with_an_error() {
    let mut server = with_orders(1).await;
    let mut peer = Peer::connect(&server).await;
    peer.call(REGISTER, register("a", 1, 0), REGISTERED).await;
    server.disk.fail_after(0);
    peer.write(&[7, 8].map(|request_id| frame(LEAVE, pair(request_id, 1), &[])).concat()).await;
    // The answer takes 30 s, and the first ping can come later than a peer waits for a frame.
    tokio::time::sleep(std::time::Duration::from_secs(15)).await;
    for request_id in [7, 8] {
        let refusal = peer.expect(ERROR).await;
        assert_eq!(refusal.get_number(1), Some(request_id));
        assert!(text(&refusal, 3).contains("no answer"), "{}", text(&refusal, 3));
    }
    peer.call(LEAVE, pair(9, 1), ERROR).await;
    server.crash().await;
    assert_eq!(members(&server).await, [("a".into(), false)]);
}

#[tokio::test]
async fn a_lost_connection_is_no_leave_and_neither_is_a_restart() {
    let mut server = with_orders(2).await;
    let (a, b) = (Member::join(&server, "a").await, Member::join(&server, "b").await);
    let share = b.segments.clone();
    drop(b);
    let away = [("a".into(), true), ("b".into(), false)];
    eventually("b is away", async || members(&server).await == away).await;
    server.restart().await;
    drop(a);
    assert_eq!(Member::join(&server, "b").await.segments, share);
    assert_eq!(members(&server).await.len(), 2);
}

#[tokio::test]
async fn a_lost_members_share_moves_when_its_grace_period_ends() {
    let server = Server::with(|config| {
        listen(config);
        config.grace_period = QUIET;
    })
    .await;
    server.admin().create_topic("orders", 2, TopicSettings::new()).await.unwrap();
    let (a, mut b) = (Member::join(&server, "a").await, Member::join(&server, "b").await);
    drop(a);
    b.until_assigned(&[0, 1]).await;
}
