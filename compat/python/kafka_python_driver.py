"""Drives kafka-python 2 and 3, which differ in their admin client."""

import sys
import threading
from contextlib import closing
from functools import cached_property
from typing import Any

import kafka
from kafka import ConsumerRebalanceListener, KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType, NewPartitions, NewTopic
from kafka.coordinator.assignors.range import RangePartitionAssignor

import protocol
from protocol import Request


class Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    def on_partitions_assigned(self, assigned: Any) -> None:
        protocol.emit_partitions("assigned", assigned)

    def on_partitions_revoked(self, revoked: Any) -> None:
        protocol.emit_partitions("revoked", revoked)


def emit_record(got: Any) -> None:
    protocol.emit_record(got.partition, got.offset, got.timestamp, got.key, got.value, got.headers)


def partition_of(request: Request) -> Any:
    return TopicPartition(request["topic"], request["partition"])


def assignor(name: str) -> Any:
    if name == "eager":
        return RangePartitionAssignor
    # Version 2 has no such module.
    from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor

    return CooperativeStickyAssignor


class Driver:
    def __init__(self, bootstrap: str, version: str | None = None) -> None:
        self.common: dict[str, Any] = {"bootstrap_servers": bootstrap}
        self.open_producers: list[Any] = []
        if version:
            self.common["api_version"] = tuple(int(part) for part in version.split("."))

    def configure(self, request: Request) -> None:
        self.common = request["settings"]

    @cached_property
    def admin(self) -> Any:
        return KafkaAdminClient(**self.common)

    def produce(self, request: Request) -> None:
        producer = KafkaProducer(
            **self.common,
            acks=request["acks"] if request["acks"] == "all" else int(request["acks"]),
            compression_type=None if request["codec"] == "none" else request["codec"],
            enable_idempotence=request["idempotent"],
            max_in_flight_requests_per_connection=1,
            metadata_max_age_ms=1000,
        )
        # Version 2 writes an acks=0 request only along with the connection's next request, and closing
        # drops it. So the producer stays open, and keeps asking for metadata.
        self.open_producers.append(producer)
        sends = [
            producer.send(request["topic"], timestamp_ms=record["timestamp"], **protocol.payload(record))
            for record in request["records"]
        ]
        for index, send in enumerate(sends):
            sent = send.get()
            protocol.emit("acked", index=index, partition=sent.partition, offset=sent.offset)

    def read(self, request: Request) -> None:
        with closing(KafkaConsumer(**self.common, auto_offset_reset="none")) as consumer:
            consumer.assign([partition_of(request)])
            consumer.seek(partition_of(request), request["offset"])
            for _ in range(request["count"]):
                emit_record(next(consumer))

    def member(self, request: Request, **settings: object) -> Any:
        consumer = KafkaConsumer(
            **self.common,
            group_id=request["group"],
            group_instance_id=request["instance"],
            partition_assignment_strategy=[assignor(request["assignor"])],
            auto_offset_reset=request["reset"],
            enable_auto_commit=request["commit"] == "auto",
            auto_commit_interval_ms=protocol.AUTO_COMMIT_MS,
            session_timeout_ms=request["session_ms"],
            heartbeat_interval_ms=protocol.HEARTBEAT_MS,
            **settings,
        )
        consumer.subscribe([request["topic"]], listener=Listener())
        # Version 3 can hang in the second join that it makes if it has assigned without metadata.
        consumer.partitions_for_topic(request["topic"])
        return consumer

    def iterate(self, request: Request) -> None:
        consumer = self.member(request, max_poll_records=10)
        for message in consumer:
            emit_record(message)
            protocol.process(request, message.offset)
            consumer.commit()

    def consume(self, request: Request) -> None:
        # A consumer that is to fall behind must not have the whole log in its buffer.
        buffer = {"max_partition_fetch_bytes": 1} if request["stall"] else {}
        consumer = self.member(request, max_poll_records=1, **buffer)
        commit_failed = threading.Event()

        def note_commit(_: Any, outcome: Any) -> None:
            if isinstance(outcome, Exception):
                commit_failed.set()

        with closing(consumer):
            closed, seen = protocol.stdin_closed(), 0
            while not closed.is_set():
                # With five requests in flight, kafka-python fails an asynchronous commit without sending it.
                if commit_failed.is_set():
                    commit_failed.clear()
                    consumer.commit_async(callback=note_commit)
                for (got,) in consumer.poll(timeout_ms=1000).values():
                    emit_record(got)
                    protocol.process(request, got.offset)
                    if request["commit"] == "sync":
                        consumer.commit()
                    elif request["commit"] == "async":
                        consumer.commit_async(callback=note_commit)
                    seen += 1
                    if seen == request["limit"]:
                        consumer.pause(*consumer.assignment())

    def offset_range(self, request: Request) -> list[int]:
        partition = partition_of(request)
        with closing(KafkaConsumer(**self.common)) as consumer:
            return [ask([partition])[partition] for ask in (consumer.beginning_offsets, consumer.end_offsets)]

    def offset_at(self, request: Request) -> Any:
        partition = partition_of(request)
        with closing(KafkaConsumer(**self.common)) as consumer:
            found = consumer.offsets_for_times({partition: request["time"]})[partition]
            return found and found.offset

    def committed(self, request: Request) -> Any:
        with closing(KafkaConsumer(**self.common, group_id=request["group"])) as consumer:
            return consumer.committed(partition_of(request))

    def create_topic(self, request: Request) -> None:
        topic = NewTopic(request["topic"], request["partitions"], 1, topic_configs=request["configs"])
        self.admin.create_topics([topic])

    def list_topics(self, _: Request) -> Any:
        return self.admin.list_topics()

    def count_partitions(self, request: Request) -> int:
        return len(self.admin.describe_topics([request["topic"]])[0]["partitions"])

    def grow_topic(self, request: Request) -> None:
        self.admin.create_partitions({request["topic"]: NewPartitions(request["partitions"])})

    def delete_topic(self, request: Request) -> None:
        self.admin.delete_topics([request["topic"]])

    def set_config(self, request: Request) -> None:
        change = {request["key"]: request["value"]}
        self.admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, request["topic"], change)])

    def delete_records(self, request: Request) -> None:
        self.admin.delete_records({partition_of(request): request["offset"]})


