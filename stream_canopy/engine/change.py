"""What the engine asks its keeper to store, and what it asks back. The keeper is Redis or `LocalModel`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from stream_canopy.engine.batch import Assignments
from stream_canopy.refine.clusters import ClusterEvent, Labeller, Report
from stream_canopy.spaces.base import Floats, Ints, Values

# One canopy's running totals. `weight` is its count, faded by `refine.half_life` up to the time `at`.
# `held` is the number of places in its sample that are in use.
STATS = np.dtype([(name, "<f8") for name in ("count", "members", "first", "last", "weight", "at", "held")])
Stats = NDArray[np.void]


Sizes = Mapping[str, int]  # by cluster


def sizes_by_group(clusters: Mapping[str, ClusterEvent]) -> dict[str, dict[str, int]]:
    sizes: dict[str, dict[str, int]] = {}
    for cluster, event in clusters.items():
        sizes.setdefault(event.get("group", ""), {})[cluster] = event["size"]
    return sizes


class Founded(NamedTuple):
    """New canopies, oldest first."""

    canopies: list[str]
    groups: list[str]
    born: Ints
    values: Values


class Tally(NamedTuple):
    """What to add to the totals of each canopy that a batch touched. Deletions make the sums negative."""

    canopies: list[str]
    born: Ints
    counts: Ints
    members: Ints
    first: Floats  # the earliest and latest time of those that joined; +inf and -inf if none did
    last: Floats


class Arrivals(NamedTuple):
    """For each record of a batch, what decides whether it enters a sample."""

    canopy: Ints  # its nearest, as a position in the tally
    rank: Ints  # 1 for that canopy's first record in the batch


class Firsts(NamedTuple):
    """Records that were the first of their form in a canopy: canopy by canopy, and oldest first."""

    owners: Ints  # positions in a list of canopies
    ids: list[str]
    values: Values
    times: Floats


@dataclass(slots=True)
class Change:
    """The net effect of one call: a canopy that was founded and retired within it appears nowhere."""

    assignments: Assignments | None = None
    founded: Founded | None = None
    retired: list[str] = field(default_factory=list)
    tally: Tally | None = None
    records: int = 0  # what to add to the model's number of records
    events: list[ClusterEvent] = field(default_factory=list)
    merged: dict[str, str] = field(default_factory=dict)
    arrivals: Arrivals | None = None  # append mode
    # Upsert mode, where None deletes.
    kept: dict[str, bytes | None] = field(default_factory=dict)  # record id -> its row, packed
    cluster_of: dict[str, str | None] = field(default_factory=dict)  # record id -> cluster id
    marks: dict[str, int] = field(default_factory=dict)  # the model's own counters


class StoredCanopy(NamedTuple):
    group: str
    born: int
    center: bytes


@dataclass(slots=True)
class Patch:
    """The stored truth, at one moment, about everything in a model that may differ from it. None is gone."""

    canopies: dict[str, StoredCanopy | None] = field(default_factory=dict)
    labellers: dict[str, bytes | None] = field(default_factory=dict)  # by group
    kept: dict[str, bytes | None] = field(default_factory=dict)
    cluster_of: dict[str, str | None] = field(default_factory=dict)  # has the same keys as `kept`
    marks: dict[str, int] = field(default_factory=dict)  # all of them


@dataclass(slots=True)
class Plan:
    """A refinement, or a part of one. It is made on one copy of a model and applied to a later one."""

    events: list[ClusterEvent] = field(default_factory=list)
    merged: dict[str, str] = field(default_factory=dict)
    labellers: dict[str, Labeller | None] = field(default_factory=dict)  # by group
    moves: Any = None  # upsert mode: which records change cluster, as data that msgpack can hold
    report: Report = field(default_factory=Report)
    unfinished: bool = False  # there is more to do, even if no record comes


class Ledger(Protocol):
    """What a model does not hold itself."""

    def stats(self, canopies: Sequence[str]) -> Stats:
        """All zero for a canopy that is gone."""

    def sample(self, canopies: Sequence[str], places: Ints) -> tuple[Ints, list[str], Values]:
        """The records in each canopy's first places: that canopy's position in the list, id and value."""

    def firsts(self, canopies: Sequence[str], most: int) -> Firsts:
        """The latest of each canopy, as `sampling.first_places` chooses them."""

    def sizes(self) -> Mapping[str, Sizes]:
        """The live clusters, by group."""

    def clusters(self, ids: Sequence[str] | None = None) -> Mapping[str, ClusterEvent]:
        """The latest event of those that are live, or of every live cluster."""
