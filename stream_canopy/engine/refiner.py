"""Refines append mode's sample, in each group that changed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import compress, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stream_canopy.engine import sampling
from stream_canopy.engine.change import Ledger, Plan
from stream_canopy.engine.groups import runs
from stream_canopy.refine.clusters import ClusterEvent, Sample
from stream_canopy.refine.entry import announce, refine_sample
from stream_canopy.spaces.base import Flags

if TYPE_CHECKING:
    from stream_canopy.engine.model import Model

_READ_AT_ONCE = 50_000  # sampled records, of groups that are smaller

Clusters = dict[str, ClusterEvent]


def by_group(clusters: Mapping[str, ClusterEvent]) -> defaultdict[str, Clusters]:
    grouped: defaultdict[str, Clusters] = defaultdict(dict)
    for cluster, event in clusters.items():
        grouped[event.get("group", "")][cluster] = event
    return grouped


class _Digest(NamedTuple):
    """Differs if the group has changed."""

    canopies: int = 0
    newest: str = ""
    weight: float = 0.0
    records: float = 0.0
    sampled: float = 0.0


@dataclass
class History:
    fitted: dict[str, _Digest] = field(default_factory=dict)  # each group when the method last ran on it
    described: dict[str, _Digest] = field(default_factory=dict)  # and when its events were last made


class SampleRefiner:
    """Running the method takes milliseconds however small the group, so thousands of groups take turns.

    Until its turn a group keeps its labeller, and only its clusters' sizes, centers and examples follow.
    """

    def __init__(self, model: "Model", history: History) -> None:
        self._model, self._history = model, history

    def plans(self, ledger: Ledger, now: float, turns: int | None) -> Iterator[Plan]:
        before, past = by_group(ledger.clusters()), self._history
        digests = dict.fromkeys(before, _Digest()) | self._digests(ledger, now)
        due = [group for group in sorted(digests) if past.fitted.get(group) != digests[group]]
        chosen = set(sorted(due, key=lambda group: -self._news(group, digests[group]))[:turns])
        work = {g: digests[g].sampled for g in due if g in chosen or past.described.get(g) != digests[g]}
        for run in runs(work, min(_READ_AT_ONCE, sampling.budget(self._model.shape))):
            plan = Plan()
            past.fitted |= {g: digests[g] for g in self._refine(run, chosen, before, ledger, now, plan)}
            yield plan
        past.described = {group: digest for group, digest in digests.items() if digest.canopies}
        past.fitted = {group: past.fitted[group] for group in past.described.keys() & past.fitted.keys()}
        yield Plan(unfinished=past.fitted != past.described)

    def _digests(self, ledger: Ledger, now: float) -> dict[str, _Digest]:
        groups = {group: own.slot_of for group, own in self._model.groups.items() if own}
        stats = ledger.stats([canopy for canopies in groups.values() for canopy in canopies])
        weights = sampling.weights_at(stats, now, self._model.settings.refine.half_life)
        owners = np.arange(len(groups)).repeat(np.fromiter(map(len, groups.values()), np.int64))
        sums = (np.bincount(owners, column).tolist() for column in (weights, stats["count"], stats["held"]))
        return {
            group: _Digest(len(canopies), next(reversed(canopies)), *totals)
            for (group, canopies), *totals in zip(groups.items(), *sums, strict=True)
        }

    def _news(self, group: str, digest: _Digest) -> float:
        """The records since its last turn, in standard deviations of its count."""
        then = self._history.fitted.get(group, _Digest()).records
        return abs(digest.records - then) / (then + 1) ** 0.5

    def _refine(
        self,
        run: list[str],
        chosen: set[str],
        before: Mapping[str, Clusters],
        ledger: Ledger,
        now: float,
        plan: Plan,
    ) -> list[str]:
        """Gives the groups that the method ran on."""
        model = self._model
        centers = [model.centers_of(group) for group in run]
        owners, sample = sampling.read_sample(
            model.shape, ledger, [canopy for own in centers for canopy in own.slot_of], now
        )
        edges = np.searchsorted(owners, np.cumsum([0, *map(len, centers)])).tolist()
        spans = dict(zip(run, pairwise(edges), strict=True))
        waiting = {g: span for g, span in spans.items() if g not in chosen and g in model.labellers}
        followed = self._follow(waiting, sample, before, plan)
        fitted = [group for group in run if group not in followed]
        for group in fitted:
            rows = slice(*spans[group])
            own = Sample(sample.ids[rows], sample.values[rows], sample.weights[rows])
            labeller = model.labellers.get(group)
            refined = refine_sample(
                model.centers_of(group), own, before[group], labeller, model.settings, model.new_ids
            )
            model.add_to(plan, group, refined)
        return fitted

    def _follow(
        self, spans: dict[str, tuple[int, int]], sample: Sample, before: Mapping[str, Clusters], plan: Plan
    ) -> set[str]:
        """Describes and gives the groups whose labeller leaves no record and no cluster out."""
        model, groups = self._model, np.empty(len(sample.ids), object)
        asked = np.zeros(len(groups), np.bool_)
        for group, (start, end) in spans.items():
            groups[start:end], asked[start:end] = group, True
        if not asked.any():
            return set()
        sample, groups = _only(sample, asked), groups[asked]
        joined, labels = model.locate(sample.values, groups.tolist())
        found = defaultdict(set)
        for group, label in set(zip(groups.tolist(), labels, strict=True)):
            found[group].add(label)
        followed = {group for group, own in found.items() if own == before[group].keys()}
        if followed:
            kept = np.fromiter(map(followed.__contains__, groups), np.bool_)
            sample, previous = _only(sample, kept), list(compress(labels, kept))
            numbers = {cluster: number for number, cluster in enumerate(dict.fromkeys(previous))}
            parts = np.fromiter(map(numbers.__getitem__, previous), np.int64)
            # Rounded here, in order, since `announce` could move a record's worth to another group.
            weights = np.bincount(parts, sample.weights)
            sizes = np.diff(np.round(np.cumsum(weights)), prepend=0)
            sample.weights *= (np.maximum(sizes, 1e-9) / weights)[parts]
            clusters = {cluster: event for group in followed for cluster, event in before[group].items()}
            canopies, homes = model.as_slots(joined.slots[joined.starts[:-1][kept]])
            events = announce(canopies, sample, homes, parts, previous, clusters, model.new_ids)[2]
            plan.events += [event | {"group": clusters[event["cluster"]]["group"]} for event in events]
        return followed


def _only(sample: Sample, kept: Flags) -> Sample:
    return Sample(list(compress(sample.ids, kept)), sample.values[kept], sample.weights[kept])
