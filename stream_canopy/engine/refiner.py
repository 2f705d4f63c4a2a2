"""Refines append mode's sample, in each group that changed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stream_canopy.engine import sampling
from stream_canopy.engine.change import Ledger, Plan, Sizes
from stream_canopy.engine.groups import runs
from stream_canopy.engine.outcomes import Outcomes
from stream_canopy.refine.clusters import Sample
from stream_canopy.refine.entry import Labelled, refine_sample

if TYPE_CHECKING:
    from stream_canopy.engine.model import Model

_READ_AT_ONCE = 50_000  # sampled records, of groups that are smaller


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
        before, past = ledger.sizes(), self._history
        digests = dict.fromkeys(before, _Digest()) | self._digests(ledger, now)
        due = [group for group in sorted(digests) if past.fitted.get(group) != digests[group]]
        chosen = set(sorted(due, key=lambda group: -self._news(group, digests[group]))[:turns])
        work = {g: digests[g].sampled for g in due if g in chosen or past.described.get(g) != digests[g]}
        for run in runs(work, min(_READ_AT_ONCE, sampling.budget(self._model.shape))):
            yield from self._refine(run, chosen, before, ledger, now, digests)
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
        before: Mapping[str, Sizes],
        ledger: Ledger,
        now: float,
        digests: Mapping[str, _Digest],
    ) -> Iterator[Plan]:
        model = self._model
        centers = [model.centers_of(group) for group in run]
        owners, sample = sampling.read_sample(
            model.shape, ledger, [canopy for own in centers for canopy in own.slot_of], now
        )
        edges = np.searchsorted(owners, np.cumsum([0, *map(len, centers)])).tolist()
        samples = {
            group: _only(sample, slice(*span)) for group, span in zip(run, pairwise(edges), strict=True)
        }
        waiting = {
            g: own for g, own in samples.items() if own.ids and g not in chosen and g in model.labellers
        }
        outcomes = Outcomes(self._follow(waiting, before))
        for group, own in samples.items():
            if group not in outcomes.labelled:
                outcomes.add(
                    group,
                    refine_sample(model.centers_of(group), own, model.labellers.get(group), model.settings),
                )
                self._history.fitted[group] = digests[group]
        yield from outcomes.plans(model, {group: before.get(group, {}) for group in run}, ledger.clusters)

    def _follow(self, samples: dict[str, Sample], before: Mapping[str, Sizes]) -> dict[str, Labelled]:
        """The groups whose labeller leaves no record and no cluster out, as it labels them."""
        if not samples:
            return {}
        groups = [group for group, own in samples.items() for _ in own.ids]
        joined, labels = self._model.locate(np.concatenate([own.values for own in samples.values()]), groups)
        followed, end = {}, 0
        for group, own in samples.items():
            rows = slice(end, end := end + len(own.ids))
            numbers = {cluster: number for number, cluster in enumerate(dict.fromkeys(labels[rows]))}
            if numbers.keys() == before.get(group, {}).keys():
                parts = np.fromiter(map(numbers.__getitem__, labels[rows]), np.int64)
                followed[group] = Labelled(own, joined.slots[joined.starts[rows]], parts, labels[rows])
        return followed


def _only(sample: Sample, rows: slice) -> Sample:
    return Sample(sample.ids[rows], sample.values[rows], sample.weights[rows])
