import random
import threading

import pulsar
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from pulsar import ProducerAccessMode as Access

from support import (
    PATIENCE_MS,
    QUIET_MS,
    TYPES,
    assert_silent,
    batching,
    eventually,
    numbers,
    place,
    places,
    receive,
    receive_among,
    send_all,
    subscribe,
)
from wire import SEND_ERROR, SEND_RECEIPT, WireProducer, protobuf

DEDUPLICATED = "--property pulsar.deduplication=true"


def test_a_message_keeps_its_parts_and_its_receipts_id(client):
    consumer = subscribe(client, "orders")
    parts = {"partition_key": "ada", "ordering_key": "till", "event_timestamp": 1234}
    for producer in [
        client.create_producer("orders", producer_name="plain"),
        client.create_producer("orders", producer_name="batching", batching_enabled=True),
    ]:
        sent = producer.send(b"paid", properties={"a": "é"}, **parts)
        [message] = receive(consumer, 1)
        assert (message.data(), message.properties()) == (b"paid", {"a": "é"})
        assert (message.partition_key(), message.ordering_key()) == ("ada", "till")
        assert message.event_timestamp() == 1234
        assert message.producer_name() == producer.producer_name()
        assert place(message.message_id()) == place(sent)


@pytest.mark.parametrize("name", ["NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY"])
def test_compressed_batches_and_messages_are_readable_by_every_protocol(server, client, name):
    options = {"compression_type": getattr(pulsar.CompressionType, name)}
    sent = send_all(batching(client, "orders", **options), range(2500), keys=7)
    sent += send_all(client.create_producer("orders", **options), [2500])
    received = receive(subscribe(client, "orders"), 2501)
    assert numbers(received) == list(range(2501))
    assert places(received) == sent
    assert [int(line["value"]) for line in server.read("orders")] == list(range(2501))


@pytest.mark.parametrize("kind", TYPES)
def test_the_chunks_of_a_message_reach_one_consumer(start, kind):
    server = start("--max-message-size 64KiB")
    client = server.client()
    consumers = [subscribe(client, "big", kind) for _ in range(1 if kind == "Exclusive" else 3)]
    values = [random.Random(seed).randbytes(300_000) for seed in range(6)]
    options = {"chunking_enabled": True, "compression_type": pulsar.CompressionType.LZ4}
    producers = [client.create_producer("big", **options) for _ in range(2)]
    for index, value in enumerate(values):
        producers[index % 2].send_async(value, None)
    received = receive_among(consumers, len(values))
    assert sorted(message.data() for _, message in received) == sorted(values)
    eventually(lambda: server.backlog("big", "group") == 0)


def test_encrypted_entries_pass_through(server, client, tmp_path):
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    pem, public, private = serialization.Encoding.PEM, tmp_path / "public", tmp_path / "private"
    public_format = serialization.PublicFormat.SubjectPublicKeyInfo
    public.write_bytes(key.public_key().public_bytes(pem, public_format))
    private_format = serialization.PrivateFormat.TraditionalOpenSSL
    private.write_bytes(key.private_bytes(pem, private_format, serialization.NoEncryption()))
    keys = {"crypto_key_reader": pulsar.CryptoKeyReader(str(public), str(private))}
    options = {"encryption_key": "k", "compression_type": pulsar.CompressionType.ZSTD, **keys}

    sent = send_all(client.create_producer("secret", **options), [0])
    sent += send_all(batching(client, "secret", **options), range(1, 5))
    consumer = subscribe(client, "secret", **keys)
    received = receive(consumer, 5)
    assert (numbers(received), places(received)) == (list(range(5)), sent)
    assert ["value_base64" in line for line in server.read("secret")] == [True, True]
    for message in received:
        consumer.acknowledge(message)
    eventually(lambda: server.backlog("secret", "group") == 0)


def test_a_name_or_an_exclusive_producer_keeps_others_out(client):
    named = client.create_producer("orders", producer_name="till")
    with pytest.raises(pulsar.ProducerBusy):
        client.create_producer("orders", producer_name="till")
    with pytest.raises(pulsar.ProducerFenced):
        client.create_producer("orders", access_mode=Access.Exclusive)
    named.close()

    first = client.create_producer("orders", access_mode=Access.Exclusive)
    with pytest.raises(pulsar.ProducerBusy):
        client.create_producer("orders")
    waiting = threading.Thread(
        target=lambda: client.create_producer("orders", access_mode=Access.WaitForExclusive).send(
            b"2"
        )
    )
    waiting.start()
    waiting.join(QUIET_MS / 1000)
    first.send(b"1")
    first.close()
    waiting.join()
    assert numbers(receive(subscribe(client, "orders"), 2)) == [1, 2]


def test_a_fenced_producer_stays_fenced_after_a_crash(server):
    old = server.client(mapped=True).create_producer("orders", access_mode=Access.Exclusive)
    old.send(b"1")
    server.mapping.target = None
    server.mapping.cut()
    new = server.client().create_producer("orders", access_mode=Access.ExclusiveWithFencing)
    new.send(b"2")
    new.close()
    server.crash()
    with pytest.raises((pulsar.ProducerFenced, pulsar.AlreadyClosed)):
        old.send(b"3")
    assert [line["value"] for line in server.read("orders")] == ["1", "2"]


