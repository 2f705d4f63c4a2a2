"""What a refinement takes and what it gives."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:  # queries use `is_live`, and must not wait for numba to load
    from stream_canopy.canopy.centers import Centers
    from stream_canopy.spaces.base import Floats, Ints, Neighbours, Values

# A message of the clusters topic: cluster, event, version, size, center, canopies, examples; `merged_from`,
# `merged_into`, `split_from` or `split_into` where they apply; and what `Space.describe` adds.
# An example is {"id": ..., "value": ...}; long vectors leave the value out.
ClusterEvent = dict[str, Any]

_MOST_NOTES = 10


def is_live(event: ClusterEvent) -> bool:
    """Whether a cluster whose latest event is this one still exists."""
    return event["event"] not in ("merged", "retired")


@dataclass(slots=True)
class Sample:
    """The records that a refinement sees."""

    ids: list[str]
    values: Values
    weights: Floats  # how many records each stands for


class Labeller(Protocol):
    """Gives records their clusters between refinements."""

    @property
    def sole_clusters(self) -> Mapping[str, str]:
        """For each canopy that has a cluster, that cluster, or "" if it has several."""

    def label(self, centers: Centers, values: Values, joined: Neighbours) -> list[str | None]:
        """Each record's cluster, or None if none of its canopies has one. On the daemon's hot path."""

    def shares(self, centers: Centers, values: Values, joined: Neighbours) -> list[dict[str, float]]:
        """Each record's soft memberships, largest first. They sum to 1 unless no cluster covers it."""

    def pack(self) -> bytes:
        """For Redis. Canopies are named by id, since slots differ from one worker to the next."""


@dataclass(slots=True)
class Report:
    distances: int = 0  # expensive distances taken
    unrestricted: int = 0  # those the same work takes with no canopies
    notes: list[str] = field(default_factory=list)  # such as a number of clusters that could not be met

    def add(self, other: Report) -> None:
        self.distances += other.distances
        self.unrestricted += other.unrestricted
        self.notes = list(dict.fromkeys(self.notes + other.notes))[:_MOST_NOTES]


@dataclass(slots=True)
class Partition:
    """What a method makes of a sample, before its parts have ids."""

    labels: Ints  # each record's part: 0, 1, 2... with none empty
    labeller: Callable[[list[str]], Labeller]  # takes the id of each part
    report: Report
