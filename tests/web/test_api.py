import base64
import signal
from urllib.parse import quote, urlsplit

import jsonschema
import pytest

from stream_canopy import config
from stream_canopy.errors import CanopyError, SettingsError
from stream_canopy.formats.limits import MESSAGE_BYTES
from stream_canopy.web import Server
from stream_canopy.web.server import address_for
from tests.client.models import client_of
from tests.servers.process import free_port
from tests.web.serving import Site, serving

TOKEN = "s3cret:tökén"


def test_each_route_gives_the_clients_answer_in_the_documented_form(rig):
    model = rig({"input.mode": "upsert", "input.group_by": "shop"})
    model.send([{"id": f"a/{n} ?é", "shop": "x y", "vector": [n / 100]} for n in range(20)])
    model.run()
    client = client_of(model)
    (cluster,), (canopy,), events = client.clusters(), client.canopies(), list(client.events())
    ids = {"cluster": cluster["cluster"], "canopy": canopy["canopy"], "record": quote("a/3 ?é", safe="")}
    expected = {
        "/api/status": client.status(),
        "/api/groups": {"items": client.groups(), "next": None},
        "/api/canopies": {"items": [canopy], "next": None},
        "/api/canopies/{canopy}": canopy,
        "/api/clusters": {"items": [cluster], "next": None},
        "/api/clusters/{cluster}": cluster,
        "/api/clusters/{cluster}/members": {
            "items": client.members(ids["cluster"]),
            "next": None,
            "sample": False,
        },
        "/api/clusters/{cluster}/history": {
            "events": events[1:],
            "arrivals": client.arrivals(ids["cluster"]),
        },
        "/api/records/{record}": {"id": "a/3 ?é", "cluster": ids["cluster"]},
        "/api/events": {"items": events, "after": events[-1]["id"]},
        "/api/match": client.match([0], "x y", soft=True),
    }
    with serving(model) as site:
        document = site.json("/openapi.json")
        assert document["paths"].keys() == expected.keys()
        for path, answer in expected.items():
            ((method, operation),) = document["paths"][path].items()
            body = {"record": [0], "group": "x y", "soft": True} if method == "post" else None
            assert site.json(path.format(**ids), body) == answer
            schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
            jsonschema.validate(answer, schema | {"components": document["components"]})
        assert document["components"]["schemas"]["Status"]["properties"].keys() == client.status().keys()
        assert site.json("/api/clusters?group=x+y")["items"] == [cluster]
        assert site.json("/api/canopies?group=other")["items"] == []


def test_pages_lead_to_the_end(site, blobs_rig):
    rows, offset = [], 0
    while offset is not None:
        page = site.json(f"/api/canopies?order=oldest&limit=4&offset={offset}")
        rows, offset = rows + page["items"], page["next"]
    assert rows == client_of(blobs_rig).canopies(order="oldest")
    first = site.json("/api/events?limit=5")
    rest = site.json(f"/api/events?after={first['after']}")
    assert first["items"] + rest["items"] == list(client_of(blobs_rig).events())
    assert site.json("/api/events?after=now") == {"items": [], "after": rest["after"]}


