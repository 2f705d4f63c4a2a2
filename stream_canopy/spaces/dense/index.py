"""The centers of one group. A sieve proposes candidates, and float64 distances decide."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stream_canopy.spaces.base import Floats, Ints, Neighbours, Values
from stream_canopy.spaces.dense import choice, exact, founders, threads
from stream_canopy.spaces.dense.arrays import spaced, with_room
from stream_canopy.spaces.dense.geometry import Geometry
from stream_canopy.spaces.dense.lens import Lens, Sketches
from stream_canopy.spaces.dense.sieve import Sieve
from stream_canopy.spaces.neighbours import stack

# Work is in processor cycles, roughly.
_NOT_WORTH_A_SIEVE = 100_000
_MOSTLY_SIEVING = 100_000
_WORTH_A_THREAD = 1_000_000
_ROWS_AT_ONCE = 8192  # for a thread, between looks at the sieve
_CACHED_NUMBERS = 1 << 17  # of points, kept close from sketching to confirming


@dataclass
class Hint:
    """The lens last chosen in a space. New indexes, such as those of other groups, start from it."""

    lens: Lens | None = None


class _Sketched(NamedTuple):
    lens: Lens
    sketches: Sketches
    reach: Floats


class DenseIndex:
    def __init__(self, geometry: Geometry, hint: Hint) -> None:
        self._geometry, self._hint = geometry, hint
        self._size = 0
        # By slot, with room to grow. Unless columns are scaled or on a sphere, the two are one array.
        self._values = np.empty((0, geometry.dimensions))
        self._points = np.empty((0, geometry.width))
        self._removed = np.empty(0, np.bool_)
        self._lock = threading.Lock()  # a search tends the sieve, and queries come from many threads
        self._sieve: Sieve | None = None
        self._work = 0.0  # for each record, lately
        self._usual_work = 0.0  # the least that has been since the sieve was chosen
        self._spent = 0.0  # since then
        self._patience = 1.0  # grows each time that choosing finds nothing better
        self._axes = 0  # tried at the last choice

    def __len__(self) -> int:
        return self._size

    def __getstate__(self) -> dict[str, Any]:
        used = slice(self._size)
        return {
            "made": (self._geometry, self._hint),
            "values": self._values[used],
            "gone": self._removed[used],
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        type(self).__init__(self, *state["made"])
        self.add(state["values"])
        self.remove(np.flatnonzero(state["gone"]))

    def add(self, values: Values) -> None:
        with self._lock:
            start, end = self._size, self._size + len(values)
            self._removed, self._values = with_room(self._removed, end), with_room(self._values, end)
            self._removed[start:end], self._values[start:end] = False, values
            if self._geometry.keeps_values:
                self._points = self._values
            else:
                self._points = with_room(self._points, end)
                self._points[start:end] = self._geometry.points(values)
            self._size = end

    def remove(self, slots: Ints) -> None:
        self._removed[slots] = True

    def values(self, slots: Ints) -> Values:
        return self._values[slots]

    def search(self, values: Values, radius: float) -> Neighbours:
        return self._search(values, float(radius), None)

    def survey(self, values: Values, t1: float) -> tuple[Neighbours, Callable[[Ints, float], Neighbours]]:
        """For the rule: `search`, and a way to go on to `founders.meet` with the same sketches."""
        sketched: list[_Sketched] = []
        return self._search(values, float(t1), sketched), partial(self._meet, values, sketched, float(t1))

    def _meet(
        self, values: Values, sketched: list[_Sketched], t1: float, hopefuls: Ints, t2: float
    ) -> Neighbours:
        points = self._geometry.points(values)
        if sketched and all(part.lens is sketched[0].lens for part in sketched):
            lens, sketches, reach = sketched[0]
            if len(sketched) > 1:
                sketches = np.concatenate([part.sketches for part in sketched])
                reach = np.concatenate([part.reach for part in sketched])
        else:
            lens = self._hint.lens or Lens.plain(self._geometry.metric, points, t1)
            sketches, reach = lens.sketch(points, t1)
        found, work = founders.meet(lens, points, sketches, reach, hopefuls, t1, float(t2))
        self._spent += work
        return found

    def _search(self, values: Values, radius: float, sketched: list[_Sketched] | None) -> Neighbours:
        with self._lock:
            pairs = len(values) * self._size
            if pairs * exact.distance_work(self._geometry.width) < _NOT_WORTH_A_SIEVE:
                starts, slots = np.arange(len(values) + 1) * self._size, np.arange(pairs) % max(self._size, 1)
                return self._confirm(self._geometry.points(values), starts, slots, radius)
            parts: list[Neighbours] = []
            while len(values):
                sieve = self._tended_sieve(values, radius)
                pieces = self._next_pieces(values)
                answers = threads.each(partial(self._sift, sieve, radius), pieces)
                for piece, (found, seen, work) in zip(pieces, answers, strict=True):
                    self._note(sieve, piece, radius, found, work)
                    parts.append(found)
                    if sketched is not None:
                        sketched += seen
                    values = values[len(piece) :]
            return stack(parts)

    def _tended_sieve(self, values: Values, radius: float) -> Sieve:
        """The sieve, up to date.

        It is chosen afresh when a better one is likely, but only once searches have cost as much as choosing
        does, so that choosing never takes most of the time.
        """
        centers = self._points[: self._size]
        if self._sieve is None:
            self._sieve = choice.first_sieve(self._geometry.metric, centers, radius, self._hint.lens)
        self._sieve.follow(centers, min(len(values), _ROWS_AT_ONCE))
        # Axes are dear to find, so more are tried only while the sieve could use more.
        size, dimensions = centers.shape
        axes = self._axes
        if self._sieve.lens.width > 0.7 * axes or not axes:
            axes = choice.more_axes(axes, dimensions)
        price = self._patience * choice.choosing_work(size, dimensions, axes)
        if axes == self._axes and self._work <= 2 * self._usual_work:
            return self._sieve
        if axes == self._axes or (self._axes and len(self._sieve.lens.axes)):
            price *= 4  # a sieve that was chosen leaves less to gain
        if size > 32 and self._spent + self._work * len(values) > price:
            points = self._geometry.points(spaced(values, 1024))
            better, self._work = choice.better_sieve(self._sieve, centers, points, radius, axes)
            self._patience = 1.5 * self._patience if better is self._sieve else 1.0
            self._sieve, self._hint.lens = better, better.lens
            self._axes, self._usual_work, self._spent = axes, self._work, 0.0
        return self._sieve

    def _next_pieces(self, values: Values) -> list[Values]:
        """A piece for each thread that has enough to do. While the work is unknown, a short one."""
        if not self._work:
            return [values[: max(16, min(_ROWS_AT_ONCE, (1 << 21) // self._size))]]
        count = int(len(values) * self._work / _WORTH_A_THREAD)
        count = min(count, threads.thread_count(), len(values)) if count > 1 else 1
        rows = min(_ROWS_AT_ONCE, -(-len(values) // count))
        return [values[start : start + rows] for start in range(0, min(len(values), count * rows), rows)]

    def _sift(self, sieve: Sieve, radius: float, values: Values) -> tuple[Neighbours, list[_Sketched], float]:
        parts, sketched, work = [], [], 0.0
        # When sieving is nearly all the work, it gains more from many rows at once than from the cache.
        step = max(256, _CACHED_NUMBERS * (32 if self._work > _MOSTLY_SIEVING else 1) // self._geometry.width)
        for start in range(0, len(values), step):
            points = self._geometry.points(values[start : start + step], narrow=True)
            sketches, reach = sieve.lens.sketch(points, radius)
            sketched.append(_Sketched(sieve.lens, sketches, reach))
            while len(points):
                starts, slots, sieving = sieve.candidates(sketches, reach)
                rows = len(starts) - 1
                work += choice.search_work(sieve.lens, rows, sieving, len(slots))
                parts.append(self._confirm(points[:rows], starts, slots, radius))
                points, sketches, reach = points[rows:], sketches[rows:], reach[rows:]
        return stack(parts), sketched, work

    def _confirm(self, points: Floats, starts: Ints, slots: Ints, radius: float) -> Neighbours:
        return exact.confirm(
            self._geometry.metric, points, self._points, self._removed, radius, starts, slots
        )

    def _note(self, sieve: Sieve, values: Values, radius: float, found: Neighbours, work: float) -> None:
        """Keeps account of a piece of a search."""
        rows = len(values)
        self._spent += work
        self._work += (work / rows - self._work) * (rows / (rows + 64) if self._work else 1)
        self._usual_work = min(self._usual_work, self._work)
