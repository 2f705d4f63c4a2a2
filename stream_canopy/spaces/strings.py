"""Reading each record as one string, for the text and log kinds."""

from collections.abc import Sequence
from typing import Any

from stream_canopy.config import InputSettings
from stream_canopy.errors import InputError
from stream_canopy.spaces.base import State
from stream_canopy.spaces.documents import Documents, feature_paths, late_cells

LONGEST = 1_000_000


def warm_up_strings(
    settings: InputSettings, documents: Documents, usual: Sequence[str]
) -> tuple[State, list[str]]:
    """What to read, and the usable strings. `auto` is the first `usual` field there is, else all."""
    paths = documents.paths()
    main = next((path for name in usual for path in paths if path.lower() == name), None)
    if not (fields := feature_paths(settings, documents, main)):
        raise InputError(f"the records have no field to read; name one {usual[0]}, or set input.fields")
    state = {"fields": fields, "dimensions": 0, "reads_late": settings.fields == "auto" and main is None}
    texts, problems = read_strings(settings, state, documents)
    if len(problems) == len(texts):
        raise InputError(f"no record is usable: {next(iter(problems.values()), 'there are none')}")
    return state, without(texts, problems)


def read_strings(
    settings: InputSettings, state: State, documents: Documents
) -> tuple[list[str], dict[int, str]]:
    """Every document's fields joined by spaces, and the reason for each that cannot be used."""
    paths = state["fields"]
    columns = [documents.column(path) for path in paths]
    if state.get("reads_late") and (late := late_cells(settings, paths, documents)):
        columns.append([cells or None for cells in late])
    texts = columns[0]
    if len(columns) > 1 or set(map(type, texts)) != {str}:
        texts = [_joined(cells) for cells in zip(*columns, strict=True)]
    name, problems = " + ".join(paths), {}
    if not all(texts) or any(map(str.isspace, texts)) or max(map(len, texts), default=0) > LONGEST:
        for position, text in enumerate(texts):
            if len(text) > LONGEST:
                problems[position] = f"{name} is longer than {LONGEST:,} characters"
            elif not text.strip():
                missing = all(column[position] is None for column in columns)
                problems[position] = f"{name} is {'missing' if missing else 'empty'}"
    return texts, problems


def without(texts: list[str], problems: dict[int, str]) -> list[str]:
    return [text for position, text in enumerate(texts) if position not in problems] if problems else texts


def _joined(cells: Sequence[Any]) -> str:
    words, waiting = [], list(reversed(cells))
    while waiting:
        cell = waiting.pop()
        if isinstance(cell, list | dict):
            waiting.extend(reversed(cell.values() if isinstance(cell, dict) else cell))
        elif cell is not None:
            words.append(str(cell))
    return " ".join(words)
