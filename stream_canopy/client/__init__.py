"""Queries on a model in Redis. The command line and the HTTP API both go through `Client`."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Self

import msgspec

from stream_canopy import config
from stream_canopy.client import events as stream
from stream_canopy.client.canopies import Canopies
from stream_canopy.client.clusters import Clusters, Snapshot
from stream_canopy.client.ordering import Order, page
from stream_canopy.client.pending import Refinements
from stream_canopy.client.status import read_status
from stream_canopy.config import Settings
from stream_canopy.errors import CanopyError, InputError
from stream_canopy.memory import uncollected
from stream_canopy.store.connection import Store

if TYPE_CHECKING:
    from stream_canopy.client.replica import Replica
    from stream_canopy.engine.model import Model

Row = dict[str, Any]
Name = str | int  # a record's id or a group; 7 and "7" are one


class NotFound(CanopyError, LookupError):
    """The model has no such cluster or record."""


class Client:
    """Reads one model. It needs only Redis, never writes, and is safe to share between threads.

    Every answer is plain data that JSON can hold. docs/queries.md describes the fields.
    """

    def __init__(self, redis_url: str = "redis://localhost:6379/0", name: str = "canopy") -> None:
        self._open(config.build({"redis.url": redis_url, "name": name}))

    @classmethod
    def from_settings(cls, settings: Settings | Mapping[str, Any]) -> Self:
        """For TLS, Sentinel and the like: `{"redis.url": "rediss://...", "redis.ca_file": "ca.pem"}`."""
        client = cls.__new__(cls)
        client._open(settings if isinstance(settings, Settings) else config.build(settings))
        return client

    def _open(self, settings: Settings) -> None:
        self.store = Store(settings)
        self._refinements, self._canopies = Refinements(self.store), Canopies(self.store)
        self._clusters = Clusters(self.store, self._refinements, self._canopies)
        self._replica: Replica | None = None
        self._replica_lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.store.close()

    def status(self) -> Row:
        """The model's state, shape and totals, its workers, and its last refinement."""
        return read_status(self.store, self._clusters.count())

    def groups(self) -> list[Row]:
        """The values of `input.group_by`, those with the most records first."""
        return self._canopies.groups()

    def canopies(
        self, group: Name | None = None, order: Order = "largest", limit: int | None = None, offset: int = 0
    ) -> list[Row]:
        with uncollected():
            return list(self.iter_canopies(group, order, limit, offset))

    def iter_canopies(
        self, group: Name | None = None, order: Order = "largest", limit: int | None = None, offset: int = 0
    ) -> Iterator[Row]:
        """The same as `canopies`, with only a few centers in memory at a time."""
        return self._canopies.rows(self._canopies.select(_text(group), order, limit, offset))

    def canopy(self, canopy: str) -> Row | None:
        return next(self._canopies.rows([_key(canopy)]), None)

    def counts(self, group: Name | None = None) -> dict[str, float]:
        """Each canopy's `count` alone, which is much quicker to read than its center."""
        return self._canopies.counts(_text(group))

    def clusters(
        self, group: Name | None = None, order: Order = "largest", limit: int | None = None, offset: int = 0
    ) -> list[Row]:
        """The live clusters, as on the topic, and all from one refinement."""
        with uncollected():
            return list(self.iter_clusters(group, order, limit, offset))

    def iter_clusters(
        self, group: Name | None = None, order: Order = "largest", limit: int | None = None, offset: int = 0
    ) -> Iterator[Row]:
        snapshot = self.snapshot()
        chosen = snapshot.select(_text(group), order, limit, offset)
        return (msgspec.json.decode(snapshot.events[cluster]) for cluster in chosen)

    def cluster(self, cluster: str) -> Row | None:
        """A merged id gives the cluster that it went into. None if the id is retired or unknown."""
        return self._clusters.find(_key(cluster))

    def resolve(self, cluster: str) -> str | None:
        """The id of the live cluster that this id stands for."""
        event = self.cluster(cluster)
        return event["cluster"] if event else None

    def cluster_of(self, record: Name) -> str | None:
        """In upsert mode, a record's cluster; None until it has one. Raises NotFound for an unknown id."""
        kept, cluster = self._clusters.of_record(_key(record))
        if kept:
            return cluster
        if self.status()["mode"] == "append":
            raise NotFound(
                f"model {self.store.name} is in append mode, which keeps no records by id. Use `match` on "
                "the record's value, or read the assignments topic"
            )
        raise NotFound(f"model {self.store.name} has no record {record}")

    def members(self, cluster: str, limit: int | None = None, offset: int = 0) -> list[Row]:
        """In upsert mode every record of a cluster. In append mode only those in the kept sample.

        Raises NotFound unless the id stands for a live cluster.
        """
        from stream_canopy.client.members import members

        def found(_: object) -> list[Row]:
            if event := self.cluster(cluster):
                with self.model() as model:
                    if model is not None:
                        return members(self.store, model, event, page("oldest", limit, offset))
            raise NotFound(f"model {self.store.name} has no live cluster {cluster}")

        return self._refinements.read(found)

    def events(self, after: str | None = None, follow: bool = False) -> Iterator[Row]:
        """The events since the one whose id is `after`, or since "now"; by default all that are kept.

        With `follow` it waits for more, through outages of Redis too, and never ends.
        """
        return stream.read(self.store, stream.start_after(self.store, after), follow)

    def history(self, cluster: str) -> list[Row]:
        """One cluster's events, as far back as the stream reaches."""
        return [event for event in self.events() if event.get("cluster") == cluster]

    def arrivals(self, cluster: str) -> Row | None:
        """A cluster's recent `counts`, one for every `seconds`, up to `until`. None if there are none."""
        from stream_canopy.client import growth

        return growth.arrivals(self.store, [cluster])[0]

    def fastest_growing(self, group: Name | None = None, limit: int = 10) -> list[Row]:
        """The clusters with the most arrivals lately, each with the fields of `arrivals`."""
        from stream_canopy.client import growth

        return growth.fastest(self.store, self.snapshot().select(_text(group), "largest"), limit)

    def match(self, record: Any, group: Name | None = None, soft: bool = False) -> Row:
        """Where a record would go: its `canopies`, nearest first, their `distances`, and its `cluster`.

        The record is a vector, a string or a dictionary like a message. Nothing is learnt. No canopy gives
        empty lists and None. Raises InputError if the daemon would reject the record.
        """
        if _is_several(record):
            raise InputError("match takes one record; for several use match_many, or `records` over HTTP")
        (answer,) = self.match_many([record], group, soft, strict=False)
        if "error" in answer:
            raise InputError(answer["error"])
        return answer

    def match_many(
        self, records: Iterable[Any], group: Name | None = None, soft: bool = False, strict: bool = True
    ) -> list[Row]:
        """`match` for each row of a list, matrix or DataFrame, against one state of the model.

        Without `strict`, a bad record gives `{"error": reason}` instead of raising InputError.
        """
        from stream_canopy.client import matching

        rows = matching.as_rows(records)
        with self.model() as model:
            answers = matching.match(model, rows, group, soft)
        for row, answer in enumerate(answers) if strict else ():
            if "error" in answer:
                raise InputError(f"record {row}: {answer['error']}")
        return answers

    def snapshot(self) -> Snapshot:
        """For the dashboard; not a stable interface."""
        return self._clusters.snapshot()

    def model(self) -> "AbstractContextManager[Model | None]":
        """For the dashboard; not a stable interface. The first call loads the model into memory."""
        with self._replica_lock:
            if self._replica is None:
                from stream_canopy.client.replica import Replica

                self._replica = Replica(self.store, self._refinements)
        return self._replica.current()


def _text(group: Name | None) -> str | None:
    return None if group is None else _key(group)


def _key(name: Name) -> str:
    """Bytes on a command line that are not UTF-8 name nothing, and must not stop the query."""
    return str(name).encode(errors="replace").decode()


def _is_several(record: Any) -> bool:
    if isinstance(record, list | tuple):
        return bool(record) and all(isinstance(item, list | dict) or _rank(item) for item in record)
    return _rank(record) > 1


def _rank(value: Any) -> int:
    return getattr(value, "ndim", 0)
