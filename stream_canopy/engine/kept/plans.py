"""Cuts a refinement into plans that are each quick to store."""

from collections.abc import Iterator, Sequence

import numpy as np

from stream_canopy.engine.change import Plan
from stream_canopy.refine.clusters import ClusterEvent, is_live
from stream_canopy.refine.linkage import Edges, components
from stream_canopy.spaces.base import Ints

RECORDS = 1_000  # described at once; they seldom make more steps than a plan takes
STEPS = 2_000  # events and moves in one plan

Move = tuple[str, str, str]  # a record's id, its group and its new cluster


def independent_runs(labels: Ints, previous: Sequence[str | None]) -> list[Ints]:
    """The rows in runs of about `RECORDS`, with no old or new cluster in two runs."""
    part_of: dict[str, int] = {}
    rows = [row for row, cluster in enumerate(previous) if cluster]
    parts = labels[rows].astype(np.int32)
    # Each part is linked to the first part that took from the same old cluster.
    firsts = np.fromiter(map(part_of.setdefault, filter(None, previous), parts.tolist()), np.int32)
    linked = components(int(labels.max()) + 1, Edges(parts, firsts, np.zeros(len(rows))))[labels]
    sizes = np.bincount(linked)
    runs = ((np.cumsum(sizes) - sizes) // RECORDS)[linked]
    order = np.argsort(runs, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(runs[order])) + 1)


class Planner:
    def __init__(self) -> None:
        self.plan = Plan(moves={"records": []})  # the one being filled

    def add(self, events: Sequence[ClusterEvent], moves: Sequence[Move]) -> Iterator[Plan]:
        """Gives the plans that are full. These steps stay in one if they fit, so a reader sees all or none.

        If they do not, a cluster is announced before records move into it, and ends after they have left.
        """
        steps: list[ClusterEvent | Move] = [*filter(is_live, events), *moves]
        steps += [event for event in events if not is_live(event)]
        for start in range(0, len(steps), STEPS):
            some = steps[start : start + STEPS]
            if len(self.plan.events) + len(self.plan.moves["records"]) + len(some) > STEPS:
                yield self.plan
                self.plan = Plan(moves={"records": []})
            self.plan.moves["records"] += [step for step in some if isinstance(step, tuple)]
            self.plan.events += (said := [step for step in some if isinstance(step, dict)])
            self.plan.merged |= {e["cluster"]: e["merged_into"] for e in said if "merged_into" in e}
