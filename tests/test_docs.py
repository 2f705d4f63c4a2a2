"""The docs' `python` and `sh` blocks run, their other commands exist, and their links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
import yaml

from stream_canopy import config
from stream_canopy.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [p for p in PAGES if blocks(p, language)], ids=lambda page: page.name
    )


@pages_with("python")
def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), {})


@pages_with("sh")
def test_shell_blocks_run(page, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = ["bash", "-euc", "\n".join(blocks(page, "sh"))]
    done = subprocess.run(
        script, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pages_with("console")
def test_commands_that_need_servers_have_real_options_and_settings(page):
    text = "\n".join(blocks(page, "console")).replace("\\\n", " ")
    for line in re.findall(r"\bstream-canopy ([a-z][^|>&#\n]*)", text):
        name, *arguments = shlex.split(line)
        options = {option for parameter in main.get_command(None, name).params for option in parameter.opts}
        assert {word for word in arguments if re.match("--?[a-z]", word)} <= options
        config.load(overrides=[value for word, value in pairwise(arguments) if word == "--set"])


@pages_with("yaml")
def test_yaml_blocks_are_settings(page):
    for block in blocks(page, "yaml"):
        config.build(yaml.safe_load(re.sub(r"file:/[^\s,}]+", "secret", block)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^python3 .*pytest$", PAGES[0].read_text(), re.M)
    assert f"\n{command}\n" in (ROOT / ".ci/run").read_text()
