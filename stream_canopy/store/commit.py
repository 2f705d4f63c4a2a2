"""Turns a change of the model into one call of lua/commit.lua."""

import enum
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_canopy.engine import sampling
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.change import STATS, Change, Stats
from stream_canopy.engine.firsts import Spotter
from stream_canopy.engine.model import Model
from stream_canopy.engine.shape import Shape
from stream_canopy.formats.wire import Outgoing
from stream_canopy.refine.clusters import ClusterEvent, is_live
from stream_canopy.spaces.base import Floats
from stream_canopy.store.connection import Store
from stream_canopy.store.cursors import Cursor, outbox_field
from stream_canopy.store.keys import new_stamp
from stream_canopy.store.ledger import RedisLedger, sampled, sampled_first
from stream_canopy.store.mirror import Entry, Tip
from stream_canopy.store.plans import Page

LIMITS = {
    "turn_ms": 2000,  # how long the first in line may keep the others waiting
    "log_entries": 4096,
    "log_bytes": 32_000_000,
    "freed_bytes": 32_000_000,  # of replaced labellers, in one commit
    "most_events": 10_000,
    "most_reasons": 100,
    "first_places": sampling.FIRST_PLACES,
}
# The stream outlives deletions, so it takes ids and numbers and no content.
_STREAMED = "event cluster group version size merged_into merged_from split_from split_into rate usual_rate"
_NO_OFFER = bytes(24)


class Verdict(enum.IntEnum):
    REFUSED = 0  # a cursor or the log is not as the worker knew it
    STALE = 1  # the mirror is behind in a way that matters
    WAIT = 2  # another worker's turn, or an export or rebuild is under way
    DONE = 3


class Reply(NamedTuple):
    verdict: Verdict
    behind: bool = False
    queued: int = 0  # pages of a refinement that wait to be committed
    freeing: bool = False  # further commits have a replaced labeller to free
    stats: Stats = np.zeros(0, STATS)  # of the canopies in the tally


