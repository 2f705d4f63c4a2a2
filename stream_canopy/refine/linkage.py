"""Single and average linkage over a sparse graph of distances."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_canopy.spaces.base import Flags, Floats, Ints
from stream_canopy.spaces.compiled import kernel
from stream_canopy.spaces.prefetch import prefetch

Nodes = NDArray[np.int32]

_FINISHED = 2**31 - 1  # later than any visit


class Edges(NamedTuple):
    """Pairs of nodes and their distances. As merges, each pair names one node of either side."""

    left: Nodes
    right: Nodes
    distances: Floats

    @classmethod
    def join(cls, parts: Iterable["Edges"]) -> "Edges":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, which: Ints | slice) -> "Edges":
        return Edges(self.left[which], self.right[which], self.distances[which])

    def where(self, chosen: Flags) -> "Edges":
        return self.take(chosen.nonzero()[0])

    def shortest_first(self) -> "Edges":
        return self.take(np.argsort(self.distances, kind="stable"))


def components(count: int, edges: Edges) -> Ints:
    """Each node's connected component, numbered in the order of their first nodes."""
    return _span(count, edges.left, edges.right)[0]


def single_linkage(count: int, chunks: Iterable[Edges], below: float) -> Edges:
    """Kruskal's algorithm: the merges under the height `below`, lowest first.

    An edge that is not in the spanning forest of those so far never will be, so only the forest is held.
    """
    forest: list[Edges] = []
    for chunk in chunks:
        edges = Edges.join([*forest, chunk.where(chunk.distances < below)]).shortest_first()
        forest = [edges.where(_span(count, edges.left, edges.right)[1])]
    return forest[0]


def average_linkage(weights: Floats, edges: Edges, far: float, below: float) -> Edges:
    """The merges under the height `below`, lowest first. A pair with no edge counts as `far` apart.

    Two clusters merge only if an edge joins them.
    """
    graph = _adjacency(weights, *edges, far)
    left, right, closeness = _follow_chains(weights.copy(), *graph, far - below)
    return Edges(left, right, far - closeness).shortest_first()


@kernel
def _root(parent: Ints, node: Any) -> Any:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@kernel
def _span(count: int, left: Nodes, right: Nodes) -> tuple[Ints, Flags]:
    parent = np.arange(count)
    joins = np.zeros(len(left), np.bool_)
    for edge in range(len(left)):
        one, other = _root(parent, np.int64(left[edge])), _root(parent, np.int64(right[edge]))
        parent[max(one, other)] = min(one, other)
        joins[edge] = one != other
    # A parent is never after its child, so it has its label by the time the child asks.
    found = 0
    for node in range(count):
        if parent[node] == node:
            parent[node] = found
            found += 1
        else:
            parent[node] = parent[parent[node]]
    return parent, joins


@kernel
def _adjacency(
    weights: Floats, left: Nodes, right: Nodes, distances: Floats, far: float
) -> tuple[Ints, Nodes, Floats]:
    """Each node's neighbours, and their pull: the pair's weight times how much nearer than `far` it is."""
    starts = np.zeros(len(weights) + 2, np.int64)
    for edge in range(len(left)):
        starts[left[edge] + 2] += 1
        starts[right[edge] + 2] += 1
    for node in range(len(weights)):
        starts[node + 2] += starts[node + 1]
    others, pulls = np.empty(2 * len(left), np.int32), np.empty(2 * len(left))
    for edge in range(len(left)):
        ahead = starts[right[min(edge + 16, len(left) - 1)] + 1]
        prefetch(others, ahead)
        prefetch(pulls, ahead)
        pull = weights[left[edge]] * weights[right[edge]] * (far - distances[edge])
        for node, other in ((left[edge], right[edge]), (right[edge], left[edge])):
            others[starts[node + 1]], pulls[starts[node + 1]] = other, pull
            starts[node + 1] += 1
    return starts, others, pulls


@kernel
def _follow_chains(
    weights: Floats, starts: Ints, others: Nodes, pulls: Floats, least: float
) -> tuple[Nodes, Nodes, Floats]:
    """The nearest-neighbour chain algorithm, merging while closeness (`far` less the height) is over `least`.

    A cluster's links lie in the runs of `others` and `pulls` that its nodes began with, chained by `after`.
    Each visit adds up the links that now lead to the same cluster and writes them back, so runs only shrink.
    """
    count = len(weights)
    parent, last, after = np.arange(count), np.arange(count), np.zeros(count, np.int64)
    ends = starts[1:].copy()
    chained, chain = np.zeros(count, np.bool_), np.empty(count, np.int64)
    near, seen, total = np.empty(count + 1, np.uint32), np.zeros(count, np.int32), np.zeros(count)
    left, right, closeness = np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count)
    merges = depth = visit = first = 0
    while first < count:
        if depth == 0:
            if seen[first] == _FINISHED or parent[first] != first:
                first += 1
                continue
            chain[0], chained[first], depth = first, True, 1
        top, visit, found = chain[depth - 1], visit + 1, 0

        run, seen[top] = top, visit
        while True:
            for link in range(np.uint64(starts[run]), np.uint64(ends[run])):
                end = np.uint32(parent[np.uint32(others[link])])
                if parent[end] != end:
                    end = np.uint32(_root(parent, np.int64(others[link])))
                # No branch could be predicted. The cluster itself and finished ones count as seen.
                near[np.uint64(found)] = end
                found += seen[end] < visit
                seen[end] = max(seen[end], visit)
                total[end] += pulls[link]
            if run == last[top]:
                break
            run = after[run]

        best, closest = -1, least
        run, at = top, starts[top]
        for place in range(found):
            end = near[place]
            while at == starts[run + 1]:
                ends[run], run = at, after[run]
                at = starts[run]
            pull, total[end] = total[end], 0.0
            others[np.uint64(at)], pulls[np.uint64(at)] = end, pull
            at += 1
            close = pull / (weights[top] * weights[end])
            if close > closest:
                best, closest = int(end), close
        ends[run], last[top], total[top] = at, run, 0.0

        if best < 0:
            # No merge elsewhere can bring a cluster nearer than the nearer of its two halves was.
            seen[top], chained[top], depth = _FINISHED, False, depth - 1
        elif chained[best]:
            # Deeper in the chain than the last but one, `best` can only be tied with it.
            other = chain[depth - 2]
            left[merges], right[merges], closeness[merges] = top, other, closest
            chained[top], chained[other], depth, merges = False, False, depth - 2, merges + 1
            kept, gone = min(top, other), max(top, other)
            after[last[kept]] = gone
            parent[gone], last[kept] = kept, last[gone]
            weights[kept] += weights[gone]
        else:
            chain[depth], chained[best], depth = best, True, depth + 1
    return left[:merges], right[:merges], closeness[:merges]
