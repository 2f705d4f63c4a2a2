"""The examples for logs and embeddings run and find what was put in."""

import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_group_logs(capsys):
    runpy.run_path(str(EXAMPLES / "group_logs.py"))
    sizes, templates = zip(
        *(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines()), strict=True
    )
    assert sum(map(int, sizes)) == 2000
    assert sorted(templates) == [
        "Accepted password for <*> from <*> port <*>",
        "Disk <*> is <*>% full",
        "Failed password for <*> from <*> port <*>",
        "GET <*> took <*> ms",
    ]


def test_topics_from_embeddings():
    example = runpy.run_path(str(EXAMPLES / "topics_from_embeddings.py"))
    planted = {word: topic for topic, words in enumerate(example["TOPICS"]) for word in words}
    pairs = set(
        zip((planted[ticket.split()[0]] for ticket in example["tickets"]), example["topics"], strict=True)
    )
    assert len(pairs) == len(set(example["topics"])) == 4
