"""What every kind of record provides. Nothing outside `spaces` knows one kind from another."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_canopy.config import Settings
from stream_canopy.spaces.documents import Documents

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

# One row per record, as sent: a float64 matrix for vectors, a 1-d object array for other kinds.
# Callers only index, slice and concatenate it.
Values = NDArray[Any]

# What a space learnt in the warm-up, as plain data that msgpack can store. It holds no record's content,
# because it outlives deletions.
State = dict[str, Any]

# By canopy id, what `Space.firsts` remembers. Callers only make it empty and drop canopies from it.
Seen = dict[str, Any]


class Neighbours(NamedTuple):
    """The centers near each record: row i is `slots[starts[i]:starts[i + 1]]`, by distance and then slot."""

    starts: Ints
    slots: Ints
    distances: Floats


class CenterIndex(Protocol):
    """Finds centers by the cheap distance. Centers take slots 0, 1, 2... in the order they are added."""

    def __len__(self) -> int:
        """The slots handed out so far, removed ones included."""

    def add(self, values: Values) -> None: ...

    def remove(self, slots: Ints) -> None:
        """Hides these centers from `search`. Their slots are not used again."""

    def values(self, slots: Ints) -> Values: ...

    def search(self, values: Values, radius: float) -> Neighbours:
        """Every center at a distance strictly under `radius`, as float64 arithmetic has it."""


@dataclass(frozen=True)
class KindDefaults:
    metrics: tuple[str, ...]  # those the kind supports, its default first
    mode: str
    method: str
    linkage: str
    numeric: bool = False  # whether a table's cells are read as numbers


class Space(ABC):
    """A kind of record: how it is read, and the cheap and expensive distances between two."""

    defaults: ClassVar[KindDefaults]
    has_forms: ClassVar[bool] = False  # whether `firsts` ever gives a row

    def __init__(self, settings: Settings, state: State) -> None:
        self.settings = settings
        self.state = state

    @classmethod
    @abstractmethod
    def settle(cls, settings: Settings, documents: Documents) -> State:
        """Learns from the warm-up records. Raises InputError, with the reason, if none is usable.

        The state has at least `fields` (the paths read) and `dimensions` (0 where that means nothing).
        """

    @classmethod
    @abstractmethod
    def fewest_to_settle(cls, settings: Settings) -> int:
        """How many records `settle` needs to judge from, when a stream is too slow to fill the warm-up."""

    @abstractmethod
    def read(self, documents: Documents) -> tuple[Values, dict[int, str]]:
        """The values of the good documents in order, and for each bad one its position and the reason."""

    @abstractmethod
    def index(self) -> CenterIndex:
        """A new, empty index. Cheap to make: a model may have 10,000 groups."""

    @abstractmethod
    def cheap(self, left: Values, right: Values) -> Floats:
        """The matrix of cheap distances, for choosing thresholds from a few thousand records."""

    @abstractmethod
    def cheap_pairs(self, values: Values, left: Ints, right: Ints) -> Floats:
        """The cheap distance between `values[left[i]]` and `values[right[i]]`, just as `index` has it."""

    def expensive(self, values: Values, left: Ints, right: Ints) -> Floats:
        """The refinement's distance between the same pairs."""
        return self.cheap_pairs(values, left, right)

    @abstractmethod
    def coordinates(self, values: Values) -> Floats:
        """Rows in a Euclidean space where means make sense, for k-means, EM and the map.

        A record's row does not depend on the other records.
        """

    @abstractmethod
    def typical(self, values: Values, weights: Floats, starts: Ints) -> list[Any]:
        """The center, as plain data, of each run `values[starts[i]:starts[i + 1]]`."""

    def from_coordinates(self, rows: Floats) -> Values | None:
        """The inverse of `coordinates`, where a mean is itself a possible record."""
        return None

    def thresholds(self, values: Values) -> tuple[float, float] | None:
        """The kind's own `auto` t1 and t2. None leaves them to `canopy.thresholds`."""
        return None

    def link_threshold(self, values: Values | None = None) -> float | None:
        """The kind's own `auto` for `refine.threshold`, given the distinct values being refined.

        None leaves it to the refinement.
        """
        return None

    def alike(self, values: Values) -> Ints | None:
        """A key for each record, such as a log template. Merging counts those with equal keys as one."""
        return None

    def firsts(self, values: Values, canopies: Sequence[str], homes: Ints, seen: Seen) -> Ints:
        """The rows, ascending, that no sample may miss: each is the first of its form in `canopies[home]`."""
        return np.empty(0, np.int64)

    def describe(self, values: Values, starts: Ints) -> list[dict[str, Any]] | None:
        """More keys for each run's cluster event, such as a log template."""
        return None

    def plain(self, values: Values) -> list[Any]:
        """Each value as data that JSON can hold."""
        return list(values.tolist())

    def pack(self, values: Values) -> list[bytes]:
        """Each value as msgpack, with nothing lost."""
        return list(map(msgspec.msgpack.encode, self.plain(values)))

    def unpack(self, packed: Sequence[bytes]) -> Values:
        return np.fromiter(map(msgspec.msgpack.decode, packed), dtype=object, count=len(packed))
