"""Cuts a refinement into plans that are each quick to store."""

from collections.abc import Iterator, Sequence

import numpy as np

from stream_canopy.engine.change import Plan
from stream_canopy.refine.clusters import ClusterEvent, is_live
from stream_canopy.refine.linkage import Edges, components
from stream_canopy.spaces.base import Flags, Ints

RECORDS = 1_000  # described at once; they seldom make more steps than a plan takes
STEPS = 2_000  # events and moves in one plan

Move = tuple[str, str, str]  # a record's id, its group and its new cluster


def changed_runs(labels: Ints, previous: Sequence[str | None], touched: Flags) -> list[Ints]:
    """The rows in runs of about `RECORDS`, with no old or new cluster in two runs.

    A part is left out if it is just one old cluster and none of its rows is `touched`.
    """
    first_of: dict[str | None, int] = {}
    # Each row is linked to the first row of its old cluster.
    firsts = np.fromiter(map(first_of.setdefault, previous, range(len(labels))), np.int64)
    rows = np.flatnonzero(firsts != first_of.get(None, -1))
    links = Edges(labels[rows].astype(np.int32), labels[firsts[rows]].astype(np.int32), np.zeros(len(rows)))
    linked = components(int(labels.max()) + 1, links)[labels]
    leaders = np.unique(linked, return_index=True)[1][linked]
    differs = touched | (labels != labels[leaders]) | (firsts != firsts[leaders])
    rows = np.flatnonzero(np.bincount(linked, differs)[linked])
    sizes = np.bincount(linked[rows])
    runs = ((np.cumsum(sizes) - sizes) // RECORDS)[linked[rows]]
    order = np.argsort(runs, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(runs[order])) + 1) if len(rows) else []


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
