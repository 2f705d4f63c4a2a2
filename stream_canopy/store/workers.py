"""What each worker says about itself, for `status` and the dashboard. Safety never depends on it."""

import time
from typing import Literal

import msgspec

from stream_canopy.store.connection import Store

State = Literal["starting", "warming up", "running", "full", "waiting"]
_SILENT_AFTER = 10.0
_FORGOTTEN_AFTER = 3600.0


class Heartbeat(msgspec.Struct):
    worker: str
    host: str
    state: State = "starting"
    detail: str = ""  # why it is in that state, and what to do
    at: float = 0.0  # seconds since 1970
    partitions: list[int] = []
    lag: int = 0  # offsets between its cursors and the end of their partitions
    rate: float = 0.0  # messages a second, lately
    rejected_share: float = 0.0  # of its latest messages
    held: int = 0  # usable records that it holds for the warm-up
    drained: bool = False  # whether those are all that its partitions have


def beat(store: Store, heartbeat: Heartbeat) -> None:
    heartbeat.at = time.time()
    with store.redis() as client:
        client.hset(store.keys.workers, heartbeat.worker, msgspec.json.encode(heartbeat))


def alive(store: Store) -> list[Heartbeat]:
    return [heartbeat for heartbeat in _all(store) if heartbeat.at > time.time() - _SILENT_AFTER]


def forget(store: Store, worker: str) -> None:
    """Removes this worker, and those that died long ago."""
    dead = [heartbeat.worker for heartbeat in _all(store) if heartbeat.at < time.time() - _FORGOTTEN_AFTER]
    with store.redis() as client:
        client.hdel(store.keys.workers, worker, *dead)


def _all(store: Store) -> list[Heartbeat]:
    with store.redis() as client:
        return [msgspec.json.decode(packed, type=Heartbeat) for packed in client.hvals(store.keys.workers)]
