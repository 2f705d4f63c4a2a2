"""The quick way through messages that hold numbers: straight into a matrix, with no dictionaries.

A layout is learnt from a few messages of each batch. Any message that strays from it is handed back to
`parsing`, so the answers are the same either way.
"""

import struct
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import starmap
from operator import attrgetter
from types import GenericAlias
from typing import Annotated, Any

import msgspec
import numpy as np

from stream_canopy.formats.limits import NESTING
from stream_canopy.formats.parsing import DECODERS, attempt_each, parse_each, too_deep
from stream_canopy.spaces.base import Flags, Floats, Ints
from stream_canopy.spaces.cells import Positions, pick
from stream_canopy.spaces.documents import Columns, Documents, Row
from stream_canopy.spaces.numeric import widened

_FEWEST_MESSAGES = 32
_SAMPLES = 3
_MOST_KEYS = 1024
_FLOATS_AT_ONCE = 8192  # so that what is decoded still fits the CPU's cache
_MSGPACK_FLOATS = {0xCA: ">f4", 0xCB: ">f8"}
_BOXED = ("list", "fields")  # the forms that decode to Python floats

Keys = tuple[str, ...]


class _VectorMessages(Columns):
    """The matrix serves `numbers`. Whoever wants the vector as it was sent pays for a second parse."""

    def __init__(self, columns: Mapping[str, Any], payloads: Sequence[bytes], format: str) -> None:
        super().__init__(columns, len(payloads))
        self._payloads, self._format = payloads, format

    def take(self, positions: Positions) -> Columns:
        return _VectorMessages(super().take(positions).columns, pick(self._payloads, positions), self._format)

    def rows(self) -> Sequence[Row]:
        return parse_each(self._payloads, self._format)[0]

    def sent(self, path: str) -> list[Any]:
        if isinstance(self.columns.get(path), np.ndarray):
            return Documents(self.rows()).sent(path)
        return super().sent(path)


