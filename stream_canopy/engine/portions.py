"""Some of a batch's rows together with the canopies of their groups."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, pairwise

import numpy as np

from stream_canopy.canopy.centers import Centers
from stream_canopy.canopy.rule import Assigned, assign
from stream_canopy.refine.clusters import Labeller
from stream_canopy.refine.pairs import measure_pairs, take_rows
from stream_canopy.refine.restriction import Lists
from stream_canopy.spaces.base import Ints, Neighbours, Space, Values
from stream_canopy.spaces.neighbours import sort_rows


class Portion:
    """The rows of one group, which go through its own index."""

    def __init__(self, groups: dict[str, Centers], rows: Ints, values: Values) -> None:
        self.rows, self._values = rows, values
        self._group, self._centers = next(iter(groups.items()))

    def ids(self) -> list[str]:
        """By slot."""
        return self._centers.ids

    def born(self) -> Ints:
        return self._centers.born

    def search(self) -> Neighbours:
        return self._centers.search(self._values)

    def assign(self, t1: float, t2: float) -> Assigned:
        """Runs the rule. `name` must follow if there are founders."""
        return assign(self._centers.space, self._centers.index, self._values, t1, t2)

    def name(self, ids: Sequence[str], born: Ints) -> None:
        self._centers.name(ids, born)

    def label(self, labellers: Mapping[str, Labeller], joined: Neighbours) -> list[str | None]:
        if len(joined.slots) and (labeller := labellers.get(self._group)):
            return labeller.label(self._centers, self._values, joined)
        return [None] * len(self.rows)


class Pool(Portion):
    """A few rows of each of many small groups, in one pass: a call for each would cost far more than they do.

    The rows come group by group, `counts` of each. Slots are the pool's own.
    """

    def __init__(self, groups: dict[str, Centers], rows: Ints, values: Values, counts: list[int]) -> None:
        super().__init__(groups, rows, values)
        self._groups, self._all = list(groups), list(groups.values())
        live = [(centers, centers.live_slots()) for centers in self._all if centers.slot_of]
        self._ids = list(chain.from_iterable(centers.slot_of for centers in self._all))
        self._born = np.concatenate([rows[:0], *(centers.born[slots] for centers, slots in live)])
        self._index = _Table(
            self._centers.space,
            np.concatenate([values, *(centers.index.values(slots) for centers, slots in live)]),
            np.tile(np.arange(len(counts)), 2).repeat(counts + [len(c.slot_of) for c in self._all]),
            len(rows),
        )

    def ids(self) -> list[str]:
        return self._ids

    def born(self) -> Ints:
        return self._born

    def search(self) -> Neighbours:
        return self._index.search(np.arange(len(self.rows)), self._centers.t1)

    def assign(self, t1: float, t2: float) -> Assigned:
        return assign(self._centers.space, self._index, np.arange(len(self.rows)), t1, t2)

    def name(self, ids: Sequence[str], born: Ints) -> None:
        founders = self._index.values(np.arange(len(ids)) + len(self._ids))
        owners, values, numbers = self._index.owners[founders], self._values[founders], born.tolist()
        firsts = np.flatnonzero(np.diff(owners, prepend=-1, append=-1)).tolist()
        for start, end in pairwise(firsts):
            self._all[owners[start]].insert(ids[start:end], numbers[start:end], values[start:end])
        self._ids += ids
        self._born = np.append(self._born, born)

    def label(self, labellers: Mapping[str, Labeller], joined: Neighbours) -> list[str | None]:
        """A labeller is asked only about the rows whose canopies do not settle it."""
        labels: list[str | None] = [None] * len(self.rows)
        canopies = list(map(self._ids.__getitem__, joined.slots.tolist()))
        soles = [own.sole_clusters if own else None for own in map(labellers.get, self._groups)]
        owners, contested = self._index.owners.tolist(), defaultdict(list)
        for row, (start, end) in enumerate(pairwise(joined.starts.tolist())):
            owner = owners[row]
            if (sole := soles[owner]) and (said := set(map(sole.get, canopies[start:end])) - {None}):
                labels[row] = sole.get(canopies[start])
                if len(said) > 1 or not labels[row]:
                    contested[owner].append(row)
        for owner, rows in contested.items():
            centers, near = self._all[owner], take_rows(joined, taken := np.array(rows))
            near.slots[:] = [centers.slot_of[self._ids[slot]] for slot in near.slots.tolist()]
            asked = labellers[self._groups[owner]].label(centers, self._values[taken], near)
            for row, label in zip(rows, asked, strict=True):
                labels[row] = label
        return labels


class _Table:
    """A `CenterIndex` whose values are positions in `table`, and meet only centers with the same owner.

    The positions from `first_center` on are the centers to begin with.
    """

    def __init__(self, space: Space, table: Values, owners: Ints, first_center: int) -> None:
        self._space, self._table, self.owners = space, table, owners
        self._centers = np.arange(first_center, len(table))

    def __len__(self) -> int:
        return len(self._centers)

    def add(self, values: Ints) -> None:
        self._centers = np.append(self._centers, values)

    def remove(self, slots: Ints) -> None:
        raise NotImplementedError

    def values(self, slots: Ints) -> Ints:
        return self._centers[slots]

    def search(self, values: Ints, radius: float) -> Neighbours:
        return self._near(values, self._centers, radius)

    def survey(self, values: Ints, t1: float) -> tuple[Neighbours, Callable[[Ints, float], Neighbours]]:
        def meet(hopefuls: Ints, t2: float) -> Neighbours:
            return self._near(values[hopefuls[0] + 1 :], values[hopefuls], t1)

        return self.search(values, t1), meet

    def _near(self, rows: Ints, centers: Ints, radius: float) -> Neighbours:
        by_owner = Lists.of(self.owners[centers], np.arange(len(centers)), self.owners.max() + 1)
        pairs = by_owner.take(self.owners[rows])
        askers = pairs.rows()
        apart = measure_pairs(self._space.cheap_pairs, self._table, rows[askers], centers[pairs.items])
        near = np.flatnonzero(apart < radius)
        found = Neighbours(np.searchsorted(near, pairs.starts), pairs.items[near], apart[near])
        sort_rows(*found, int(np.diff(found.starts).max(initial=0)))
        return found
