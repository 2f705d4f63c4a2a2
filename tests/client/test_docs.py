"""The examples of the pages on queries, run on the model that they describe."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.client.models import THRESHOLDS
from tests.servers.process import program
from tests.servers.redis import RedisServer, redis_or_valkey
from tests.service.harness import Rig
from tests.web.serving import serving

ROOT = Path(__file__).parents[2]
LINKING = {
    "input.mode": "upsert",
    "refine.method": "agglomerative",
    "refine.linkage": "single",
    "refine.threshold": 2.5,
}


@pytest.fixture(scope="module")
def server():
    with RedisServer(binary=redis_or_valkey()) as server:
        server.rig = Rig(server.url, "canopy", THRESHOLDS | LINKING)
        for arrivals in ({"a": [0, 0], "b": [0, 1], "c": [4, 0], "e": [20, 0]}, {"d": [2, 0]}):
            server.rig.send([{"id": name, "vector": vector} for name, vector in arrivals.items()])
            server.rig.run()
        yield server


def blocks(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL))


def masked(text):
    """Without what differs from run to run: ids and times."""
    return re.sub(r"\b[0-9a-f]{16}\b|\b1\d{9,12}[.-]\d+", "*", text)


@pytest.mark.parametrize("page", ["queries.md", "redis-keys.md"])
def test_console_examples_print_what_the_page_shows(server, page):
    lines = blocks(page, "console").splitlines()
    commands = [line[2:] for line in lines if line.startswith("$ ")]
    shown = [line for line in lines if not line.startswith("$ ")]
    # Where its output is not piped, redis-cli prints as on a terminal.
    script = "\n".join(
        re.sub(r"^redis-cli (?=[A-Z])", "redis-cli --no-raw ", command) for command in commands
    )
    script = script.replace("redis-cli", f"{program('redis-cli')} -p {server.port}")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"STREAM_CANOPY_REDIS__URL": server.url, "PATH": path, "no_proxy": "*"}
    with serving(server.rig) as site:
        script = script.replace("localhost:8080/", site.url).replace("curl -s", r"curl -s -w '\n'")
        done = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [masked(line.rstrip()) for line in done.stdout.splitlines()] == list(map(masked, shown))


def test_python_examples_give_what_the_page_shows(server):
    class Checker(doctest.OutputChecker):
        def check_output(self, want, got, optionflags):
            return masked(want) == masked(got)

    source = blocks("queries.md", "pycon").replace("redis://localhost:6379/0", server.url)
    failed, tried = doctest.DocTestRunner(Checker()).run(
        doctest.DocTestParser().get_doctest(source, {}, "", "", 0)
    )
    assert (failed, tried) == (0, source.count(">>> "))


def test_the_kafka_python_example(kafka, redis_server, name):
    model = Rig(redis_server.url, name, THRESHOLDS, kafka, partitions=2)
    topics = ["--input", model.topic, "--assignments", f"{name}.assignments"]
    example = [
        sys.executable,
        ROOT / "examples" / "kafka_python_client.py",
        "--servers",
        kafka.address,
        *topics,
    ]
    with model.start("run") as daemon:
        try:
            done = subprocess.run(example, capture_output=True, text=True, timeout=200)
        finally:
            daemon.terminate()
            daemon.communicate()
    assert done.returncode == 0, done.stderr
    printed = {words[0]: words[2] for words in map(str.split, done.stdout.splitlines())}
    assert printed == {record: own["canopies"][0] for record, own in model.assignments().items()}
    assert len(printed) == 300
