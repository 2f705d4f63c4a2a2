"""Small helpers for the arrays behind an index."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


def round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def with_room(array: NDArray[Any], rows: int) -> NDArray[Any]:
    """The array, or a copy with at least that many rows. The new ones are unset, and free until used."""
    if rows <= len(array):
        return array
    grown = aligned_empty((1 << (rows - 1).bit_length(), *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """An array that starts on a cache line, so that a vector load never straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < 16_384:
        return np.empty(shape, dtype)  # too small to repay the trouble
    raw = np.empty(size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


def spaced(rows: NDArray[Any], count: int) -> NDArray[Any]:
    """At most `count` rows, evenly spread."""
    return rows if len(rows) <= count else rows[np.arange(count) * len(rows) // max(count, 1)]


def median(rows: NDArray[Any]) -> NDArray[Any]:
    """Of a few rows, by column. `np.median` takes ten times as long."""
    return np.sort(rows, axis=0)[len(rows) // 2].copy()
