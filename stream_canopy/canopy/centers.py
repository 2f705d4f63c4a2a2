"""One group's canopies: their ids, their order of founding, and the index of their centers."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from stream_canopy.spaces.base import Ints, Neighbours, Space, Values

# Makes that many ids that were never used before.
NewIds = Callable[[int], list[str]]


class Centers:
    """Slots follow the order of founding, so a tie goes to the lower slot.

    Slots are stable except across `insert` and `compact`; only ids may be kept.
    """

    def __init__(self, space: Space, t1: float, t2: float) -> None:
        self.space, self.t1, self.t2 = space, t1, t2
        self.index = space.index()
        self.ids: list[str] = []  # by slot, removed ones included
        self.born = np.empty(0, np.int64)  # by slot, with room to grow: the model's number at founding
        self.slot_of: dict[str, int] = {}  # live canopies, oldest first

    def __len__(self) -> int:
        return len(self.slot_of)

    def live_slots(self) -> Ints:
        return np.fromiter(self.slot_of.values(), np.int64, len(self.slot_of))

    def search(self, values: Values) -> Neighbours:
        """The canopies that each value lies in."""
        return self.index.search(values, self.t1)

    def insert(self, ids: Sequence[str], born: Sequence[int], values: Values) -> None:
        """Adds canopies that were founded elsewhere, given oldest first."""
        newest = self.born[next(reversed(self.slot_of.values()))] if self.slot_of else -1
        self.index.add(values)
        self.name(ids, born)
        if born[0] < newest:
            self._reindex()

    def remove(self, ids: Iterable[str]) -> None:
        self.index.remove(np.array([self.slot_of.pop(canopy) for canopy in ids], np.int64))

    def compact(self) -> None:
        """Frees the slots of removed canopies once they outnumber the live ones."""
        if len(self.ids) > 2 * len(self) + 64:
            self._reindex()

    def name(self, ids: Sequence[str], born: Sequence[int] | Ints) -> None:
        """Names the centers that were added to the index last."""
        start, end = len(self.ids), len(self.ids) + len(ids)
        if end > len(self.born):
            self.born = np.resize(self.born, 2 * end)
        self.born[start:end] = born
        self.slot_of.update(zip(ids, range(start, end), strict=True))
        self.ids.extend(ids)

    def _reindex(self) -> None:
        slots = self.live_slots()
        slots = slots[np.argsort(self.born[slots])]
        ids, born, values = [self.ids[slot] for slot in slots], self.born[slots], self.index.values(slots)
        self.index, self.ids, self.slot_of = self.space.index(), [], {}
        self.index.add(values)
        self.name(ids, born)
