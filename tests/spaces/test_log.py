"""The log kind, through the whole engine."""

import random
import string

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.log_lines import log_lines
from stream_canopy.engine.shape import Shape
from stream_canopy.errors import SettingsError
from stream_canopy.spaces.log import LONGEST_TEMPLATE
from stream_canopy.spaces.neighbours import stack
from stream_canopy.spaces.tokens.space import objects
from tests.spaces.strings_support import cluster, documents, numbered, shape_of

NAMES = ["alice", "bob", "carol", "dave", "erin", "frank"]


def templates(lines, **sections):
    return [event["template"] for event in cluster("log", lines, **sections)[1]]


def random_names(count):
    generator = random.Random(0)
    return ["".join(generator.choices(string.ascii_lowercase[6:], k=9)) for _ in range(count)]


@pytest.mark.parametrize(
    ("one", "other", "template"),
    [
        ("took 12 ms", "took -0.5e3 s", "took <*> ms"),
        ("sent 403 bytes, done", "sent 1190 bytes (1.16 KB), done", "sent <*> bytes, done"),
        ("from 10.0.0.1:80 ok", "from fe80::abcd:ef:1 ok", "from <*> ok"),
        ("mac ab:cd:ef:01:aa:bb up", "mac 00:11:22:33:44:55 up", "mac <*> up"),
        ("job blk_-123 at 0xFF", "job 3f2a-bc at deadbeef", "job <*> at <*>"),
        ("read /etc/hosts: denied", r"read C:\Temp\x.txt: denied", "read <*>: denied"),
        ("open ./run (I/O)", "open logs/app.txt (I/O)", "open <*> (I/O)"),
        ('"GET https://a.b/c?d=e&f"', '"GET /"', '"GET <*>"'),
        ("mail to ann@example.com sent", "mail to MX.Example.org sent", "mail to <*> sent"),
        ("since Fri Jun 17 07:07:00 2005", "since 2024-03-01T10:00:00Z", "since <*>"),
        (
            "md5_init() pid=7 in App.Main",
            "md5_init()  pid=81 in App.Main\r\n",
            "md5_init() pid=<*> in App.Main",
        ),
        ("用户123登录失败，来自10.0.0.1", "用户9登录失败，来自::1", "用户<*>登录失败，来自<*>"),
        ("-----", "=====", "-----"),
    ],
)
def test_values_are_masked(one, other, template):
    space, lines = shape_of("log", ["anything"]).space, objects([one, other])
    assert space.cheap(lines[:1], lines[1:]) == 0
    assert space.describe(lines, np.array([0, 2])) == [{"template": template}]


@pytest.mark.parametrize("metric", ["jaccard", "cosine"])
@pytest.mark.parametrize("warmup", [50, 10_000])
def test_generated_templates_are_recovered(metric, warmup):
    lines, labels = log_lines(8000, 30)
    assert numbered(cluster("log", lines, canopy={"metric": metric, "warmup": warmup})[1]) == numbered(labels)


def test_names_become_blanks_and_states_do_not():
    lines = [f"session for {name} was {state}" for state in ("opened", "closed") for name in NAMES]
    lines += [
        f"the nightly backup {state}"
        for state in ("started", "paused", "resumed", "FAILED", "waiting", "onHold")
    ]
    lines += [f"cannot {verb}" for verb in ("read", "write", "open", "seek", "lock")]
    assert (
        templates(lines)
        == ["session for <*> was opened"] * 6 + ["session for <*> was closed"] * 6 + lines[12:]
    )


def test_two_blanks_that_never_vary_one_at_a_time():
    names = random_names(60)
    lines = [
        f"user {user} was added to group {group} by admin"
        for user, group in zip(names[:30], names[30:], strict=True)
    ]
    assert set(templates(lines)) == {"user <*> was added to group <*> by admin"}


def test_a_name_that_is_a_fixed_word_elsewhere_joins_its_template():
    lines = [f"invalid user {name} from 10.0.0.1" for name in [*NAMES, "disk", "user"]] + ["disk is full"] * 2
    assert templates(lines) == ["invalid user <*> from <*>"] * 8 + lines[8:]


@pytest.mark.parametrize("warmup", [2, 10_000])
def test_endless_names_do_not_found_endless_canopies(warmup):
    lines = ["service is ready"] * 2 + [f"login by {name} refused" for name in random_names(3000)]
    model, events = cluster("log", lines, canopy={"warmup": warmup})
    assert len(model.model) == 2
    assert events[-1]["template"] == "login by <*> refused"


def test_one_rare_line_is_not_lost_among_many_that_differ_in_one_word():
    line = "the replica on this node has " + " ".join(random_names(12))
    assert numbered(cluster("log", [f"{line} recovered"] * 3000 + [f"{line} failed"])[1])[-2:] == [0, 1]


