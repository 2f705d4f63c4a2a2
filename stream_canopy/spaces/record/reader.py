"""Turns fields as sent into records that carry their clean text and their tokens."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import compress, repeat
from operator import or_
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from stream_canopy.spaces.base import Flags, Floats, Values
from stream_canopy.spaces.documents import Row
from stream_canopy.spaces.record.cleaning import written
from stream_canopy.spaces.record.columns import Column
from stream_canopy.spaces.record.late import Late, joined
from stream_canopy.spaces.tokens.rows import Rows, starts_of
from stream_canopy.spaces.tokens.space import objects
from stream_canopy.spaces.tokens.tokenizer import tokenize
from stream_canopy.spaces.tokens.weights import TfIdf

Sent = dict[str, list[Any]]  # each field's values, with None where a record lacks it

# A measure's tokens are its cells in this many shifted grids: the nearer two values, the more they share.
_GRIDS = 4
_MIXER = 0x9E3779B97F4A7C15 - 2**64


class Record(Struct, frozen=True, gc=False):
    packed: bytes  # the fields as sent, in msgpack
    text: str  # the clean text of each column that is not a measure, a line each
    tokens: bytes  # its row, for the cheap distance
    late: Late = ()


class Profile(Struct, kw_only=True):
    """The space's state."""

    fields: list[str]
    reads_late: bool = False  # whether other fields are read too, when they come
    dimensions: int = 0
    columns: list[Column]
    ngrams: bool
    token_weights: dict[str, Any] = {}
    trigram_weights: dict[str, Any] = {}
    t1: float = 0.0
    t2: float = 0.0
    link: float = 0.0
    rules: dict[str, Any] = {}  # the `refine.fields` that `link` was chosen for


class Reader:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self.spelt = [column for column in profile.columns if not column.measured]
        self.measured = [column for column in profile.columns if column.measured]

    @cached_property
    def _weights(self) -> TfIdf:
        return TfIdf(self._profile.token_weights)

    def records(self, sent: Sent, packed: Sequence[bytes], late: Sequence[Late]) -> Values:
        texts = self.texts(sent)
        return self.assemble(packed, texts, self.counts(sent, texts, self._profile.ngrams, late), late)

    def texts(self, sent: Sent) -> list[str]:
        lines = [column.texts(column.cells(sent)) for column in self.spelt]
        return (
            list(map("\n".join, zip(*lines, strict=True))) if lines else [""] * len(next(iter(sent.values())))
        )

    def counts(self, sent: Sent, texts: list[str], ngrams: bool, late: Sequence[Late] = ()) -> Rows:
        """How often each record has each token."""
        scaled = [
            column.points(column.cells(sent)) / column.scale for column in self.measured if column.keyed
        ]

        def count(keys: list[str]) -> Rows:
            return _with_cells(tokenize(keys, ngrams), scaled) if scaled else tokenize(keys, ngrams)

        keys = texts
        if not all(keyed := [column.keyed for column in self.spelt]):
            keys = [" ".join(compress(text.split("\n"), keyed)) for text in texts]
        if late:
            more = objects([f" {joined(own)}" for own in late])
            keys = list(objects(keys) + np.where(self._thin(sent), more, ""))
            texts = list(objects(texts) + more)
        counts = count(keys)
        if keys is texts or counts.lengths.all():
            return counts
        # Records with no tokens would all fall into one canopy.
        return count(list(np.where(counts.lengths > 0, objects(keys), objects(texts))))

    def _thin(self, sent: Sent) -> Flags:
        """The records that lack most of the usual fields. Only they take tokens from late ones.

        A late field may be the same in every record, and its tokens would then weigh as if they were rare.
        """
        columns = self._profile.columns
        filled = sum(objects(written(column.cells(sent))) != "" for column in columns)
        return np.asarray(2 * filled < sum(column.presence for column in columns)) & (not self._profile.rules)

    def weigh(self, counts: Rows) -> Rows:
        return self._weights.weigh(counts)

    def assemble(
        self, packed: Sequence[bytes], texts: list[str], counts: Rows, late: Sequence[Late] = ()
    ) -> Values:
        return objects(list(map(Record, packed, texts, self.weigh(counts).pack(), late or repeat(()))))

    def lines(self, records: Values) -> np.ndarray:
        """The clean text, with a row for each record and a place for each of `spelt`."""
        if not self.spelt or not len(records):
            return np.empty((len(records), len(self.spelt)), object)
        return objects("\n".join([record.text for record in records]).split("\n")).reshape(len(records), -1)


def rows_of(records: Values) -> Rows:
    return Rows.unpack([record.tokens for record in records.tolist()])


def packed_fields(sent: Sent, late: Sequence[Row] = ()) -> list[bytes]:
    """Each record's fields as a msgpack map, with the missing ones left out."""
    fields = list(sent)
    rows: Iterable[Row] = (
        dict(zip(fields, row, strict=True))
        if None not in row
        else {field: cell for field, cell in zip(fields, row, strict=True) if cell is not None}
        for row in zip(*sent.values(), strict=True)
    )
    return list(map(msgspec.msgpack.Encoder().encode, map(or_, rows, late) if late else rows))


def unpacked(packed: Iterable[bytes]) -> list[Row]:
    return list(map(msgspec.msgpack.Decoder().decode, packed))


def sent_fields(rows: Sequence[Row], fields: Sequence[str]) -> Sent:
    return {field: list(map(dict.get, rows, repeat(field))) for field in fields}


def only(sent: Sent, kept: Sequence[bool]) -> Sent:
    return {field: list(compress(cells, kept)) for field, cells in sent.items()}


def _with_cells(counts: Rows, measures: Sequence[Floats]) -> Rows:
    """Adds tokens for points given in units of their scale. One measure weighs as much as one word."""
    owners, tokens = [counts.owners], [counts.tokens]
    for number, points in enumerate(measures):
        present = np.flatnonzero(~np.isnan(points[:, 0]))
        # A point on the globe can leave its cell along three axes, so those cells are wider.
        within = np.clip(points[present] / np.sqrt(points.shape[1]), -1e15, 1e15)
        for grid in range(_GRIDS):
            hashed = np.full(len(present), number * _GRIDS + grid + 1)
            for cells in np.floor(within + (grid + 0.5) / _GRIDS).astype(np.int64).T:
                hashed = hashed * _MIXER + cells
            owners.append(present)
            tokens.append(hashed * _MIXER)
    owner, token = np.concatenate(owners), np.concatenate(tokens)
    weights = np.append(counts.weights, np.full(len(token) - len(counts.entries), 1 / _GRIDS))
    order = np.lexsort((token, owner))
    return Rows.of(starts_of(np.bincount(owner, minlength=counts.size)), token[order], weights[order])
