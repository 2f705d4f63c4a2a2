"""The records that a model holds of one cluster."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from stream_canopy.engine.kept import KeptModel
from stream_canopy.engine.model import Model
from stream_canopy.engine.sampling import read_held
from stream_canopy.store.connection import Store
from stream_canopy.store.ledger import RedisLedger

_CANOPIES_AT_ONCE = 128
_MOST_NEIGHBOURS = 2000


def members(store: Store, model: Model, event: dict[str, Any], wanted: slice) -> list[dict[str, Any]]:
    if isinstance(model, KeptModel):
        found = model.members(event["cluster"])[wanted]
    else:
        found = list(islice(_sampled(store, model, event), wanted.start, wanted.stop))
    return [{"id": record, "value": value} for record, value in found]


def _sampled(store: Store, model: Model, event: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    group, ledger = event.get("group", ""), RedisLedger(store, model.space)
    for canopies in _reservoirs(model, group, event["canopies"]):
        sample = read_held(model.shape, ledger, canopies, ledger.stats(canopies)["held"].astype(np.int64))[1]
        ids, values = sample.ids, sample.values
        if ids:
            labels = model.locate(values, [group] * len(ids))[1]
            rows = [row for row, label in enumerate(labels) if label == event["cluster"]]
            yield from zip([ids[row] for row in rows], model.space.plain(values[rows]), strict=True)


def _reservoirs(model: Model, group: str, canopies: list[str]) -> Iterator[list[str]]:
    """The cluster's canopies and then their neighbours: a record is sampled where it lay when it arrived."""
    own = [canopy for canopy in canopies if canopy in model.group_of]
    yield from _in_chunks(own)
    seen = set(own)
    for some in _in_chunks(own):
        centers = model.groups[group]
        values = centers.index.values(np.array([centers.slot_of[canopy] for canopy in some]))
        near = centers.index.search(values, max(centers.t1, 2 * centers.t2))
        slots = dict.fromkeys(near.slots[np.argsort(near.distances, kind="stable")].tolist())
        room = len(own) + _MOST_NEIGHBOURS - len(seen)
        others = [centers.ids[slot] for slot in slots if centers.ids[slot] not in seen][:room]
        seen.update(others)
        yield from _in_chunks(others)
        if len(others) == room or len(seen) == len(centers):
            return


def _in_chunks(canopies: list[str]) -> Iterator[list[str]]:
    return (canopies[at : at + _CANOPIES_AT_ONCE] for at in range(0, len(canopies), _CANOPIES_AT_ONCE))
