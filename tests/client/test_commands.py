import io
import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from stream_canopy.cli import main
from tests.client.models import THRESHOLDS, client_of
from tests.servers.process import free_port


def run(model, *words, status=0, input="", **options):
    piped = io.BufferedReader(io.BytesIO(input.encode()))
    result = CliRunner().invoke(main, model.arguments(*words), piped, catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


def lines(model, *words, **options):
    return [json.loads(line) for line in run(model, *words, "--json", **options).stdout.splitlines()]


def test_json_is_what_the_client_gives(blobs_rig):
    client = client_of(blobs_rig)
    cluster = client.clusters()[0]
    assert lines(blobs_rig, "status") == [client.status()]
    assert lines(blobs_rig, "canopies") == client.canopies()
    assert lines(blobs_rig, "clusters") == client.clusters()
    assert (
        lines(blobs_rig, "canopies", "--order=newest", "--limit=2", "--offset=1")
        == client.canopies(order="newest")[1:3]
    )
    assert lines(blobs_rig, "members", cluster["cluster"]) == client.members(cluster["cluster"])
    assert lines(blobs_rig, "lookup", cluster["cluster"]) == [cluster]
    assert lines(blobs_rig, "events") == list(client.events())


def test_status_for_people(blobs_rig):
    said = " ".join(run(blobs_rig, "status").stdout.split())
    for part in (
        "vector, 2 dimensions",
        "t1 3, t2 2",
        "records 150",
        "clusters 3",
        "rejected 2",
        "skipped 1",
    ):
        assert part in said
    assert "1: vector has 3 numbers, not 2" in said
    assert "expensive distances" in said


@pytest.mark.parametrize(
    ("t2", "advice"), [(2.1, "one canopy holds everything"), (0.001, "almost every record founds one")]
)
def test_status_says_when_the_thresholds_do_not_fit(rig, t2, advice):
    model, vectors = rig({"canopy.t1": t2, "canopy.t2": t2}), np.random.default_rng(0).normal(size=(600, 384))
    model.send_vectors(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    model.run()
    said = run(model, "status").stdout
    assert advice in said
    assert "canopy.t2=" in said


def test_a_missing_model_is_named(rig):
    model = rig()
    assert "no such model" in run(model, "status").stdout
    listed = run(model, "clusters", "--json")
    assert (listed.stdout, "no such model" in listed.stderr) == ("", True)
    assert run(model, "match", "1", "2").stdout == "no canopy\n"
    assert run(model, "match", input="[1, 2]\n").stdout == "0: no canopy\n"
    assert "no live cluster" in run(model, "members", "c", status=1).stderr


def test_an_unreachable_redis_is_one_line_without_the_password(rig):
    model = rig({"redis.url": f"redis://:hunter2@127.0.0.1:{free_port()}"})
    for words in (["status"], ["match", "1"], ["events", "--follow"]):
        said = run(model, *words, status=1).output
        assert (said.count("\n"), "unavailable" in said, "hunter2" in said) == (1, True, False)


def test_a_table_is_cut_short_and_json_is_not(rig):
    model = rig()
    model.send_vectors([[10 * number] for number in range(40)])
    model.run()
    table = run(model, "canopies")
    assert (len(table.stdout.splitlines()), "There are more" in table.stderr) == (31, True)
    assert len(run(model, "canopies", "--limit=35").stdout.splitlines()) == 36
    assert len(lines(model, "canopies")) == 40


def test_records_text_cannot_drive_the_terminal(rig):
    model = rig(
        {
            "input.kind": "log",
            "input.mode": "upsert",
            "input.group_by": "app",
            "canopy.t1": 0.5,
            "canopy.t2": 0.5,
        }
    )
    model.send([{"id": "\x1b[2J", "app": "\x1b]0;title\x07", "text": "[red]alert[/red] \x1b[31m now"}])
    model.run()
    cluster = client_of(model).cluster_of("\x1b[2J")
    for words in (["canopies"], ["clusters"], ["members", cluster], ["lookup", "\x1b[2J"], ["events"]):
        said = run(model, *words, color=True).stdout.replace("\x1b[1m", "").replace("\x1b[0m", "")
        assert "\x1b" not in said
        assert "\\x1b" in said
    assert "[red]alert[/red]" in run(model, "canopies").stdout
    assert lines(model, "lookup", "\x1b[2J")[0]["cluster"] == cluster
    assert (
        lines(model, "match", "--group", "\x1b]0;title\x07", "[red]alert[/red] \x1b[31m now")[0]["cluster"]
        == cluster
    )


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_client_follows_a_rebuild_and_an_import(rig, tmp_path, mode):
    def view(client):
        return client.clusters(), client.canopies(order="oldest"), client.match_many([[0], [10]])

    model = rig({"input.mode": mode, "refine.clusters": "canopies"})
    model.send_vectors([[0], [10]])
    model.run()
    veteran = client_of(model)
    before = view(veteran)
    run(model, "export", tmp_path / "saved")
    model.given |= {"canopy.t1": 30, "canopy.t2": 20}
    run(model, "rebuild")
    assert view(veteran) == view(client_of(model))
    assert len(veteran.canopies()) == 1
    assert veteran.status()["clusters"] == len(veteran.clusters())
    model.given |= THRESHOLDS
    run(model, "import", tmp_path / "saved", "--replace")
    assert view(veteran) == before


def test_members_says_that_it_is_a_sample(blobs_rig):
    assert "sample" in run(blobs_rig, "members", next(iter(blobs_rig.clusters()))).stderr


@pytest.mark.parametrize(
    "words", [["-0.5,1"], ["-0.5", "1"], ["-5e-1,", "1"], ["[-0.5, 1]"], ['{"vector": [-0.5, 1]}']]
)
def test_match_takes_a_vector_as_it_is_typed(blobs_rig, words):
    assert lines(blobs_rig, "match", *words) == [client_of(blobs_rig).match([-0.5, 1])]


def test_match_for_people(blobs_rig):
    near, far = run(blobs_rig, "match", "0,0", "99,99", "--soft").stdout.splitlines()
    assert near.startswith(f"cluster {client_of(blobs_rig).match([0, 0])['cluster']}; canopies ")
    assert (near.endswith("100.0%"), far) == (True, "no canopy")
    assert "3 numbers, not 2" in run(blobs_rig, "match", "1,2,3", status=1).stderr
    assert "JSON" in run(blobs_rig, "match", '{"vector": ', status=1).stderr
    assert "--sotf" in run(blobs_rig, "match", "0,0", "--sotf", status=2).stderr


@pytest.mark.parametrize(
    "content",
    ['{"vector": [0.5, 1]}\n[20, 0]\n', "0.5,1\n20,0\n", "\ufeffx;y\r\n0,5;1\r\n\r\n20;0\r\n"],
    ids=["jsonl", "bare", "spreadsheet"],
)
def test_match_reads_files_and_standard_input(blobs_rig, tmp_path, content):
    answers = client_of(blobs_rig).match_many([[0.5, 1], [20, 0]])
    expected = [{"id": str(row)} | answer for row, answer in enumerate(answers)]
    (path := tmp_path / "rows").write_bytes(content.encode())
    assert lines(blobs_rig, "match", "--file", path) == expected
    assert lines(blobs_rig, "match", input=content) == expected


def test_match_names_a_bad_line_and_goes_on(blobs_rig):
    content = (
        '{"id": "a", "vector": [0, 0]}\nbroken\n{"id": "c", "vector": [0]}\n{"id": "d", "vector": [99, 99]}\n'
    )
    result = run(blobs_rig, "match", "--strict", input=content, status=1)
    assert [line[:10] for line in result.stdout.splitlines()] == ["a: cluster", "d: no cano"]
    assert "line 2" in result.stderr
    assert "line 3: vector has 1" in result.stderr


def test_events_are_followed_until_ctrl_c(rig):
    model = rig()
    model.send_vectors([[0], [0]])
    model.run()
    with model.start("events", "--follow", "--json") as process:
        try:
            assert [json.loads(process.stdout.readline())["event"] for _ in range(2)] == [
                "founded",
                "created",
            ]
            model.send_vectors([[50]])
            model.run()
            assert model.centers()[json.loads(process.stdout.readline())["canopy"]] == [50]
            process.send_signal(signal.SIGINT)
            assert (process.wait(30), process.stderr.read()) == (0, "")
        finally:
            process.kill()


def test_listing_loads_no_heavy_library(blobs_rig):
    commands = [
        ["--help"],
        *(blobs_rig.arguments(own) for own in ("status", "canopies", "clusters", "events")),
    ]
    script = (
        "import sys; from stream_canopy.cli import main\n"
        f"for words in {commands}: main(words, standalone_mode=False)\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stderr.split()
    assert "stream_canopy.client" in loaded
    assert not {"numpy", "numba", "scipy", "pyarrow", "fastapi", "confluent_kafka", "kafka"} & set(loaded)