def test_fencing_takes_over_from_a_connected_producer(client):
    old = client.create_producer("orders", access_mode=Access.Exclusive)
    new = client.create_producer("orders", access_mode=Access.ExclusiveWithFencing)
    with pytest.raises((pulsar.ProducerFenced, pulsar.AlreadyClosed)):
        old.send(b"1")
    new.send(b"2")
    assert numbers(receive(subscribe(client, "orders"), 1)) == [2]


@pytest.mark.parametrize("setting", ["orders", "__policies", None])
def test_a_repeated_sequence_id_is_dropped_only_where_that_is_asked_for(server, setting):
    if setting:
        server.run(f"topic create {setting} {DEDUPLICATED}")
    producer = server.client().create_producer("orders", producer_name="till")
    for number in [0, 1, 2, 1]:
        producer.send(b"%d" % number, sequence_id=number)
    server.close_clients()
    server.crash()
    producer = server.client().create_producer("orders", producer_name="till")
    assert producer.last_sequence_id() == (2 if setting else -1)
    for number in [2, 3]:
        producer.send(b"%d" % number, sequence_id=number)
    stored = [int(line["value"]) for line in server.read("orders")]
    assert stored == ([0, 1, 2, 3] if setting else [0, 1, 2, 1, 2, 3])


def test_a_resend_after_lost_receipts_a_split_and_a_crash_stores_no_second_copy(server):
    server.run(f"topic create orders --segments 2 {DEDUPLICATED}")
    producer = batching(server.client(mapped=True), "orders", batching_max_messages=50)
    server.mapping.drops_answers = True
    for number in range(500):
        producer.send_async(b"%d" % number, None, partition_key=f"key-{number}")
    eventually(lambda: len(server.read("orders")) == 500)
    server.run("topic split orders 0")
    server.kill()
    server.mapping.cut()
    server.boot()
    send_all(producer, range(500, 600), keys=100)
    assert sorted(int(line["value"]) for line in server.read("orders")) == list(range(600))


@pytest.mark.parametrize("name", [None, "till"])
@pytest.mark.parametrize("batches", [False, True])
def test_a_reconnect_before_the_first_receipt_loses_nothing(server, name, batches):
    server.run(f"topic create orders {DEDUPLICATED}")
    client = server.client(mapped=True)
    producer = client.create_producer("orders", producer_name=name, batching_enabled=batches)
    server.kill()
    for number in range(5):
        producer.send_async(b"%d" % number, None)
    server.boot()
    producer.flush()
    send_all(producer, range(5, 15))
    assert [int(line["value"]) for line in server.read("orders")] == list(range(15))


def test_key_based_batches_are_stored_once_through_a_crash(server):
    server.run(f"topic create orders --segments 2 {DEDUPLICATED}")
    options = {"batching_type": pulsar.BatchingType.KeyBased, "batching_max_messages": 20}
    producer = batching(server.client(mapped=True), "orders", **options)
    send_all(producer, range(20), keys=4)
    assert len(server.read("orders")) == 20
    server.mapping.drops_answers = True
    for number in range(20, 60):
        producer.send_async(b"%d" % number, None, partition_key=f"key-{number % 7}")
    eventually(lambda: len(server.read("orders")) == 60)
    server.kill()
    server.mapping.cut()
    server.boot()
    send_all(producer, range(60, 80), keys=4)
    assert sorted(int(line["value"]) for line in server.read("orders")) == list(range(80))


@pytest.mark.parametrize("entry_id", [min, max])
@pytest.mark.parametrize("kept", [1, 2, 3])
def test_key_based_batches_may_rise_by_their_first_or_last_id(server, entry_id, kept):
    server.run(f"topic create orders {DEDUPLICATED}")
    batches = sorted([[0, 3, 7], [1, 2], [4, 6], [5]], key=entry_id)
    for count in [kept, len(batches)]:
        server.crash()
        producer = WireProducer(server, "orders")
        for ids in batches[:count]:
            producer.send_batch(entry_id(ids), b"key-%d" % ids[0], ids)
    assert sorted(int(line["value"]) for line in server.read("orders")) == list(range(8))


@pytest.mark.parametrize(("field", "cause"), [(4, b"headers"), (13, b"encryption keys")])
def test_too_long_a_list_is_refused_before_it_is_decoded(server, field, cause):
    producer = WireProducer(server, "orders")
    # Decoding would end the connection over this name, which is not text.
    undecodable = protobuf({5: b"\xff"})
    kind, answer = producer.send(0, protobuf({field: b""}) * 400_000 + undecodable, b"1")
    assert kind == SEND_ERROR
    assert b"limit of 1024 " + cause in answer
    most = protobuf({4: protobuf({1: b"a", 2: b"b"})}) * 1024
    assert producer.send(1, most, b"2")[0] == SEND_RECEIPT


def test_a_full_backlog_is_reported_and_publishing_resumes(server, client):
    server.run("topic create orders --set backlog.max.bytes=10000")
    consumer = subscribe(client, "orders")
    producer = client.create_producer("orders", send_timeout_millis=PATIENCE_MS)
    with pytest.raises(pulsar.ProducerBlockedQuotaExceededException):
        for _ in range(100):
            producer.send(bytes(2000))
    stored = len(server.read("orders"))
    consumer.acknowledge_cumulative(receive(consumer, stored)[-1])
    assert_silent(consumer)

    def sends():
        try:
            return producer.send(b"1")
        except pulsar.ProducerBlockedQuotaExceededException:
            return None

    eventually(lambda: sends() is not None)
    assert numbers(receive(consumer, 1)) == [1]
