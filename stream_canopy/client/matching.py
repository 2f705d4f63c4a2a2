"""Reads records as the daemon does, and says where they would go."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from stream_canopy.engine.model import Match, Model
from stream_canopy.errors import InputError
from stream_canopy.formats import limits
from stream_canopy.formats.records import names_of
from stream_canopy.spaces.cells import plain
from stream_canopy.spaces.documents import Documents

TOO_NESTED = f"a record is nested more than {limits.NESTING} deep"
_NO_CANOPY = Match([], [], None)


def as_rows(records: Any) -> Any:
    """A sequence with one item for each record."""
    if isinstance(records, str | bytes | dict):
        raise InputError("match_many takes a list of records; use match for one")
    if hasattr(records, "to_dict") and hasattr(records, "columns"):  # a DataFrame iterates over its names
        return records.to_dict("records") if _has_names(records.columns) else records.to_numpy()
    return records if isinstance(records, np.ndarray | Documents) else list(records)


def _has_names(labels: Iterable[Any]) -> bool:
    return all(isinstance(label, str) for label in labels)


def match(model: Model | None, records: Any, group: Any, soft: bool) -> list[dict[str, Any]]:
    """An answer for each record, or `{"error": reason}` where the daemon would reject it."""
    if model is None:
        return [_answer(_NO_CANOPY, "", {} if soft else None) for _ in range(len(records))]
    documents, refused = (records, {}) if isinstance(records, Documents) else _documents(model, records)
    try:
        values, unread = model.space.read(documents)
        groups, nameless = _groups(model, documents, group)
    except RecursionError:
        raise InputError(TOO_NESTED) from None
    except UnicodeError:
        raise InputError("a record holds text that is not valid Unicode") from None
    if unread and groups:
        groups = [name for row, name in enumerate(groups) if row not in unread]
    shares = model.shares(values, groups) if soft else [None] * len(values)
    answers = map(_answer, model.match(values, groups), groups or [""] * len(values), shares)
    rows = [{} if row in unread else next(answers) for row in range(len(documents))]
    for row, reason in (nameless | unread | refused).items():
        rows[row] = {"error": reason}
    return rows


def _answer(found: Match, group: str, shares: dict[str, float] | None) -> dict[str, Any]:
    answer = {"canopies": list(found.canopies), "distances": list(found.distances), "cluster": found.cluster}
    if group:
        answer["group"] = group
    if shares is not None:
        answer["memberships"] = shares
    return answer


def _documents(model: Model, records: Any) -> tuple[Documents, dict[int, str]]:
    """Also gives the reasons for bare rows that do not line up with the model's fields."""
    fields, numeric = model.shape.state["fields"], model.shape.state["dimensions"] > 0
    if isinstance(records, np.ndarray) and records.dtype.kind in "fiu" and len(fields) == 1:
        return Documents.of(records, fields), {}
    records = [own if type(own) in (list, dict) else _plain_record(own, numeric) for own in records]
    named = ", ".join(fields[:8]) + ", ..." * (len(fields) > 8)
    return Documents.of(records, fields), {
        row: f"the record has {len(own)} values, and the model's {len(fields)} fields are {named}"
        for row, own in enumerate(records)
        if isinstance(own, list | np.ndarray) and 1 < len(fields) != len(own)
    }


def _plain_record(record: Any, numeric: bool) -> Any:
    if isinstance(record, str):
        return re.findall(r"[^\s,;()\[\]]+", record) if numeric else record  # numbers as people type them
    if hasattr(record, "keys") and _has_names(record.keys()):  # any mapping, or a row of a DataFrame
        return dict(record)
    if isinstance(record, tuple):
        return list(record)
    return np.atleast_1d(record) if hasattr(record, "__array__") else record  # tensors too


def _groups(model: Model, documents: Documents, group: Any) -> tuple[list[str] | None, dict[int, str]]:
    field = model.settings.input.group_by
    if field is None:
        if group is not None:
            raise InputError("this model has no input.group_by, so it takes no group")
        return None, {}
    named = documents.column(field) if group is None else [plain(group)] * len(documents)
    return names_of(named, f"the group ({field})", limits.GROUP_LENGTH)
