"""The records that a refinement has seen, indexed like centers, since they may lie in later canopies."""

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

    def count(self, group: str) -> int:
        return len(self._of(group))

    def add(self, records: Iterable[Record]) -> None:
        ordered = sorted(records, key=attrgetter("group"))
        for start in range(0, len(ordered), _INDEXED_AT_ONCE):
            values = self._model.values_of(some := ordered[start : start + _INDEXED_AT_ONCE])
            for group, own in by_group(some).items():
                if group not in self._groups:
                    self._groups[group] = self._model.new_centers()
                # Their order decides nothing, so all are of one age.
                self._groups[group].insert([record.id for record in own], [0] * len(own), values[: len(own)])
                values = values[len(own) :]

    def remove(self, records: Iterable[Record]) -> None:
        for group, gone in by_group(records).items():
            if settled := self._groups.get(group):
                settled.remove(record.id for record in gone)
                settled.compact()
                if not settled:
                    del self._groups[group]

    def beside(self, records: Sequence[Record]) -> Iterator[Record]:
        """Those that share a canopy with one of these.

        A canopy founded after one of them is found too, because its founder is among them.
        """
        model = self._model
        if born := {born for record in records if record.group in self._groups for born in record.canopies}:
            values, groups = model.center_values(list(map(model.names.__getitem__, born)))
            for portion in Split(self._of, values, groups).portions:
                names = map(portion.ids().__getitem__, np.unique(portion.search().slots).tolist())
                yield from map(model.kept.by_id.__getitem__, names)

    def every(self, step: int, group: str) -> Values:
        """The values of about one record in `step`."""
        settled = self._of(group)
        slots = [at for at in range(0, len(settled.ids), step) if settled.slot_of.get(settled.ids[at]) == at]
        return settled.index.values(np.array(slots, np.int64))

    def _of(self, group: str) -> Centers:
        return self._groups.get(group, self._nowhere)
