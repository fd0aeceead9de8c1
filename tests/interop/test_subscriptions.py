import datetime
import time

import pulsar
import pytest

from support import (
    TYPES,
    assert_silent,
    batching,
    eventually,
    numbers,
    places,
    receive,
    receive_among,
    send_all,
    subscribe,
)


def test_a_new_subscription_starts_at_the_latest_unless_told(client):
    producer = client.create_producer("orders")
    send_all(producer, [0])
    consumer = client.subscribe("orders", "group")
    send_all(producer, [1])
    assert numbers(receive(consumer, 1)) == [1]


def test_exclusive_refuses_a_second_consumer_until_the_first_is_gone(client):
    first = subscribe(client, "orders")
    for kind in TYPES:
        with pytest.raises(pulsar.ConsumerBusy):
            subscribe(client, "orders", kind)
    first.close()
    subscribe(client, "orders")


def test_failover_hands_what_is_unacknowledged_to_the_next(server, client):
    active, standby = [subscribe(client, "orders", "Failover") for _ in range(2)]
    send_all(client.create_producer("orders"), range(10), keys=10)
    active.acknowledge_cumulative(receive(active, 10)[3])
    assert_silent(standby)
    active.close()
    assert numbers(receive(standby, 6)) == list(range(4, 10))


def test_shared_spreads_messages_and_delivers_each_once(server, client):
    consumers = [subscribe(client, "orders", "Shared", receiver_queue_size=5) for _ in range(3)]
    send_all(batching(client, "orders"), range(300))
    received = receive_among(consumers, 300)
    assert sorted(numbers(message for _, message in received)) == list(range(300))
    assert {index for index, _ in received} == {0, 1, 2}
    eventually(lambda: server.backlog("orders", "group") == 0)


def test_key_shared_keeps_each_key_at_one_consumer_though_batches_mix_keys(client):
    consumers = [subscribe(client, "orders", "KeyShared") for _ in range(3)]
    send_all(batching(client, "orders"), range(3000), keys=50)
    received = receive_among(consumers, 3000)
    assert {index for index, _ in received} == {0, 1, 2}
    for key in range(50):
        own = [(index, m) for index, m in received if m.partition_key() == f"key-{key}"]
        assert len({index for index, _ in own}) == 1
        assert numbers(message for _, message in own) == list(range(key, 3000, 50))


def test_sticky_ranges_are_refused(client):
    sticky = pulsar.ConsumerKeySharedPolicy(pulsar.KeySharedMode.Sticky, False, [(0, 100)])
    with pytest.raises(pulsar.NotAllowedError):
        subscribe(client, "orders", "KeyShared", key_shared_policy=sticky)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("is_batched", [False, True])
def test_individual_acks_survive_a_crash(server, kind, is_batched):
    client = server.client()
    producer = batching(client, "orders") if is_batched else client.create_producer("orders")
    send_all(producer, range(100), keys=100)
    consumer = subscribe(client, "orders", kind, batch_index_ack_enabled=True)
    for message in receive(consumer, 100):
        if int(message.data()) % 7 != 3:
            consumer.acknowledge(message)
    server.close_clients()
    server.crash()

    left = list(range(3, 100, 7))
    assert server.backlog("orders", "group") == len(left)
    consumer = subscribe(server.client(), "orders", kind)
    assert sorted(numbers(m for _, m in receive_among([consumer], len(left)))) == left
    assert_silent(consumer)
    eventually(lambda: server.backlog("orders", "group") == 0)


@pytest.mark.parametrize(("by_index", "resumes_at"), [(True, 14), (False, 10)])
def test_a_cumulative_ack_inside_a_batch_covers_nothing_after_it(client, by_index, resumes_at):
    send_all(batching(client, "orders", batching_max_messages=10), range(30))
    consumer = subscribe(client, "orders", batch_index_ack_enabled=by_index)
    consumer.acknowledge_cumulative(receive(consumer, 30)[13])
    consumer.close()
    consumer = subscribe(client, "orders")
    assert numbers(receive(consumer, 30 - resumes_at)) == list(range(resumes_at, 30))


@pytest.mark.parametrize("kind", TYPES)
def test_a_nack_brings_back_only_what_is_unacknowledged(client, kind):
    send_all(client.create_producer("orders"), range(5), keys=5)
    consumer = subscribe(client, "orders", kind, negative_ack_redelivery_delay_ms=300)
    received = receive(consumer, 5)
    for message in received[:2] + received[3:]:
        consumer.acknowledge(message)
    time.sleep(0.3)  # The client holds acks back for a tenth of a second.
    consumer.negative_acknowledge(received[2])
    assert places(receive(consumer, 1)) == places(received[2:3])
    assert_silent(consumer)


@pytest.mark.parametrize("kind", ["Shared", "KeyShared"])
def test_redeliveries_are_counted_up_to_the_clients_dead_letter_topic(server, client, kind):
    policy = pulsar.ConsumerDeadLetterPolicy(12, "failed", "audit")
    options = {"dead_letter_policy": policy, "negative_ack_redelivery_delay_ms": 10}
    consumer = subscribe(client, "orders", kind, **options)
    send_all(client.create_producer("orders"), [7])
    for count in range(13):
        [message] = receive(consumer, 1)
        assert message.redelivery_count() == count
        consumer.negative_acknowledge(message)
    eventually(lambda: server.backlog("orders", "group") == 0)
    assert numbers(receive(subscribe(client, "failed", "Shared", "audit"), 1)) == [7]


