"""Drives aiokafka."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRebalanceListener, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.errors import for_code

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


def raise_refusals(results: list[Any]) -> None:
    """aiokafka hands back the bare reply to a topic request."""
    for _topic, code, *_ in results:
        if code:
            raise for_code(code)


class Driver:
    def __init__(self, bootstrap: str) -> None:
        self.bootstrap = bootstrap

    def consumer(self, **settings: object) -> Any:
        return AIOKafkaConsumer(bootstrap_servers=self.bootstrap, **settings)

    @asynccontextmanager
    async def admin(self) -> AsyncIterator[Any]:
        admin = AIOKafkaAdminClient(bootstrap_servers=self.bootstrap)
        await admin.start()
        try:
            yield admin
        finally:
            await admin.close()

    async def produce(self, request: Request) -> None:
        async with AIOKafkaProducer(
            bootstrap_servers=self.bootstrap,
            acks=request["acks"] if request["acks"] == "all" else int(request["acks"]),
            compression_type=None if request["codec"] == "none" else request["codec"],
            enable_idempotence=request["idempotent"],
        ) as producer:
            sends = [
                await producer.send(
                    request["topic"], timestamp_ms=record["timestamp"], **protocol.payload(record)
                )
                for record in request["records"]
            ]
            for index, sent in enumerate(await asyncio.gather(*sends)):
                if sent is None:
                    protocol.emit(
                        "acked", index=index, partition=request["records"][index]["partition"], offset=-1
                    )
                else:
                    protocol.emit("acked", index=index, partition=sent.partition, offset=sent.offset)

    async def read(self, request: Request) -> None:
        async with self.consumer(auto_offset_reset="none") as consumer:
            consumer.assign([partition_of(request)])
            consumer.seek(partition_of(request), request["offset"])
            for _ in range(request["count"]):
                emit_record(await consumer.getone())

    def member(self, request: Request) -> Any:
        consumer = self.consumer(
            group_id=request["group"],
            group_instance_id=request["instance"],
            partition_assignment_strategy=[RangePartitionAssignor],
            auto_offset_reset=request["reset"],
            enable_auto_commit=request["commit"] == "auto",
            auto_commit_interval_ms=protocol.AUTO_COMMIT_MS,
            session_timeout_ms=request["session_ms"],
            heartbeat_interval_ms=protocol.HEARTBEAT_MS,
        )
        consumer.subscribe([request["topic"]], listener=Listener())
        return consumer

    async def iterate(self, request: Request) -> None:
        async with self.member(request) as consumer:
            async for message in consumer:
                emit_record(message)
                await asyncio.sleep(request["work_ms"] / 1000)
                await consumer.commit()

    async def consume(self, request: Request) -> None:
        async with self.member(request) as consumer:
            closed, seen = protocol.stdin_closed(), 0
            while not closed.is_set():
                for (got,) in (await consumer.getmany(timeout_ms=100, max_records=1)).values():
                    emit_record(got)
                    await asyncio.sleep(request["work_ms"] / 1000)
                    if request["commit"] == "sync":
                        await consumer.commit()
                    seen += 1
                    if seen == request["limit"]:
                        consumer.pause(*consumer.assignment())

    async def offset_range(self, request: Request) -> list[int]:
        partition = partition_of(request)
        async with self.consumer() as consumer:
            return [
                (await ask([partition]))[partition]
                for ask in (consumer.beginning_offsets, consumer.end_offsets)
            ]

    async def offset_at(self, request: Request) -> Any:
        partition = partition_of(request)
        async with self.consumer() as consumer:
            found = (await consumer.offsets_for_times({partition: request["time"]}))[partition]
            return found and found.offset

    async def committed(self, request: Request) -> Any:
        async with self.admin() as admin:
            commit = (await admin.list_consumer_group_offsets(request["group"])).get(partition_of(request))
            return commit and commit.offset

    async def create_topic(self, request: Request) -> None:
        topic = NewTopic(request["topic"], request["partitions"], 1, topic_configs=request["configs"])
        async with self.admin() as admin:
            raise_refusals((await admin.create_topics([topic])).topic_errors)

    async def list_topics(self, _: Request) -> Any:
        async with self.admin() as admin:
            return await admin.list_topics()

    async def count_partitions(self, request: Request) -> int:
        async with self.admin() as admin:
            return len((await admin.describe_topics([request["topic"]]))[0]["partitions"])

    async def grow_topic(self, request: Request) -> None:
        async with self.admin() as admin:
            await admin.create_partitions({request["topic"]: NewPartitions(request["partitions"])})

    async def delete_topic(self, request: Request) -> None:
        async with self.admin() as admin:
            raise_refusals((await admin.delete_topics([request["topic"]])).topic_error_codes)

    async def set_config(self, request: Request) -> None:
        change = {request["key"]: request["value"]}
        async with self.admin() as admin:
            await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, request["topic"], change)])

    async def get_config(self, request: Request) -> Any:
        async with self.admin() as admin:
            (reply,) = await admin.describe_configs(
                [ConfigResource(ConfigResourceType.TOPIC, request["topic"])]
            )
        entries = reply.resources[0][-1]
        return {name: value for name, value, *_ in entries}[request["key"]]

    async def delete_records(self, request: Request) -> None:
        async with self.admin() as admin:
            await admin.delete_records({partition_of(request): RecordsToDelete(request["offset"])})

    async def list_groups(self, _: Request) -> list[str]:
        async with self.admin() as admin:
            return [group[0] for group in await admin.list_consumer_groups()]

    async def describe_group(self, request: Request) -> tuple[str, int]:
        async with self.admin() as admin:
            (reply,) = await admin.describe_consumer_groups([request["group"]])
        group = reply.to_object()["groups"][0]
        return group["state"], len(group["members"])


if __name__ == "__main__":
    protocol.serve(Driver(*sys.argv[1:]), finish=asyncio.run)
