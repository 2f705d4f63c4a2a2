"""Keeps a model within `canopy.max` and `canopy.max_per_group`, and finds what has expired."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from stream_canopy.engine.batch import Batch
from stream_canopy.engine.change import Ledger
from stream_canopy.engine.model import Model
from stream_canopy.errors import CanopyError
from stream_canopy.spaces.base import Ints, Neighbours


class Full(CanopyError):
    """The next record would found one canopy too many, and `canopy.when_full` is stop."""


class Admission(NamedTuple):
    rows: int  # this many leading rows can be learnt together
    refused: dict[int, str]  # but for these
    crowded: list[str]  # if no row can: the canopies to evict some of


class Stale(NamedTuple):
    """Canopies to retire, unless a record as late as `cutoff` joins them first."""

    canopies: list[str]
    cutoff: float


def admit(model: Model, batch: Batch) -> Admission:
    """Counts each row that no tight circle holds yet as a founder, so that a limit is never passed."""
    limits, grouped = model.settings.canopy, batch.groups is not None
    room = limits.max - len(model)
    group_limit = limits.max_per_group if grouped else limits.max
    sizes = {group: len(model.groups.get(group, ())) for group in set(batch.groups or [""])}
    if len(batch) <= min(room, group_limit - max(sizes.values())):
        return Admission(len(batch), {}, [])

    refused: dict[int, str] = {}
    founding: Counter[str] = Counter()
    for row in _uncovered(model, batch):
        group = batch.groups[row] if batch.groups else ""
        group_full = grouped and sizes[group] >= group_limit
        if room > 0 and sizes[group] + founding[group] < group_limit:
            room -= 1
            founding[group] += 1
        elif not group_full and len(model) < limits.max:
            return Admission(row, refused, [])  # the rows before it may not all have founded
        elif limits.when_full == "evict":
            crowded = model.groups[group].slot_of if group_full else model.group_of
            return Admission(row, refused, [] if row else list(crowded))
        elif group_full:
            refused[row] = f"its group has canopy.max_per_group ({group_limit:,}) canopies"
        elif limits.when_full == "reject":
            refused[row] = f"the model has canopy.max ({limits.max:,}) canopies"
        elif row:
            return Admission(row, refused, [])
        else:
            raise Full(
                f"the model has canopy.max ({limits.max:,}) canopies. Raise that, raise canopy.t2, or set "
                "canopy.expire_after or canopy.when_full"
            )
    return Admission(len(batch), refused, [])


def least_recent(ledger: Ledger, canopies: list[str]) -> Stale:
    """A fiftieth of the canopies, so that finding them is rare."""
    last = ledger.stats(canopies)["last"]
    oldest = np.argsort(last, kind="stable")[: max(1, len(canopies) // 50)]
    return Stale([canopies[at] for at in oldest], float(np.nextafter(last[oldest[-1]], np.inf)))


def seen_before(ledger: Ledger, canopies: list[str], cutoff: float) -> Stale:
    stats = ledger.stats(canopies)
    return Stale([canopies[at] for at in np.flatnonzero(stats["last"] < cutoff)], cutoff)


def searched(model: Model, batch: Batch) -> tuple[Ints, Neighbours]:
    """The rows that are not deletions, and the canopies that they lie in now."""
    present = np.arange(len(batch)) if batch.deleted is None else np.flatnonzero(~batch.deleted)
    return present, model.search(batch.values, batch.groups and [batch.groups[row] for row in present])


def _uncovered(model: Model, batch: Batch) -> list[int]:
    present, near = searched(model, batch)
    covered, joined = np.zeros(len(present), bool), np.flatnonzero(np.diff(near.starts))
    covered[joined] = near.distances[near.starts[joined]] < model.shape.t2
    return list(present[~covered].tolist())