def test_a_delayed_message_waits_on_shared_and_holds_up_nothing(client):
    consumer = subscribe(client, "orders", "Shared")
    producer = client.create_producer("orders")
    producer.send(b"0", deliver_after=datetime.timedelta(hours=1))
    due_ms = int(time.time() * 1000) + 700
    producer.send(b"1", deliver_at=due_ms)
    assert numbers(receive(consumer, 1)) == [1]
    assert time.time() * 1000 >= due_ms
    assert_silent(consumer)


@pytest.mark.parametrize("kind", TYPES)
def test_a_consumer_carries_on_through_a_crash(server, kind):
    client = server.client(mapped=True)
    consumer, producer = subscribe(client, "orders", kind), client.create_producer("orders")
    before = send_all(producer, range(5))
    receive_among([consumer], 5)
    eventually(lambda: server.backlog("orders", "group") == 0)
    # Each waits for a commit: first the one in flight, then that of the acks behind it.
    for _ in range(2):
        server.run("subscription resume orders group")
    server.crash()
    after = send_all(producer, range(5, 10))
    assert numbers(receive(consumer, 5)) == list(range(5, 10))
    assert max(before) < min(after)


def test_an_idle_subscription_changes_type_and_keeps_its_acks(server):
    send_all(server.client().create_producer("orders"), range(8))
    left = list(range(8))
    for kind in ["Exclusive", "Shared", "KeyShared", "Failover", "Shared"]:
        client = server.client()
        consumer = subscribe(client, "orders", kind)
        received = receive(consumer, len(left))
        assert numbers(received) == left
        if kind == "Shared":
            with pytest.raises(pulsar.ConsumerBusy):
                subscribe(client, "orders", "KeyShared")
        consumer.acknowledge(received[2])
        left.pop(2)
        consumer.close()
        server.close_clients()
        server.crash()
        assert server.backlog("orders", "group") == len(left)


@pytest.mark.parametrize("kind", ["Exclusive", "Shared"])
@pytest.mark.parametrize(("retains", "resumes_at"), [("true", 1), ("false", 0)])
def test_unsubscribe_keeps_progress_only_if_the_topic_says(
    server, client, kind, retains, resumes_at
):
    server.run(f"topic create orders --set retain.progress.after.unsubscribe={retains}")
    send_all(client.create_producer("orders"), range(3))
    consumer = subscribe(client, "orders", kind)
    consumer.acknowledge(receive(consumer, 1)[0])
    eventually(lambda: server.backlog("orders", "group") == 2)
    consumer.unsubscribe()
    assert numbers(receive(subscribe(client, "orders", kind), 1)) == [resumes_at]


def test_unsubscribe_is_refused_while_others_are_connected(client):
    first, second = [subscribe(client, "orders", "Shared") for _ in range(2)]
    with pytest.raises(pulsar.ConsumerBusy):
        first.unsubscribe()
    second.close()
    first.unsubscribe()


@pytest.mark.parametrize("kind", TYPES)
def test_a_seek_moves_the_subscription_to_an_id_or_a_time(client, kind):
    producer = client.create_producer("orders")
    for number in range(6):
        producer.send(b"%d" % number)
        time.sleep(0.002)
    consumer = subscribe(client, "orders", kind, start_message_id_inclusive=True)
    received = [message for _, message in receive_among([consumer], 6)]
    for target, first in [
        (received[4].message_id(), 4),
        (pulsar.MessageId.earliest, 0),
        (received[2].publish_timestamp(), 2),
    ]:
        consumer.seek(target)
        assert numbers(receive(consumer, 6 - first)) == list(range(first, 6))


def test_a_standby_consumer_can_seek(client):
    send_all(client.create_producer("orders"), range(3))
    consumers = [subscribe(client, "orders", "Failover") for _ in range(2)]
    receive_among(consumers, 3)
    consumers[1].seek(pulsar.MessageId.earliest)
    assert numbers(message for _, message in receive_among(consumers, 3)) == [0, 1, 2]


def test_a_seek_by_an_operator_reaches_a_connected_consumer(server, client):
    send_all(client.create_producer("orders"), range(3))
    consumer = subscribe(client, "orders")
    receive_among([consumer], 3)
    eventually(lambda: server.backlog("orders", "group") == 0)
    server.run("subscription seek orders group --to earliest")
    assert numbers(receive(consumer, 3)) == [0, 1, 2]


@pytest.mark.parametrize("is_outstanding", [True, False])
def test_a_cumulative_ack_of_a_message_that_came_alone_spares_the_rest_of_its_batch(
    server, client, is_outstanding
):
    shared = subscribe(client, "orders", "Shared", name="other")
    send_all(batching(client, "orders", batching_max_messages=10), range(30))
    alone = receive(shared, 30)[13].message_id()
    consumer = subscribe(client, "orders", receiver_queue_size=1000 if is_outstanding else 1)
    receive(consumer, 30 if is_outstanding else 1)
    consumer.acknowledge_cumulative(alone)
    eventually(lambda: server.backlog("orders", "group") < 30)
    consumer.close()
    # A batch that has not been sent is acknowledged whole or not at all.
    assert server.backlog("orders", "group") == (16 if is_outstanding else 20)
