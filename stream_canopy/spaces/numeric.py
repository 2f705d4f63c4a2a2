"""Reads a field of many documents as float64."""

import struct
from collections import Counter
from collections.abc import Sequence
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_canopy.spaces.cells import Positions, pick, sort_of

_NUMBER_TYPES = {float, int}


class Numbers(NamedTuple):
    """A numeric field: document i has `lengths[i]` of the numbers in `flat`, and none if it has a problem.

    NaN, infinities and empty lists are passed on for the space to judge. `flat` may be read-only.
    """

    flat: NDArray[np.float64]
    lengths: NDArray[np.int64]
    problems: dict[int, str]

    @staticmethod
    def of(array: NDArray[Any]) -> "Numbers":
        """From one number, or one row of them, for each document."""
        width = array.shape[1] if array.ndim > 1 else 1
        return Numbers(array.astype(np.float64, copy=False).ravel(), np.full(len(array), width, np.int64), {})

    def take(self, positions: Positions) -> "Numbers":
        chosen = np.asarray(positions, np.int64)
        lengths = self.lengths[chosen]
        filled, width = self.lengths > 0, self.lengths.max(initial=1)
        if len(self.flat) == width * filled.sum():
            flat = self.flat.reshape(-1, width)[(np.cumsum(filled) - 1)[chosen[lengths > 0]]].ravel()
        else:
            shifts = np.cumsum(self.lengths)[chosen] - np.cumsum(lengths)
            flat = self.flat[np.repeat(shifts, lengths) + np.arange(lengths.sum())]
        places = np.flatnonzero(np.isin(chosen, list(self.problems))).tolist() if self.problems else []
        return Numbers(flat, lengths, {place: self.problems[chosen[place]] for place in places})

    @staticmethod
    def join(parts: Sequence["Numbers"]) -> "Numbers":
        problems: dict[int, str] = {}
        start = 0
        for part in parts:
            problems.update((start + place, reason) for place, reason in part.problems.items())
            start += len(part.lengths)
        flats, lengths = [part.flat for part in parts], [part.lengths for part in parts]
        return Numbers(np.concatenate(flats), np.concatenate(lengths), problems)


def numbers_of(values: list[Any], path: str) -> Numbers:
    """See `Documents.numbers`."""
    if (numbers := _all_at_once(values)) is not None:
        return numbers
    # A few odd values must not slow the others down.
    usual = Counter(map(type, values[:: 1 + len(values) // 16])).most_common(1)[0][0]
    alike = _NUMBER_TYPES if usual in _NUMBER_TYPES else {usual}
    odd = ~np.fromiter(map(alike.__contains__, map(type, values)), np.bool_, len(values))
    if not odd.any() or (numbers := _all_at_once(list(compress(values, (~odd).tolist())))) is None:
        return _one_by_one(values, path)
    joined = Numbers.join([numbers, _one_by_one(pick(values, np.flatnonzero(odd)), path)])
    return joined.take(np.where(odd, len(numbers.lengths) + np.cumsum(odd), np.cumsum(~odd)) - 1)


def widened(packed: bytes) -> NDArray[np.float64]:
    """Little-endian float32 bytes as float64."""
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return np.frombuffer(packed, "<f4").astype(np.float64)


def _all_at_once(values: list[Any]) -> Numbers | None:
    types = set(map(type, values))
    try:
        if types == {str} and "_" not in "".join(values):
            values, types = list(map(float, values)), {float}
        if types <= _NUMBER_TYPES:
            return Numbers(_floats(values), np.ones(len(values), np.int64), {})
        if types == {list} and set(map(type, items := list(chain.from_iterable(values)))) <= _NUMBER_TYPES:
            return Numbers(_floats(items), _lengths(values), {})
        if types == {bytes} and not ((sizes := _lengths(values)) % 4).any():
            return Numbers(widened(b"".join(values)), sizes // 4, {})
    except (ValueError, struct.error):
        pass
    return None


def _one_by_one(values: list[Any], path: str) -> Numbers:
    rows, problems = [], {}
    for position, value in enumerate(values):
        try:
            rows.append(_row_of_floats(value))
        except ValueError as error:
            problems[position] = f"{path} {error}"
            rows.append(b"")
    return Numbers(np.frombuffer(b"".join(rows), np.float64), _lengths(rows) // 8, problems)


def _lengths(values: Sequence[Any]) -> NDArray[np.int64]:
    return np.fromiter(map(len, values), np.int64, len(values))


def _floats(items: Sequence[float]) -> NDArray[np.float64]:
    # Four times as quick as `np.array` on a list.
    return np.frombuffer(struct.Struct(f"{len(items)}d").pack(*items), np.float64)


def _row_of_floats(value: Any) -> bytes:
    if value is None:
        raise ValueError("is missing")
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "fiu":
        return value.astype(np.float64).tobytes()
    if isinstance(value, bytes):
        if len(value) % 4:
            raise ValueError("has bytes that are not a whole number of float32 values")
        return widened(value).tobytes()
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        value = value[1:-1].split("," if "," in value else None)
    items = value if isinstance(value, list | tuple) else [value]
    if set(map(type, items)) != {float}:
        items = list(map(_float, items))
    return struct.pack(f"{len(items)}d", *items)


def _float(item: Any) -> float:
    # `float` also takes True, bytes and "1_000", none of which a sender means as a number.
    if not isinstance(item, bool | np.bool_ | bytes | np.ndarray) and not (
        isinstance(item, str) and "_" in item
    ):
        try:
            return float(item)
        except OverflowError:
            raise ValueError("has a number too large for float64") from None
        except (TypeError, ValueError):
            pass
    raise ValueError(f"is not numeric: it holds {sort_of(item)}")