def parse_vectors(
    payloads: Sequence[bytes], format: str, as_sent: Collection[str] = ()
) -> tuple[Documents, Ints] | None:
    """The documents of the payloads that follow the batch's layout, and their positions.

    The fields `as_sent` will be wanted as they were sent, so they stay out of the matrix.
    """
    if len(payloads) < _FEWEST_MESSAGES or format not in DECODERS:
        return None
    layout = _learn(payloads[:: len(payloads) // _SAMPLES][:_SAMPLES], format, as_sent)
    return layout.parse(payloads) if layout else None


class _Layout:
    def __init__(self, format: str, keys: Keys, names: Keys, size: int, form: str) -> None:
        """`names` hold the numbers, in `form`: "bin", "list", "fields", or a msgpack array's float type."""
        self._format, self._keys, self._names, self._size, self._form = format, keys, names, size, form
        vector: Any
        if form == "fields":
            vector = float
        elif form == "bin":
            vector = Annotated[bytes, msgspec.Meta(min_length=4 * size, max_length=4 * size)]
        elif form == "list":
            vector = GenericAlias(tuple, (float,) * size)  # quicker to decode and pack than a list
        else:
            vector = msgspec.Raw
        numeric = {f"numbers{number}": name for number, name in enumerate(names)}
        others = {f"other{number}": key for number, key in enumerate(keys) if key not in names}
        message = msgspec.defstruct(
            "Message",
            [*((field, vector) for field in numeric), *((field, Any, None) for field in others)],
            rename=numeric | others,
            forbid_unknown_fields=True,
            gc=False,
        )
        self._decode = DECODERS[format](message).decode
        self._numbers = attrgetter(*numeric)
        self._getters = {key: attrgetter(field) for field, key in others.items()}

    def parse(self, payloads: Sequence[bytes]) -> tuple[Documents, Ints]:
        fits = np.ones(len(payloads), np.bool_)
        packed: list[bytes] = []
        others: dict[str, list[Any]] = {key: [] for key in self._getters}
        step = max(1, _FLOATS_AT_ONCE // self._size)
        for start in range(0, len(payloads), step):
            messages, errors = attempt_each(self._decode, payloads[start : start + step])
            if errors:
                fits[[start + position for position in errors]] = False
                messages = list(filter(None, messages))
            packed.append(self._packed(map(self._numbers, messages)))
            for key, getter in self._getters.items():
                others[key].extend(map(getter, messages))
        matrix, sound = self._matrix(b"".join(packed))
        for column in others.values():
            sound[too_deep(column, NESTING - 1)] = False
        positions = np.flatnonzero(fits)
        fitting = payloads if len(positions) == len(payloads) else pick(payloads, positions)
        blocks = matrix.T if self._form == "fields" else [matrix]
        columns = others | dict(zip(self._names, blocks, strict=True))
        documents = _VectorMessages({key: columns[key] for key in self._keys}, fitting, self._format)
        return (
            (documents, positions)
            if sound.all()
            else (documents.take(np.flatnonzero(sound)), positions[sound])
        )

    def _packed(self, vectors: Iterable[Any]) -> bytes:
        """End to end, each at one length."""
        if self._form in _BOXED:
            vectors = starmap(struct.Struct(f"{self._size}d").pack, vectors)
        elif self._form != "bin":
            vectors, length = list(vectors), _array(self._size, self._form).itemsize
            if set(map(len, vectors)) != {length}:
                vectors = [raw if len(raw) == length else bytes(length) for raw in vectors]
        return b"".join(vectors)

    def _matrix(self, packed: bytes) -> tuple[Floats, Flags]:
        """Also which rows really are `size` numbers."""
        if self._form in ("bin", *_BOXED):
            flat = widened(packed) if self._form == "bin" else np.frombuffer(packed, np.float64)
            return flat.reshape(-1, self._size), np.ones(len(flat) // self._size, np.bool_)
        rows = np.frombuffer(packed, _array(self._size, self._form))
        tag = next(tag for tag, form in _MSGPACK_FLOATS.items() if form == self._form)
        sound = (rows["head"] == list(_head(self._size))).all(axis=1) & (rows["items"]["tag"] == tag).all(
            axis=1
        )
        with np.errstate(invalid="ignore"):  # a signalling NaN
            return rows["items"]["value"].astype(np.float64), sound


def _head(size: int) -> bytes:
    return msgspec.msgpack.encode([None] * size)[:-size]


def _array(size: int, form: str) -> np.dtype:
    return np.dtype(
        [("head", "u1", (len(_head(size)),)), ("items", [("tag", "u1"), ("value", form)], (size,))]
    )


_layout = lru_cache(maxsize=32)(_Layout)


def _learn(samples: Sequence[bytes], format: str, as_sent: Collection[str]) -> _Layout | None:
    decoded, _ = attempt_each(DECODERS[format](dict[str, Any]).decode, samples)
    rows = sorted(filter(None, decoded), key=len, reverse=True)
    keys = dict.fromkeys(key for row in rows for key in row)
    vectors = Counter(filter(None, (_vector(key, value) for row in rows for key, value in row.items())))
    if len(keys) > _MOST_KEYS or not all(map(_can_name_field, keys)):
        return None
    if not vectors:
        numeric = (key for key in keys if all(type(row.get(key)) in (int, float) for row in rows))
        names = tuple(key for key in numeric if key not in as_sent)
        return _layout(format, tuple(keys), names, len(names), "fields") if len(names) > 1 else None
    name, size, form = max(vectors, key=lambda vector: (vectors[vector], vector[1]))
    if form == "list" and format == "msgpack":
        form = _array_form(samples, name, size)
    return _layout(format, tuple(keys), (name,), size, form)


def _can_name_field(key: str) -> bool:
    """msgspec refuses a field name with a quote, a backslash or a control character."""
    return key.isprintable() and '"' not in key and "\\" not in key


def _vector(key: str, value: Any) -> tuple[str, int, str] | None:
    if isinstance(value, bytes) and value and len(value) % 4 == 0:
        return key, len(value) // 4, "bin"
    if isinstance(value, list) and value and type(value[0]) in (int, float):
        return key, len(value), "list"
    return None


def _array_form(samples: Sequence[bytes], name: str, size: int) -> str:
    """The numbers' type if the samples have only floats of one width, which can be read in place."""
    rows, _ = attempt_each(msgspec.msgpack.Decoder(dict[str, msgspec.Raw]).decode, samples)
    arrays = [bytes(row[name]) for row in rows if row and name in row]
    for tag, form in _MSGPACK_FLOATS.items():
        step = 1 + np.dtype(form).itemsize
        if all(array[-size * step :: step] == bytes([tag]) * size for array in arrays):
            return form
    return "list"