class Commit:
    """Collects the parts of one attempt. With none added, it only checks the cursors and the log."""

    def __init__(self) -> None:
        self.stamp = new_stamp()
        self.entry: Entry | None = None  # what it adds to the log
        self._set: dict[str, list[Any]] = defaultdict(list)
        self._delete: dict[str, list[str]] = defaultdict(list)
        self._add: dict[str, Counter[str]] = defaultdict(Counter, head=Counter(commits=1))
        self.meanwhile: Callable[[], None] | None = None  # what to do while Redis stores it
        self._outboxes: dict[str, bytes] = {}
        self._samples: list[bytes] = []
        self._request: dict[str, Any] = {"sums": b"", "offers": _NO_OFFER}
        self._request |= {name: [] for name in ("canopies", "retired", "relabelled", "ended", "firsts")}
        self._events: list[list[Any]] = []

    def cost(self, outputs: Mapping[int, Sequence[Outgoing]]) -> float:
        """Roughly the microseconds for which it will hold Redis."""
        request, fields = self._request, sum(map(len, self._set.values())) // 2
        fields += sum(map(len, self._delete.values())) + len(self._samples)
        blobs = (*self._samples, *self._set.get("centers", ()), *self._set.get("kept", ()))
        size, outboxes = sum(map(len, blobs)), 0
        for part in chain.from_iterable(outputs.values()):
            # Every 16th message stands for its neighbours, or this would be a cost of its own.
            some = part.values[::16]
            outboxes += (sum(map(len, filter(None, some))) // len(some) + 20) * len(part.values)
        return (
            7 * len(request["canopies"]) + 4 * len(self._events) + 2 * fields + size / 400 + outboxes / 2000
        )

    def settle(self, shape: Shape) -> None:
        self.entry = Entry()
        self._put("head", {"shape": shape.pack()})
        self._put("meta", describe(shape))

    def change(self, model: Model, change: Change) -> None:
        founded, events = change.founded, self._events
        if founded and founded.canopies:
            origins = map(msgspec.msgpack.encode, zip(founded.groups, founded.born.tolist(), strict=True))
            self._put("origins", dict(zip(founded.canopies, origins, strict=True)))
            self._put("centers", dict(zip(founded.canopies, model.space.pack(founded.values), strict=True)))
            for canopy, group in zip(founded.canopies, founded.groups, strict=True):
                events.append(["event", "founded", "canopy", canopy, *(("group", group) if group else ())])
        for key in ("origins", "centers", "stats"):
            self._delete[key] += change.retired
        events += (["event", "expired", "canopy", canopy] for canopy in change.retired)
        self._request["retired"] = change.retired
        self._put("kept", change.kept)
        self._put("records", change.cluster_of)
        self._put("marks", change.marks)
        self._clusters(change.events, change.merged)
        self._add["meta"]["records"] = change.records
        if tally := change.tally:
            self._totals(change, tally.counts, now=0.0)
        canopies = [*(founded.canopies if founded else ()), *change.retired]
        entry = Entry(canopies, list(change.kept.keys() | change.cluster_of.keys()))
        if entry or change.marks:
            self.entry = entry
        if change.tally or change.retired or change.kept:
            self._add["head"]["changes"] = 1

    def offer(self, model: Model, change: Change, batch: Batch, weights: Floats, now: float) -> None:
        """Offers the batch to the reservoirs. `weights` may be too low; the script knows the true ones."""
        assert change.tally and change.arrivals
        size, half_life = sampling.places(model.shape, len(model)), model.settings.refine.half_life
        self._totals(change, sampling.gains(change.tally, change.arrivals, now - batch.times, half_life), now)
        offers = sampling.offers(change.tally, change.arrivals, weights, size, now if half_life else 0)
        order = np.argsort(offers.canopy, kind="stable")
        numbers = np.column_stack([offers.canopy + 1, offers.rank, offers.luck])[order]
        rows = offers.rows[order]
        packed = zip(rows.tolist(), model.space.pack(batch.values[rows]), strict=True)
        self._request |= {
            "places": size,
            "half_life": half_life and float(half_life),
            "offers": numbers.astype("<f8").tobytes() + _NO_OFFER,
        }
        self._samples = [sampled(batch.ids[row], value) for row, value in packed]

    def keep_firsts(self, model: Model, batch: Batch, canopies: Mapping[int, str]) -> None:
        """Follows `offer`. Gives each of these rows a place of its own in that canopy."""
        rows, self._request["firsts"] = list(canopies), list(canopies.values())
        packed = zip(rows, model.space.pack(batch.values[rows]), strict=True)
        self._samples += [sampled_first(batch.ids[row], value, batch.times[row]) for row, value in packed]

    def unless_joined_since(self, cutoff: float) -> None:
        self._request["cutoff"] = cutoff

    def page(self, page: Page) -> None:
        """Takes this page of a refinement off the queue."""
        self.entry = self.entry or Entry()
        self.entry.groups = self._request["relabelled"] = list(page.labellers)
        self._request["page"] = page.refinement
        self._add["head"]["revision"] = 1
        self._put("labellers", page.labellers)

    def pass_over(self, reasons: Iterable[str], skipped: int, filtered: int) -> None:
        """Counts the messages that gave the model nothing."""
        counted = Counter(reasons)
        self._add["meta"].update(+Counter(rejected=counted.total(), skipped=skipped, filtered=filtered))
        for place, (reason, times) in enumerate(counted.most_common()):
            self._add["reasons"][reason if place < LIMITS["most_reasons"] else "other reasons"] += times

    def move(self, partition: str, cursor: Cursor, outbox: bytes | None) -> None:
        self._put("cursors", {partition: cursor.pack()})
        if outbox:
            self._outboxes[outbox_field(partition, self.stamp)] = outbox

    def drop_outboxes(self, fields: Iterable[str]) -> None:
        self._delete["outboxes"] += fields

    def send(
        self, store: Store, worker: str, tip: Tip, stamps: Mapping[str, str], in_line: bool = False
    ) -> Reply:
        """`stamps` has the stamp that the worker knows for each partition it owns."""
        request = self._request | LIMITS
        request |= {
            "stamp": self.stamp,
            "worker": worker,
            "tip": tip.number,
            "tip_stamp": tip.stamp,
            "partitions": list(stamps),
            "stamps": list(stamps.values()),
            "writes": bool(self._set) or self.entry is not None,
            "entry": None if self.entry is None else msgspec.msgpack.encode(self.entry),
            "set": self._set,
            "delete": self._delete,
            "in_line": in_line,
            "add": self._add,
            "events": self._events,
            "outboxes": list(self._outboxes),
        }
        # Passing them through Lua would cost Redis four times as much.
        first = ("HSET", store.keys.outboxes, *chain(*self._outboxes.items())) if self._outboxes else ()
        verdict, *rest = store.script(
            "commit", request, *self._samples, first=first, durable=True, meanwhile=self.meanwhile
        )
        if verdict != Verdict.DONE:
            return Reply(Verdict(verdict))
        behind, queued, freeing, stats = rest
        return Reply(Verdict.DONE, bool(behind), queued, bool(freeing), np.frombuffer(stats, STATS))

    def _put(self, key: str, values: Mapping[str, Any]) -> None:
        for field, value in values.items():
            if value is None:
                self._delete[key].append(field)
            else:
                self._set[key] += field, value

    def _totals(self, change: Change, gains: np.ndarray, now: float) -> None:
        tally = change.tally
        assert tally
        sums = np.column_stack([tally.counts, tally.members, tally.first, tally.last, gains])
        self._request |= {"canopies": tally.canopies, "sums": sums.astype("<f8").tobytes(), "now": now}

    def _clusters(self, events: Sequence[ClusterEvent], merged: Mapping[str, str]) -> None:
        latest = {event["cluster"]: event for event in events}
        self._put("clusters", {c: msgspec.json.encode(e) if is_live(e) else None for c, e in latest.items()})
        ended = [cluster for cluster, event in latest.items() if not is_live(event)]
        self._request["ended"] = by_heir = defaultdict(list)
        for cluster in ended:
            by_heir[merged.get(cluster, "")].append(cluster)
        self._delete["activity"] += ended
        self._add["head"].update(event["event"] for event in events)
        for event in events:
            fields = ((name, event[name]) for name in _STREAMED.split() if name in event)
            self._events.append([text for name, value in fields for text in (name, _as_text(value))])


class Reservoirs:
    """Remembers each canopy's weight from its last commit, so that few records are offered in vain."""

    def __init__(self, store: Store) -> None:
        self._store, self._spotter = store, Spotter()
        self._weights: dict[str, float] = {}
        self._unconfirmed: dict[int, str] = {}  # the firsts of a commit that has not been stored

    def offer(self, commit: Commit, model: Model, change: Change, batch: Batch, now: float) -> None:
        self._spotter.forget(self._unconfirmed.values())
        if change.tally and change.arrivals:
            if len(self._weights) > 2 * len(model):
                self._weights.clear()
            known = map(self._weights.get, change.tally.canopies, repeat(0.0))
            commit.offer(model, change, batch, np.fromiter(known, float), now)
            ledger = RedisLedger(self._store, model.space)
            self._unconfirmed = self._spotter.spot(model, ledger, change, batch, now)
            if self._unconfirmed:
                commit.keep_firsts(model, batch, self._unconfirmed)

    def update(self, change: Change, stats: Stats) -> None:
        self._unconfirmed = {}
        if change.tally and change.arrivals:
            self._weights.update(zip(change.tally.canopies, stats["weight"].tolist(), strict=True))


def describe(shape: Shape) -> dict[str, Any]:
    """A shape's fields in the public `meta` hash."""
    return {
        "kind": shape.settings.input.kind,
        "mode": shape.settings.input.mode,
        "metric": shape.settings.canopy.metric,
        "t1": repr(shape.t1),
        "t2": repr(shape.t2),
        "dimensions": shape.state["dimensions"],
    }


def _as_text(value: Any) -> str:
    return " ".join(value[:100]) if isinstance(value, list) else str(value)
