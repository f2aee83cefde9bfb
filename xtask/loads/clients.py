"""The confluent-kafka loads of `cargo xtask bench`.

Usage: clients.py ADDRESS TOPIC LOAD [ARGUMENT]...

Before each turn it prints `ready` and reads the turn's length in seconds. After the turn it prints
`name=number` pairs, and waits for a line before it tidies up, so that tidying is never measured.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import count, cycle, islice
from random import Random
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

TIMEOUT_S = 60
PARTITIONS = 16
RECORD_BYTES = 1000
SMALL_RECORD_BYTES = 100
EVENT_BYTES = 200
BACKLOG_RECORDS = 256_000
NEWCOMERS = 200
CALM_S = 15
NO_MORE_TURNS = 3

Result = dict[str, float]
Turn = Callable[[float], Result]


class Cluster:
    def __init__(self, address: str, stem: str) -> None:
        # Level 3 logs errors only. Retries while a broker starts up are routine.
        self.connection: dict[str, Any] = {"bootstrap.servers": address, "log_level": 3}
        self.admin = AdminClient(self.connection)
        self.names = (f"{stem}-{number}" for number in count())

    @contextmanager
    def topic(self, partitions: int) -> Iterator[str]:
        name = next(self.names)
        self.admin.create_topics([NewTopic(name, partitions)])[name].result(TIMEOUT_S)
        yield name
        self.admin.delete_topics([name])[name].result(TIMEOUT_S)

    def consumer(self, group: str) -> Any:
        # The default pauses for a second whenever the client's own queue is full.
        settings = {"group.id": group, "enable.auto.commit": False, "fetch.queue.backoff.ms": 1}
        return Consumer(self.connection | settings)


class Writer:
    """An idempotent `acks=all` producer that has already written to each partition of its topic."""

    def __init__(self, cluster: Cluster, topic: str, partitions: int, size: int, **tuning: int | str) -> None:
        self.failures: list[Any] = []
        self.producer = Producer(
            cluster.connection
            | {"enable.idempotence": True, "acks": "all", "delivery.report.only.error": True}
            | {"on_delivery": lambda error, _: self.failures.append(error)}
            | {key.replace("_", "."): value for key, value in tuning.items()}
        )
        self.topic = topic
        self.partitions = cycle(range(partitions))
        self.size = size
        self.values = cycle([Random(size).randbytes(size)])
        self.send(partitions)
        self.flush()

    def send(self, records: int) -> None:
        for partition in islice(self.partitions, records):
            value = next(self.values)
            while True:
                try:
                    self.producer.produce(self.topic, value, partition=partition)
                    break
                except BufferError:
                    self.producer.poll(0.001)

    def flush(self) -> None:
        if self.producer.flush(TIMEOUT_S):
            raise TimeoutError("the broker left records unacknowledged")
        if self.failures:
            raise KafkaException(self.failures[0])


def batch_writer(cluster: Cluster, topic: str, batch_bytes: int) -> Writer:
    # Batches leave when they are full, so both brokers get the same requests however fast they answer.
    tuning = {"batch_size": batch_bytes, "linger_ms": 1000, "queue_buffering_max_messages": 50_000}
    return Writer(cluster, topic, PARTITIONS, RECORD_BYTES, **tuning)


def repeat(step: Callable[[], object], seconds: float) -> list[float]:
    """Returns how long each step took."""
    waits = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline:
        step()
        waits.append(time.perf_counter() - start)
    return waits


def stream(writer: Writer, seconds: float) -> Result:
    records = 1000 * len(repeat(lambda: writer.send(1000), seconds))
    writer.flush()
    return {"operations": records, "bytes": records * writer.size}


def one_at_a_time(step: Callable[[], object], seconds: float) -> Result:
    return summary(repeat(step, seconds))


def summary(waits: list[float]) -> Result:
    waits.sort()
    return {
        "operations": len(waits),
        "median_seconds": waits[len(waits) // 2],
        "p99_seconds": waits[len(waits) * 99 // 100],
    }


def take_turn(turn: Turn) -> bool:
    """Returns false once the benchmark wants no more turns."""
    print("ready", flush=True)
    if not (line := sys.stdin.readline()):
        return False
    print(*(f"{name}={number}" for name, number in turn(float(line)).items()), flush=True)
    return bool(sys.stdin.readline())


def produce(cluster: Cluster, partitions: int, prepare: Callable[[str], Turn]) -> None:
    """Each turn gets a new topic, so that the logs never outgrow the page cache."""
    wanted = True
    while wanted:
        with cluster.topic(partitions) as topic:
            wanted = take_turn(prepare(topic))


def batches(cluster: Cluster, batch_bytes: str) -> None:
    def prepare(topic: str) -> Turn:
        writer = batch_writer(cluster, topic, int(batch_bytes))
        return lambda seconds: stream(writer, seconds)

    produce(cluster, PARTITIONS, prepare)


def event(random: Random) -> bytes:
    fields = {
        "id": random.randbytes(16).hex(),
        "at": 1_700_000_000_000 + random.randrange(10**9),
        "customer": f"customer-{random.randrange(10**5)}",
        "kind": random.choice(["viewed", "added", "ordered", "returned"]),
        "item": f"item-{random.randrange(10**4)}",
        "price": random.randrange(10**4) / 100,
        "channel": random.choice(["web", "app", "shop"]),
    }
    return json.dumps(fields).ljust(EVENT_BYTES).encode()


def events(cluster: Cluster) -> None:
    random = Random(EVENT_BYTES)
    values = [event(random) for _ in range(10_007)]

    def prepare(topic: str) -> Turn:
        writer = Writer(cluster, topic, PARTITIONS, EVENT_BYTES, compression_type="lz4", linger_ms=1000)
        writer.values = cycle(values)
        return lambda seconds: stream(writer, seconds)

    produce(cluster, PARTITIONS, prepare)


def receipts(cluster: Cluster) -> None:
    with cluster.topic(1) as topic, closing(cluster.consumer(topic)) as consumer:
        writer = Writer(cluster, topic, 1, SMALL_RECORD_BYTES, linger_ms=0)
        consumer.assign([TopicPartition(topic, 0, 0)])

        def receive() -> None:
            if (record := consumer.poll(TIMEOUT_S)) is None:
                raise TimeoutError("a record never came")
            if record.error():
                raise KafkaException(record.error())

        def turn(seconds: float) -> Result:
            waits = []
            deadline = time.perf_counter() + seconds
            while (start := time.perf_counter()) < deadline:
                writer.send(1)
                receive()
                waits.append(time.perf_counter() - start)
                writer.flush()
            return summary(waits)

        receive()
        while take_turn(turn):
            pass


def single_records(cluster: Cluster, pace: str) -> None:
    def prepare(topic: str) -> Turn:
        tuning = {"batch_num_messages": 1, "linger_ms": 0, "queue_buffering_max_messages": 1000}
        writer = Writer(cluster, topic, 1, SMALL_RECORD_BYTES, **tuning)

        def send_and_wait() -> None:
            writer.send(1)
            writer.flush()

        if pace == "pipelined":
            return lambda seconds: stream(writer, seconds)
        return lambda seconds: one_at_a_time(send_and_wait, seconds)

    produce(cluster, 1, prepare)


def commits(cluster: Cluster) -> None:
    with cluster.topic(1) as topic, closing(cluster.consumer(topic)) as consumer:
        Writer(cluster, topic, 1, SMALL_RECORD_BYTES)
        consumer.subscribe([topic])
        deadline = time.monotonic() + TIMEOUT_S
        while not consumer.assignment():
            if time.monotonic() > deadline:
                raise TimeoutError("the consumer was assigned no partition")
            consumer.poll(0.05)
        offsets = count(1)

        def commit() -> None:
            (result,) = consumer.commit(offsets=[TopicPartition(topic, 0, next(offsets))], asynchronous=False)
            if result.error:
                raise KafkaException(result.error)

        while take_turn(lambda seconds: one_at_a_time(commit, seconds)):
            pass


def fetches(cluster: Cluster, batch_bytes: str) -> None:
    with cluster.topic(PARTITIONS) as topic:
        writer = batch_writer(cluster, topic, int(batch_bytes))
        writer.send(BACKLOG_RECORDS - PARTITIONS)
        writer.flush()

        def read_backlog() -> None:
            # A consumer that is used again would first wait out its last, empty fetch.
            with closing(cluster.consumer(topic)) as consumer:
                consumer.assign([TopicPartition(topic, partition, 0) for partition in range(PARTITIONS)])
                left = BACKLOG_RECORDS
                while left:
                    if not (records := consumer.consume(min(left, 1000), TIMEOUT_S)):
                        raise TimeoutError(f"the last {left} records never came")
                    if error := next(filter(None, (record.error() for record in records)), None):
                        raise KafkaException(error)
                    left -= len(records)

        def turn(seconds: float) -> Result:
            return {"bytes": len(repeat(read_backlog, seconds)) * BACKLOG_RECORDS * RECORD_BYTES}

        while take_turn(turn):
            pass


class Crowd:
    """Members of one KIP-848 group, and the partitions that each has been given."""

    def __init__(self, cluster: Cluster, topic: str, size: int) -> None:
        settings = {
            "group.id": next(cluster.names),
            "group.protocol": "consumer",
            "enable.auto.commit": False,
        }
        self.topic = topic
        self.consumers = [Consumer(cluster.connection | settings) for _ in range(size)]
        self.owned: list[set[int]] = []
        # Connecting and finding the coordinator are not measured. Kafka's first takes a moment to load.
        deadline = time.monotonic() + TIMEOUT_S
        for consumer in self.consumers:
            while not self.reaches_coordinator(consumer):
                if time.monotonic() > deadline:
                    raise TimeoutError("the group has no coordinator")
                time.sleep(0.1)

    def reaches_coordinator(self, consumer: Any) -> bool:
        try:
            consumer.committed([TopicPartition(self.topic, 0)], TIMEOUT_S)
        except KafkaException:
            return False
        return True

    def subscribe(self, consumer: Any) -> set[int]:
        owned: set[int] = set()
        consumer.subscribe(
            [self.topic],
            on_assign=lambda _, given: owned.update(it.partition for it in given),
            on_revoke=lambda _, taken: owned.difference_update(it.partition for it in taken),
        )
        return owned

    def admit(self, newcomers: int, partitions: int) -> float:
        """Gives the time until every member has an equal share, and no partition has two owners."""
        start = time.monotonic()
        for consumer in self.consumers[len(self.owned) :][:newcomers]:
            self.owned.append(self.subscribe(consumer))
        share = partitions // len(self.owned)
        while any(len(owned) != share for owned in self.owned) or len(set().union(*self.owned)) < partitions:
            if time.monotonic() > start + TIMEOUT_S:
                raise TimeoutError("the group did not settle")
            for consumer in self.consumers[: len(self.owned)]:
                if (event := consumer.poll(0)) is not None:
                    raise KafkaException(event.error())
            time.sleep(0.01)
        return time.monotonic() - start


def joins(cluster: Cluster, founders: str) -> None:
    """Each turn has a process of its own, since confluent-kafka can deadlock when many consumers close."""
    with cluster.topic(2 * (int(founders) + NEWCOMERS)) as topic:
        Writer(cluster, topic, 1, SMALL_RECORD_BYTES)
        for stem in cluster.names:
            command = [sys.executable, "-B", __file__, sys.argv[1], stem, "join-once", topic, founders]
            if (status := subprocess.run(command, check=False).returncode) == NO_MORE_TURNS:
                return
            if status:
                raise ChildProcessError(f"a turn ended with {status}")


def join_once(cluster: Cluster, topic: str, founders: str) -> None:
    size = int(founders) + NEWCOMERS
    crowd = Crowd(cluster, topic, size)
    if size > NEWCOMERS:
        crowd.admit(size - NEWCOMERS, 2 * size)
    os._exit(0 if take_turn(partial(settling, crowd, size)) else NO_MORE_TURNS)


def settling(crowd: Crowd, size: int, _seconds: float) -> Result:
    if crowd.owned:
        # The founders' heartbeats are back at their full interval by then, and at no particular point of it.
        time.sleep(CALM_S + Random().uniform(0, 5))
    return {"settle_seconds": crowd.admit(NEWCOMERS, 2 * size)}


LOADS: dict[str, Callable[..., None]] = {
    "batches": batches,
    "events": events,
    "receipts": receipts,
    "single-records": single_records,
    "commits": commits,
    "fetches": fetches,
    "joins": joins,
    "join-once": join_once,
}

if __name__ == "__main__":
    address, stem, load, *arguments = sys.argv[1:]
    LOADS[load](Cluster(address, stem), *arguments)
