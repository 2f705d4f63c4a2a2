"""Generates log lines from random templates, with the values that real ones have."""

import random
import uuid
from collections.abc import Callable


def _word(generator: random.Random) -> str:
    syllables = generator.randint(2, 4)
    return "".join(generator.choice("bcfghklmnprstvz") + generator.choice("aeiou") for _ in range(syllables))


def _makers(generator: random.Random) -> list[Callable[[], str]]:
    number, names = generator.randrange, [_word(generator) + "x" for _ in range(5000)]
    return [
        lambda: str(number(100_000)),
        lambda: f"{generator.random() * 900:.2f} {generator.choice(['ms', 's', 'KB', 'MB'])}",
        lambda: f"10.{number(256)}.{number(256)}.{number(256)}:{number(1024, 65536)}",
        lambda: f"0x{generator.getrandbits(32):08x}",
        lambda: str(uuid.UUID(int=generator.getrandbits(128))),
        lambda: f"/var/{generator.choice(names)}/{generator.choice(names)}.dat",
        lambda: f"id=job_{number(10**9)}",
        lambda: generator.choice(names),
    ]


def log_lines(count: int, templates: int, seed: int = 0) -> tuple[list[str], list[int]]:
    """The lines and the template of each. A template has 4 to 12 words and 1 to 4 values.

    Template n is used in proportion to 1 / n. One value in eight is a name, which no mask can know.
    """
    generator = random.Random(seed)
    vocabulary, makers = [_word(generator) for _ in range(2000)], _makers(generator)
    forms = []
    for _ in range(templates):
        words, values = generator.choices(vocabulary, k=generator.randint(4, 12)), generator.randint(1, 4)
        for place in generator.sample(range(len(words)), values):
            words[place] += " {}"
        forms.append((" ".join(words), generator.choices(makers, k=values)))
    labels = generator.choices(range(templates), [1 / rank for rank in range(1, templates + 1)], k=count)
    return [forms[label][0].format(*[make() for make in forms[label][1]]) for label in labels], labels
