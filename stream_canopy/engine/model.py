"""The canopies of every group, and what labels records with clusters. This is all of append mode."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stream_canopy.canopy.centers import Centers, NewIds
from stream_canopy.canopy.rule import assign
from stream_canopy.engine import groups as grouping
from stream_canopy.engine import sampling
from stream_canopy.engine.batch import Assignments, Batch
from stream_canopy.engine.change import Change, Founded, Ledger, Patch, Plan, StoredCanopy
from stream_canopy.engine.shape import Shape
from stream_canopy.engine.tally import tally
from stream_canopy.refine.clusters import ClusterEvent, Labeller, Refinement, Sample
from stream_canopy.refine.entry import refine_sample, unpack_labeller
from stream_canopy.spaces.base import Floats, Ints, Neighbours, Values

_UNPACKED_AT_ONCE = 20_000


class Placed(NamedTuple):
    """The rule's answer for records of any groups."""

    joined: Neighbours  # with each canopy's `born` number in place of its slot
    founders: Ints  # rows, in the order of `founded`
    founded: Founded
    distance: Floats
    clusters: list[str | None]


class Match(NamedTuple):
    canopies: list[str]  # nearest first; empty for "no canopy"
    distances: list[float]
    cluster: str | None


def by_group(clusters: Mapping[str, ClusterEvent]) -> dict[str, dict[str, ClusterEvent]]:
    grouped: dict[str, dict[str, ClusterEvent]] = {}
    for cluster, event in clusters.items():
        grouped.setdefault(event.get("group", ""), {})[cluster] = event
    return grouped


