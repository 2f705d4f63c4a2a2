"""The canopies of every group, and what labels records with clusters. This is all of append mode."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from stream_canopy.canopy.centers import Centers, NewIds
from stream_canopy.engine.batch import Assignments, Batch
from stream_canopy.engine.change import Change, Founded, Ledger, Patch, Plan
from stream_canopy.engine.groups import Split, rows_by_group
from stream_canopy.engine.refiner import History, SampleRefiner
from stream_canopy.engine.shape import Shape
from stream_canopy.engine.tally import tally
from stream_canopy.refine.clusters import Labeller
from stream_canopy.refine.entry import unpack_labeller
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
        self.sheds = False  # True saves memory where another copy refines what this one learns
        self._history = History()
        self._nowhere = self.new_centers()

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
        split = Split(self._centers, values, groups)
        answers = [portion.assign(self.shape.t1, self.shape.t2) for portion in split.portions]
        # Canopies are numbered in the order of the rows, so that their ids do not depend on the batch size.
        founding = [portion.rows[own.founders] for portion, own in zip(split.portions, answers, strict=True)]
        founders = np.sort(np.concatenate(founding))
        founded = Founded(
            self.new_ids(len(founders)),
            [groups[row] for row in founders.tolist()] if groups else [""] * len(founders),
            self.next_born + np.arange(len(founders)),
            values[founders],
        )
        for portion, own in zip(split.portions, founding, strict=True):
            if len(own):
                which = np.searchsorted(founders, own)
                portion.name([founded.canopies[at] for at in which.tolist()], founded.born[which])
        self._register(founded.canopies, founded.groups, founded.born.tolist())
        near = [answer.joined for answer in answers]
        clusters = split.labels(self.labellers if self.assigns else {}, near)
        distance = split.column([answer.distance for answer in answers])
        return Placed(split.joined(near), founders, founded, distance, clusters)

    def search(self, values: Values, groups: Sequence[str] | None = None) -> Neighbours:
        """The canopies that each value lies in, by `born` number."""
        split = Split(self.centers_of, values, groups)
        return split.joined(split.search())

    def locate(
        self, values: Values, groups: Sequence[str] | None = None
    ) -> tuple[Neighbours, list[str | None]]:
        """As `search`, and each value's cluster."""
        split = Split(self.centers_of, values, groups)
        return split.joined(near := split.search()), split.labels(self.labellers, near)

    def match(self, values: Values, groups: Sequence[str] | None = None) -> list[Match]:
        """Where records would go. Nothing is learnt."""
        near, clusters = self.locate(values, groups)
        canopies, distances = list(map(self.names.__getitem__, near.slots.tolist())), near.distances.tolist()
        return [
            Match(canopies[start:end], distances[start:end], cluster)
            for (start, end), cluster in zip(pairwise(near.starts.tolist()), clusters, strict=True)
        ]

    def shares(self, values: Values, groups: Sequence[str] | None = None) -> list[dict[str, float]]:
        """Each record's soft memberships, largest first."""
        shares = np.array([{} for _ in values], object)
        for group, rows in rows_by_group(groups or [""] * len(values)).items():
            if (labeller := self.labellers.get(group)) and (centers := self.centers_of(group)):
                shares[rows] = labeller.shares(centers, values[rows], centers.search(values[rows]))
        return list(shares)

    def clusters_of(self, batch: Batch) -> list[str | None]:
        """The cluster that each row of a batch that was learnt earlier is in now."""
        return self.locate(batch.values, batch.groups)[1]

    def retire(self, canopies: Sequence[str]) -> Change:
        """Drops live canopies, for expiry or eviction."""
        self.remove(canopies)
        return Change(retired=list(canopies))

    def refine(self, ledger: Ledger, now: float, turns: int | None = None) -> Iterator[Plan]:
        """Works out new clusters for the groups that changed. They take effect through `apply`.

        With `turns`, it may leave the method for later in all but that many groups.
        """
        return SampleRefiner(self, self._history).plans(ledger, now, turns)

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
        missing = [(c, stored) for c, stored in patch.canopies.items() if stored and c not in self.group_of]
        missing.sort(key=lambda pair: pair[1])
        for start in range(0, len(missing), _UNPACKED_AT_ONCE):
            canopies, rows = zip(*missing[start : start + _UNPACKED_AT_ONCE], strict=True)
            groups, born, packed = zip(*rows, strict=True)
            values = self._unpack_centers(born, packed)
            for group, own in rows_by_group(groups).items():
                span = slice(own[0], own[-1] + 1)
                self._centers(group).insert(canopies[span], born[span], values[span])
            self._register(canopies, groups, born)
        for group, labeller in patch.labellers.items():
            self._set_labeller(group, None)  # first, so that a large one is not held twice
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

    def centers_of(self, group: str) -> Centers:
        """For reading. A group that has no canopies has an empty one."""
        return self.groups.get(group, self._nowhere)

    def center_values(self, canopies: Sequence[str]) -> tuple[Values, list[str]]:
        """The centers of one or more canopies, and their groups."""
        groups = list(map(self.group_of.__getitem__, canopies))
        rows, parts = rows_by_group(groups), []
        for group, own in rows.items():
            centers = self.groups[group]
            parts.append(centers.index.values(np.array([centers.slot_of[canopies[row]] for row in own])))
        return np.concatenate(parts)[np.argsort(list(chain.from_iterable(rows.values())))], groups

    def new_centers(self) -> Centers:
        return Centers(self.space, self.shape.t1, self.shape.t2)

    def as_slots(self, born: Ints) -> tuple[Centers, Ints]:
        """Just these canopies, of any groups, named but not indexed; and the slot that each has there."""
        distinct, slots = np.unique(born, return_inverse=True)
        centers = self.new_centers()
        centers.name(list(map(self.names.__getitem__, distinct.tolist())), distinct)
        return centers, slots

    def _unpack_centers(self, born: Sequence[int], packed: Sequence[bytes]) -> Values:
        return self.space.unpack(packed)

    def _centers(self, group: str) -> Centers:
        if group not in self.groups:
            self.groups[group] = self.new_centers()
        return self.groups[group]

    def _register(self, canopies: Sequence[str], groups: Sequence[str], born: Sequence[int]) -> None:
        self.group_of.update(zip(canopies, groups, strict=True))
        self.names.update(zip(born, canopies, strict=True))
        self.next_born = max(self.next_born, max(born, default=-1) + 1)

    def _set_labeller(self, group: str, labeller: Labeller | None) -> None:
        if labeller is None:
            self.labellers.pop(group, None)
        else:
            self.labellers[group] = labeller
