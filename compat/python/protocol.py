"""What the Python drivers share. docs/compatibility.md describes the protocol that they speak."""

import json
import logging
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

Request = dict[str, Any]

HEARTBEAT_MS = 300
AUTO_COMMIT_MS = 200

_stdout = threading.Lock()


def emit(event: str, **fields: object) -> None:
    with _stdout:
        print(json.dumps({"event": event, **fields}), flush=True)


def emit_record(
    partition: int | None,
    offset: int | None,
    timestamp: int,
    key: bytes | None,
    value: bytes | None,
    headers: Iterable[Any],
) -> None:
    record = {
        "partition": partition,
        "offset": offset,
        "timestamp": timestamp,
        "key": None if key is None else key.decode(),
        "value": None if value is None else value.decode(),
        "headers": [[name, content.decode()] for name, content in headers],
    }
    emit("record", record=record)


def emit_partitions(event: str, partitions: Iterable[Any]) -> None:
    emit(event, partitions=[each.partition for each in partitions])


def process(request: Request, offset: int | None) -> None:
    """The application's work on a record. It is stuck on one offset for as long as a file exists."""
    time.sleep(request["work_ms"] / 1000)
    stall = request["stall"]
    while stall and stall["offset"] == offset and Path(stall["while_exists"]).exists():
        time.sleep(0.05)


def payload(record: Request) -> dict[str, Any]:
    """The arguments of a send that every Python client names alike."""
    return {
        "partition": record["partition"],
        "key": None if record["key"] is None else record["key"].encode(),
        "value": None if record["value"] is None else record["value"].encode(),
        "headers": [(name, content.encode()) for name, content in record["headers"]],
    }


def stdin_closed() -> threading.Event:
    """An event that is set when the suite wants the consumer to close."""
    closed = threading.Event()

    def watch() -> None:
        sys.stdin.read()
        closed.set()

    threading.Thread(target=watch, daemon=True).start()
    return closed


def serve(driver: object, finish: Callable[[Any], object] = lambda result: result) -> None:
    """Answers each request with the driver's method of that name. `finish` awaits a coroutine."""
    logging.basicConfig(level=logging.INFO)
    for line in sys.stdin:
        request = json.loads(line)
        try:
            emit("done", result=finish(getattr(driver, request["op"])(request)))
        except Exception as error:  # noqa: BLE001 - the suite decides whether it was expected
            traceback.print_exc()
            emit("failed", error=repr(error))
