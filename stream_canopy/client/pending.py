"""Makes a refinement take effect at one moment for readers, although it is committed page by page.

That moment is its sealing. From then on the pages that still wait are laid over what Redis holds.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from stream_canopy.store.connection import Store
from stream_canopy.store.plans import Page, queued

Result = TypeVar("Result")


class Pending:
    """The pages of the latest refinement that waited at some moment. Some may be committed by now."""

    def __init__(self, sealed: bytes | None, pages: Sequence[Page] = ()) -> None:
        self.sealed, self.pages = sealed, pages

    @cached_property
    def events(self) -> dict[str, dict[str, Any] | None]:
        """What these clusters will be. None for an id that ends."""
        if not self.pages:
            return {}
        from stream_canopy.refine.clusters import is_live

        return {e["cluster"]: e if is_live(e) else None for page in self.pages for e in page.events}

    @cached_property
    def merged(self) -> dict[str, str]:
        return {gone: heir for page in self.pages for gone, heir in page.merged.items()}

    def last(self, waiting: int) -> Sequence[Page]:
        """The pages that are left when the queue has this length."""
        return self.pages[max(0, len(self.pages) - waiting) :]

    def move(self, record: str, group: str, waiting: int) -> str | None:
        """In upsert mode, the cluster that one of the last `waiting` pages gives a record of this group."""
        from_end, cluster = self._moves.get((record, group), (0, None))
        return cluster if from_end <= waiting else None

    @cached_property
    def _moves(self) -> dict[tuple[str, str], tuple[int, str]]:
        return {
            (record, group): (len(self.pages) - place, cluster)
            for place, page in enumerate(self.pages)
            for record, group, cluster in (page.moves or {}).get("records", ())
        }

    def heir(self, cluster: str) -> str | None:
        """What a cluster that Redis holds as live becomes."""
        ends = cluster in self.events and self.events[cluster] is None
        return self.merged.get(cluster) if ends else cluster

    def gain(self, waiting: int) -> int:
        """How many clusters the last `waiting` pages add, less those they end."""
        events = (event for page in self.last(waiting) for event in page.events)
        return sum(-1 if self.events[e["cluster"]] is None else e["version"] == 1 for e in events)


class Refinements:
    def __init__(self, store: Store) -> None:
        self._store, self._latest = store, Pending(None)

    def pending(self, sealed: bytes | None, waiting: int) -> Pending:
        """Takes the head's `sealed`, and the length of the queue as read after it."""
        latest = self._latest
        if not waiting:
            latest = Pending(sealed)
        elif latest.sealed != sealed or len(latest.pages) < waiting:
            latest = Pending(sealed, [p for p in queued(self._store) if p.refinement.encode() == sealed])
        self._latest = latest
        return latest

    def read(self, work: Callable[[Pending], Result]) -> Result:
        """Repeats `work` until no refinement was sealed while it ran."""
        keys = self._store.keys
        while True:
            with self._store.redis() as client:
                pipeline = client.pipeline(transaction=False).hget(keys.head, "sealed").llen(keys.queue)
                pending = self.pending(*pipeline.execute())
                result = work(pending)
                if client.hget(keys.head, "sealed") == pending.sealed:
                    return result