class Version2(Driver):
    def get_config(self, request: Request) -> Any:
        (reply,) = self.admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, request["topic"])])
        entries = reply.resources[0][-1]
        return {name: value for name, value, *_ in entries}[request["key"]]

    def list_groups(self, _: Request) -> list[str]:
        return [group[0] for group in self.admin.list_consumer_groups()]

    def describe_group(self, request: Request) -> tuple[str, int]:
        (group,) = self.admin.describe_consumer_groups([request["group"]])
        return group.state, len(group.members)

    def delete_group(self, request: Request) -> None:
        self.admin.delete_consumer_groups([request["group"]])


class Version3(Driver):
    def get_config(self, request: Request) -> Any:
        resource = ConfigResource(ConfigResourceType.TOPIC, request["topic"])
        described = self.admin.describe_configs([resource], config_filter="all")
        return described["topic"][request["topic"]][request["key"]]["value"]

    def list_groups(self, _: Request) -> list[str]:
        return [group["group_id"] for group in self.admin.list_groups()]

    def describe_group(self, request: Request) -> tuple[str, int]:
        group = self.admin.describe_groups([request["group"]])[request["group"]]
        return group["group_state"], len(group["members"])

    def delete_group(self, request: Request) -> None:
        self.admin.delete_groups([request["group"]])


if __name__ == "__main__":
    protocol.serve((Version2 if kafka.__version__.startswith("2.") else Version3)(*sys.argv[1:]))
