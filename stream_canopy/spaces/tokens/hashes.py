"""The hashes that stand for tokens. Stored models hold them, so they must never change."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_canopy.spaces.base import Ints
from stream_canopy.spaces.compiled import kernel
from stream_canopy.spaces.tokens.rows import starts_of

# Unsigned, because the compiler may assume that signed arithmetic never overflows.
BASIS, _PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)


@kernel(inline="always")
def extend(state: np.uint64, code: Any) -> np.uint64:
    """A step of 64-bit FNV-1a, taken over code points rather than bytes."""
    return (state ^ np.uint64(code)) * _PRIME


def hash_of(word: str) -> int:
    """What `extend` makes of a whole word, without compiling anything."""
    state = int(BASIS)
    for character in word:
        state = (state ^ ord(character)) * int(_PRIME) % 2**64
    return state


def mix(numbers: Ints) -> Ints:
    """SplitMix64: scrambles each number, so that sums of the results are good hashes too."""
    bits = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return (bits ^ bits >> np.uint64(31)).view(np.int64)


def code_points(texts: Sequence[str]) -> tuple[NDArray[np.uint32], Ints]:
    """The texts end to end, each followed by a space, and where each starts."""
    codes = np.frombuffer(" ".join([*texts, ""]).encode("utf-32-le", "surrogatepass"), "<u4")
    return codes, starts_of(np.fromiter(map(len, texts), np.int64, len(texts)) + 1)


def among(hashes: Ints, ascending: Ints) -> NDArray[np.bool_]:
    if not len(ascending):
        return np.zeros(len(hashes), np.bool_)
    return ascending.take(np.searchsorted(ascending, hashes), mode="clip") == hashes
