"""Rows as msgpack arrays, a whole matrix at a time."""

from collections.abc import Sequence
from functools import cache

import msgspec
import numpy as np

from stream_canopy.spaces.base import Floats

_TAGS = {">f4": 0xCA, ">f8": 0xCB}


@cache
def _layout(dimensions: int, number: str) -> tuple[bytes, np.dtype]:
    header = msgspec.msgpack.encode([None] * dimensions)[:-dimensions]
    item = [("tag", "u1"), ("number", number)]
    return header, np.dtype([("header", f"V{len(header)}"), ("items", item, (dimensions,))])


def pack(values: Floats) -> list[bytes]:
    """A row takes float32 elements where that loses nothing."""
    with np.errstate(over="ignore"):
        narrow = (values.astype(np.float32) == values).all(axis=1)
    packed = np.empty(len(values), object)
    for number, rows in ((">f4", np.flatnonzero(narrow)), (">f8", np.flatnonzero(~narrow))):
        header, layout = _layout(values.shape[1], number)
        table = np.empty(len(rows), layout)
        table["header"] = np.void(header)
        table["items"]["tag"] = _TAGS[number]
        table["items"]["number"] = values[rows]
        packed[rows] = table.view(f"V{layout.itemsize}").astype(object)
    return list(packed)


def unpack(packed: Sequence[bytes], dimensions: int) -> Floats:
    values = np.empty((len(packed), dimensions))
    sizes = np.fromiter(map(len, packed), np.int64, len(packed))
    narrow = sizes == _layout(dimensions, ">f4")[1].itemsize
    for number, rows in ((">f4", np.flatnonzero(narrow)), (">f8", np.flatnonzero(~narrow))):
        joined = b"".join([packed[row] for row in rows.tolist()])
        values[rows] = np.frombuffer(joined, _layout(dimensions, number)[1])["items"]["number"]
    return values
