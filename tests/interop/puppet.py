"""Pulsar producers and consumers that do as tests/faults/puppet.rs tells them.

Orders arrive on stdin and reports leave on stdout, as lines of JSON.
"""

import itertools
import json
import logging
import os
import sys
import threading
from functools import partial

import pulsar

TYPES = {
    "failover": pulsar.ConsumerType.Failover,
    "shared": pulsar.ConsumerType.Shared,
    "key-shared": pulsar.ConsumerType.KeyShared,
}

output = threading.Lock()
tickets = itertools.count()
unsettled = {}


def report(**fields):
    with output:
        print(json.dumps(fields), flush=True)


def sent(number, result, _message_id):
    report(sent=number, is_confirmed=result == pulsar.Result.Ok)


def received(index, consumer, message):
    ticket = next(tickets)
    unsettled[ticket] = (consumer, message)
    report(received=ticket, consumer=index, value=message.data().decode())


def main(url, groups, token=None, ca_file=None):
    logger = logging.getLogger("pulsar")
    logger.setLevel(logging.CRITICAL)
    client = pulsar.Client(
        url,
        logger=logger,
        authentication=token and pulsar.AuthenticationToken(token),
        tls_trust_certs_file_path=ca_file,
    )
    producers = {
        topic: client.create_producer(
            f"persistent://{topic}",
            producer_name="puppet",
            send_timeout_millis=0,
            batching_enabled=True,
        )
        for topic in {topic for topic, _ in groups}
    }
    # Deliveries are reported only after the line that says that all is open.
    with output:
        consumers = [
            client.subscribe(
                f"persistent://{topic}",
                name,
                TYPES[name],
                message_listener=partial(received, index),
                negative_ack_redelivery_delay_ms=100,
            )
            for index, (topic, name) in enumerate(groups)
        ]
        print(flush=True)

    for order in map(json.loads, sys.stdin):
        if "send" in order:
            value, on_answer = order["value"].encode(), partial(sent, order["send"])
            producers[order["topic"]].send_async(value, on_answer, partition_key=order["key"])
        elif "settle" in order:
            consumer, message = unsettled.pop(order["settle"])
            settle = consumer.acknowledge if order["acks"] else consumer.negative_acknowledge
            settle(message)
        else:
            break
    for consumer in consumers:
        consumer.close()
    client.close()
    # The client's threads can abort an interpreter that is shutting down.
    os._exit(0)


main(sys.argv[1], json.loads(sys.argv[2]), *sys.argv[3:])
