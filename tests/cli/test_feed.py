import json
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from stream_canopy import config
from stream_canopy.cli import feed, main
from stream_canopy.formats.files import read_file
from stream_canopy.formats.messages import MessageReader
from stream_canopy.formats.wire import Outgoing
from stream_canopy.spaces import with_defaults
from stream_canopy.spaces.documents import Documents
from tests.formats.reading import run_of, vectors
from tests.formats.schemas import SchemaServer
from tests.servers.process import wait_until

MATRIX = np.random.default_rng(0).normal(size=(50, 3))
FILES = {
    "decimal commas.csv": lambda path: path.write_text("ID;x;y\n007;1,50;2\n;0,1;1e-3\n"),
    "float64.npy": lambda path: np.save(path, MATRIX),
    "float32.npy": lambda path: np.save(path, MATRIX.astype(np.float32)),
    "table.parquet": lambda path: pd.DataFrame({"id": range(50), "vector": MATRIX.tolist()}).to_parquet(path),
    "lines.jsonl": lambda path: path.write_text(
        '{"id": 7, "vector": [1, 2.5]}\n\n[3, 123456789012345678901234]\n'
    ),
}


@pytest.fixture
def topic(kafka, name):
    kafka.create_topic(name, 1)
    return name


@pytest.fixture
def send(kafka, topic):
    def run(path, *overrides, options=(), status=0):
        overrides = [f"kafka.bootstrap_servers={kafka.address}", f"kafka.topics.input={topic}", *overrides]
        arguments = ["feed", str(path), *options, *(f"--set={override}" for override in overrides)]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        result.settings = with_defaults(config.load(None, {}, overrides))
        return result

    return run


def received(kafka, topic, settings):
    messages = kafka.read(topic)
    run = run_of([message.value() for message in messages], [message.key() for message in messages])
    decoded = MessageReader(settings).decode([run])
    assert not decoded.rejected
    return decoded, run


@pytest.mark.parametrize("format", ["json", "msgpack"])
def test_a_worker_reads_what_cluster_reads(kafka, topic, send, tmp_path, format):
    chunks = []
    for name, write in FILES.items():
        write(tmp_path / name)
        settings = send(tmp_path / name, f"input.format={format}").settings
        chunks += read_file(tmp_path / name, settings)
    decoded, run = received(kafka, topic, settings)
    assert (
        decoded.ids == [name for chunk in chunks for name in chunk.ids] == [key.decode() for key in run.keys]
    )
    documents = Documents.join([chunk.documents for chunk in chunks])
    for path in ("vector", "x", "y"):
        assert vectors(decoded.documents, path) == vectors(documents, path)


def test_records_go_as_typed_and_the_filter_is_left_to_the_worker(kafka, topic, send, tmp_path):
    (tmp_path / "f.csv").write_text("id,zip,price,live\n1,007,1.50,yes\n2,,3,no\n")
    result = send(tmp_path / "f.csv", "input.kind=record", "input.envelope=debezium", "input.where.price=1.5")
    decoded, _ = received(kafka, topic, result.settings)
    assert decoded.documents.rows() == [{"id": "1", "zip": "007", "price": "1.50", "live": "yes"}]
    assert (decoded.filtered, result.stdout) == (1, f"Sent 2 records to {topic}.\n")


def test_bad_rows_are_reported_and_the_rest_sent(kafka, topic, send, tmp_path):
    (tmp_path / "f.csv").write_text(f"id,x,note\na,1,\nb\nc,oops,\nd,2,{'x' * 1_000_000}\ne,3,\n")
    result = send(tmp_path / "f.csv", "input.fields=[x]", options=["--json", "--strict"], status=1)
    assert json.loads(result.stdout) == {"topic": topic, "rows": 5, "sent": 3, "bad": 3}
    assert all(f"line {line}:" in result.stderr for line in (3, 4, 5))
    assert received(kafka, topic, result.settings)[0].ids == ["a", "c", "e"]


def test_avro_in_the_topics_schema(kafka, topic, send, tmp_path):
    (tmp_path / "f.csv").write_text("id,x,y\na,1,0.5\nb,2,\n")
    fields = [{"name": "x", "type": "int"}, {"name": "y", "type": "double"}]
    with SchemaServer() as registry:
        registry.add({"type": "record", "name": "Point", "fields": fields}, f"{topic}-value")
        result = send(tmp_path / "f.csv", "input.format=avro", f"input.schema_registry.url={registry.url}")
        decoded, _ = received(kafka, topic, result.settings)
    assert (decoded.ids, decoded.documents.rows()) == (["a"], [{"x": 1, "y": 0.5}])
    assert "line 3: it does not fit" in result.stderr


def test_lines_from_an_open_pipe_are_sent_as_they_come(kafka, topic):
    sets = [
        f"kafka.bootstrap_servers={kafka.address}",
        f"kafka.topics.input={topic}",
        "input.kind=log",
        "input.format=text",
    ]
    command = [sys.executable, "-m", "stream_canopy", "feed", "-", *(f"--set={one}" for one in sets)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        process.stdin.write(b"job 1 started\n")
        process.stdin.flush()
        wait_until(lambda: kafka.end_offsets(topic) == {0: 1}, "the line")
    assert (process.returncode, [message.value() for message in kafka.read(topic)]) == (0, [b"job 1 started"])


def test_the_rate_is_kept(monkeypatch):
    clock = [100.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: clock.__setitem__(0, clock[0] + seconds + 0.001))
    parts = feed._Pace(500).parts(Outgoing("topic", [b"k"] * 1000, [b"v"] * 1000))
    assert sum(len(part.keys) for part in parts) == 1000
    assert clock[0] == pytest.approx(102, abs=0.02)