@pytest.mark.parametrize("warmup", [1, 10_000])
def test_distinguish_parts_lines_at_any_threshold(warmup):
    lines = ["ready"] + [" ".join([*random_names(19), state]) for state in ("started", "paused")] * 2
    loose = {"canopy": {"t1": 0.9, "t2": 0.8, "warmup": warmup}, "refine": {"threshold": 0.3}}
    assert numbered(cluster("log", lines, **loose)[1]) == [0, 1, 1, 1, 1]
    model, events = cluster("log", lines, input={"distinguish": ["started", "paused"]}, **loose)
    assert numbered(events) == [0, 1, 2, 1, 2]
    assert len(model.model) == 3


def test_distinguish_keeps_a_number_that_would_be_masked():
    lines = [f"GET /a/{n} status={status} in {n} ms" for n, status in enumerate((200, 500, 200))]
    expected = [f"GET <*> status={status} in <*> ms" for status in (200, 500, 200)]
    assert templates(lines, input={"distinguish": [r"status=\d+"]}) == expected


def test_masks_add_patterns():
    lines = ["search for 'red shoes' done", "search for 'a blue hat' done"]
    assert templates(lines) == lines
    assert templates(lines, input={"masks": ["'[^']*'"]}) == ["search for <*> done"] * 2


@pytest.mark.parametrize("setting", ["masks", "distinguish"])
@pytest.mark.parametrize(
    ("pattern", "reason"), [("(a", "not a regular expression"), (r"\d*", "matches empty")]
)
def test_a_bad_pattern_names_its_setting(setting, pattern, reason):
    with pytest.raises(SettingsError, match=f"input.{setting}.*{reason}"):
        shape_of("log", ["line"], input={setting: [pattern]})


@pytest.mark.parametrize("field", ["text", "message", "msg", "log", "Message"])
def test_the_usual_message_field_is_found(field):
    assert shape_of("log", [{"level": "info", "host": "a", field: "up"}]).state["fields"] == [field]


def test_empty_lines_are_rejected():
    values, problems = shape_of("log", ["up"]).space.read(documents(["", "up", {}]))
    assert (values.tolist(), problems) == (["up"], {0: "text is empty", 2: "text is missing"})


def test_long_stack_traces_are_told_apart_by_their_ends():
    def trace(depth, error):
        return (
            "Traceback:\n" + "".join(f'  File "/app/a.py", line {n}, in walk\n' for n in range(depth)) + error
        )

    lines = [trace(300, "KeyError: 7"), trace(9000, "KeyError: 8"), trace(300, "OSError: disk is full")]
    events = cluster("log", lines)[1]
    assert numbered(events) == [0, 0, 1]
    assert events[0]["template"].startswith('Traceback:\n  File "<*>", line <*>, in walk\n')
    assert events[0]["template"].endswith("KeyError: <*>")


@pytest.mark.parametrize("unit", ["a", "a.", "/", "1:", "ab:", "<*", "-", "字", "x "])
def test_a_line_at_the_limit(unit):
    (template,) = templates([unit * (1_000_000 // len(unit))])
    assert 0 < len(template) <= LONGEST_TEMPLATE


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.text("abf1G:/\\.-<*>() 字", min_size=1, max_size=12), min_size=2, max_size=8))
def test_a_line_means_the_same_whatever_is_beside_it(lines):
    space, values = shape_of("log", ["a b", "a b"]).space, objects(lines)
    assert space.rows(values).pack() == [space.rows(objects([line])).pack()[0] for line in lines]
    index = space.index()
    index.add(values)
    apart = space.cheap(values, values)
    expected = [slot for row in apart for slot in np.argsort(row, kind="stable") if row[slot] < 0.8]
    assert index.search(values, 0.8).slots.tolist() == expected


def test_the_state_holds_hashes_that_every_release_must_read():
    shape = shape_of("log", [f"secret door opened by {name}" for name in NAMES])
    assert b"secret" not in shape.pack()
    assert shape.state["templates"].hex() == "7b8fe5c4140ec013"
    lines = objects(["secret door opened by zoe", "secret door opened by 7"])
    assert Shape.unpack(shape.pack()).space.cheap(lines[:1], lines[1:]) == 0


def test_a_few_lines_of_a_group_get_the_answers_of_a_large_batch():
    lines = log_lines(300, 40)[0]
    space = shape_of("log", lines, {"group_by": "service"}).space
    values, index = space.read(documents(lines))[0], space.index()
    index.add(values[:100])
    together = index.search(values, 0.9)
    apart = stack([index.search(values[start : start + 5], 0.9) for start in range(0, 300, 5)])
    assert len(together.slots) > 300
    assert [column.tolist() for column in apart] == [column.tolist() for column in together]
