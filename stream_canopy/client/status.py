"""How a model and its workers stand."""

from typing import Any

import msgspec

from stream_canopy.store import workers
from stream_canopy.store.connection import Store

# A model is in the first of these states that one of its workers is in.
_WORST_FIRST = ("full", "waiting", "running", "warming up", "starting")
_UNATTENDED_WARM_UP = (
    "too few records have come to judge from, and no worker is running. To skip the warm-up, set canopy.t1 "
    "and canopy.t2, or lower canopy.warmup"
)


class _State(msgspec.Struct):
    fields: list[str]


class _Shape(msgspec.Struct):
    """The part of a packed Shape that needs no space to read."""

    settings: dict[str, dict[str, Any]]
    state: _State


def read_status(store: Store, clusters: int) -> dict[str, Any]:
    keys, alive = store.keys, sorted(workers.alive(store), key=lambda own: (own.partitions, own.worker))
    with store.redis() as client:
        pipeline = client.pipeline(transaction=False).hgetall(keys.meta).hgetall(keys.reasons)
        pipeline.hmget(keys.head, ["shape", "report", "misfit"]).hlen(keys.centers)
        stored, reasons, (shape, report, misfit), canopies = pipeline.execute()
    meta = {field.decode(): value.decode() for field, value in stored.items()}
    state, detail = _state(store, bool(meta), bool(shape), alive)
    return {
        "name": store.name,
        "state": state,
        "detail": detail,
        **_describe(meta, shape),
        "records": int(meta.get("records", 0)),
        "canopies": canopies,
        "clusters": clusters,
        **{total: int(meta.get(total, 0)) for total in ("rejected", "filtered", "skipped")},
        "reasons": {
            reason.decode(): int(times)
            for reason, times in sorted(reasons.items(), key=lambda pair: (-int(pair[1]), pair[0]))
        },
        "lag": sum(own.lag for own in alive) if alive else None,
        "rate": round(sum(own.rate for own in alive), 1),
        "workers": msgspec.to_builtins(alive),
        "refinement": msgspec.json.decode(report) if report else None,
        "misfit": misfit.decode() if misfit else None,
    }


def _state(store: Store, exists: bool, settled: bool, alive: list[workers.Heartbeat]) -> tuple[str, str]:
    if alive:
        worst = min(alive, key=lambda own: (_WORST_FIRST.index(own.state), -own.held, not own.detail))
        return worst.state, worst.detail
    if not exists:
        return "missing", (
            f"no such model: Redis at {store.address} has none named {store.name}. Start one with "
            "`stream-canopy run`, or check `name` and `redis.url`"
        )
    return ("stopped", "no worker is running") if settled else ("warming up", _UNATTENDED_WARM_UP)


def _describe(meta: dict[str, str], packed: bytes | None) -> dict[str, Any]:
    shape = msgspec.msgpack.decode(packed, type=_Shape) if packed else None
    return {
        **{field: meta.get(field) for field in ("kind", "mode", "metric")},
        **{field: float(meta[field]) if field in meta else None for field in ("t1", "t2")},
        "dimensions": int(meta["dimensions"]) if "dimensions" in meta else None,
        "fields": shape and shape.state.fields,
        "group_by": shape and shape.settings["input"]["group_by"],
        "method": shape and shape.settings["refine"]["method"],
    }
