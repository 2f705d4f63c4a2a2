"""Canopies from the tokens that records share; clusters from comparing them field by field."""

import difflib
from collections.abc import Sequence
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from stream_canopy.config import InputSettings, Settings
from stream_canopy.errors import InputError
from stream_canopy.spaces.base import Floats, Ints, KindDefaults, State, Values
from stream_canopy.spaces.documents import Documents, feature_paths, late_cells
from stream_canopy.spaces.record.calibrate import USUAL_LINK
from stream_canopy.spaces.record.cleaning import written
from stream_canopy.spaces.record.compare import Comparer
from stream_canopy.spaces.record.late import joined, late_texts
from stream_canopy.spaces.record.reader import (
    Profile,
    Reader,
    only,
    packed_fields,
    rows_of,
    sent_fields,
    unpacked,
)
from stream_canopy.spaces.record.settling import make_profile
from stream_canopy.spaces.tokens.rows import Rows, spans
from stream_canopy.spaces.tokens.space import TokenSpace, objects, sketch

MOST_FIELDS = 500
LARGEST_RECORD = 1_000_000  # bytes


class RecordSpace(TokenSpace):
    defaults = KindDefaults(
        metrics=("cosine", "jaccard"), mode="upsert", method="agglomerative", linkage="average"
    )

    def __init__(self, settings: Settings, state: State) -> None:
        super().__init__(settings, state)
        self._profile = msgspec.convert(state, Profile)
        self._reader = Reader(self._profile)
        self._comparer = Comparer(self._profile, settings.refine.fields)

    @classmethod
    def settle(cls, settings: Settings, documents: Documents) -> State:
        fields = _fields(settings.input, documents)
        sent = {field: documents.column(field) for field in fields}
        filled = map(any, zip(*map(written, sent.values()), strict=True))
        usable = [
            has and len(row) <= LARGEST_RECORD for has, row in zip(filled, packed_fields(sent), strict=True)
        ]
        if not any(usable):
            raise InputError(f"no record has a usable value in {_listed(fields)}")
        state: State = msgspec.to_builtins(make_profile(settings, only(sent, usable)), builtin_types=[bytes])
        return state

    @classmethod
    def fewest_to_settle(cls, settings: Settings) -> int:
        return 200

    def read(self, documents: Documents) -> tuple[Values, dict[int, str]]:
        sent = {field: documents.column(field) for field in self._profile.fields}
        profile = self._profile
        late = late_cells(self.settings.input, profile.fields, documents) if profile.reads_late else []
        packed = packed_fields(sent, late)
        rows, problems = np.arange(len(packed)), {}
        if max(map(len, packed), default=0) > LARGEST_RECORD:
            small = np.array([len(row) <= LARGEST_RECORD for row in packed])
            problems = dict.fromkeys(
                rows[~small].tolist(), f"its fields take more than {LARGEST_RECORD:,} bytes"
            )
            sent, packed, rows = only(sent, small.tolist()), list(compress(packed, small)), rows[small]
            late = list(compress(late, small))
        records = self._reader.records(sent, packed, late_texts(late, ()))
        usable = np.array([bool(record.tokens or record.text.strip()) for record in records], np.bool_)
        problems |= dict.fromkeys(
            rows[~usable].tolist(), f"it has no usable value in {_listed(self._profile.fields)}"
        )
        return records[usable], problems

    def rows(self, values: Values) -> Rows:
        return rows_of(values)

    def expensive(self, values: Values, left: Ints, right: Ints) -> Floats:
        return self._comparer.distances(values, left, right)

    def coordinates(self, values: Values) -> Floats:
        """Each measure in units of its spread, beside a sketch of the text; all scaled by their weights."""
        total = sum(column.weight for column in self._profile.columns)
        blocks = []
        if self._reader.measured:
            sent = sent_fields(unpacked(self.pack(values)), self._profile.fields)
            for column in self._reader.measured:
                points = np.nan_to_num((column.points(column.cells(sent)) - column.origin) / column.spread)
                blocks.append(np.clip(points, -1e6, 1e6) * np.sqrt(column.weight / total))
        if self._reader.spelt:
            rows = self._comparer.trigrams([f"{record.text} {joined(record.late)}" for record in values])
            share = sum(column.weight for column in self._reader.spelt) / total
            blocks.append(sketch(rows, rows.unit_weights()) * np.sqrt(share))
        return np.hstack(blocks)

    def typical(self, values: Values, weights: Floats, starts: Ints) -> list[Any]:
        """Two records are as typical as each other, so of those it is the heavier, and then the fuller."""
        sizes, first = np.diff(starts), starts[:-1]
        chosen, twos = first.copy(), first[sizes == 2]
        fuller = np.array(
            [len(a.tokens) < len(b.tokens) for a, b in zip(values[twos], values[twos + 1], strict=True)],
            np.bool_,
        )
        chosen[sizes == 2] += np.where(
            weights[twos] == weights[twos + 1], fuller, weights[twos] < weights[twos + 1]
        )
        centers = objects([None] * len(sizes))
        centers[sizes <= 2] = objects(self.plain(values[chosen[sizes <= 2]]))
        if len(larger := np.flatnonzero(sizes > 2)):
            runs, rows = spans(starts, larger)
            centers[larger] = objects(super().typical(values[rows], weights[rows], runs))
        return list(centers)

    def thresholds(self, values: Values) -> tuple[float, float]:
        return self._profile.t1, self._profile.t2

    def link_threshold(self, values: Values | None = None) -> float:
        unchanged = msgspec.to_builtins(self.settings.refine.fields) == self._profile.rules
        return self._profile.link if unchanged else USUAL_LINK

    def plain(self, values: Values) -> list[Any]:
        return unpacked(self.pack(values))

    def pack(self, values: Values) -> list[bytes]:
        return [record.packed for record in values]

    def unpack(self, packed: Sequence[bytes]) -> Values:
        rows, fields = unpacked(packed), self._profile.fields
        return self._reader.records(sent_fields(rows, fields), packed, late_texts(rows, fields))


def _fields(settings: InputSettings, documents: Documents) -> list[str]:
    fields = list(dict.fromkeys(feature_paths(settings, documents, None)))
    if not fields:
        raise InputError("the records have no field to match on, apart from the id and input.ignore")
    if len(fields) > MOST_FIELDS:
        raise InputError(
            f"the records have {len(fields):,} fields; name at most {MOST_FIELDS} in input.fields"
        )
    if settings.fields != "auto":
        # A field that no record has yet may come later, unless it looks like a slip for one that is there.
        unread = [path for path in documents.paths() if path not in fields]
        for field in fields:
            if all(cell is None for cell in documents.column(field)):
                for nearest in difflib.get_close_matches(field, unread, n=1, cutoff=0.75):
                    raise InputError(f"input.fields: no record has {field}; did you mean {nearest}?")
    return fields


def _listed(fields: Sequence[str]) -> str:
    return " or ".join(fields) if len(fields) <= 8 else f"{' or '.join(fields[:7])} or any other field"
