"""Decoded values of any type: picking them, making them plain, and naming their sort."""

import math
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

Positions = Sequence[int] | NDArray[np.int64]
_SORTS = {
    type(None): "null",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "text",
    bytes: "bytes",
    list: "a list",
    dict: "an object",
}


def pick(items: Any, positions: Positions) -> list[Any]:
    return list(
        map(items.__getitem__, positions.tolist() if isinstance(positions, np.ndarray) else positions)
    )


def plain(value: Any) -> Any:
    """NaN and infinities become None; bytes become hex; dates and integers past 64 bits become text."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**64 else str(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, msgspec.msgpack.Ext):
        return bytes(value.data).hex()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def sort_of(value: Any) -> str:
    """How a reason names a value. Reasons are counted and kept, so they never quote a record."""
    return _SORTS.get(type(value), f"a value of type {type(value).__name__}")
