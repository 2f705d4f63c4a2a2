"""What only the dashboard asks for. These routes may change with any release."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, Literal

import msgspec
from fastapi import APIRouter

from stream_canopy.client import Client, growth
from stream_canopy.formats.captions import caption
from stream_canopy.web.atlas import Atlas, Layout
from stream_canopy.web.replies import Json

_LEADERS = 30
_KEPT_ANSWERS = 16
_REST, _LONGEST_REST = 4, 5.0  # an answer serves for this many times as long as it took, up to these seconds


class _Shared:
    """Lets every viewer share one answer, so that a large model's dashboards leave time for the API."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, tuple[float, bytes]] = {}
        self._lock = threading.Lock()

    def answer(self, question: Hashable, work: Callable[[], Any]) -> Json:
        with self._lock:
            good_until, answer = self._answers.pop(question, (0.0, b""))
            if (started := time.monotonic()) >= good_until:
                answer = msgspec.json.encode(work())
                ended = time.monotonic()
                good_until = ended + min(_REST * (ended - started), _LONGEST_REST)
            self._answers[question] = good_until, answer
            if len(self._answers) > _KEPT_ANSWERS:
                del self._answers[next(iter(self._answers))]
        return Json(answer)


def routes(client: Client) -> APIRouter:
    router, atlas, maps, lists = APIRouter(), Atlas(client), _Shared(), _Shared()

    @router.get("/map")
    def draw(group: str | None = None, layout: Layout | None = None) -> Json:
        return maps.answer((group, layout), lambda: atlas.draw(group, layout))

    @router.get("/leaders")
    def leaders(order: Literal["largest", "newest", "growing"], group: str | None = None) -> Json:
        return lists.answer((group, order), lambda: _leaders(client, group, order))

    return router


def _leaders(client: Client, group: str | None, order: Any) -> list[dict[str, Any]]:
    snapshot = client.snapshot()
    if order == "growing":
        clusters = [own["cluster"] for own in client.fastest_growing(group, _LEADERS)]
    else:
        clusters = snapshot.select(group, order, _LEADERS)
    return [
        {
            "cluster": cluster,
            "group": snapshot.outlines[cluster].group,
            "size": snapshot.outlines[cluster].size,
            "caption": caption(msgspec.json.decode(snapshot.events[cluster])),
            "first_seen": snapshot.first_seen[cluster] if order == "newest" else None,
            "arrivals": arrivals,
        }
        for cluster, arrivals in zip(clusters, growth.arrivals(client.store, clusters), strict=True)
        if cluster in snapshot.events
    ]
