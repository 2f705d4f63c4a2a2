"""A worker's own account of itself: its state, its counters and its heartbeat in Redis."""

import logging
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress

from stream_canopy.errors import Unavailable
from stream_canopy.store import workers
from stream_canopy.store.connection import Store
from stream_canopy.store.keys import new_stamp

log = logging.getLogger(__name__)

_REJECTION_LOG_SECONDS = 10.0
_LATEST_MESSAGES = 100


class Vitals:
    """Written by the worker's thread; others may read it."""

    def __init__(self, store: Store, now: Callable[[], float]) -> None:
        self._store, self._now = store, now
        self.heartbeat = workers.Heartbeat(new_stamp(), socket.gethostname())
        self.messages = self.rejected = self.batches = 0  # since the process began
        self.batch_seconds = 0.0
        self.reported_at = now()  # a worker that has long been silent is stuck
        self._reported_messages = 0
        self._rejection_logged_at = -_REJECTION_LOG_SECONDS

    def count(self, messages: int, rejected: Mapping[int, str], seconds: float) -> None:
        self.messages += messages
        self.rejected += len(rejected)
        self.batches += 1
        self.batch_seconds += seconds
        earlier = min(self.messages - messages, max(0, _LATEST_MESSAGES - messages))
        share = (self.heartbeat.rejected_share * earlier + len(rejected)) / (earlier + messages)
        self.heartbeat.rejected_share = share
        if rejected and self._now() - self._rejection_logged_at >= _REJECTION_LOG_SECONDS:
            self._rejection_logged_at = self._now()
            log.warning("%d rejected so far, the latest because %s", self.rejected, rejected[max(rejected)])

    def report(self, state: workers.State, detail: str) -> None:
        heartbeat = self.heartbeat
        if state != heartbeat.state:
            level = logging.WARNING if state in ("full", "waiting") else logging.INFO
            log.log(level, "%s%s", state.capitalize(), detail and f": {detail}")
        heartbeat.state, heartbeat.detail = state, detail
        if (elapsed := self._now() - self.reported_at) > 0.5:
            heartbeat.rate = round((self.messages - self._reported_messages) / elapsed, 1)
            self.reported_at, self._reported_messages = self._now(), self.messages
        with suppress(Unavailable):
            workers.beat(self._store, heartbeat)

    def beat_if_due(self) -> None:
        if self._now() - self.reported_at >= 1:
            self.report(self.heartbeat.state, self.heartbeat.detail)
