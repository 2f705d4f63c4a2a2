import re
from operator import attrgetter
from pathlib import Path

import msgspec
import pytest
import yaml
from msgspec import inspect

from stream_canopy import config
from stream_canopy.config.load import known_keys
from stream_canopy.engine.shape import _FIXED
from stream_canopy.errors import SettingsError

ROOT = Path(__file__).parent.parent
LEAVES = {key for key in known_keys() if not any(other.startswith(f"{key}.") for other in known_keys())}


def plain(settings):
    return msgspec.to_builtins(settings, enc_hook=lambda v: v.reveal() if hasattr(v, "reveal") else float(v))


def test_the_settings_page_lists_every_setting_with_its_default_and_choices():
    rows = re.findall(
        r"^\| `([\w.]+)` \| (?:`(.*?)` )?\|(.*)\|$", (ROOT / "docs/settings.md").read_text(), re.M
    )
    assert {key for key, _, _ in rows} == LEAVES
    documented = config.build(
        {key: yaml.safe_load(re.sub("^{n.*", r"'\g<0>'", d)) for key, d, _ in rows if d}
    )
    assert plain(documented) == plain(config.build())
    for key, default, meaning in rows:
        options = getattr(known_keys()[key], "types", [known_keys()[key]])
        for choice in (
            c for option in options if isinstance(option, inspect.LiteralType) for c in option.values
        ):
            assert choice == default or f"`{choice}`" in meaning
    settled = {"input.fields", "input.dimensions", "canopy.t1", "canopy.t2"}
    assert {key for key, _, meaning in rows if "*Fixed.*" in meaning} == settled | set(_FIXED)


def test_the_example_file_has_every_setting_at_its_default():
    assert plain(config.load(ROOT / "config.yaml")) == plain(config.build())
    tree = yaml.safe_load((ROOT / "config.yaml").read_text())
    for key in LEAVES - {key for key in LEAVES if key.startswith("input.schema_registry.")}:
        branch = tree
        for step in key.split("."):
            branch = branch[step]


def test_set_beats_the_environment_which_beats_the_file(tmp_path):
    file = tmp_path / "settings.yaml"
    file.write_text("name: a\ncanopy: {t1: 9, t2: 1, max: 5}")
    environment = {
        "STREAM_CANOPY_CANOPY__T2": "2",
        "STREAM_CANOPY_CANOPY__MAX": "6",
        "STREAM_CANOPY_PORT": "x",
    }
    settings = config.load(file, environment, ["canopy.max=7"])
    assert (settings.canopy.t1, settings.canopy.t2, settings.canopy.max) == (9, 2, 7)
    assert (settings.kafka.group_id, settings.kafka.topics.clusters) == ("a", "a.clusters")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    file = tmp_path / "settings.yaml"
    file.write_bytes("input:\r\n  id: número\r\ncanopy:\r\n  t2: 1e-3\r\nrefine:\r\n".encode(encoding))
    settings = config.load(file)
    assert (settings.input.id, settings.canopy.t2) == ("número", 0.001)


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("input.fields=a, b", ["a", "b"]),
        ("input.fields=[007, no]", ["007", "no"]),
        ("input.version=007", "007"),
        ("input.masks=\\d{1,3}", ["\\d{1,3}"]),
        ("canopy.metric=Cosine", "cosine"),
        ("refine.clusters=12", 12),
        ("refine.every=250ms", 0.25),
        ("kafka.topics.rejected=null", None),
    ],
)
def test_values_as_people_type_them(typed, value):
    assert attrgetter(typed.partition("=")[0])(config.load(overrides=[typed])) == value


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        (["t2=1"], "did you mean canopy.t2"),
        (["canopy.metrc=cosine"], "did you mean canopy.metric"),
        (["canopy.metric=dot"], "choices: cosine, euclidean"),
        (["canopy.t1=1", "canopy.t2=2"], "t1 is the loose threshold"),
        (["canopy.t2=0"], "canopy.t2"),
        (["canopy.t2=.nan"], "canopy.t2"),
        (["refine.every=soon"], "not a positive duration"),
        (["name=a}b"], "name"),
        (["kafka.topics.rejected=records"], "cannot be an output"),
        (["redis.password=file:missing"], "cannot read missing"),
        (["canopy.t2"], "key=value"),
    ],
)
def test_a_bad_setting_is_named(typed, said):
    with pytest.raises(SettingsError, match=said):
        config.load(overrides=typed)


def test_secrets_come_from_files_and_never_print(tmp_path):
    (tmp_path / "password").write_text("hunter2\n")
    settings = config.load(
        overrides=[f"redis.password=file:{tmp_path}/password", "redis.url=redis://:hunter2@h"]
    )
    assert settings.redis.password.reveal() == "hunter2" and "hunter2" not in repr(settings)
    (tmp_path / "broken.yaml").write_text("redis:\n  password: 'hunter2\n  url: x")
    with pytest.raises(SettingsError, match="line") as refusal:
        config.load(tmp_path / "broken.yaml")
    assert "hunter2" not in str(refusal.value)
