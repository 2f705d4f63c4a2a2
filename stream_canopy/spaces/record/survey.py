"""Looks at the warm-up's values to choose each column's form and its first weight."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stream_canopy.config.schema import FieldRule
from stream_canopy.errors import SettingsError
from stream_canopy.spaces.base import Floats
from stream_canopy.spaces.record import cleaning, measures
from stream_canopy.spaces.record.columns import MEASURES, Column, Form, paths_named

_LOOKED_AT = 500  # values of a column, spread over the warm-up
_MOST = 0.8  # the share of them that must fit a form
_MOST_LABELS = 20
_LEAST_BITS = 0.25
# Text with this much evidence tells one thing from another, rather than sorting things into a few classes.
_NAMING_BITS = 5.0
_CODE_WORD = re.compile("id|no|number|zip|(zip|post)?code|phone|tel|ssn|sku|isbn")
_DAY_AND_MONTH = re.compile(r"(\d\d?)\D(\d\d?)\D\d\d")
_PLAIN_DIGITS = re.compile(r"\+?\d+(\.0)?")
_SHORT_CODE = re.compile(r"(?=.{,9}$)[A-Za-z]*\d\w*( [A-Za-z]*\d\w*)?")  # such as the postcode SW1A 1AA
_SERIAL = re.compile(r"(?=.*\d)[\w-]{1,64}")
_EXPECTED = {"number": "a number", "date": "a date", "geo": "a latitude and longitude"}


def survey(sent: dict[str, list[Any]], rules: dict[str, FieldRule]) -> list[Column]:
    columns = list(_grouped(list(sent), rules))
    for column in columns:
        rule = rules.get(column.name, FieldRule())
        cells = column.cells(sent)
        _choose_form(column, cells, rule)
        _describe(column, cells)
    if not _names_things(columns, len(next(iter(sent.values())))):
        # With nothing that could be a name, whole numbers are more likely amounts than codes.
        for column in columns:
            if column.name not in rules or rules[column.name].compare == "auto":
                as_amount(column, sent)
    return columns


def _names_things(columns: Sequence[Column], records: int) -> bool:
    bits = sum(column.weight for column in columns if column.form in ("text", "day"))
    return bits >= min(_NAMING_BITS, math.log2(records) - 1)


def could_be_amount(column: Column, sent: dict[str, list[Any]]) -> bool:
    if column.form != "code" or any(map(_CODE_WORD.fullmatch, measures.name_words(column.name))):
        return False
    texts = _some(list(filter(None, cleaning.written(column.cells(sent)))))
    # Amounts are not padded with zeros, and long numbers of one length are identifiers.
    padded = any(len(text) > 1 and text[0] == "0" and text[1].isdigit() for text in texts)
    lengths = {len(text) for text in texts}
    return _mostly(_is_number, texts) and not padded and not (len(lengths) <= 3 and max(lengths) >= 7)


def could_be_serial(column: Column, sent: dict[str, list[Any]]) -> bool:
    """Whether no value repeats, and each is one word with digits in it, or a time of day."""
    texts = list(filter(None, cleaning.written(column.cells(sent))))
    return len(set(texts)) == len(texts) and (
        column.form == "date"
        or (column.form in ("text", "code") and _mostly(_SERIAL.fullmatch, _some(texts)))
    )


def as_amount(column: Column, sent: dict[str, list[Any]]) -> None:
    if could_be_amount(column, sent):
        column.form = "number"
        _describe(column, column.cells(sent))


def _grouped(fields: list[str], rules: dict[str, FieldRule]) -> Iterator[Column]:
    """The columns that `refine.fields` names, then each pair of latitude and longitude, then the rest."""
    left = dict.fromkeys(fields)
    for name in rules:
        paths = paths_named(name, fields)
        left = {path: None for path in left if path not in paths}
        yield Column(name=name, paths=paths)
    axes: dict[tuple[str, ...], dict[str, str]] = {}
    for path in left:
        if axis := measures.axis_of(path):
            axes.setdefault(tuple(measures.name_words(path)[:-1]), {})[axis] = path
    for pair in axes.values():
        if len(pair) == 2:
            del left[pair["lat"]], left[pair["lon"]]
            yield Column(name=f"{pair['lat']},{pair['lon']}", paths=[pair["lat"], pair["lon"]])
    for path in left:
        yield Column(name=path, paths=[path])


def _choose_form(column: Column, cells: list[Any], rule: FieldRule) -> None:
    written = cleaning.written(cells)
    present = [row for row, text in enumerate(written) if text]
    texts, some_cells = [written[row] for row in _some(present)], [cells[row] for row in _some(present)]
    pairs = [(int(found[1]), int(found[2])) for text in texts if (found := _DAY_AND_MONTH.match(text))]
    column.day_first = sum(first > 12 for first, _ in pairs) > sum(second > 12 for _, second in pairs)
    column.given_scale = rule.scale
    if rule.compare in MEASURES:
        column.form = rule.compare  # type: ignore[assignment]
        if texts and np.isnan(column.points(some_cells)).all():
            raise SettingsError(
                f"refine.fields: {column.name} is compared as {rule.compare}, "
                f"but none of its values is {_EXPECTED[rule.compare]}"
            )
        return
    form = _form_of(texts, some_cells, Counter(filter(None, written)))
    if rule.compare == "exact":
        column.form = form if form in ("code", "day") else "label"
    elif rule.compare != "auto":
        column.form = form if form in ("code", "day") else "text"
    else:
        column.form = "number" if rule.scale and form == "code" else form


def _form_of(texts: list[str], cells: list[Any], counts: Counter[str]) -> Form:
    if not texts:
        return "text"
    if _mostly(_is_place, cells):
        return "geo"
    if _mostly(lambda text: len(text) <= 40 and measures.read_date(text, False, whole=True), texts):
        return "date" if _mostly(lambda text: ":" in text and "00:00:00" not in text, texts) else "day"
    if _mostly(_is_number, texts):
        marked = sum(_is_number(text) and not _PLAIN_DIGITS.fullmatch(text) for text in texts)
        return "number" if marked > 0.03 * len(texts) else "code"
    if cleaning.is_mostly_digits("".join(cleaning.codes(texts))) or _mostly(_SHORT_CODE.fullmatch, texts):
        return "code"
    # A few values, each of them common, are a list to choose from; a near miss is then another choice.
    common = sum(count for text, count in counts.most_common(_MOST_LABELS) if count >= 3 and len(text) <= 20)
    return "label" if len(counts) > 1 and common >= 0.95 * counts.total() else "text"


def _describe(column: Column, cells: list[Any]) -> None:
    """The weight is the evidence in an agreement, in bits: how rarely two records agree by chance."""
    if column.measured or column.form == "code":
        points = column.points(cells)
        points = points[~np.isnan(points[:, 0])]
        gaps = _random_gaps(points)
        if gaps.any():
            # Rounded, so that no record's value can be read from them.
            column.spread = float(f"{np.quantile(gaps[gaps > 0], 0.75):.2g}")
            column.origin = (
                0.0 if column.form == "geo" else round(np.median(points) / column.spread) * column.spread
            )
    if column.measured:
        present = len(points)
        chance = (np.maximum(1 - gaps / column.scale, 0).sum() + 0.5) / (len(gaps) + 1)
    else:
        counts = np.array(list(Counter(filter(None, column.texts(cells))).values()), np.int64)
        present = int(counts.sum())
        # Each record also agrees with itself, since a sample of n cannot show a chance under 1 / n.
        chance = (counts**2).sum() / present**2 if present else 0.5
    column.presence = present / len(cells)
    column.weight = round(max(-math.log2(chance), _LEAST_BITS), 2)


def _random_gaps(points: Floats) -> Floats:
    left, right = np.random.default_rng(0).integers(max(len(points), 1), size=(2, 4 * len(points)))
    return measures.gaps(points, left[left != right], right[left != right])


def _some(items: list[Any]) -> list[Any]:
    return items[:: 1 + len(items) // _LOOKED_AT]


def _mostly(fits: Callable[[Any], object], items: Sequence[Any]) -> bool:
    return bool(items) and sum(map(bool, map(fits, items))) >= _MOST * len(items)


def _is_number(text: str) -> bool:
    return not math.isnan(measures.read_number(text))


def _is_place(cell: Any) -> bool:
    """An object that names its axes, or a pair with fractions: two whole numbers could be anything."""
    latitude, longitude = measures.read_place(cell)
    return not math.isnan(latitude) and (isinstance(cell, dict) or bool(latitude % 1 and longitude % 1))