class Model:
    """Every call changes the model at once. If the keeper cannot store the change, `restore` undoes it."""

    def __init__(self, shape: Shape, new_ids: NewIds) -> None:
        self.shape, self.space, self.settings, self.new_ids = shape, shape.space, shape.settings, new_ids
        self.groups: dict[str, Centers] = {}
        self.labellers: dict[str, Labeller] = {}
        self.group_of: dict[str, str] = {}  # by canopy id
        self.names: dict[int, str] = {}  # canopy ids by `born` number
        self.next_born = 0
        self.assigns = True  # False spares `learn` all naming, for a keeper that goes by `born` numbers
        self._refined: dict[str, object] = {}  # a digest of each group at its last refinement

    def __len__(self) -> int:
        return len(self.group_of)

    def learn(self, batch: Batch) -> Change:
        if not len(batch):
            return Change()
        joined, founders, founded, distance, clusters = self.place(batch.values, batch.groups)
        sums, positions, arrivals = tally(joined.starts, joined.slots, batch.times)
        change = Change(None, founded, tally=sums, records=len(batch), arrivals=arrivals)
        if self.assigns:
            sums.canopies.extend(map(self.names.__getitem__, sums.born.tolist()))
            canopies = np.fromiter(sums.canopies, object, len(sums.born))[positions].tolist()
            rows, spawned = np.arange(len(batch)), np.zeros(len(batch), bool)
            spawned[founders] = True
            change.assignments = Assignments(
                rows, batch.ids, joined.starts, canopies, spawned, distance, clusters, batch.groups
            )
        return change

    def place(self, values: Values, groups: Sequence[str] | None) -> Placed:
        """Runs the rule on one or more records, each within its group."""
        parts, shape = grouping.split(groups), self.shape
        answers = {
            group: assign(self.space, self._centers(group).index, values[rows], shape.t1, shape.t2)
            for group, rows in parts.items()
        }
        # Canopies are numbered in the order of the rows, so that their ids do not depend on the batch size.
        founding = {
            group: answer.founders if isinstance(rows := parts[group], slice) else rows[answer.founders]
            for group, answer in answers.items()
            if len(answer.founders)
        }
        founders = np.sort(np.concatenate([np.empty(0, np.int64), *founding.values()]))
        founded = Founded(
            self.new_ids(len(founders)),
            [groups[row] for row in founders] if groups else [""] * len(founders),
            self.next_born + np.arange(len(founders)),
            values[founders],
        )
        for group, own in founding.items():
            which = np.searchsorted(founders, own)
            self.groups[group].name([founded.canopies[at] for at in which.tolist()], founded.born[which])
        self._register(founded.canopies, founded.groups, founded.born.tolist())

        back = grouping.order(list(parts.values()))
        joined = [self._by_born(group, answer.joined) for group, answer in answers.items()]
        distance = np.concatenate([answer.distance for answer in answers.values()])[back]
        clusters: list[str | None] = [None] * len(values)
        for group in parts.keys() & self.labellers.keys() if self.assigns else ():
            labeller, rows = self.labellers[group], parts[group]
            labels = labeller.label(self.groups[group], values[rows], answers[group].joined)
            if isinstance(rows, slice):
                clusters = labels
            else:
                for row, label in zip(rows.tolist(), labels, strict=True):
                    clusters[row] = label
        return Placed(grouping.join(joined, back), founders, founded, distance, clusters)

    def match(self, values: Values, groups: Sequence[str] | None = None) -> list[Match]:
        """Where records would go. Nothing is learnt."""
        matches = [Match([], [], None)] * len(values)
        for group, rows, near in self.search(values, groups):
            clusters = self.label(group, values[rows], near)
            canopies = list(map(self.groups[group].ids.__getitem__, near.slots.tolist()))
            starts, distances = near.starts.tolist(), near.distances.tolist()
            for row, start, end, cluster in zip(rows.tolist(), starts, starts[1:], clusters, strict=False):
                matches[row] = Match(canopies[start:end], distances[start:end], cluster)
        return matches

    def search(
        self, values: Values, groups: Sequence[str] | None = None
    ) -> Iterator[tuple[str, Ints, Neighbours]]:
        """For each group that has canopies: its rows, and the canopies they lie in."""
        for group, rows in grouping.split(groups).items():
            if self.groups.get(group) and len(values):
                yield group, np.arange(len(values))[rows], self.groups[group].search(values[rows])

    def label(self, group: str, values: Values, near: Neighbours) -> list[str | None]:
        if group not in self.labellers:
            return [None] * len(values)
        return self.labellers[group].label(self.groups[group], values, near)

    def shares(self, values: Values, groups: Sequence[str] | None = None) -> list[dict[str, float]]:
        """Each record's soft memberships, largest first."""
        shares = np.array([{} for _ in values], object)
        for group, rows, near in self.search(values, groups):
            if group in self.labellers:
                shares[rows] = self.labellers[group].shares(self.groups[group], values[rows], near)
        return list(shares)

    def clusters_of(self, batch: Batch) -> list[str | None]:
        """The cluster that each row of a batch that was learnt earlier is in now."""
        clusters = np.empty(len(batch), object)
        for group, rows, near in self.search(batch.values, batch.groups):
            clusters[rows] = self.label(group, batch.values[rows], near)
        return list(clusters)

    def retire(self, canopies: Sequence[str]) -> Change:
        """Drops live canopies, for expiry or eviction."""
        self.remove(canopies)
        return Change(retired=list(canopies))

    def refine(self, ledger: Ledger, now: float) -> Iterator[Plan]:
        """Works out new clusters for the groups that changed. They take effect through `apply`."""
        plan, before = Plan(), by_group(ledger.clusters())
        every = [canopy for centers in self.groups.values() for canopy in centers.slot_of]
        weights = sampling.weights_at(ledger.stats(every), now, self.settings.refine.half_life)
        totals: dict[str, float] = defaultdict(float)
        for canopy, weight in zip(every, weights.tolist(), strict=True):
            totals[self.group_of[canopy]] += weight
        for group in sorted(self.groups.keys() | before.keys()):
            canopies = self._centers(group).slot_of
            seen = len(canopies), next(reversed(canopies), None), totals[group]
            if self._refined.get(group) != seen:
                centers, sample = self.read_sample(group, ledger, now)
                clusters, labeller = before.get(group, {}), self.labellers.get(group)
                refined = refine_sample(centers, sample, clusters, labeller, self.settings, self.new_ids)
                self.add_to(plan, group, refined)
                self._refined[group] = seen
        self.groups = {group: centers for group, centers in self.groups.items() if centers}
        self._refined = {group: seen for group, seen in self._refined.items() if group in self.groups}
        yield plan

    def read_sample(self, group: str, ledger: Ledger, now: float) -> tuple[Centers, Sample]:
        centers = self._centers(group)
        return centers, sampling.read_sample(self.shape, ledger, list(centers.slot_of), now)

    def add_to(self, plan: Plan, group: str, refined: Refinement) -> None:
        named = {"group": group} if self.settings.input.group_by else {}
        plan.events += [event | named for event in refined.events]
        plan.merged |= refined.merged
        plan.labellers[group] = refined.labeller if refined.clusters else None
        plan.report.add(refined.report)

    def apply(self, plan: Plan) -> Change:
        """Adopts a plan, leaving out the canopies that were removed since it was made."""
        for group, labeller in plan.labellers.items():
            self._set_labeller(group, labeller)
        events = [
            event | {"canopies": [canopy for canopy in event["canopies"] if canopy in self.group_of]}
            for event in plan.events
        ]
        return Change(events=events, merged=plan.merged)

    def restore(self, patch: Patch) -> None:
        """Makes the things named in the patch what the keeper says they are."""
        self.remove([c for c, stored in patch.canopies.items() if stored is None and c in self.group_of])
        missing: dict[str, list[tuple[str, StoredCanopy]]] = defaultdict(list)
        for canopy, stored in patch.canopies.items():
            if stored and canopy not in self.group_of:
                missing[stored.group].append((canopy, stored))
        for group, found in missing.items():
            found.sort(key=lambda pair: pair[1].born)
            for start in range(0, len(found), _UNPACKED_AT_ONCE):
                canopies, rows = zip(*found[start : start + _UNPACKED_AT_ONCE], strict=True)
                groups, born, packed = zip(*rows, strict=True)
                self._centers(group).insert(canopies, born, self.space.unpack(packed))
                self._register(canopies, groups, born)
        for group, labeller in patch.labellers.items():
            self._set_labeller(group, unpack_labeller(labeller) if labeller else None)

    def born_of(self, canopies: Iterable[str]) -> Iterator[int]:
        for canopy in canopies:
            centers = self.groups[self.group_of[canopy]]
            yield int(centers.born[centers.slot_of[canopy]])

    def remove(self, canopies: Sequence[str]) -> None:
        leaving = defaultdict(list)
        for canopy in canopies:
            leaving[self.group_of.pop(canopy)].append(canopy)
        for group, own in leaving.items():
            centers = self.groups[group]
            for canopy in own:
                del self.names[int(centers.born[centers.slot_of[canopy]])]
            centers.remove(own)
            centers.compact()
            if not centers:
                del self.groups[group]

    def _centers(self, group: str) -> Centers:
        if group not in self.groups:
            self.groups[group] = Centers(self.space, self.shape.t1, self.shape.t2)
        return self.groups[group]

    def _register(self, canopies: Sequence[str], groups: Sequence[str], born: Sequence[int]) -> None:
        self.group_of.update(zip(canopies, groups, strict=True))
        self.names.update(zip(born, canopies, strict=True))
        self.next_born = max(self.next_born, born[-1] + 1 if born else 0)

    def _by_born(self, group: str, near: Neighbours) -> Neighbours:
        return Neighbours(near.starts, self.groups[group].born[near.slots], near.distances)

    def _set_labeller(self, group: str, labeller: Labeller | None) -> None:
        if labeller is None:
            self.labellers.pop(group, None)
        else:
            self.labellers[group] = labeller
