"""What each cluster looks like, and the events that say what changed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any
from zlib import crc32

import numpy as np

from stream_canopy.canopy.centers import Centers
from stream_canopy.refine.clusters import ClusterEvent, Sample
from stream_canopy.refine.identity import Succession
from stream_canopy.spaces.base import Floats, Ints

EXAMPLES = 3
LONGEST_EXAMPLE = 16  # dimensions; a longer vector is shown by its id alone
ROUNDING = 1e-9  # a relative difference this small comes from arithmetic, not from the records
_WHOLE = 1e-4  # a sum of weights this near a whole number is that number

# The keys of an event that describe the cluster as it is now.
Summary = dict[str, Any]


def summarise(centers: Centers, sample: Sample, homes: Ints, labels: Ints, sizes: Ints) -> list[Summary]:
    """Each part's summary. `homes` is the slot of each record's nearest canopy."""
    space = centers.space
    # Ordered by a hash of the id, a part gives the same center and examples however the sample is arranged.
    hashes = np.fromiter(map(crc32, map(str.encode, sample.ids)), np.int64, len(labels))
    order = np.argsort(labels << 32 | hashes, kind="stable")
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


def whole_sizes(weights: Floats, before: Ints) -> Ints:
    """Rounds each weight up or down so that the sum is kept, and where it can, to the size it had before."""
    sizes = np.floor(weights + _WHOLE).astype(np.int64)
    remainders = weights - sizes
    if remainders.max(initial=0) <= _WHOLE:
        return sizes
    claims = remainders + 2.0 * (before == sizes + 1) - 2.0 * (before == sizes)
    claims[remainders <= _WHOLE] = -np.inf
    sizes[np.argsort(-claims, kind="stable")[: max(0, round(weights.sum()) - int(sizes.sum()))]] += 1
    return sizes


def compare(
    before: Mapping[str, ClusterEvent], succession: Succession, summaries: Sequence[Summary]
) -> tuple[dict[str, ClusterEvent], list[ClusterEvent]]:
    """Every live cluster's latest event, and the new events. An id ends only after its heir is announced."""
    links: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for gone, heir in succession.merged.items():
        links[gone]["merged_into"] = heir
        links[heir].setdefault("merged_from", []).append(gone)
    for piece, source in succession.split.items():
        links[piece]["split_from"] = source
        links[source].setdefault("split_into", []).append(piece)

    live, events = {}, []
    for cluster, summary in zip(succession.ids, summaries, strict=True):
        last = before.get(cluster)
        if last and cluster not in links and _unchanged(last, summary):
            live[cluster] = last
            continue
        name = "updated" if last else "split" if cluster in succession.split else "created"
        live[cluster] = _event(cluster, name, last, summary, links)
        events.append(live[cluster])
    for cluster in sorted(before.keys() - live.keys()):
        name = "merged" if cluster in succession.merged else "retired"
        events.append(_event(cluster, name, before[cluster], _nothing(), links))
    return live, events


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
