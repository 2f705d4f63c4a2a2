import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from stream_canopy.cli import main
from stream_canopy.formats.files import source

THRESHOLDS = ("canopy.t1=3", "canopy.t2=1")


@pytest.fixture
def cluster(tmp_path):
    def run(content, *overrides, name="file.csv", options=(), status=0):
        if content is not None:
            (tmp_path / name).write_text(content)
        sets = [f"--set={override}" for override in overrides]
        result = CliRunner().invoke(
            main, ["cluster", str(tmp_path / name), *sets, *options], catch_exceptions=False
        )
        assert result.exit_code == status, result.stderr
        result.lines = [json.loads(line) for line in result.stdout.splitlines()]
        return result

    return run


def shape_of(lines):
    """The clusters as letters, in order of appearance; - for none."""
    seen = [*dict.fromkeys(line["cluster"] for line in lines if line["cluster"])]
    return "".join("abcdef"[seen.index(line["cluster"])] if line["cluster"] else "-" for line in lines)


def blobs(rows=600):
    random = np.random.default_rng(0)
    return np.array([[0, 0], [20, 0], [0, 20]])[np.arange(rows) % 3] + random.normal(0, 0.5, (rows, 2))


def test_each_row_has_its_assignment_as_of_arrival_and_its_final_cluster(cluster):
    lines = cluster("x\n0\n2\n0.5\n", *THRESHOLDS).lines
    [first], second = lines[0]["canopies"], lines[1]["canopies"][0]
    assert [(line["id"], line["canopies"], line["spawned"], line["distance"]) for line in lines] == [
        ("0", [first], True, None),
        ("1", [second, first], True, 2),
        ("2", [first, second], False, 0.5),
    ]
    assert all(line["cluster"] for line in lines)


def test_every_format_and_block_size_gives_the_same_bytes(cluster, tmp_path, monkeypatch):
    frame = pd.DataFrame(blobs(), columns=["x", "y"])
    np.save(tmp_path / "f.npy", frame.to_numpy())
    frame.to_parquet(tmp_path / "f.parquet")
    frame.to_csv(tmp_path / "f.csv.gz", index=False, sep=";", decimal=",")
    (tmp_path / "f.jsonl").write_text("".join(json.dumps({"vector": row}) + "\n" for row in blobs().tolist()))
    expected = cluster(frame.to_csv(index=False), "canopy.warmup=300")
    assert shape_of(expected.lines) == "abc" * 200
    monkeypatch.setattr(source, "BLOCK_BYTES", 3000)
    for name in ("f.npy", "f.parquet", "f.csv.gz", "f.jsonl"):
        assert cluster(None, "canopy.warmup=300", name=name).stdout == expected.stdout, name


def test_a_bad_row_keeps_its_place_and_is_reported(cluster):
    content = "id,x,y\na,0,0\nb,oops,0\n\nc,9\nd,9,9\ne,nan,9\nf,0,0\n"
    result = cluster(content, *THRESHOLDS)
    assert shape_of(result.lines) == "a--b-a"
    assert [(line["id"], line["line"]) for line in result.lines if "rejected" in line] == [
        ("b", 3),
        (None, 5),
        ("e", 7),
    ]
    assert "file.csv: line 3: x is not numeric" in result.stderr
    assert "3 of 6 rows" in result.stderr
    assert cluster(content, *THRESHOLDS, options=["--strict"], status=1).stdout == result.stdout


def test_many_bad_rows_are_summed_up(cluster):
    assert "80 more: expected 2 cells, found 1" in cluster("x,y\n" + "1,2\n3\n" * 100, *THRESHOLDS).stderr


@pytest.mark.parametrize(
    ("content", "overrides", "words"),
    [
        (None, [], "No such file"),
        ("x,y\n1\n", [], "line 2: expected 2 cells"),
        ("x,name\n1,Ann\n2,Bo\n", [], "input.ignore"),
        ("x,y\n1,2\n", ["input.where.y=3"], "input.where"),
    ],
)
def test_a_file_with_nothing_to_cluster_fails_with_the_cause(cluster, content, overrides, words):
    result = cluster(content, *overrides, status=1)
    assert (words in result.stderr, result.stdout) == (True, "")


def test_groups_and_filters(cluster):
    content = "x,shop,live\n0,007,1\n0,7,1\n0,7,0\n0.1,007,1\n"
    lines = cluster(content, *THRESHOLDS, "input.group_by=shop", "input.where.live=1").lines
    assert shape_of(lines) == "ab-a"
    assert [line.get("group", line.get("filtered")) for line in lines] == ["007", "7", True, "007"]


def test_upserts_and_deletions(cluster):
    rows = [
        ("c", "a", 0),
        ("c", "b", 0.5),
        ("c", "c", 20),
        ("c", "d", 40),
        ("u", "a", 20),
        ("d", "d", 40),
        ("d", "x", 0),
    ]
    events = [{"op": op, "before": {"id": name}, "after": {"id": name, "x": x}} for op, name, x in rows]
    content = "".join(json.dumps(event) + "\n" for event in events)
    lines = cluster(
        content, *THRESHOLDS, "input.mode=upsert", "input.envelope=debezium", name="f.jsonl"
    ).lines
    assert [line["id"] for line in lines] == [name for _, name, _ in rows]
    assert shape_of(lines) == "aba-a--"
    assert [line["event"] for line in lines[-2:]] == ["deleted"] * 2


@pytest.mark.parametrize(
    ("kind", "name", "content"),
    [
        ("log", "f.log", "job 17 started on node 3\ndisk sda1 is full\njob 18 started on node 12\n"),
        ("text", "f.csv", "text\nred fox jumps high\ninterest rates fall\nred fox jumps high\n"),
        ("record", "f.csv", "name,city\nAnn Lee,Oslo\nBoris Petrov,Sofia\nAnn Lee,Oslo\n"),
    ],
)
def test_other_kinds(cluster, kind, name, content):
    assert shape_of(cluster(content, f"input.kind={kind}", name=name).lines) == "aba"


def test_clusters_and_soft_memberships(cluster, tmp_path):
    np.save(tmp_path / "f.npy", blobs())
    options = ["--soft", "--clusters", str(tmp_path / "clusters.jsonl")]
    lines = cluster(None, *THRESHOLDS, "refine.method=em", name="f.npy", options=options).lines
    clusters = [json.loads(line) for line in (tmp_path / "clusters.jsonl").read_text().splitlines()]
    assert {found["cluster"] for found in clusters} == {line["cluster"] for line in lines}
    assert sum(found["size"] for found in clusters) == 600
    assert all(next(iter(line["memberships"])) == line["cluster"] for line in lines)
    assert [sum(line["memberships"].values()) for line in lines] == pytest.approx([1] * 600)


def test_standard_input_another_hash_seed_and_a_closed_pipe(cluster):
    content = pd.DataFrame(blobs(6000), columns=["x", "y"]).to_csv(index=False)
    expected = cluster(content, *THRESHOLDS).stdout_bytes
    command = [sys.executable, "-m", "stream_canopy", "cluster", "-", *(f"--set={one}" for one in THRESHOLDS)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, env=os.environ | {"PYTHONHASHSEED": "1"}, **pipes) as process:
        process.stdin.write(content.encode())
        process.stdin.close()
        assert process.stdout.read(100_000) == expected[:100_000]
        process.stdout.close()
        assert process.stderr.read() == b""
