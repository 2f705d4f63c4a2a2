"""The answers to queries, put into words for people."""

import time
from collections.abc import Iterator
from typing import Any

from stream_canopy.formats.captions import brief, clipped

_TIMES = ("first_seen", "last_seen", "at")
_REASONS_SHOWN = 10
_CANOPIES_SHOWN = 5


def cell(key: str, value: Any, width: int = 90) -> str:
    if value is None:
        return "-"
    if key in _TIMES:
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(value))
    text = f"{value:,}" if type(value) is int and key not in ("center", "value") else brief(value)
    return clipped(text, width)


def cluster_row(event: dict[str, Any]) -> dict[str, Any]:
    return event | {"canopies": len(event["canopies"]), "center": event.get("template", event["center"])}


def event_line(event: dict[str, Any]) -> str:
    facts = (f"{key} {brief(value)}" for key, value in event.items() if key not in ("id", "at", "event"))
    return f"{cell('at', event['at'])}  {event['event']:<8} {'  '.join(facts)}"


def match_line(answer: dict[str, Any]) -> str:
    name = f"{answer['id']}: " if "id" in answer else ""
    if not answer["canopies"]:
        return f"{name}no canopy"
    pairs = zip(answer["canopies"], answer["distances"], strict=True)
    near = [f"{canopy} at {distance:.4g}" for canopy, distance in pairs]
    more = f" and {len(near) - _CANOPIES_SHOWN} more" if len(near) > _CANOPIES_SHOWN else ""
    shares = ", ".join(f"{cluster} {share:.1%}" for cluster, share in answer.get("memberships", {}).items())
    cluster = f"cluster {answer['cluster']}" if answer["cluster"] else "no cluster yet"
    canopies = f"canopies {', '.join(near[:_CANOPIES_SHOWN])}{more}"
    return f"{name}{cluster}; {canopies}{shares and f'; shares {shares}'}"


def status_lines(status: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "model", status["name"]
    if status["state"] == "missing":
        yield "state", status["detail"]
        return
    yield "state", ": ".join(filter(None, (status["state"], status["detail"])))
    if status["kind"]:
        dimensions = f", {status['dimensions']:,} dimensions" if status["dimensions"] else ""
        grouping = f", grouped by {status['group_by']}" if status["group_by"] else ""
        yield "shape", f"{status['kind']}{dimensions}, {status['mode']} mode{grouping}"
        yield "fields", cell("fields", ", ".join(status["fields"]))
        yield "thresholds", f"t1 {status['t1']:.6g}, t2 {status['t2']:.6g}, {status['metric']}"
    if status["misfit"]:
        yield "advice", status["misfit"]
    for total in ("records", "canopies", "clusters", "rejected"):
        yield total, f"{status[total]:,}"
    reasons = list(status["reasons"].items())
    yield from (("", f"{times:,}: {reason}") for reason, times in reasons[:_REASONS_SHOWN])
    if len(reasons) > _REASONS_SHOWN:
        yield "", f"and {len(reasons) - _REASONS_SHOWN} more reasons; see --json"
    if status["filtered"]:
        yield "filtered", f"{status['filtered']:,} by input.where"
    if status["skipped"]:
        yield "skipped", f"{status['skipped']:,} null values"
    yield from _refinement_lines(status["refinement"], status["method"])
    if workers := status["workers"]:
        yield "workers", f"{len(workers)}, {_pace(status)}"
    for worker in workers:
        partitions = ",".join(map(str, worker["partitions"])) or "none"
        who = f"{worker['worker']} on {worker['host']}"
        yield "", f"{who}: {worker['state']}, partitions {partitions}, {_pace(worker)}"


def _refinement_lines(report: dict[str, Any] | None, method: str | None) -> Iterator[tuple[str, str]]:
    if report is None:
        yield "refined", "not yet"
        return
    yield "refined", f"{cell('at', report['at'])} by {method} in {report['seconds']:g} s"
    yield "", f"{report['distances']:,} expensive distances, of {report['unrestricted']:,} with no canopies"
    yield from (("", note) for note in report["notes"])


def _pace(subject: dict[str, Any]) -> str:
    return f"lag {subject['lag']:,}, {subject['rate']:,.0f} messages/s"
