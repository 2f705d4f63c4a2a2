"""Finds the records that a refinement has seen in a canopy, which may have been founded after they came.

Founders are centers already, so only the other records need an index of their own.
"""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

import numpy as np

from stream_canopy.canopy.centers import Centers
from stream_canopy.engine.groups import Split
from stream_canopy.engine.kept.base import HeldModel
from stream_canopy.engine.kept.records import Record, by_group
from stream_canopy.spaces.base import Values

_INDEXED_AT_ONCE = 20_000


class Settled:
    def __init__(self, model: HeldModel, groups: dict[str, Centers]) -> None:
        self._model, self._groups, self._nowhere = model, groups, model.new_centers()

    def add(self, records: Iterable[Record]) -> None:
        ordered = sorted(_followers(records), key=attrgetter("group"))
        for start in range(0, len(ordered), _INDEXED_AT_ONCE):
            values = self._model.values_of(some := ordered[start : start + _INDEXED_AT_ONCE])
            for group, own in by_group(some).items():
                if group not in self._groups:
                    self._groups[group] = self._model.new_centers()
                # Their order decides nothing, so all are of one age.
                self._groups[group].insert([record.id for record in own], [0] * len(own), values[: len(own)])
                values = values[len(own) :]

    def remove(self, records: Iterable[Record]) -> None:
        for group, gone in by_group(_followers(records)).items():
            if settled := self._groups.get(group):
                settled.remove(record.id for record in gone)
                settled.compact()
                if not settled:
                    del self._groups[group]

    def beside(self, records: Sequence[Record]) -> Iterator[Record]:
        """Those that share a canopy with one of these, and perhaps some of these.

        A canopy founded after one of them is found too, because its founder is among them.
        """
        model, kept = self._model, self._model.kept
        canopies = {born for record in records for born in record.canopies}
        # A later founder joined the canopy. An earlier one lies in it if its own canopy was joined in turn.
        earlier: set[int] = set()
        for born in canopies:
            for member in kept.by_canopy[born]:
                if member.founded == born:
                    earlier.update(member.canopies)
                if member.founded is not None:
                    yield member
        yield from filter(None, map(kept.founder, earlier - canopies))
        named = map(model.names.__getitem__, canopies)
        if searched := [name for name in named if model.group_of[name] in self._groups]:
            for portion in Split(self._of, *model.center_values(searched)).portions:
                names = map(portion.ids().__getitem__, np.unique(portion.search().slots).tolist())
                yield from map(kept.by_id.__getitem__, names)

    def mixed_with(self, records: Sequence[Record], values: Values, most: int) -> Values:
        """About `most` values from the whole group of these records, or just theirs if they are the whole."""
        settled, centers = self._of(records[0].group), self._model.centers_of(records[0].group)
        if not settled and len(records) - len(_followers(records)) == len(centers):
            return values
        step = 1 + (len(settled) + len(centers) + len(values)) // most
        return np.concatenate([*(_every(step, own) for own in (settled, centers) if own), values[::step]])

    def _of(self, group: str) -> Centers:
        return self._groups.get(group, self._nowhere)


def _followers(records: Iterable[Record]) -> list[Record]:
    return [record for record in records if record.founded is None]


def _every(step: int, held: Centers) -> Values:
    slots = [at for at in range(0, len(held.ids), step) if held.slot_of.get(held.ids[at]) == at]
    return held.index.values(np.array(slots, np.int64))
