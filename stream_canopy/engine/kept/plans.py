"""Cuts a refinement into plans that are each quick to store."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from stream_canopy.engine.change import Plan
from stream_canopy.engine.kept.records import Record
from stream_canopy.refine.clusters import ClusterEvent, is_live
from stream_canopy.refine.linkage import Edges, components

LOAD = 2_000  # of one plan, in moved records; an event counts as two
Move = tuple[str, str, str]  # a record's id, its group and its new cluster


class Planner:
    """Clusters that trade records stay in one plan if they fit, so that a reader sees them change together.

    Where they do not, a cluster is announced before records move into it, and ends after they have left.
    """

    def __init__(self) -> None:
        self.plan = Plan(moves={"records": []})  # the one being filled
        self._load = 0

    def add(
        self, events: Sequence[ClusterEvent], records: Sequence[Record], clusters: Sequence[str]
    ) -> Iterator[Plan]:
        """Takes the events and each record's new cluster, and gives the plans that are full."""
        moved = [pair for pair in zip(records, clusters, strict=True) if pair[0].cluster != pair[1]]
        live, ended = [e for e in events if is_live(e)], [e for e in events if not is_live(e)]
        moves = [(record.id, record.group, cluster) for record, cluster in moved]
        steps: list[ClusterEvent | Move] = [*live, *moves, *ended]
        subjects = [step[2] if isinstance(step, tuple) else step["cluster"] for step in steps]
        trades = [(record.cluster, cluster) for record, cluster in moved if record.cluster]
        trades += [(event["cluster"], event["merged_into"]) for event in ended if "merged_into" in event]

        linked = _linked(subjects, trades)
        costs = np.repeat([2, 1, 2], [len(live), len(moves), len(ended)])
        ahead = np.bincount(linked, costs).tolist()
        order, current = np.argsort(linked, kind="stable"), -1
        for at, component, cost in zip(
            order.tolist(), linked[order].tolist(), costs[order].tolist(), strict=True
        ):
            needed, current = cost if component == current else ahead[component], component
            if self._load and self._load + needed > LOAD:
                yield self.plan
                self.plan, self._load = Plan(moves={"records": []}), 0
            self._load += cost
            if isinstance(step := steps[at], tuple):
                self.plan.moves["records"].append(step)
            else:
                self.plan.events.append(step)
                if "merged_into" in step:
                    self.plan.merged[step["cluster"]] = step["merged_into"]

    def finish(self, marks: Mapping[str, int]) -> Plan:
        self.plan.moves |= marks
        return self.plan


def _linked(subjects: Sequence[str], trades: Sequence[tuple[str, str]]) -> np.ndarray:
    """For each subject, the number of the set of clusters that it trades with."""
    number_of: dict[str, int] = {}
    numbers = np.array([number_of.setdefault(cluster, len(number_of)) for cluster in subjects], np.int64)
    ends = [number_of.setdefault(cluster, len(number_of)) for trade in trades for cluster in trade]
    left, right = np.array(ends[::2], np.int32), np.array(ends[1::2], np.int32)
    return components(len(number_of), Edges(left, right, np.zeros(len(left))))[numbers]
