"""Drives confluent-kafka, and with it librdkafka."""

import sys
from contextlib import closing
from functools import cached_property, partial
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
)

import protocol
from protocol import Request

TIMEOUT_S = 60


def emit_record(got: Any) -> None:
    if got.error():
        raise KafkaException(got.error())
    protocol.emit_record(
        got.partition(), got.offset(), got.timestamp()[1], got.key(), got.value(), got.headers() or []
    )


def only_result(futures: dict[Any, Any]) -> Any:
    (future,) = futures.values()
    return future.result()


def found_offset(partitions: list[Any]) -> Any:
    (partition,) = partitions
    if partition.error:
        raise KafkaException(partition.error)
    return None if partition.offset < 0 else partition.offset


class Driver:
    def __init__(self, bootstrap: str) -> None:
        self.common: dict[str, Any] = {"bootstrap.servers": bootstrap}

    def configure(self, request: Request) -> None:
        self.common = request["settings"]

    @cached_property
    def admin(self) -> Any:
        return AdminClient(self.common)

    def reader(self, group: str = "never-joined") -> Any:
        """A consumer that neither joins nor commits. librdkafka wants a group all the same."""
        return closing(Consumer(self.common | {"group.id": group, "enable.auto.commit": False}))

    def produce(self, request: Request) -> None:
        settings = {
            "acks": request["acks"],
            "compression.type": request["codec"],
            "enable.idempotence": request["idempotent"],
        }
        producer = Producer(self.common | settings)

        def report(index: int, error: Any, sent: Any) -> None:
            if error:
                raise KafkaException(error)
            offset = -1 if sent.offset() is None else sent.offset()
            protocol.emit("acked", index=index, partition=sent.partition(), offset=offset)

        for index, record in enumerate(request["records"]):
            producer.produce(
                request["topic"],
                timestamp=record["timestamp"],
                on_delivery=partial(report, index),
                **protocol.payload(record),
            )
        producer.flush()

    def read(self, request: Request) -> None:
        with self.reader() as consumer:
            consumer.assign([TopicPartition(request["topic"], request["partition"], request["offset"])])
            for _ in range(request["count"]):
                emit_record(consumer.poll())

    def scan(self, request: Request) -> None:
        settings = {
            "group.id": "never-joined",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": request["isolation"],
            "fetch.wait.max.ms": 10,
        }
        with closing(Consumer(self.common | settings)) as consumer:
            consumer.assign([TopicPartition(request["topic"], request["partition"], OFFSET_BEGINNING)])
            while True:
                got: Any = consumer.poll()
                if got.error() and got.error().code() == KafkaError._PARTITION_EOF:
                    return
                emit_record(got)

    def init_transactions(self, request: Request) -> None:
        settings = {"transactional.id": request["id"], "transaction.timeout.ms": request["timeout_ms"]}
        self.transactional: Any = Producer(self.common | settings)
        self.transactional.init_transactions(TIMEOUT_S)

    def begin(self, request: Request) -> None:
        """Returns once the records are stored, and leaves the transaction open."""
        self.transactional.begin_transaction()
        for record in request["records"]:
            self.transactional.produce(
                request["topic"], timestamp=record["timestamp"], **protocol.payload(record)
            )
        self.transactional.flush()

    def end(self, request: Request) -> None:
        if request["commit"]:
            self.transactional.commit_transaction()
        else:
            self.transactional.abort_transaction()

    def copy(self, got: Any, consumer: Any) -> None:
        """Writes a copy of the record and commits its offset, both or neither."""
        self.transactional.begin_transaction()
        self.transactional.produce(f"{got.topic()}-copy", got.value(), got.key(), got.partition())
        offsets = [TopicPartition(got.topic(), got.partition(), got.offset() + 1)]
        self.transactional.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
        self.transactional.commit_transaction()

    def consume(self, request: Request) -> None:
        strategies = {"eager": "range", "cooperative": "cooperative-sticky"}
        settings = {
            "group.id": request["group"],
            "auto.offset.reset": "error" if request["reset"] == "none" else request["reset"],
            "enable.auto.commit": request["commit"] == "auto",
            "auto.commit.interval.ms": protocol.AUTO_COMMIT_MS,
        }
        if request["assignor"] == "server":
            settings["group.protocol"] = "consumer"
        else:
            settings["partition.assignment.strategy"] = strategies[request["assignor"]]
            settings["session.timeout.ms"] = request["session_ms"]
            settings["heartbeat.interval.ms"] = protocol.HEARTBEAT_MS
        if request["instance"]:
            settings["group.instance.id"] = request["instance"]
        with closing(Consumer(self.common | settings)) as consumer:
            consumer.subscribe(
                [request["topic"]],
                on_assign=lambda _, partitions: protocol.emit_partitions("assigned", partitions),
                on_revoke=lambda _, partitions: protocol.emit_partitions("revoked", partitions),
            )
            closed, seen = protocol.stdin_closed(), 0
            while not closed.is_set():
                if (got := consumer.poll(0.1)) is None:
                    continue
                emit_record(got)
                protocol.process(request, got.offset())
                if request["commit"] == "sync":
                    consumer.commit(asynchronous=False)
                elif request["commit"] == "async":
                    consumer.commit(asynchronous=True)
                elif request["commit"] == "transaction":
                    self.copy(got, consumer)
                seen += 1
                if seen == request["limit"]:
                    consumer.pause(consumer.assignment())

    def offset_range(self, request: Request) -> Any:
        with self.reader() as consumer:
            return consumer.get_watermark_offsets(
                TopicPartition(request["topic"], request["partition"]), TIMEOUT_S
            )

    def offset_at(self, request: Request) -> Any:
        with self.reader() as consumer:
            wanted = TopicPartition(request["topic"], request["partition"], request["time"])
            return found_offset(consumer.offsets_for_times([wanted], TIMEOUT_S))

    def committed(self, request: Request) -> Any:
        with self.reader(request["group"]) as consumer:
            wanted = TopicPartition(request["topic"], request["partition"])
            return found_offset(consumer.committed([wanted], TIMEOUT_S))

    def create_topic(self, request: Request) -> None:
        topic = NewTopic(request["topic"], request["partitions"], config=request["configs"])
        only_result(self.admin.create_topics([topic]))

    def list_topics(self, _: Request) -> list[str]:
        return list(self.admin.list_topics(timeout=TIMEOUT_S).topics)

    def count_partitions(self, request: Request) -> int:
        return len(self.admin.list_topics(timeout=TIMEOUT_S).topics[request["topic"]].partitions)

    def grow_topic(self, request: Request) -> None:
        only_result(self.admin.create_partitions([NewPartitions(request["topic"], request["partitions"])]))

    def delete_topic(self, request: Request) -> None:
        only_result(self.admin.delete_topics([request["topic"]]))

    def set_config(self, request: Request) -> None:
        entry = ConfigEntry(request["key"], request["value"], incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", request["topic"], incremental_configs=[entry])
        only_result(self.admin.incremental_alter_configs([resource]))

    def get_config(self, request: Request) -> Any:
        described = only_result(self.admin.describe_configs([ConfigResource("topic", request["topic"])]))
        return described[request["key"]].value

    def delete_records(self, request: Request) -> None:
        before = TopicPartition(request["topic"], request["partition"], request["offset"])
        only_result(self.admin.delete_records([before]))

    def list_groups(self, _: Request) -> list[str]:
        return [group.group_id for group in self.admin.list_consumer_groups().result().valid]

    def describe_group(self, request: Request) -> tuple[str, int]:
        group = only_result(self.admin.describe_consumer_groups([request["group"]]))
        return group.state.name.capitalize(), len(group.members)

    def delete_group(self, request: Request) -> None:
        only_result(self.admin.delete_consumer_groups([request["group"]]))


if __name__ == "__main__":
    protocol.serve(Driver(*sys.argv[1:]))
