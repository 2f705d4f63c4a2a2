"""A file's rows as input messages, from which a worker reads the same ids and values as `cluster` does."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_canopy.config import Settings
from stream_canopy.errors import InputError
from stream_canopy.formats.decoded import to_batch
from stream_canopy.formats.files import Chunk
from stream_canopy.formats.limits import OUTPUT_BYTES
from stream_canopy.formats.messages import open_registry
from stream_canopy.formats.outputs import ENCODERS
from stream_canopy.formats.parsing import BAD_INPUT, attempt_each
from stream_canopy.formats.payloads import is_numeric
from stream_canopy.formats.wire import Outgoing
from stream_canopy.spaces import space_type
from stream_canopy.spaces.base import Space
from stream_canopy.spaces.cells import pick, plain
from stream_canopy.spaces.documents import Columns, Row


class RowEncoder:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._input = settings, settings.input
        self._numeric = self._checking = is_numeric(settings)
        self._space: Space | None = None
        self._encode: Callable[[Row], bytes] = ENCODERS.get(self._input.format, _as_line)
        if self._input.format == "avro" and (registry := open_registry(self._input)):
            self._encode = registry.writer(settings.kafka.topics.input)

    def encode(self, chunk: Chunk) -> tuple[Outgoing, dict[int, str]]:
        """The messages, and why any row cannot be sent. `input.where` is left to the worker."""
        arrivals, rejected = chunk.piece.arrivals, dict(chunk.rejected)
        if chunk.piece.originals and self._input.format == "json":
            values = pick(chunk.piece.originals, arrivals.rows)
        else:
            values, errors = attempt_each(self._encode_row, self._rows(chunk))
            rejected |= {int(arrivals.rows[place]): str(error) for place, error in errors.items()}
            for place in np.flatnonzero(arrivals.deletions()).tolist():
                values[place] = None
        keys = list(map(str.encode, chunk.names))
        for position, key, value in zip(arrivals.rows.tolist(), keys, values, strict=True):
            if value and len(key) + len(value) > OUTPUT_BYTES:
                rejected[position] = f"as a message the row is over the limit of {OUTPUT_BYTES:,} bytes"
        if rejected:
            good = np.flatnonzero(~np.isin(arrivals.rows, list(rejected)))
            keys, values = pick(keys, good), pick(values, good)
        return Outgoing(self._settings.kafka.topics.input, keys, values), rejected

    def doubts(self, chunk: Chunk) -> dict[int, str]:
        """Rows of numbers that a worker will reject, going by the file's own first rows.

        They are sent all the same: the model, which may have other fields or dimensions, is the judge.
        """
        if self._space is None and self._checking and len(chunk.documents):
            kind = space_type(self._settings)
            try:
                self._space = kind(self._settings, kind.settle(self._settings, chunk.documents))
            except InputError as error:
                chunk.notes.append(f"a worker with these settings could not use the first rows: {error}")
                self._checking = False
        return to_batch(chunk, self._space)[2] if self._space else {}

    def _rows(self, chunk: Chunk) -> Sequence[Row]:
        documents = chunk.piece.arrivals.documents
        if chunk.piece.originals or not isinstance(documents, Columns):
            return documents.rows()
        # Avro has its own type for the id, and the key carries it in any case.
        columns: dict[str, Sequence[Any]] = (
            {} if self._input.format == "avro" else {self._input.id: chunk.names}
        )
        for name, column in documents.columns.items():
            if name not in columns:
                if isinstance(column, np.ndarray):
                    columns[name] = self._numbers(column)
                else:
                    columns[name] = column if self._numeric else documents.column(name)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _numbers(self, column: NDArray[Any]) -> list[Any]:
        """In the shortest form that loses nothing."""
        if self._numeric and column.size:
            with np.errstate(all="ignore"):
                narrow, whole = column.astype("<f4"), column.astype(np.int64)
            if column.ndim == 2 and self._input.format == "msgpack" and (narrow == column).all():
                return list(narrow.view(f"V{4 * column.shape[1]}").ravel().tolist())
            if (whole == column).all():
                column = whole
        return list(column.tolist())

    def _encode_row(self, row: Row) -> bytes:
        if self._input.envelope:
            row = {"op": "r", "after": row}
        try:
            return self._encode(row)
        except BAD_INPUT:  # such as an integer past 64 bits
            return self._encode(plain(row))


def _as_line(row: Row) -> bytes:
    if not isinstance(text := row.get("text"), str):
        raise ValueError("input.format is text, but the row has no `text`")
    return text.encode()
