"""What each cluster looks like, and the events that say what changed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, pairwise
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from stream_canopy.canopy.centers import Centers
from stream_canopy.refine.clusters import ClusterEvent, Sample
from stream_canopy.refine.identity import Succession
from stream_canopy.refine.pairs import ranks
from stream_canopy.spaces.base import Floats, Ints

EXAMPLES = 3
LONGEST_EXAMPLE = 16  # dimensions; a longer vector is shown by its id alone
ROUNDING = 1e-9  # a relative difference this small comes from arithmetic, not from the records
_ROWS_AT_ONCE, _NUMBERS_AT_ONCE, _ENDED_AT_ONCE = 20_000, 1_000_000, 2_000
_WHOLE = 1e-4  # a sum of weights this near a whole number is that number

# The keys of an event that describe the cluster as it is now.
Summary = dict[str, Any]


class Published(NamedTuple):
    """The live clusters. Their events are read only some at a time, since they can weigh gigabytes."""

    sizes: Mapping[str, int]
    read: Callable[[Sequence[str]], Mapping[str, ClusterEvent]]

    @classmethod
    def of(cls, clusters: Mapping[str, ClusterEvent]) -> "Published":
        sizes = {cluster: event["size"] for cluster, event in clusters.items()}
        return cls(sizes, lambda ids: {cluster: clusters[cluster] for cluster in ids})


def summarise(
    centers: Centers, sample: Sample, homes: Ints, labels: Ints, sizes: Ints
) -> Iterator[list[Summary]]:
    """Each part's summary, in runs. `homes` is the slot of each record's nearest canopy."""
    # Ordered by a hash of the id, a part gives the same center and examples however the sample is arranged.
    hashes = np.fromiter(map(crc32, map(str.encode, sample.ids)), np.int64, len(labels))
    order = np.argsort(labels << 32 | hashes, kind="stable")
    starts = np.append(0, np.cumsum(np.bincount(labels)))
    rows_at_once = min(_ROWS_AT_ONCE, _NUMBERS_AT_ONCE // max(1, centers.space.state["dimensions"]))
    firsts = np.flatnonzero(np.diff(starts[:-1] // rows_at_once, prepend=-1)).tolist()
    for first, end in pairwise([*firsts, len(sizes)]):
        rows = order[starts[first] : starts[end]]
        yield _summarise(centers, sample, rows, homes[rows], labels[rows] - first, sizes[first:end])


def _summarise(
    centers: Centers, sample: Sample, order: Ints, homes: Ints, labels: Ints, sizes: Ints
) -> list[Summary]:
    """`order` has the sample's rows part by part, and `homes` and `labels` go with it."""
    space = centers.space
    counts = np.bincount(labels)
    starts = np.concatenate([[0], np.cumsum(counts)])
    values = sample.values[order]

    part_of, slots = np.divmod(np.unique(labels * len(centers.ids) + homes), len(centers.ids))
    canopies = _runs([centers.ids[slot] for slot in slots.tolist()], np.bincount(part_of))
    shown = order[np.arange(len(order)) - np.repeat(starts[:-1], counts) < EXAMPLES]
    examples: list[dict[str, Any]] = [{"id": sample.ids[row]} for row in shown.tolist()]
    if space.state["dimensions"] <= LONGEST_EXAMPLE:
        for example, value in zip(examples, space.plain(sample.values[shown]), strict=True):
            example["value"] = value

    summaries: list[Summary] = [
        {"size": size, "center": center, "canopies": held, "examples": some}
        for size, center, held, some in zip(
            sizes.tolist(),
            space.typical(values, sample.weights[order], starts),
            canopies,
            _runs(examples, np.minimum(counts, EXAMPLES)),
            strict=True,
        )
    ]
    for summary, more in zip(summaries, space.describe(values, starts) or (), strict=False):
        summary.update(more)
    return summaries


def whole_sizes(weights: Floats, before: Ints, groups: Ints | None = None) -> Ints:
    """Rounds each weight up or down, keeping each group's sum and, where it can, the size it had before."""
    sizes = np.floor(weights + _WHOLE).astype(np.int64)
    remainders = weights - sizes
    if remainders.max(initial=0) <= _WHOLE:
        return sizes
    groups = np.zeros_like(sizes) if groups is None else groups
    claims = remainders + 2.0 * (before == sizes + 1) - 2.0 * (before == sizes)
    claims[remainders <= _WHOLE] = -np.inf
    spare = np.round(np.bincount(groups, weights)) - np.bincount(groups, sizes)
    return sizes + (ranks(groups, np.lexsort((-claims, groups))) < spare[groups])


def compare(
    published: Published, succession: Succession, summaries: Iterable[list[Summary]]
) -> Iterator[list[ClusterEvent]]:
    """The new events, in runs. An id ends only after its heir is announced."""
    links: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for gone, heir in succession.merged.items():
        links[gone]["merged_into"] = heir
        links[heir].setdefault("merged_from", []).append(gone)
    for piece, source in succession.split.items():
        links[piece]["split_from"] = source
        links[source].setdefault("split_into", []).append(piece)

    ids = iter(succession.ids)
    for run in summaries:
        clusters, events = list(islice(ids, len(run))), []
        before = published.read([cluster for cluster in clusters if cluster in published.sizes])
        for cluster, summary in zip(clusters, run, strict=True):
            last = before.get(cluster)
            if not last or cluster in links or not _unchanged(last, summary):
                name = "updated" if last else "split" if cluster in succession.split else "created"
                events.append(_event(cluster, name, last, summary, links))
        yield events
    ended = iter(sorted(published.sizes.keys() - succession.ids))
    while clusters := list(islice(ended, _ENDED_AT_ONCE)):
        yield [
            _event(cluster, "merged" if cluster in succession.merged else "retired", last, _nothing(), links)
            for cluster, last in published.read(clusters).items()
        ]


def retirement(last: ClusterEvent) -> ClusterEvent:
    """The event that ends a cluster, from its latest one."""
    group = {"group": last["group"]} if "group" in last else {}
    return _event(last["cluster"], "retired", last, _nothing(), {}) | group


def _nothing() -> Summary:
    return {"size": 0, "center": None, "canopies": [], "examples": []}


def _event(
    cluster: str, name: str, last: ClusterEvent | None, summary: Summary, links: Mapping[str, dict[str, Any]]
) -> ClusterEvent:
    version = last["version"] + 1 if last else 1
    return {"cluster": cluster, "event": name, "version": version, **summary, **links.get(cluster, {})}


def _unchanged(last: ClusterEvent, summary: Summary) -> bool:
    differing = [key for key, value in summary.items() if last.get(key) != value]
    if differing != ["center"]:
        return not differing
    old, new = last["center"], summary["center"]
    if not all(isinstance(center, list) and set(map(type, center)) == {float} for center in (old, new)):
        return False
    return bool(np.abs(np.subtract(old, new)).max() <= ROUNDING * np.abs(new).max())


def _runs(items: list[Any], lengths: Ints) -> Iterable[list[Any]]:
    return (items[start:end] for start, end in pairwise([0, *np.cumsum(lengths).tolist()]))
