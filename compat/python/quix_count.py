"""A Quix Streams application that counts words exactly once, and writes each new count."""

import sys
import threading
from typing import Any

from quixstreams import Application

import protocol
from protocol import Request


def count_word(_: str, state: Any) -> str:
    count = state.get("count", 0) + 1
    state.set("count", count)
    return str(count)


class Driver:
    def __init__(self, bootstrap: str) -> None:
        self.bootstrap = bootstrap

    def count(self, request: Request) -> None:
        """Reports that it is done once it is set up, and runs until it is killed."""
        app = Application(
            broker_address=self.bootstrap,
            consumer_group=request["group"],
            auto_offset_reset="earliest",
            processing_guarantee="exactly-once",
            commit_interval=0.2,
            consumer_poll_timeout=0.1,
            state_dir=request["state"],
            consumer_extra_config={
                "session.timeout.ms": request["session_ms"],
                "heartbeat.interval.ms": protocol.HEARTBEAT_MS,
            },
            producer_extra_config={"transactional.id": request["group"]},
        )

        def hang(_count: str, word: str, _timestamp: int, _headers: Any) -> None:
            if word == request["hang_on"]:
                threading.Event().wait()

        words = app.dataframe(app.topic(request["input"], value_deserializer="str"))
        counts = words.group_by(lambda word: word, name="word", key_serializer="str", key_deserializer="str")
        counts = counts.apply(count_word, stateful=True)
        counts = counts.to_topic(app.topic(request["output"], key_serializer="str", value_serializer="str"))
        # The count has been sent by now, so the application hangs inside a transaction.
        counts.update(hang, metadata=True)
        protocol.emit("done", result=None)
        app.run()


if __name__ == "__main__":
    protocol.serve(Driver(*sys.argv[1:]))
