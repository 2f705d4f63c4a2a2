"""The estimator's parameters as the engine's settings."""

import re
from typing import Any

import numpy as np

from stream_canopy import config
from stream_canopy.config import Settings
from stream_canopy.errors import SettingsError

_SETTINGS = {
    "t1": "canopy.t1",
    "t2": "canopy.t2",
    "metric": "canopy.metric",
    "scale": "input.scale",
    "method": "refine.method",
    "n_clusters": "refine.clusters",
    "linkage": "refine.linkage",
    "distance_threshold": "refine.threshold",
    "outside": "refine.outside",
    "sample_size": "refine.sample",
    "warmup": "canopy.warmup",
    "index": "canopy.index",
    "max_canopies": "canopy.max",
}


def settings_from(parameters: dict[str, Any]) -> Settings:
    try:
        # A grid search passes NumPy's numbers.
        return config.build({key: np.asarray(parameters[name]).tolist() for name, key in _SETTINGS.items()})
    except SettingsError as error:
        raise SettingsError(in_our_names(str(error))) from None


def in_our_names(message: str) -> str:
    for name, key in _SETTINGS.items():
        message = re.sub(rf"{re.escape(key)}\b", name, message)
    return message
