"""Gives each canopy a place on the dashboard's map, and a cluster to be coloured by."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec
import numpy as np

from stream_canopy.client import Client
from stream_canopy.client.clusters import Snapshot
from stream_canopy.engine.model import Model
from stream_canopy.formats.captions import caption
from stream_canopy.spaces.base import Floats, Ints, Values
from stream_canopy.web.bubbles import nest

# `space` keeps distances as far as two dimensions allow, and `bubbles` shows only sizes.
Layout = Literal["space", "bubbles"]

MOST_CANOPIES = 200_000  # the largest are drawn
_CAPTIONS = 60
_SAMPLE = 1000
_AT_ONCE = 10_000
_MOST_CONTESTED = 2000


class _Projection:
    """The principal plane of some centers. It is kept while it fits, so that the map holds still."""

    def __init__(self, model: Model, canopies: Sequence[str]) -> None:
        self.model, self.fitted_to = model, len(canopies)
        self._row_of: dict[str, int] = {}
        self._places = np.empty((0, 2))
        self.is_exact = 0 < model.shape.state["dimensions"] <= 2
        if not self.is_exact:
            some = canopies[:: -(-len(canopies) // _SAMPLE)]
            rows = np.concatenate([model.space.coordinates(values) for *_, values in _centers(model, some)])
            self._mean = rows.mean(axis=0)
            self._axes = _principal_axes(rows - self._mean)

    def fits(self, model: Model, canopies: int) -> bool:
        return model is self.model and canopies < 2 * self.fitted_to and len(self._row_of) < 2 * canopies

    def places(self, canopies: Sequence[str]) -> Floats:
        parts = [self._places]
        for _, ids, values in _centers(self.model, [c for c in canopies if c not in self._row_of]):
            self._row_of.update(zip(ids, range(len(self._row_of), len(self._row_of) + len(ids)), strict=True))
            flat = (
                values if self.is_exact else (self.model.space.coordinates(values) - self._mean) @ self._axes
            )
            parts.append(np.pad(flat, ((0, 0), (0, 2 - flat.shape[1]))))
        self._places = np.concatenate(parts)
        return self._places[[self._row_of[canopy] for canopy in canopies]]


class Atlas:
    """For one thread at a time."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._projection: tuple[str | None, _Projection] | None = None
        self._owners: tuple[Snapshot, dict[str, str]] | None = None

    def draw(self, group: str | None, layout: Layout | None) -> dict[str, Any]:
        """Column by column. `cluster` has positions in `clusters`, where None is those that have none."""
        counts, snapshot = self._client.counts(group), self._client.snapshot()
        ranked = sorted(counts, key=counts.__getitem__, reverse=True)[:MOST_CANOPIES]
        with self._client.model() as model:
            if model is None or not (canopies := [c for c in ranked if c in model.group_of]):
                return {"total": 0, "canopies": []}
            layout = layout or ("space" if model.shape.state["dimensions"] else "bubbles")
            owners = self._owners_in(snapshot, model)
            drawn = self._in_space(model, group, canopies) if layout == "space" else {}
        numbers: dict[str | None, int] = {}
        clusters = np.array([numbers.setdefault(owners.get(c), len(numbers)) for c in canopies])
        sizes = np.array([counts[canopy] for canopy in canopies])
        drawn = drawn or _as_bubbles(sizes, clusters)
        captioned = [
            cluster for cluster in snapshot.select(group, "largest", _CAPTIONS) if cluster in numbers
        ]
        return drawn | {
            "layout": layout,
            "total": len(counts),
            "canopies": canopies,
            "count": sizes.astype(np.int64).tolist(),
            "cluster": clusters.tolist(),
            "clusters": list(numbers),
            "captions": [(numbers[c], caption(msgspec.json.decode(snapshot.events[c]))) for c in captioned],
        }

    def _in_space(self, model: Model, group: str | None, canopies: list[str]) -> dict[str, Any]:
        kept = self._projection
        if not (kept and kept[0] == group and kept[1].fits(model, len(canopies))):
            kept = self._projection = group, _Projection(model, canopies)
        places = kept[1].places(canopies)
        if not kept[1].is_exact:
            return _columns(places[:, 0] + 1j * places[:, 1])
        shape, metric = model.shape, model.settings.canopy.metric
        names, dimensions = shape.state["fields"], shape.state["dimensions"]
        names = names if len(names) == dimensions else [f"{names[0]}[{at}]" for at in range(dimensions)]
        # Cosine's thresholds are angles, which make no ring.
        units = [1.0] * dimensions if metric == "cosine" else _units(model, places[:, :dimensions])
        across, up = (1, 0) if metric == "haversine" else (0, 1)
        return {
            "x": places[:, across].tolist(),
            "y": places[:, up].tolist(),
            "axes": [[*names, ""][axis] for axis in (across, up)],
            "units": [(units * 2)[axis] for axis in (across, up)],
            "rings": None if metric == "cosine" else {"t1": shape.t1, "t2": shape.t2, "metric": metric},
        }

    def _owners_in(self, snapshot: Snapshot, model: Model) -> dict[str, str]:
        """Each canopy's cluster. Where several have records in it, that of its center or else the largest."""
        if self._owners is None or self._owners[0] is not snapshot:
            owners: dict[str, str] = {}
            contested = {}
            for cluster, canopies in snapshot.homes.items():
                for canopy in canopies:
                    if owners.setdefault(canopy, cluster) != cluster and canopy in model.group_of:
                        contested[canopy] = True
            for group, ids, values in _centers(model, list(contested)[:_MOST_CONTESTED]):
                labels = model.locate(values, [group] * len(ids))[1]
                owners |= {
                    c: own for c, own in zip(ids, labels, strict=True) if own and own in snapshot.events
                }
            self._owners = snapshot, owners
        return self._owners[1]


