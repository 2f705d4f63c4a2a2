"""How long queries take, on small and large models of each kind."""

import http.client
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from benchmarks.common import Options, Table, blobs, rate, seconds
from benchmarks.log_lines import log_lines
from benchmarks.people import people
from stream_canopy import Client
from stream_canopy.web import Server
from tests.servers.redis import RedisServer, redis_or_valkey
from tests.service.harness import Rig

Workload = tuple[str, dict[str, Any], list[dict[str, Any]], Sequence[Any]]

_PROBES = 1000


def run(options: Options) -> Iterator[Table]:
    matching = Table(
        "queries-match",
        ["model", "canopies", "first call", "p50", "p99", "HTTP p50", "many, a second", "many by HTTP"],
    )
    listing = Table(
        "queries-listing",
        ["model", "clusters", "status", "100 canopies", "all canopies", "all clusters", "members", "map"],
    )
    starting = Table("queries-commands", ["model", "`--help`", "`status`", "`clusters`", "`match`"])
    with RedisServer(binary=redis_or_valkey()) as server:
        for number, (title, given, messages, probes) in enumerate(_workloads(options)):
            rig = Rig(server.url, f"model{number}", given | {"web.port": 0})
            rig.send(messages)
            rig.run()
            Client(server.url, rig.name).match_many(probes)  # compiles
            with Server(rig.settings()) as web:
                ask = partial(_ask, http.client.HTTPConnection(urlsplit(web.url).netloc))
                matching.rows.append([title, *_matching(Client(server.url, rig.name), ask, probes)])
                listing.rows.append([title, *_listing(partial(Client, server.url, rig.name), ask)])
            starting.rows.append([title, *_commands(rig, probes[0], 1 if options.quick else 3)])
            server.client.flushall()
    yield from (matching, listing, starting)


def _workloads(options: Options) -> Iterator[Workload]:
    """The probes are records that the model has not seen. One blob in twenty gets no record."""
    sizes = [(20, 8)] if options.quick else [(105, 8), (10_600, 128), (106_000, 16)]
    for canopies, dimensions in sizes:
        vectors = blobs(3 * canopies + _PROBES, dimensions, canopies)[0].astype(float).round(4).tolist()
        given = {"canopy.t1": 3, "canopy.t2": 2.2}
        yield f"{dimensions}-d vectors", given, [{"vector": v} for v in vectors[_PROBES:]], vectors[:_PROBES]
    if not options.quick:
        lines = log_lines(50_000, 1000)[0]
        yield "log lines", {"input.kind": "log"}, [{"text": own} for own in lines[_PROBES:]], lines[:_PROBES]
        records = people(30_000)[0]
        yield "people", {"input.kind": "record"}, records[_PROBES:], records[:_PROBES]


def _matching(client: Client, ask: Callable[..., bytes], probes: Sequence[Any]) -> list[str]:
    first = seconds(lambda: client.match(probes[0]))
    direct = _latencies(client.match, probes)
    bodies = [json.dumps({"record": probe}) for probe in probes]
    remote, batch = _latencies(partial(ask, "/api/match"), bodies), json.dumps({"records": probes})
    return [
        f"{client.status()['canopies']:,}",
        *map(_time, (first, *np.percentile(direct, [50, 99]), np.median(remote))),
        rate(len(probes) / seconds(lambda: client.match_many(probes), 3)),
        rate(len(probes) / seconds(lambda: ask("/api/match", batch), 3)),
    ]


def _listing(connect: Callable[[], Client], ask: Callable[..., bytes]) -> list[str]:
    client = connect()
    largest = client.clusters(limit=1)[0]["cluster"]
    works = (
        client.status,
        lambda: client.canopies(limit=100),
        lambda: connect().canopies(),
        lambda: connect().clusters(),
        lambda: client.members(largest, limit=100),
    )
    taken = [*(seconds(work, 2) for work in works), seconds(lambda: ask("/dashboard/map"))]
    return [f"{client.status()['clusters']:,}", *map(_time, taken)]


def _commands(rig: Rig, probe: Any, repeats: int) -> list[str]:
    def call(*words: str) -> None:
        subprocess.run([sys.executable, "-m", "stream_canopy", *words], check=True, capture_output=True)

    typed = probe if isinstance(probe, str) else json.dumps(probe)
    lines = (["--help"], rig.arguments("status"), rig.arguments("clusters"), rig.arguments("match", typed))
    return [_time(min(_latencies(lambda words: call(*words), [line] * repeats))) for line in lines]


def _ask(connection: http.client.HTTPConnection, path: str, body: str | None = None) -> bytes:
    for reconnected in (False, True):
        try:
            connection.request("POST" if body else "GET", path, body)
            response = connection.getresponse()
            break
        except ConnectionError:  # the server closes one that has been idle
            if reconnected:
                raise
            connection.close()
    answer = response.read()
    assert response.status == 200, answer
    return answer


def _latencies(call: Callable[[Any], object], arguments: Sequence[Any]) -> list[float]:
    taken = []
    for argument in arguments:
        start = time.perf_counter()
        call(argument)
        taken.append(time.perf_counter() - start)
    return taken


def _time(taken: float) -> str:
    return f"{taken * 1000:.3g} ms" if taken < 0.9995 else f"{taken:.3g} s"
