"""Counts each cluster's arrivals between refinements, and marks the events of those whose rate jumps."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from stream_canopy.config import Settings
from stream_canopy.engine.change import Ledger
from stream_canopy.engine.model import Model
from stream_canopy.refine.clusters import ClusterEvent, is_live
from stream_canopy.store import activity
from stream_canopy.store.connection import Store

_FEWEST = 10  # arrivals that make a spike, and so the smallest cluster worth watching
_SIGMAS = 5
_LABELLED_AT_ONCE = 20_000


class Pulse:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._store, self._factor = store, settings.monitor.spike_factor
        self._window = max(settings.monitor.spike_window, settings.refine.every)
        self._sizes_are_exact = settings.input.mode == "upsert"
        self._counts: dict[str, float] | None = None  # by canopy, at the last look
        self._arrivals: Counter[str] = Counter()
        self._then = self._now = 0.0
        self._was_current = self._old_records = False
        self._live_since: float | None = None  # None while the model is catching up

    def tick(self, now: float, event_time: float, lag: int) -> None:
        """Starts a new interval. It is live if the model was not behind at either end."""
        recent = now - event_time < self._window
        if not (self._was_current and (recent or not lag)):
            self._live_since = None
        elif self._live_since is None:
            self._live_since = self._now
        self._then, self._now, self._was_current = self._now or now, now, recent or not lag
        self._arrivals.clear()
        self._old_records = not recent

    def count(self, model: Model, ledger: Ledger) -> None:
        """Credits each canopy's new records to its center's cluster. Sizes from a sample are too noisy."""
        if self._old_records:
            self._live_since = None
        if self._sizes_are_exact:
            return
        canopies = list(model.group_of)
        before, self._counts = self._counts, dict(zip(canopies, ledger.stats(canopies)["count"], strict=True))
        if before is None:
            return
        gains = {
            c: int(count - before.get(c, 0)) for c, count in self._counts.items() if count > before.get(c, 0)
        }
        for start in range(0, len(gaining := list(gains)), _LABELLED_AT_ONCE):
            some = gaining[start : start + _LABELLED_AT_ONCE]
            for canopy, cluster in zip(some, model.locate(*model.center_values(some))[1], strict=True):
                self._arrivals[cluster or ""] += gains[canopy]

    def mark(self, events: list[ClusterEvent], ledger: Ledger) -> None:
        """Records the arrivals of these clusters, and turns `updated` into `spiking` where it applies."""
        watched = [event for event in events if is_live(event) and event["size"] >= _FEWEST]
        if not watched or self._then == self._now:
            return
        ids = [event["cluster"] for event in watched]
        before = ledger.clusters(ids) if self._sizes_are_exact else {}
        rows, width = activity.read(self._store, ids, self._now), self._window / activity.BUCKETS_PER_WINDOW
        rows[rows["width"] != width] = 0
        rows["width"], rows["bucket"] = width, self._now // width
        # A new or reshaped cluster has no past to be compared with.
        rows["since"][[event["event"] != "updated" or "merged_from" in event for event in watched]] = (
            self._now
        )
        ends = np.minimum((self._now // width + np.arange(2 - activity.BUCKETS, 2)) * width, self._now)

        def seconds_since(start: np.ndarray | float) -> np.ndarray:
            return np.clip(ends - start, 0, np.diff(ends, prepend=ends[0] - width))

        arrivals = np.array([self._arrived(event, before) for event in watched])
        rows["counts"] += np.outer(arrivals, seconds_since(self._then) / (self._now - self._then))
        if self._live_since is not None:
            seen = seconds_since(np.maximum(rows["since"], self._live_since)[:, None])
            self._judge(watched, rows, seen, width)
        activity.write(self._store, ids, rows)

    def _arrived(self, event: ClusterEvent, before: Mapping[str, ClusterEvent]) -> int:
        if event["event"] == "created":
            return int(event["size"])
        if (earlier := before.get(event["cluster"])) and "merged_from" not in event:
            return int(max(0, event["size"] - earlier["size"]))
        return self._arrivals[event["cluster"]]

    def _judge(
        self, events: list[ClusterEvent], rows: activity.Activity, seen: np.ndarray, width: float
    ) -> None:
        """`seen` has the seconds of each bucket during which each cluster was watched."""
        window, past = slice(-activity.BUCKETS_PER_WINDOW, None), slice(-activity.BUCKETS_PER_WINDOW)
        lately, seconds = rows["counts"][:, window].sum(axis=1), seen[:, window].sum(axis=1)
        whole = seen[:, past] > 0.999 * width
        usual = (rows["counts"][:, past] * whole).sum(axis=1) / np.maximum(whole.sum(axis=1) * width, width)
        expected = usual * seconds
        beyond_chance = lately >= np.maximum(_FEWEST, expected + _SIGMAS * np.sqrt(expected + 1))
        spiking = (whole.sum(axis=1) >= 2) & beyond_chance & (lately >= self._factor * expected)
        for at in np.flatnonzero(spiking & ~rows["spiking"]):
            rate = round(float(lately[at] / seconds[at]), 3)
            events[at].update(event="spiking", rate=rate, usual_rate=round(float(usual[at]), 3))
        rows["spiking"] = spiking
