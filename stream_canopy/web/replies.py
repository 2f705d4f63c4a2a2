"""What the API answers. The types serve the OpenAPI document; replies are not checked against them."""

from typing import Any, Generic, NotRequired, TypeVar

import msgspec
from fastapi import Response
from typing_extensions import TypedDict  # pydantic refuses the standard one before Python 3.12

Item = TypeVar("Item")


class Json(Response):
    """Many times quicker than FastAPI's own encoding."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return content if isinstance(content, bytes) else msgspec.json.encode(content)


class Problem(TypedDict):
    error: str


class Page(TypedDict, Generic[Item]):
    items: list[Item]
    next: int | None


class Status(TypedDict):
    name: str
    state: str
    detail: str
    kind: str | None
    mode: str | None
    metric: str | None
    t1: float | None
    t2: float | None
    dimensions: int | None
    fields: list[str] | None
    group_by: str | None
    method: str | None
    records: int
    canopies: int
    clusters: int
    rejected: int
    filtered: int
    skipped: int
    reasons: dict[str, int]
    lag: int | None
    rate: float
    workers: list[dict[str, Any]]
    refinement: dict[str, Any] | None
    misfit: str | None


class Group(TypedDict):
    group: str
    records: int
    canopies: int


class Canopy(TypedDict):
    canopy: str
    center: Any
    count: int
    members: int
    first_seen: float | None
    last_seen: float | None
    group: NotRequired[str]


class Member(TypedDict):
    id: str
    value: NotRequired[Any]


class Members(Page[Member]):
    sample: bool


class Cluster(TypedDict):
    cluster: str
    event: str
    version: int
    size: int
    center: Any
    canopies: list[str]
    examples: list[Member]
    template: NotRequired[str]
    group: NotRequired[str]


class Placement(TypedDict):
    id: str
    cluster: str | None


class Event(TypedDict):
    id: str
    at: float
    event: str
    canopy: NotRequired[str]
    cluster: NotRequired[str]
    version: NotRequired[int]
    size: NotRequired[int]
    group: NotRequired[str]


class Events(TypedDict):
    items: list[Event]
    after: str


class Arrivals(TypedDict):
    cluster: str
    counts: list[float]
    seconds: float
    until: float
    recent: int
    recent_seconds: float
    spiking: bool


class History(TypedDict):
    events: list[Event]
    arrivals: Arrivals | None


class Match(TypedDict):
    canopies: list[str]
    distances: list[float]
    cluster: str | None
    group: NotRequired[str]
    memberships: NotRequired[dict[str, float]]


class Matches(TypedDict):
    items: list[Match | Problem]
