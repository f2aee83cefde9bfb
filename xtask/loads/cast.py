"""The consumer groups of `cargo xtask lag`: each plays one story with librdkafka until it is killed.

Arguments: addresses, and the broker's window in seconds.
"""

import os
import sys
import threading
import time
from collections.abc import Callable

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

CONNECTION: dict[str, str | int | float | bool] = {"bootstrap.servers": sys.argv[1]}
WINDOW = float(sys.argv[2])
PARTITIONS = 3
WITH_CONSUMER_PROTOCOL = ["slow", "quiet", "stopped"]
TOPICS: dict[str, dict[str, str]] = {
    "orders": {},
    "quiet": {},
    "burst": {},
    "transfers": {},
    "fleeting": {"retention.ms": "3000", "segment.ms": "1000"},
}


def consumer(group: str, topic: str | None, commit_every: float | None = 0.5) -> Consumer:
    settings = {
        "group.id": group,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": commit_every is not None,
        "auto.commit.interval.ms": int((commit_every or 1) * 1000),
    }
    settings |= (
        {"group.protocol": "consumer"} if group in WITH_CONSUMER_PROTOCOL else {"heartbeat.interval.ms": 300}
    )
    client = Consumer({**CONNECTION, **settings})
    if topic:
        client.subscribe([topic])
    return client


def read(client: Consumer, seconds_each: float = 0, count: int = sys.maxsize) -> None:
    while count > 0:
        message = client.poll(0.1)
        if message is not None and not message.error():
            count -= 1
            time.sleep(seconds_each)


def leave(group: str, topic: str, count: int = 10) -> None:
    client = consumer(group, topic)
    read(client, count=count)
    client.close()


def stuck() -> None:
    client = consumer("stuck", "orders", commit_every=None)
    while True:
        for message in client.consume(100, 0.3):
            if not message.error() and (message.partition() != 1 or (message.offset() or 0) < 7):
                client.commit(message=message)


def by_hand() -> None:
    client = consumer("by-hand", None)
    client.assign([TopicPartition("orders", index, 0) for index in range(PARTITIONS)])
    read(client)


def restless() -> None:
    while True:
        leave("restless", "orders")
        time.sleep(WINDOW / 8)


def behind_a_marker() -> None:
    """Commits the offset after the last record, which a transaction's marker has taken."""
    producer = Producer({**CONNECTION, "transactional.id": "transfers"})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce("transfers", b"a transfer")
    producer.commit_transaction()
    client = consumer("behind-a-marker", "transfers", commit_every=None)
    read(client, count=1)
    client.commit(offsets=[TopicPartition("transfers", 0, 1)])
    read(client)


STORIES: list[Callable[[], None]] = [
    lambda: read(consumer("healthy", "orders")),
    lambda: read(consumer("seldom", "orders", commit_every=WINDOW * 0.8)),
    lambda: read(consumer("quiet", "quiet")),
    lambda: read(consumer("burst", "burst"), seconds_each=0.02),
    lambda: read(consumer("slow", "orders"), seconds_each=0.04),
    lambda: read(consumer("uncommitted", "orders", commit_every=None)),
    lambda: read(consumer("restless", "orders")),
    lambda: leave("stopped", "orders"),
    lambda: leave("overtaken", "fleeting", count=1),
    stuck,
    by_hand,
    restless,
    behind_a_marker,
]


def main() -> None:
    admin = AdminClient(CONNECTION)
    wanted = [NewTopic(name, PARTITIONS if name == "orders" else 1, config=it) for name, it in TOPICS.items()]
    for creation in admin.create_topics(wanted).values():
        creation.result()
    producer = Producer(CONNECTION)
    for topic, count in [("quiet", 5), ("burst", 20_000)]:
        for _ in range(count):
            producer.produce(topic, b"x")
    producer.flush()

    def fail(crash: threading.ExceptHookArgs) -> None:
        print(f"a story has failed: {crash.exc_value!r}", file=sys.stderr, flush=True)
        os._exit(1)

    threading.excepthook = fail
    for story in STORIES:
        threading.Thread(target=story, daemon=True).start()
    while True:
        for index in range(PARTITIONS):
            producer.produce("orders", b"an order", partition=index)
        producer.produce("fleeting", b"soon gone")
        producer.poll(0)
        time.sleep(0.05)


main()
