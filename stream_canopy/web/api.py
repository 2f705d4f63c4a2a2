"""The HTTP API: each route is one call of the Client, within limits."""

from collections.abc import Sequence
from itertools import islice
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, HTTPException, Query, Request
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from stream_canopy.client import Client, NotFound
from stream_canopy.client.events import start_after
from stream_canopy.client.matching import TOO_NESTED
from stream_canopy.client.ordering import Order
from stream_canopy.errors import InputError
from stream_canopy.formats import limits
from stream_canopy.formats.parsing import too_deep
from stream_canopy.web import replies
from stream_canopy.web.replies import Json

MOST_ROWS = 1000  # in a page, and in one call of match

Limit = Annotated[int, Query(ge=1, le=MOST_ROWS, description="The most rows to give.")]
Offset = Annotated[int, Query(ge=0, le=2**31, description="Rows to skip: the last page's `next`.")]
Group = Annotated[str | None, Query(description="Only this value of `input.group_by`.")]


class Question(msgspec.Struct, forbid_unknown_fields=True):
    """Give `record` or `records`. A record is a vector, a text, or an object like a message."""

    record: Any = None
    records: list[Any] | None = None
    group: str | int | None = None
    soft: bool = False


_QUESTION = {
    "schema": msgspec.json.schema(Question)["$defs"]["Question"],
    "example": {"record": [0.1, 0.2]},
}


def routes(client: Client) -> APIRouter:
    router = APIRouter(generate_unique_id_function=lambda route: route.name)

    @router.get("/status", response_model=replies.Status)
    def status() -> Json:
        """The model's state, shape and totals, its workers, and its last refinement."""
        return Json(client.status())

    @router.get("/groups", response_model=replies.Page[replies.Group])
    def groups(limit: Limit = 100, offset: Offset = 0) -> Json:
        """The values of `input.group_by`, those with the most records first."""
        return Json(_page(client.groups()[offset : offset + limit + 1], limit, offset))

    @router.get("/canopies", response_model=replies.Page[replies.Canopy])
    def canopies(
        group: Group = None, order: Order = "largest", limit: Limit = 100, offset: Offset = 0
    ) -> Json:
        """A page of canopies. The order `oldest` stays the same while records arrive."""
        return Json(_page(client.canopies(group, order, limit + 1, offset), limit, offset))

    @router.get("/canopies/{canopy}", response_model=replies.Canopy)
    def canopy(canopy: str) -> Json:
        """One canopy."""
        return Json(_found(client.canopy(canopy), f"canopy {canopy}"))

    @router.get("/clusters", response_model=replies.Page[replies.Cluster])
    def clusters(
        group: Group = None, order: Order = "largest", limit: Limit = 100, offset: Offset = 0
    ) -> Json:
        """A page of the live clusters, as on the topic."""
        return Json(_page(client.clusters(group, order, limit + 1, offset), limit, offset))

    @router.get("/clusters/{cluster}", response_model=replies.Cluster)
    def cluster(cluster: str) -> Json:
        """One cluster. A merged id gives the cluster that it went into."""
        return Json(_found(client.cluster(cluster), f"live cluster {cluster}"))

    @router.get("/clusters/{cluster}/members", response_model=replies.Members)
    def members(cluster: str, limit: Limit = 100, offset: Offset = 0) -> Json:
        """A cluster's records. With `sample` true, which is append mode, they are only those sampled."""
        rows = client.members(cluster, limit + 1, offset)
        return Json(_page(rows, limit, offset) | {"sample": client.status()["mode"] == "append"})

    @router.get("/clusters/{cluster}/history", response_model=replies.History)
    def history(cluster: str) -> Json:
        """A cluster's events as far back as the stream reaches, and its recent arrivals."""
        return Json({"events": client.history(cluster), "arrivals": client.arrivals(cluster)})

    @router.get("/records/{record:path}", response_model=replies.Placement)
    def record(record: str) -> Json:
        """A record's cluster, in upsert mode."""
        return Json({"id": record, "cluster": client.cluster_of(record)})

    @router.get("/events", response_model=replies.Events)
    def events(
        after: Annotated[str | None, Query(description="The last reply's `after`, or `now`.")] = None,
        limit: Limit = 100,
    ) -> Json:
        """Events of canopies and clusters, oldest first. To follow them, ask again with `after`."""
        start = start_after(client.store, after)
        items = list(islice(client.events(start), limit))
        return Json({"items": items, "after": items[-1]["id"] if items else start})

    @router.post(
        "/match",
        response_model=replies.Match | replies.Matches,
        openapi_extra={"requestBody": {"required": True, "content": {"application/json": _QUESTION}}},
    )
    async def match(request: Request) -> Json:
        """Where new records would go. Nothing is learnt. No canopy gives empty lists and a null cluster.

        `records` gives `items`, with an `error` in the place of each record that the daemon would reject.
        """
        return await run_in_threadpool(_match, client, await _body(request))

    return router


def _page(rows: Sequence[Any], limit: int, offset: int) -> dict[str, Any]:
    """`rows` has one too many if there is another page."""
    return {"items": rows[:limit], "next": offset + limit if len(rows) > limit else None}


def _found(row: Any, what: str) -> Any:
    if row is None:
        raise NotFound(f"the model has no {what}")
    return row


async def _body(request: Request) -> bytes:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if max(len(body), int(request.headers.get("content-length", 0))) > limits.MESSAGE_BYTES:
                raise HTTPException(413, f"the body is over the limit of {limits.MESSAGE_BYTES:,} bytes")
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None
    return bytes(body).removeprefix(b"\xef\xbb\xbf")


def _match(client: Client, body: bytes) -> Json:
    try:
        question = msgspec.json.decode(body, type=Question)
    except RecursionError:
        raise InputError(TOO_NESTED) from None
    except ValueError as error:
        raise HTTPException(400, f'the body must be JSON such as {{"record": [0.1, 0.2]}}: {error}') from None
    if (question.record is None) == (question.records is None):
        raise InputError("give either `record` or `records`")
    records = [question.record] if question.records is None else question.records
    if len(records) > MOST_ROWS:
        raise HTTPException(413, f"there are {len(records):,} records; the limit is {MOST_ROWS:,}")
    if too_deep(records):
        raise InputError(TOO_NESTED)
    if question.records is None:
        return Json(client.match(question.record, question.group, question.soft))
    return Json({"items": client.match_many(records, question.group, question.soft, strict=False)})
