"""Brings the clusters topic back in line with Redis, after a reset, an import or lost writes."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NotRequired, TypedDict

import msgspec

from stream_canopy.broker.client import Denied
from stream_canopy.broker.protocol import Broker
from stream_canopy.config import Settings
from stream_canopy.engine.change import Change
from stream_canopy.engine.model import Model
from stream_canopy.errors import Unavailable
from stream_canopy.refine.clusters import ClusterEvent, is_live
from stream_canopy.refine.events import retirement
from stream_canopy.service.outputs import Outputs
from stream_canopy.service.partitions import Partitions
from stream_canopy.store import paging
from stream_canopy.store.commit import Commit
from stream_canopy.store.connection import Store

log = logging.getLogger(__name__)

_EVENTS_AT_ONCE = 1000
_RETRY_SECONDS = 30.0


class Reconciler:
    """Reads the topic once for each model that is loaded, since each of those causes makes a worker load it.

    No other cluster event may be published while it `is_busy`.
    """

    def __init__(
        self,
        settings: Settings,
        broker: Broker,
        store: Store,
        partitions: Partitions,
        now: Callable[[], float],
    ) -> None:
        self._broker, self._store, self._partitions, self._now = broker, store, partitions, now
        self._topic, self._outputs = settings.kafka.topics.clusters or "", Outputs(settings, broker)
        self._model: Model | None = None  # that the topic is in line with, or is being compared with
        self._corrections: Iterator[list[ClusterEvent]] | None = None
        self._retry_at = 0.0

    def is_busy(self, model: Model) -> bool:
        due = model is not self._model and self._now() >= self._retry_at
        return bool(self._topic) and (due or self._corrections is not None)

    def step(self, model: Model) -> None:
        """One read or one commit, so that batches go on in between."""
        if self._corrections is None or model is not self._model:
            self._broker.confirm()
            self._corrections = self._compare()
        # Whatever is raised, the comparison starts over.
        corrections, self._corrections, self._model = self._corrections, None, None
        try:
            events = next(corrections, None)
        except Denied as refusal:
            log.warning("The clusters topic was not compared with Redis: %s", refusal)
            events = None
        except Unavailable as outage:
            log.info("The clusters topic will be compared with Redis later: %s", outage)
            self._retry_at = self._now() + _RETRY_SECONDS
            return
        if events:
            self._partitions.commit_aside(Commit(), self._outputs.of_change(Change(events=events)))
            log.info("Published %d cluster events in which the topic differed from Redis", len(events))
        self._corrections, self._model = None if events is None else corrections, model

    def close(self) -> None:
        self._corrections = self._model = None

    def _compare(self) -> Iterator[list[ClusterEvent]]:
        # Of each id's latest message. Whole ones could take as much memory as the model.
        digests: dict[bytes | None, int] = {}
        endings: dict[bytes | None, ClusterEvent | None] = {}
        with closing(self._broker.read_output(self._topic)) as polls:
            for runs in polls:
                for run in runs:
                    for key, value, headers in zip(run.keys, run.values, run.headers or (), strict=True):
                        own = self._outputs.signature in (headers or ())  # another model may share the topic
                        digests[key], endings[key] = hash(value), _ending(value) if own and value else None
                yield []
        for page in paging.scan(self._store, self._store.keys.clusters):
            events = list(map(msgspec.json.decode, page.values()))
            for stored in self._outputs.of_change(Change(events=events)):
                due = dict(zip(stored.keys, map(hash, stored.values), strict=True))
                differing = [
                    event for event, key in zip(events, due, strict=True) if digests.get(key) != due[key]
                ]
                digests |= due  # a scan may give a cluster twice
                endings |= dict.fromkeys(due)
                yield differing
        retired = list(filter(None, endings.values()))
        for start in range(0, len(retired), _EVENTS_AT_ONCE):
            yield retired[start : start + _EVENTS_AT_ONCE]


class _Outline(TypedDict):
    cluster: str
    event: str
    version: int
    group: NotRequired[str]


def _ending(value: bytes) -> ClusterEvent | None:
    """The event that would retire the cluster of this message, in either output format, if it is live."""
    decode = msgspec.json.decode if value.startswith(b"{") else msgspec.msgpack.decode
    try:
        last = dict(decode(value, type=_Outline))
    except msgspec.DecodeError:
        return None
    return retirement(last) if is_live(last) else None
