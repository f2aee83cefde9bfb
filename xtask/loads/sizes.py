"""Gives a broker many of something, for `cargo xtask bench`.

Usage: sizes.py ADDRESS TOPIC

It prints `ready`, and then answers each line `WHAT COUNT` with the time that it took.
"""

import resource
import socket
import struct
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from clients import PARTITIONS, RECORD_BYTES, SMALL_RECORD_BYTES, Cluster, Writer, batch_writer
from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, Producer, TopicPartition
from confluent_kafka.cimpl import NewTopic

PATIENCE_S = 900
PARTITIONS_PER_TOPIC = 1000
PRODUCERS_AT_ONCE = 10
GROUPS_AT_ONCE = 100
# A Metadata request, version 1, for no topic.
METADATA = struct.pack(">ihhihi", 14, 3, 1, 1, -1, 0)

ADDRESS, STEM = sys.argv[1:]
HELD: list[socket.socket] = []


def topics(partitions: int) -> list[str]:
    return [f"{STEM}-{number}" for number in range(partitions // PARTITIONS_PER_TOPIC)]


def create(cluster: Cluster, name: str, partitions: int) -> None:
    cluster.admin.create_topics([NewTopic(name, partitions)], request_timeout=300)[name].result(PATIENCE_S)


def partitions(cluster: Cluster, count: int) -> None:
    for name in topics(count):
        create(cluster, name, PARTITIONS_PER_TOPIC)
    write(cluster, count)


def write(cluster: Cluster, count: int) -> None:
    # With one producer for all topics, the client's own time would grow as the square of the partitions.
    with ThreadPoolExecutor(PRODUCERS_AT_ONCE) as pool:
        list(pool.map(lambda name: write_to(cluster, name), topics(count)))


def write_to(cluster: Cluster, name: str) -> None:
    """One record to each partition, from a new producer, once every partition has a leader."""
    failures: list[object] = []
    settings = {"enable.idempotence": True, "delivery.report.only.error": True, "message.timeout.ms": 0}
    producer = Producer(cluster.connection | settings | {"on_delivery": lambda it, _: failures.append(it)})
    deadline = time.monotonic() + PATIENCE_S
    while True:
        known = producer.list_topics(name, PATIENCE_S).topics[name].partitions.values()
        if sum(partition.leader >= 0 for partition in known) == PARTITIONS_PER_TOPIC:
            break
        if time.monotonic() > deadline:
            raise TimeoutError(f"{name} has partitions without a leader")
        time.sleep(0.01)
    for partition in range(PARTITIONS_PER_TOPIC):
        producer.produce(name, bytes(SMALL_RECORD_BYTES), partition=partition)
    if producer.flush(PATIENCE_S) or failures:
        raise KafkaException(failures[:1] or "the broker left records unacknowledged")


def megabytes(cluster: Cluster, count: int) -> None:
    create(cluster, STEM, PARTITIONS)
    writer = batch_writer(cluster, STEM, 1_000_000)
    writer.send(count * 10**6 // RECORD_BYTES)
    writer.flush()


def groups(cluster: Cluster, count: int) -> None:
    create(cluster, STEM, PARTITIONS)
    Writer(cluster, STEM, PARTITIONS, SMALL_RECORD_BYTES)
    offsets = [TopicPartition(STEM, partition, 0) for partition in range(PARTITIONS)]
    for first in range(0, count, GROUPS_AT_ONCE):
        names = (f"{STEM}-{number}" for number in range(first, first + GROUPS_AT_ONCE))
        commits = [ConsumerGroupTopicPartitions(name, offsets) for name in names]
        for reply in [cluster.admin.alter_consumer_group_offsets([commit]) for commit in commits]:
            for result in reply.values():
                if error := next(filter(None, (it.error for it in result.result().topic_partitions)), None):
                    raise KafkaException(error)


def connections(_: Cluster, count: int) -> None:
    """Each asks once, and stays."""
    host, port = ADDRESS.rsplit(":", 1)
    while len(HELD) < count:
        HELD.append(socket.create_connection((host, int(port)), PATIENCE_S))
        HELD[-1].sendall(METADATA)
        if not HELD[-1].recv(1024):
            raise ConnectionError(f"the broker closed connection {len(HELD)}")


STEPS: dict[str, Callable[[Cluster, int], None]] = {
    step.__name__: step for step in (partitions, write, megabytes, groups, connections)
}

if __name__ == "__main__":
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print("ready", flush=True)
    for line in sys.stdin:
        what, count = line.split()
        start = time.monotonic()
        STEPS[what](Cluster(ADDRESS, STEM), int(count))
        print(f"seconds={time.monotonic() - start}", flush=True)
