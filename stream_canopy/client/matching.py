"""The queries that need the model in memory. Loading this module loads numba."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from stream_canopy.client.pending import Pending, Refinements
from stream_canopy.engine.change import Plan
from stream_canopy.engine.model import Match, Model
from stream_canopy.errors import InputError
from stream_canopy.formats import limits
from stream_canopy.formats.records import names_of
from stream_canopy.refine.entry import unpack_labeller
from stream_canopy.spaces.documents import Documents, plain
from stream_canopy.store.connection import Store
from stream_canopy.store.mirror import Entry, Mirror
from stream_canopy.store.paging import get_many

_NO_CANOPY = Match([], [], None)


class Copy:
    """A mirror of the model that is also up to date with a refinement that is being committed."""

    def __init__(self, store: Store, refinements: Refinements) -> None:
        self._store, self._refinements, self._mirror = store, refinements, Mirror(store)
        self._lock = threading.Lock()
        self._seen: list[Any] | None = None
        self._adopted, self._shape = Pending(None), None

    @contextmanager
    def current(self) -> Iterator[Model | None]:
        """Costs one call when nothing is new. The model is this thread's alone until the block ends."""
        seen = self._look()
        with self._lock:
            while seen != self._seen:
                self._seen = None
                (_, sealed), waiting = seen = self._look()
                self._catch_up(self._refinements.pending(sealed, waiting))
                if (latest := self._look())[0][1] == sealed:
                    self._seen = seen
                else:
                    seen = latest
            yield self._mirror.model

    def _look(self) -> list[Any]:
        keys = self._store.keys
        with self._store.redis() as client:
            pipeline = client.pipeline(transaction=False).hmget(keys.head, ["tip", "sealed"])
            return list(pipeline.llen(keys.queue).execute())

    def _catch_up(self, pending: Pending) -> None:
        before, adopted = self._mirror.model, self._adopted
        if adopted.pages and adopted is not pending:
            # Normally Redis holds the same by now, but it may have lost the refinement.
            groups = [group for page in adopted.pages for group in page.labellers]
            self._mirror.doubt(Entry(records=list(adopted.moves), groups=groups))
        if adopted.sealed != pending.sealed or before is None:
            # A refinement stores the settings it was made with, and the mirror reads those only once.
            with self._store.redis() as client:
                shape = client.hget(self._store.keys.head, "shape")
            if shape != self._shape:
                self._mirror, self._shape = Mirror(self._store), shape
        self._mirror.sync()
        model, self._adopted = self._mirror.model, pending
        if model is not None and (adopted is not pending or model is not before):
            for page in pending.pages:
                labellers = {group: self._labeller(pointer) for group, pointer in page.labellers.items()}
                model.apply(Plan(page.events, page.merged, labellers, page.moves))

    def _labeller(self, pointer: str | None) -> Any:
        pieces = get_many(self._store, self._store.keys.pieces, (pointer or "").split())
        # Pieces are gone only after a newer refinement, which the caller notices.
        return unpack_labeller(b"".join(filter(None, pieces))) if pieces and all(pieces) else None


def as_rows(records: Any) -> Any:
    """A sequence with one item for each record."""
    if isinstance(records, str | bytes | dict):
        raise InputError("match_many takes a list of records; use match for one")
    if hasattr(records, "to_dict") and hasattr(records, "columns"):  # a DataFrame iterates over its names
        return records.to_dict("records")
    return records if isinstance(records, np.ndarray | Documents) else list(records)


def match(
    model: Model | None, records: Sequence[Any] | Documents, group: Any, soft: bool
) -> list[dict[str, Any]]:
    """An answer for each record, or `{"error": reason}` where the daemon would reject it."""
    if model is None:
        return [_answer(_NO_CANOPY, "", {} if soft else None) for _ in range(len(records))]
    documents = records if isinstance(records, Documents) else _documents(model, records)
    try:
        values, refused = model.space.read(documents)
    except RecursionError:
        raise InputError(f"a record is nested more than {limits.NESTING} deep") from None
    groups, problems = _groups(model, documents, group)
    if refused and groups:
        groups = [name for row, name in enumerate(groups) if row not in refused]
    shares = model.shares(values, groups) if soft else [None] * len(values)
    answers = map(_answer, model.match(values, groups), groups or [""] * len(values), shares)
    rows = [{"error": refused[row]} if row in refused else next(answers) for row in range(len(documents))]
    for row in problems.keys() - refused.keys():
        rows[row] = {"error": problems[row]}
    return rows


def _answer(found: Match, group: str, shares: dict[str, float] | None) -> dict[str, Any]:
    answer = {"canopies": list(found.canopies), "distances": list(found.distances), "cluster": found.cluster}
    if group:
        answer["group"] = group
    if shares is not None:
        answer["memberships"] = shares
    return answer


def _documents(model: Model, records: Sequence[Any]) -> Documents:
    shape = model.shape
    if shape.state["dimensions"] and not isinstance(records, np.ndarray):
        # Numbers as people type them.
        records = [re.findall(r"[^\s,;()\[\]]+", own) if isinstance(own, str) else own for own in records]
    return Documents.of(records, shape.state["fields"])


def _groups(model: Model, documents: Documents, group: Any) -> tuple[list[str] | None, dict[int, str]]:
    field = model.settings.input.group_by
    if field is None:
        if group is not None:
            raise InputError("this model has no input.group_by, so it takes no group")
        return None, {}
    named = documents.column(field) if group is None else [plain(group)] * len(documents)
    return names_of(named, f"the group ({field})", limits.GROUP_LENGTH)
