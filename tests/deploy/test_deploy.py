"""The files in deploy/, each through its own tool, and the names they use against the code."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from stream_canopy import config
from stream_canopy.cli import main
from stream_canopy.service.monitor import METRICS, PREFIX
from tests.servers.process import program

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def run(*line, **options):
    done = subprocess.run(line, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def assert_is_a_command(arguments):
    main.get_command(None, arguments[0]).make_context(arguments[0], arguments[1:])


def test_compose():
    environment = os.environ | {"DASHBOARD_TOKEN": "0123456789abcdef0123"}
    resolved = run(program("docker-compose"), "-f", DEPLOY / "compose.yaml", "config", env=environment)
    services = yaml.safe_load(resolved.stdout)["services"]
    settings = {}
    for name in ("worker", "dashboard"):
        assert_is_a_command(services[name]["command"])
        settings[name] = config.load(
            environment={k: str(v) for k, v in services[name]["environment"].items()}
        )
    assert f":{settings['worker'].monitor.port}/live" in services["worker"]["healthcheck"]["test"][-1]
    assert f"--topic {settings['worker'].kafka.topics.input} " in str(
        services["kafka"]["healthcheck"]["test"]
    )
    assert settings["dashboard"].web.token.reveal() == environment["DASHBOARD_TOKEN"]


def test_kubernetes(tmp_path):
    import kubernetes_validate
    from kubernetes_validate.utils import latest_version

    manifests = list(yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text()))
    for manifest in manifests:
        kubernetes_validate.validate(manifest, latest_version(), strict=True)
    for secret in ("redis-url", "web-token"):
        (tmp_path / secret).write_text("redis://redis")
    text = manifests[0]["data"]["config.yaml"].replace("/run/secrets/stream-canopy", str(tmp_path))
    settings = config.build(yaml.safe_load(text))
    for manifest, port in zip(manifests[1:3], (settings.monitor.port, settings.web.port), strict=True):
        (container,) = manifest["spec"]["template"]["spec"]["containers"]
        assert_is_a_command(container["args"])
        assert container["ports"][0]["containerPort"] == port


def test_systemd(tmp_path):
    text = (DEPLOY / "stream-canopy.service").read_text()
    unit = tmp_path / "stream-canopy.service"
    unit.write_text(text.replace("/opt/stream-canopy/bin/stream-canopy", sys.executable))
    assert unit.name not in run(program("systemd-analyze"), "verify", unit).stderr
    assert_is_a_command(shlex.split(re.search("^ExecStart=(.*)", text, re.M)[1])[1:])


def test_dockerfile():
    text = (DEPLOY / "Dockerfile").read_text()
    copied = [name for line in re.findall("^COPY ([^-].*)", text, re.M) for name in line.split()[:-1]]
    assert copied and all((ROOT / name).exists() for name in copied)
    assert int(re.search("^USER (.*)", text, re.M)[1]) > 0
    assert_is_a_command(json.loads(re.search("^CMD (.*)", text, re.M)[1]))


def test_the_dashboards_queries_parse(tmp_path):
    panels = json.loads((DEPLOY / "grafana.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = [{"record": f"query{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    assert (
        f"{len(queries)} rules" in run(program("promtool"), "check", "rules", tmp_path / "rules.yaml").stdout
    )


@pytest.mark.parametrize(
    ("alert", "series", "fires"),
    [
        (
            "CanopyNewOrSpikingCluster",
            {'model_cluster_events_total{model="m",event="spiking"}': "0x18 1 1"},
            1,
        ),
        ("CanopyNewOrSpikingCluster", {'model_cluster_events_total{model="m",event="updated"}': "0+5x20"}, 0),
        ("CanopyNotClustering", {'ready{model="m"}': "0x20"}, 1),
        (
            "CanopyNotClustering",
            {'ready{model="m"}': "0x20", 'state{model="m",state="warming up"}': "1x20"},
            0,
        ),
        ("CanopyHasNoWorkers", {'ready{model="m"}': "1x5"}, 1),
        ("CanopyHasNoWorkers", {'ready{model="m"}': "1x20"}, 0),
    ],
)
def test_alerts_fire_when_they_should(tmp_path, alert, series, fires):
    firing = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}}) or vector(0)'
    case = {
        "interval": "1m",
        "input_series": [{"series": PREFIX + name, "values": values} for name, values in series.items()],
        "promql_expr_test": [
            {"expr": firing, "eval_time": "20m", "exp_samples": [{"labels": "{}", "value": fires}]}
        ],
    }
    (tmp_path / "test.yaml").write_text(
        json.dumps({"rule_files": [str(DEPLOY / "alerts.yaml")], "tests": [case]})
    )
    assert "SUCCESS" in run(program("promtool"), "test", "rules", tmp_path / "test.yaml").stdout


def test_every_metric_command_and_variable_that_is_named_exists():
    text = "\n".join(file.read_text() for file in DEPLOY.iterdir())
    assert set(re.findall(rf"{PREFIX}(\w+)", text)) <= METRICS.keys()
    assert set(re.findall(r"`stream-canopy (\w+)", text)) <= set(main.list_commands(None))
    for variable in set(re.findall(r"STREAM_CANOPY_\w+", text)):
        config.load(environment={variable: "1"})
    documented = re.findall(r"^\| `(\w+)(?:\{\w+\})?` \|", (ROOT / "docs/monitoring.md").read_text(), re.M)
    assert set(documented) == METRICS.keys()
