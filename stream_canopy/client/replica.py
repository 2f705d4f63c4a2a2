"""The model in the client's memory. Loading this module loads numba."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from stream_canopy.client.pending import Refinements
from stream_canopy.engine.change import Plan
from stream_canopy.engine.model import Model
from stream_canopy.memory import uncollected
from stream_canopy.refine.clusters import Labeller
from stream_canopy.refine.entry import unpack_labeller
from stream_canopy.store.connection import Store
from stream_canopy.store.mirror import Entry, Mirror
from stream_canopy.store.paging import get_joined
from stream_canopy.store.plans import Page

# Catching up undoes the waiting pages' marks, and their moves of records that were replaced meanwhile.
_PAGES_APPLIED_AGAIN = 8


class _Head(NamedTuple):
    tip: bytes | None
    sealed: bytes | None
    waiting: int


class Replica:
    """A mirror that has also applied the pages of a refinement that still wait to be committed."""

    def __init__(self, store: Store, refinements: Refinements) -> None:
        self._store, self._refinements, self._mirror = store, refinements, Mirror(store)
        self._lock = threading.Lock()
        self._head: _Head | None = None  # that the model is up to date with
        self._shape: bytes | None = None
        self._ahead = Entry()  # what the waiting pages changed here

    @contextmanager
    def current(self) -> Iterator[Model | None]:
        """Costs one call when nothing is new. The model is this thread's alone until the block ends."""
        head = self._look()
        with self._lock:
            while head != self._head:
                before, self._head, head = self._head, None, self._look()
                self._catch_up(head, before is not None and before.sealed == head.sealed)
                if self._look().sealed == head.sealed:
                    self._head = head
            yield self._mirror.model

    def _look(self) -> _Head:
        keys = self._store.keys
        with self._store.redis() as client:
            pipeline = client.pipeline(transaction=False).hmget(keys.head, ["tip", "sealed"])
            (tip, sealed), waiting = pipeline.llen(keys.queue).execute()
        return _Head(tip, sealed, waiting)

    def _catch_up(self, head: _Head, same_refinement: bool) -> None:
        if self._ahead and not (same_refinement and head.waiting):
            # Redis holds the same by now, unless it has lost the refinement.
            self._mirror.doubt(self._ahead)
            self._ahead = Entry()
        if not same_refinement:
            self._check_shape()
        before = self._mirror.model
        with uncollected():
            self._mirror.sync()
        if (model := self._mirror.model) is None:
            return
        pages = self._refinements.pending(head.sealed, head.waiting).last(head.waiting)
        again = same_refinement and model is before
        for page in pages[-_PAGES_APPLIED_AGAIN:] if again else pages:
            labellers = {} if again else self._labellers(page)
            change = model.apply(Plan(page.events, page.merged, labellers, page.moves))
            self._ahead.extend(Entry(records=list(change.cluster_of), groups=list(labellers)))

    def _check_shape(self) -> None:
        """A refinement stores the settings that it was made with, and a mirror reads those only once."""
        with self._store.redis() as client:
            shape = client.hget(self._store.keys.head, "shape")
        if shape != self._shape:
            self._mirror, self._shape = Mirror(self._store), shape

    def _labellers(self, page: Page) -> dict[str, Labeller | None]:
        pointers = [(pointer or "").split() for pointer in page.labellers.values()]
        # Pieces go only with a newer refinement, which `current` notices.
        packed = zip(page.labellers, get_joined(self._store, self._store.keys.pieces, pointers), strict=True)
        return {group: unpack_labeller(own) if own else None for group, own in packed}