def _centers(model: Model, canopies: Sequence[str]) -> Iterator[tuple[str, list[str], Values]]:
    by_group = defaultdict(list)
    for canopy in canopies:
        by_group[model.group_of[canopy]].append(canopy)
    for group, own in by_group.items():
        centers = model.groups[group]
        for start in range(0, len(own), _AT_ONCE):
            ids = own[start : start + _AT_ONCE]
            yield group, ids, centers.index.values(np.array([centers.slot_of[canopy] for canopy in ids]))


def _principal_axes(rows: Floats) -> Floats:
    """By subspace iteration, since a full decomposition of long embeddings takes seconds."""
    rows = rows / (np.abs(rows).max() or 1)
    basis = np.random.default_rng(0).normal(size=(rows.shape[1], 8))
    for _ in range(8):
        basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
    axes = basis @ np.linalg.svd(rows @ basis, full_matrices=False)[2][:2].T
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])


def _units(model: Model, values: Floats) -> list[float]:
    """The distance that one step along each axis makes, in the middle of the data."""
    middle = np.median(values, axis=0, keepdims=True)
    steps = 1e-5 * np.maximum(np.abs(values).max(axis=0), 1e-3)
    units = model.space.cheap(middle, middle - np.diag(steps))[0] / steps
    return [float(f"{unit:.3g}") or 1.0 for unit in units]


def _as_bubbles(sizes: Floats, clusters: Ints) -> dict[str, Any]:
    places, radii, middles, reach = nest(sizes, clusters)
    hulls = _columns(middles) | {"radius": reach.round(2).tolist()}
    return _columns(places) | {"radius": radii.round(2).tolist(), "hulls": hulls}


def _columns(places: np.ndarray) -> dict[str, Any]:
    """With no more digits than a deep zoom can show."""
    digits = 6 - int(np.log10(np.abs(places).max() or 1))
    return {"x": places.real.round(digits).tolist(), "y": places.imag.round(digits).tolist()}
