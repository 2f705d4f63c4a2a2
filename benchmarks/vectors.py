"""The engine on a matrix, and the labelled public sets of vectors."""

import numpy as np

from benchmarks.common import Options
from stream_canopy import config
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.local import LocalModel
from stream_canopy.engine.shape import settle
from stream_canopy.spaces.documents import Documents


def labelled(options: Options, name: str) -> tuple[np.ndarray, np.ndarray, str] | None:
    """A set's rows, its labels and its metric, if it is there."""
    if path := options.find(f"vectors/{name}.npz"):
        stored = np.load(path)
        return stored["vectors"].astype(np.float64), stored["label"], "cosine"
    if path := options.find(f"vectors/{name}.csv.gz"):
        import pandas as pd

        table = pd.read_csv(path)
        rows = table.drop(columns=["label", "id"], errors="ignore").to_numpy(np.float64)
        return np.ascontiguousarray(rows), pd.factorize(table["label"])[0], "euclidean"
    return None


def new_model(rows: np.ndarray, refine: dict | None = None, **canopy: object) -> LocalModel:
    """An empty model that has settled on the first of these rows."""
    settings = config.build({"canopy": canopy, "refine": refine or {}})
    return LocalModel(settle(settings, Documents.of(rows[: settings.canopy.warmup], ["vector"])))


def learn(local: LocalModel, rows: np.ndarray) -> LocalModel:
    for start in range(0, len(rows), 20_000):
        local.learn(_batch(rows[start : start + 20_000], start))
    return local


def labels(local: LocalModel, rows: np.ndarray) -> np.ndarray:
    return np.array(local.model.clusters_of(_batch(rows, 0)), str)


def cluster(rows: np.ndarray, refine: dict | None = None, **canopy: object) -> np.ndarray:
    """Each row's final cluster, as `cluster FILE` finds it."""
    local = learn(new_model(rows, refine, **canopy), rows)
    local.refine()
    return labels(local, rows)


def _batch(rows: np.ndarray, start: int) -> Batch:
    return Batch(list(map(str, range(start, start + len(rows)))), rows, np.zeros(len(rows)))