def test_a_batch_names_its_bad_records(site, blobs_rig):
    records = [[0, 0], "x", {"vector": [99, 99]}]
    answers = site.json("/api/match", {"records": records})["items"]
    assert answers == client_of(blobs_rig).match_many(records, strict=False)
    assert ["error" in answer for answer in answers] == [False, True, False]


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/api/canopies?limit=1001", None, 422, "limit"),
        ("/api/canopies?offset=-1", None, 422, "offset"),
        ("/api/clusters?order=best", None, 422, "largest"),
        ("/api/events?after=soon", None, 422, "event's id"),
        ("/api/clusters/nope", None, 404, "no live cluster nope"),
        ("/api/clusters/nope/members", None, 404, "no live cluster nope"),
        ("/api/canopies/%FF", None, 404, "no canopy"),
        ("/api/records/r0", None, 404, "append mode"),
        ("/static/missing.js", None, 404, "Not Found"),
        ("/api/clusters", "{}", 405, "Not Allowed"),
        ("/api/match", "", 400, "must be JSON"),
        ("/api/match", b'{"record": "\xff"}', 400, "must be JSON"),
        ("/api/match", {"vector": [0, 0]}, 400, '"record"'),
        ("/api/match", "{}", 422, "either"),
        ("/api/match", {"record": [0]}, 422, "1 number"),
        ("/api/match", {"record": [[0, 0], [1, 1]]}, 422, "several"),
        ("/api/match", {"records": [[0, 0]] * 1001}, 413, "limit is 1,000"),
        ("/api/match", '{"record": ' + '{"a": ' * 40 + "1" + "}" * 41, 422, "nested"),
        ("/api/match", '{"record": ' + "[" * 100_000, 422, "nested"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_gets_its_cause(site, path, body, status, cause):
    reply = site.ask(path, body)
    assert (reply.status, cause in reply.json["error"]) == (status, True), reply.body


def test_a_body_past_the_limit_is_refused_however_it_is_sent(site):
    assert site.ask("/api/match", b" ", **{"Content-Length": str(10**12)}).status == 413
    assert site.ask("/api/match", iter([b" " * MESSAGE_BYTES, b" "])).status == 413
    assert site.ask("/api/match", b'{"record": [0, 0]}'.ljust(MESSAGE_BYTES)).status == 200


def test_a_missing_model_is_empty_and_a_missing_redis_is_503(rig):
    with serving(rig()) as site:
        assert site.json("/api/status")["state"] == "missing"
        assert site.json("/api/match", {"record": [0]})["canopies"] == []
        assert site.json("/dashboard/map")["canopies"] == site.json("/dashboard/leaders?order=growing") == []
    with serving(rig(), {"redis.url": f"redis://:hunter2@127.0.0.1:{free_port()}"}) as site:
        reply = site.ask("/api/clusters")
        assert (reply.status, b"unavailable" in reply.body, b"hunter2" in reply.body) == (503, True, False)
        assert site.ask("/healthz").status == site.ask("/").status == 200


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost:8080", "LOCALHOST", "127.0.0.1", "[::1]:80")),
        *(
            (host, 403)
            for host in ("example.test", "localhost.example.test", "127.0.0.1.example.test", "[", "")
        ),
    ],
)
def test_without_a_token_only_local_names_are_answered(site, host, status):
    assert site.ask("/api/status", Host=host).status == status


def test_every_reply_carries_the_policy(site):
    for path in ("/", "/docs", "/static/map.js", "/api/status", "/nothing"):
        policy = site.ask(path).headers["content-security-policy"]
        assert ("default-src 'none'" in policy, "unsafe" in policy) == (True, False)


def test_a_token_guards_everything_but_the_health_check(blobs_rig):
    def basic(password):
        return b"Basic " + base64.b64encode(f"anyone:{password}".encode())

    with serving(blobs_rig, {"web.token": TOKEN}) as site:
        for path in ("/", "/docs", "/openapi.json", "/static/map.js", "/api/status", "/dashboard/map"):
            for wrong in ("", "Bearer", "Bearer s3cret", "Basic !", "Basic é", basic(""), basic(TOKEN + "x")):
                assert site.ask(path, Authorization=wrong).status == 401
            for right in (f"Bearer {TOKEN}".encode(), basic(TOKEN)):
                assert site.ask(path, Authorization=right, Host="canopy.example.test").status == 200
        assert site.ask("/api/match", {"record": [0, 0]}).status == 401
        assert site.ask("/healthz").status == 200


@pytest.mark.parametrize("token", [None, "", " "])
@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
def test_an_open_address_needs_a_token(host, token):
    """Only the choice of address is asked for: nothing listens."""
    with pytest.raises(SettingsError, match=r"needs web\.token"):
        address_for(config.build({"web.host": host, "web.token": token}).web)
    assert address_for(config.build({"web.host": host, "web.token": TOKEN}).web)[1][0] == host
    assert address_for(config.build().web)[1] == ("127.0.0.1", 8080)


def test_a_port_in_use_is_named(site, blobs_rig):
    with pytest.raises(CanopyError, match=r"web\.port.*in use"):
        Server(blobs_rig.settings({"web.port": urlsplit(site.url).port}))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_the_command_serves_until_it_is_stopped_and_never_prints_the_token(blobs_rig, ending):
    with blobs_rig.start("serve", "--port", "0", more={"web.token": "s3cret"}) as process:
        try:
            site = Site((first := process.stdout.readline()).split()[-1])
            assert site.ask("/api/status", Authorization="Bearer s3cret").json["records"] == 150
            assert site.ask("/api/status?token=s3cret").status == 401
            process.send_signal(ending)
            out, err = process.communicate(timeout=30)
        finally:
            process.kill()
    assert (process.returncode, err, "s3cret" in first + out) == (0, "", False)
