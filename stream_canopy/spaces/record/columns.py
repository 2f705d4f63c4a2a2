"""A column is a field, or a few that belong together, and the form in which it is read."""

import difflib
from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from stream_canopy.errors import SettingsError
from stream_canopy.spaces.base import Floats
from stream_canopy.spaces.record import cleaning, measures

Form = Literal["text", "label", "code", "day", "number", "date", "geo"]
MEASURES = ("number", "date", "geo")

# The gap at which two values have nothing in common: days, and metres. A number's is its spread.
_USUAL_SCALES = {"date": 30.0, "geo": 1_000.0}


class Column(Struct, kw_only=True):
    """Stored with the model, so it holds statistics and no values."""

    name: str
    paths: list[str]
    form: Form = "text"
    weight: float = 1.0
    keyed: bool = True  # whether it gives tokens for the canopies
    presence: float = 1.0  # the share of records that have it
    day_first: bool = False  # how to read 03/04/2020
    spread: float = 1.0  # three gaps in four between two records' numbers, dates or places are smaller
    origin: float = 0.0  # a round number near their middle
    given_scale: float | None = None

    @property
    def measured(self) -> bool:
        return self.form in MEASURES

    @property
    def scale(self) -> float:
        return self.given_scale or _USUAL_SCALES.get(self.form, self.spread)

    def cells(self, sent: dict[str, list[Any]]) -> list[Any]:
        """This column, from each field's values as sent."""
        if len(self.paths) == 1:
            return sent[self.paths[0]]
        keys = [path.rpartition(".")[2] for path in self.paths]
        return [dict(zip(keys, row, strict=True)) for row in zip(*map(sent.get, self.paths), strict=True)]

    def texts(self, cells: Sequence[Any]) -> list[str]:
        written = cleaning.written(cells)
        if self.form == "day":
            return cleaning.days(written, self.day_first)
        return {"label": cleaning.labels, "code": cleaning.codes}.get(self.form, cleaning.words)(written)

    def points(self, cells: Sequence[Any]) -> Floats:
        """A row for each cell, of NaN where it is missing or cannot be read."""
        if self.form == "geo":
            return measures.places(cells)
        written = cleaning.written(cells)
        return measures.dates(written, self.day_first) if self.form == "date" else measures.numbers(written)


def paths_named(name: str, fields: Sequence[str]) -> list[str]:
    """What a key of `refine.fields` stands for: a field, all of an object, or a list with commas."""
    if name in fields:
        return [name]
    if inside := [field for field in fields if field.startswith(f"{name}.")]:
        return inside
    if "," in name:
        return [path for part in name.split(",") for path in paths_named(part.strip(), fields)]
    nearest = difflib.get_close_matches(name, fields, n=1, cutoff=0)[0]
    raise SettingsError(
        f"refine.fields: {name} is not a field that is read (input.fields); did you mean {nearest}?"
    )
