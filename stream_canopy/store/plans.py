"""The queue that carries a refinement from the refiner to the worker, in pages that one commit can hold."""

import zlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from stream_canopy.config import Settings
from stream_canopy.store.connection import Store
from stream_canopy.store.keys import new_stamp

if TYPE_CHECKING:  # queries read the queue, and must not wait for the engine to load
    from stream_canopy.engine.change import Plan
    from stream_canopy.engine.shape import Shape

_PAGE_ITEMS, _PAGE_BYTES, _PIECE_BYTES = 1000, 2_000_000, 2_000_000


class Page(msgspec.Struct):
    refinement: str  # its stamp
    events: list[dict[str, Any]] = []
    merged: dict[str, str] = {}
    labellers: dict[str, str | None] = {}  # by group: the fields of its pieces
    moves: Any = None


class Superseded(Exception):
    """Another refinement is queued, or has begun since this one did."""


class Staging:
    """One refinement on its way into the queue. Until `seal`, it changes nothing that others read."""

    def __init__(self, store: Store) -> None:
        self._store, self.stamp, self._step, self._pieces = store, new_stamp(), 0, 0
        self._changes, sealed = self._call({})  # the commits that had changed the model when it began
        self.follows: str = sealed.decode()  # the stamp of the refinement before
        self._unfinished = False

    def rest_on(self, tip: tuple[int, str]) -> None:
        """Ties the refinement to the log entry that its model was read at. If Redis loses that, it fails."""
        self._call({"tip": list(tip)})

    def add(self, plan: "Plan") -> None:
        self._unfinished |= plan.unfinished
        events, merged, moves = plan.events, plan.merged, plan.moves
        pointers = self._store_pieces(
            {group: own.pack() if own else None for group, own in plan.labellers.items()}
        )
        event_pages, groups = list(_in_pages(events)), list(pointers)
        for number in range(max(len(event_pages), -(-len(groups) // _PAGE_ITEMS), moves is not None)):
            own = event_pages[number] if number < len(event_pages) else []
            page = Page(
                self.stamp,
                own,
                {event["cluster"]: merged[event["cluster"]] for event in own if event["cluster"] in merged},
                {group: pointers[group] for group in groups[number * _PAGE_ITEMS :][:_PAGE_ITEMS]},
                None if number else moves,
            )
            self._call({}, msgspec.msgpack.encode(page))

    def seal(self, shape: "Shape", report: bytes = b"") -> None:
        """Also stores the refinement's settings, by which readers judge a record."""
        refined = "" if self._unfinished else _mark(self._changes, shape.settings)
        self._call({"seal": ["refined", refined, "report", report, "shape", shape.pack()]})

    def _store_pieces(self, labellers: Mapping[str, bytes | None]) -> dict[str, str | None]:
        pointers: dict[str, str | None] = {}
        waiting: dict[str, bytes] = {}
        size = 0
        for group, packed in labellers.items():
            fields = []
            for start in range(0, len(packed or b""), _PIECE_BYTES):
                self._pieces += 1
                fields.append(field := f"{self.stamp}:{self._pieces}")
                waiting[field] = (packed or b"")[start : start + _PIECE_BYTES]
                size += len(waiting[field])
                if size >= _PIECE_BYTES or len(waiting) == _PAGE_ITEMS:
                    self._call({"pieces": list(waiting)}, *waiting.values())
                    waiting, size = {}, 0
            pointers[group] = " ".join(fields) or None
        if waiting:
            self._call({"pieces": list(waiting)}, *waiting.values())
        return pointers

    def _call(self, request: dict[str, Any], *blobs: bytes) -> Any:
        reply = self._store.script("stage", request | {"stamp": self.stamp, "step": self._step}, *blobs)
        if reply is None:
            raise Superseded
        self._step += 1
        return reply


def is_refined(store: Store, settings: Settings) -> bool:
    """Whether the clusters take in every commit so far, under these settings."""
    with store.redis() as client:
        pipeline = client.pipeline(transaction=False).hmget(store.keys.head, ["changes", "refined"])
        (changes, refined), waiting = pipeline.exists(store.keys.queue).execute()
    return not waiting and refined == _mark(int(changes or 0), settings).encode()


def _mark(changes: int, settings: Settings) -> str:
    return f"{changes} {zlib.crc32(msgspec.json.encode(settings.refine, enc_hook=float))}"


def page_at(store: Store, place: int) -> Page | None:
    with store.redis() as client:
        packed = client.lindex(store.keys.queue, place)
    return msgspec.msgpack.decode(packed, type=Page) if packed else None


def queued(store: Store) -> list[Page]:
    """The pages that wait to be committed, first one first."""
    pages: list[Page] = []
    while page := page_at(store, -1 - len(pages)):  # from the end, which a commit does not move
        pages.append(page)
    return pages[::-1]


def _in_pages(events: list[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    page, size = [], 0
    for event in events:
        page.append(event)
        size += len(msgspec.msgpack.encode(event))
        if len(page) == _PAGE_ITEMS or size >= _PAGE_BYTES:
            yield page
            page, size = [], 0
    if page:
        yield page
