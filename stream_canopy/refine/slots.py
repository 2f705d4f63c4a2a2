"""A labeller names canopies by id, and a search by slot."""

from functools import cached_property
from itertools import repeat

import numpy as np

from stream_canopy.canopy.centers import Centers
from stream_canopy.spaces.base import Ints


class Places:
    """Where each slot's canopy is in a list of ids."""

    def __init__(self, canopies: list[str]) -> None:
        self._canopies = canopies
        self._seen: tuple[list[str], Ints] = [], np.empty(0, np.int64)

    def by_slot(self, centers: Centers) -> Ints:
        """-1 for a canopy that is not in the list. `centers.ids` only grows until it is replaced."""
        ids, places = self._seen
        if ids is not centers.ids:
            places = places[:0]
        if fresh := centers.ids[len(places) :]:
            places = np.append(places, np.fromiter(map(self._place_of.get, fresh, repeat(-1)), np.int64))
            self._seen = centers.ids, places
        return places

    @cached_property
    def _place_of(self) -> dict[str, int]:
        return dict(zip(self._canopies, range(len(self._canopies)), strict=True))
