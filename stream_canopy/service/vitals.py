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
_STALLED_SECONDS = 30.0
_STUCK_SECONDS = 300.0  # loading a very large model takes minutes


class Vitals:
    """Written by the worker's thread; others may read it."""

    def __init__(self, store: Store, now: Callable[[], float]) -> None:
        self._store, self._now = store, now
        self.heartbeat = workers.Heartbeat(new_stamp(), socket.gethostname())
        self.messages = self.rejected = self.batches = 0  # since the process began
        self.batch_seconds = 0.0
        self.refinement_failed = False
        self.reported_at = self._progressed_at = now()
        self._reported_messages, self._logged = 0, self.heartbeat.state
        self._rejection_logged_at = -_REJECTION_LOG_SECONDS

    def count(self, messages: int, rejected: Mapping[int, str], seconds: float) -> None:
        self.messages += messages
        self.rejected += len(rejected)
        self.batches += 1
        self._progressed_at = self._now()
        self.batch_seconds += seconds
        earlier = min(self.messages - messages, max(0, _LATEST_MESSAGES - messages))
        share = (self.heartbeat.rejected_share * earlier + len(rejected)) / (earlier + messages)
        self.heartbeat.rejected_share = share
        if rejected and self._now() - self._rejection_logged_at >= _REJECTION_LOG_SECONDS:
            self._rejection_logged_at = self._now()
            log.warning("%d rejected so far, the latest because %s", self.rejected, rejected[max(rejected)])

    def report(self, state: workers.State, detail: str) -> None:
        heartbeat = self.heartbeat
        # A warm-up is news only once it waits for records.
        if state != self._logged and (state != "warming up" or (heartbeat.partitions and heartbeat.drained)):
            self._logged = state
            level = logging.WARNING if state in ("full", "waiting") else logging.INFO
            log.log(level, "%s%s", state.capitalize(), detail and f": {detail}")
        heartbeat.state = state
        heartbeat.detail = self._trouble() or detail
        if not heartbeat.lag or state != "running":
            self._progressed_at = self._now()
        if (elapsed := self._now() - self.reported_at) > 0.5:
            heartbeat.rate = round((self.messages - self._reported_messages) / elapsed, 1)
            self.reported_at, self._reported_messages = self._now(), self.messages
        with suppress(Unavailable):
            workers.beat(self._store, heartbeat)

    def stuck(self) -> str | None:
        """Why a restart may help. It does not help with an outage, a full model or bad messages."""
        silence = self._now() - self.reported_at
        return f"stuck: the loop has not come round for {silence:.0f} s" if silence > _STUCK_SECONDS else None

    def unready(self) -> str | None:
        """Why records are not being clustered."""
        heartbeat = self.heartbeat
        if (idle := self._now() - min(self.reported_at, self._progressed_at)) > _STALLED_SECONDS:
            return f"stalled: no progress for {idle:.0f} s"
        if heartbeat.state != "running":
            return ": ".join(filter(None, (heartbeat.state, heartbeat.detail)))
        return self._trouble()

    def _trouble(self) -> str | None:
        if self.heartbeat.state in ("full", "waiting"):
            return None
        if self.heartbeat.rejected_share > 0.99 and self.rejected >= 10:
            return "every recent message was rejected"
        return None

    def beat_if_due(self) -> None:
        if self._now() - self.reported_at >= 1:
            self.report(self.heartbeat.state, self.heartbeat.detail)
