"""Which fields make up the vector, and reading them."""

import numpy as np

from stream_canopy.config import Settings
from stream_canopy.errors import InputError
from stream_canopy.spaces.base import Floats, Ints
from stream_canopy.spaces.documents import Documents, feature_paths

MOST_DIMENSIONS = 65_536
_LATITUDES, _LONGITUDES = ("lat", "latitude"), ("lon", "lng", "long", "longitude")


def choose_fields(settings: Settings, documents: Documents) -> list[str]:
    fields = feature_paths(settings.input, documents, "vector")
    if settings.input.fields == "auto" and fields:
        # A field that a few stray records have must not get all the others rejected.
        counts = documents.paths()
        most = max(counts[field] for field in fields)
        fields = [field for field in fields if 2 * counts[field] > most]
    if not fields:
        raise InputError("the records have no field to cluster on; send `vector` or set input.fields")
    if settings.canopy.metric == "haversine":
        names = {field: field.rpartition(".")[2].strip().lower() for field in fields}
        named = [[field for field in fields if names[field] in usual] for usual in (_LATITUDES, _LONGITUDES)]
        if all(len(found) == 1 for found in named) and (settings.input.fields == "auto" or len(fields) == 2):
            return named[0] + named[1]
    return fields


def usual_widths(settings: Settings, documents: Documents, fields: list[str]) -> list[int]:
    """How many numbers each field has in most records."""
    wanted = 2 if settings.canopy.metric == "haversine" else settings.input.dimensions
    if wanted != "auto" and len(fields) == 1:
        widths = [wanted]
    else:
        widths = [_usual_width(documents, field, alone=len(fields) == 1) for field in fields]
    if wanted not in ("auto", sum(widths)):
        wish = "haversine takes a latitude and a longitude" if settings.canopy.metric == "haversine" else ""
        raise InputError(
            f"{wish or f'input.dimensions is {wanted}'}, but {', '.join(fields[:8])} hold {sum(widths)} "
            "numbers; set input.fields"
        )
    if sum(widths) > MOST_DIMENSIONS:
        raise InputError(f"the vectors have {sum(widths):,} dimensions, and the limit is {MOST_DIMENSIONS:,}")
    return widths


def _usual_width(documents: Documents, field: str, alone: bool) -> int:
    numbers = documents.numbers(field)
    lengths = numbers.lengths[numbers.lengths > 0]
    if len(lengths) <= (0 if alone else len(documents) // 2):
        reason = next(iter(numbers.problems.values()), f"{field} is empty")
        raise InputError(
            f"{reason} in {len(documents) - len(lengths):,} of {len(documents):,} records. Leave it out with "
            f"input.ignore: [{field}], name the numeric fields in input.fields, or set input.kind to text or "
            "record"
        )
    widths, firsts, counts = np.unique(lengths, return_index=True, return_counts=True)
    return int(widths[np.lexsort((firsts, -counts, widths > MOST_DIMENSIONS))[0]])


def read_columns(
    documents: Documents, fields: list[str], widths: list[int]
) -> tuple[Floats, Ints, dict[int, str]]:
    """The rows whose fields all have their width, those rows' positions, and the reasons for the others."""
    columns = [documents.numbers(field) for field in fields]
    good = np.ones(len(documents), np.bool_)
    problems: dict[int, str] = {}
    for field, width, (_, lengths, unread) in zip(fields, widths, columns, strict=True):
        for row in np.flatnonzero(good & (lengths != width)).tolist():
            problems[row] = unread.get(row) or f"{field} has {lengths[row]:,} numbers, not {width:,}"
            good[row] = False
    blocks = [
        (flat[np.repeat(good, lengths)] if problems else flat).reshape(-1, width)
        for width, (flat, lengths, _) in zip(widths, columns, strict=True)
    ]
    return blocks[0] if len(blocks) == 1 else np.hstack(blocks), np.flatnonzero(good), problems
