import json

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner

from stream_canopy.cli import main
from tests.reference import canopy_rule
from tests.refine.mixtures import grid, mixture

VALUES, TRUTH = mixture(240, grid(2, 2, 20))
GIVEN = ("--set=canopy.t1=4", "--set=canopy.t2=3")


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def trials(*arguments):
    return [json.loads(line) for line in run("tune", "--json", *arguments).stdout.splitlines()]


@pytest.fixture
def file(tmp_path):
    pd.DataFrame({"x": VALUES[:, 0], "y": VALUES[:, 1], "kind": TRUTH}).to_csv(
        tmp_path / "a.csv", index=False
    )
    return tmp_path / "a.csv"


def test_the_figures_are_those_of_the_plain_rule(file):
    tried = trials(file, "--labels=kind", *GIVEN)
    assert len(tried) >= 7
    assert [(trial["t1"], trial["t2"]) for trial in tried if trial["current"]] == [(4, 3)]
    for trial in tried:
        founders = canopy_rule(VALUES, trial["t1"], trial["t2"], "euclidean")[0]
        inside = np.linalg.norm(VALUES[:, None] - VALUES[founders], axis=2) < trial["t1"]
        assert trial["canopies"] == len(founders)
        assert trial["overlap"] == pytest.approx(inside.sum() / 240)
        assert trial["saved"] == pytest.approx((~(inside @ inside.T)).sum() / (240 * 239))
        assert trial["inside"] == sum(inside[label == TRUTH].all(axis=0).any() for label in range(4))
    assert max(trial["f1"] for trial in tried) == 1


def test_labels_lead_away_from_bad_thresholds_and_the_settings_can_be_pasted(file, tmp_path):
    shown = run("tune", file, "--labels=kind", "--set=canopy.t1=0.3", "--set=canopy.t2=0.25").stdout
    assert "inside one canopy" in shown
    assert "#####" in shown
    pasted = shown.partition("Settings to paste:")[2]
    assert yaml.safe_load(pasted)["canopy"]["t2"] > 0.5
    (tmp_path / "pasted.yaml").write_text(pasted)
    assert run("cluster", file, "-c", tmp_path / "pasted.yaml", "--set=input.ignore=[kind]").stdout


def test_labels_that_mean_nothing_score_low(file):
    pd.read_csv(file).assign(kind=np.arange(240) % 4).to_csv(file, index=False)
    assert max(trial["f1"] for trial in trials(file, "--labels=kind", *GIVEN)) < 0.35


def test_groups_have_their_own_canopies_and_rows_sets_a_limit(file):
    tried = trials(
        file, "--set=input.group_by=kind", "--set=canopy.t1=90", "--set=canopy.t2=90", "--rows=100"
    )
    assert {(trial["canopies"], trial["saved"]) for trial in tried} == {(4, 0)}


@pytest.mark.parametrize("kind", ["text", "log", "record"])
def test_every_kind(kind, tmp_path):
    lines = ["disk is nearly full", "user signed out cleanly", "payment card was declined"] * 20
    pd.DataFrame({"text": lines, "label": [0, 1, 2] * 20}).to_csv(tmp_path / "a.csv", index=False)
    tried = trials(tmp_path / "a.csv", "--labels=label", f"--set=input.kind={kind}")
    assert [(trial["canopies"], trial["inside"], trial["f1"]) for trial in tried if trial["best"]] == [
        (3, 3, 1)
    ]


def test_bad_rows_and_a_missing_label_column_are_named(file):
    file.write_text(file.read_text() + "1,oops,2\n")
    assert "line 242" in run("tune", file).stderr
    assert "no record has a field named sort" in run("tune", file, "--labels=sort", status=1).stderr


def test_the_topic_gives_what_the_file_does(file, kafka, name):
    kafka.create_topic(name, 1)
    where = (f"--set=kafka.bootstrap_servers={kafka.address}", f"--set=kafka.topics.input={name}")
    assert "has no records" in run("tune", *where, status=1).stderr
    run("feed", file, *where)
    assert trials(*where, "--labels=kind", *GIVEN) == trials(file, "--labels=kind", *GIVEN)
