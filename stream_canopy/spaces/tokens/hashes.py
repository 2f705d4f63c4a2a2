"""The hashes that stand for tokens. Stored models hold them, so they must never change."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_canopy.spaces.base import Ints
from stream_canopy.spaces.compiled import kernel
from stream_canopy.spaces.tokens.rows import starts_of

# Unsigned, because the compiler may assume that signed arithmetic never overflows.
BASIS, _PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_PIECE = 1 << 19  # characters; the work on a piece takes some 30 bytes for each


@kernel(inline="always")
def extend(state: np.uint64, code: Any) -> np.uint64:
    """A step of 64-bit FNV-1a, taken over code points rather than bytes."""
    return (state ^ np.uint64(code)) * _PRIME


def hash_of(word: str) -> int:
    """What `extend` makes of a whole word, as a signed number and without compiling anything."""
    state = int(BASIS)
    for character in word:
        state = (state ^ ord(character)) * int(_PRIME) % 2**64
    return state - (state >> 63 << 64)


def scramble(bits: Any) -> Any:
    """SplitMix64, of one uint64 or an array of them. Sums of the results are good hashes too."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


def mix(numbers: Ints) -> Ints:
    return scramble(numbers.astype(np.uint64)).view(np.int64)


def code_points(texts: list[str]) -> Iterator[tuple[NDArray[np.uint32], Ints]]:
    """The texts end to end, each followed by a space, and where each starts; in one or more pieces."""
    edges = starts_of(np.fromiter(map(len, texts), np.int64, len(texts)) + 1)
    cuts = set(edges.searchsorted(np.arange(_PIECE, edges[-1], _PIECE)).tolist())
    for start, end in pairwise([0, *sorted(cuts - {len(texts)}), len(texts)]):
        piece = " ".join([*texts[start:end], ""]).encode("utf-32-le", "surrogatepass")
        yield np.frombuffer(piece, "<u4"), edges[start : end + 1] - edges[start]


class Lookup(NamedTuple):
    """A fixed set of hashes, in buckets by their low bits, and the place each had when it was made."""

    starts: NDArray[np.int32]
    hashes: Ints
    places: Ints

    @classmethod
    def of(cls, hashes: Ints) -> "Lookup":
        size = 4 << len(hashes).bit_length()
        order = np.argsort(hashes & size - 1)
        starts = starts_of(np.bincount(hashes & size - 1, minlength=size))
        return cls(starts.astype(np.int32), hashes[order], order)

    def find(self, hashes: Ints) -> Ints:
        """The place of each, or -1."""
        places = np.empty(len(hashes), np.int64)
        _find(*self, np.ascontiguousarray(hashes), places)
        return places


@kernel(inline="always")
def locate(starts: NDArray[np.int32], hashes: Ints, wanted: int) -> int:
    """Where a hash is among those of a `Lookup`, or -1."""
    bucket, found = wanted & len(starts) - 2, -1
    for at in range(starts[bucket], starts[bucket + 1]):
        if hashes[at] == wanted:
            found = at
    return found


@kernel
def _find(starts: NDArray[np.int32], hashes: Ints, places: Ints, wanted: Ints, found: Ints) -> None:
    for i in range(len(wanted)):
        at = locate(starts, hashes, wanted[i])
        found[i] = places[at] if at >= 0 else -1
