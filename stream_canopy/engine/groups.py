"""Takes a batch's rows to the canopies of their `input.group_by` groups, and the answers back."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TypeVar

import numpy as np

from stream_canopy.canopy.centers import Centers
from stream_canopy.engine.portions import Pool, Portion
from stream_canopy.refine.clusters import Labeller
from stream_canopy.refine.pairs import take_rows
from stream_canopy.spaces.base import Ints, Neighbours, Values
from stream_canopy.spaces.neighbours import stack

# A group is pooled if measuring all its pairs is cheaper than a call of its own.
_POOLED_CENTERS, _POOLED_PAIRS = 64, 8192
_POOL_VALUES = 8192

Key = TypeVar("Key")


def rows_by_group(groups: Sequence[str]) -> dict[str, list[int]]:
    rows = defaultdict(list)
    for row, group in enumerate(groups):
        rows[group].append(row)
    return rows


def runs(sizes: Mapping[Key, float], most: float) -> Iterator[list[Key]]:
    """The keys in order, in runs whose sizes come to at most `most`. A larger one is alone."""
    run: list[Key] = []
    total = 0.0
    for key, size in sizes.items():
        if run and total + size > most:
            yield run
            run, total = [], 0
        run.append(key)
        total += size
    if run:
        yield run


class Split:
    """Rows in portions. With no grouping there is one group, named ""."""

    def __init__(
        self, centers_of: Callable[[str], Centers], values: Values, groups: Sequence[str] | None
    ) -> None:
        rows = rows_by_group(groups or ())
        self._back: Ints | None = None  # from the portions' rows, laid end to end, to the batch's order
        self.portions: list[Portion] = []
        if len(rows) <= 1:
            group = next(iter(rows), "")
            self.portions.append(Portion({group: centers_of(group)}, np.arange(len(values)), values))
            return
        centers = {group: centers_of(group) for group in rows}
        small, alone = {}, []
        for group, own in rows.items():
            size = len(centers[group].slot_of)
            if size <= _POOLED_CENTERS and len(own) * (len(own) + size) <= _POOLED_PAIRS:
                small[group] = len(own) + size
            else:
                alone.append([group])
        for run in chain(alone, runs(small, _POOL_VALUES)):
            lists = [rows[group] for group in run]
            taken = np.fromiter(chain.from_iterable(lists), np.int64)
            held = {group: centers[group] for group in run}
            if len(run) == 1:
                self.portions.append(Portion(held, taken, values[taken]))
            else:
                self.portions.append(Pool(held, taken, values[taken], list(map(len, lists))))
        self._back = np.argsort(np.concatenate([portion.rows for portion in self.portions]))

    def column(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        return parts[0] if self._back is None else np.concatenate(parts)[self._back]

    def search(self) -> list[Neighbours]:
        return [portion.search() for portion in self.portions]

    def labels(self, labellers: Mapping[str, Labeller], near: Sequence[Neighbours]) -> list[str | None]:
        parts = [portion.label(labellers, own) for portion, own in zip(self.portions, near, strict=True)]
        if self._back is None:
            return parts[0]
        return list(map(list(chain.from_iterable(parts)).__getitem__, self._back.tolist()))

    def joined(self, parts: Sequence[Neighbours]) -> Neighbours:
        """With each canopy's `born` number in place of its slot."""
        numbered = [
            Neighbours(near.starts, portion.born()[near.slots], near.distances)
            for portion, near in zip(self.portions, parts, strict=True)
        ]
        return numbered[0] if self._back is None else take_rows(stack(numbered), self._back)
