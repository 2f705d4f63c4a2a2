"""Messy records of invented people, with the person behind each one.

Names are built from syllables and drawn with Zipf-like frequencies: the commonest given name covers about 2%
of people and the commonest surname about 1%. Relatives, who share a home and a surname, are near misses.
"""

from collections.abc import Iterator
from datetime import date
from itertools import islice
from random import Random
from typing import Any

import numpy as np

FIELDS = ("given_name", "surname", "born", "street", "town", "postcode", "phone", "email")

_SYLLABLES = [
    onset + vowel + coda
    for onset in ("b", "br", "ch", "d", "f", "g", "h", "j", "k", "l", "m", "n", "p", "r", "s", "st", "t", "v")
    for vowel in "aeiou"
    for coda in ("", "", "", "l", "n", "r", "s")
]
_ROADS = ("Street", "Street", "Street", "Road", "Road", "Avenue", "Lane", "Drive", "Court")
_SHORT_ROADS = {"Street": "St", "Road": "Rd", "Avenue": "Ave", "Lane": "Ln", "Drive": "Dr", "Court": "Ct"}
_EARLIEST_BIRTH = date(1935, 1, 1).toordinal()


def people(count: int, seed: int = 0, repeats: float = 1.0) -> tuple[list[dict[str, Any]], np.ndarray]:
    """`count` shuffled records with an `id` and most of `FIELDS`, and the number of the person behind each.

    A person has one clean record and, on average, `repeats` more with one to three slips each.
    """
    random = Random(seed)
    drawn = list(islice(_records(random, repeats), count))
    random.shuffle(drawn)
    for number, (_, record) in enumerate(drawn):
        record["id"] = f"p{number}"
    return [record for _, record in drawn], np.array([person for person, _ in drawn], np.int64)


class _Names:
    """Invented words, where the one of rank r is drawn in proportion to 1 / (r + offset)."""

    def __init__(self, random: Random, size: int, offset: int) -> None:
        self._random, self._size, self._offset = random, size, offset
        self._words: dict[int, str] = {}

    def rank(self) -> int:
        return int(self._offset * (1 + self._size / self._offset) ** self._random.random()) - self._offset

    def word(self, rank: int) -> str:
        if rank not in self._words:
            syllables = self._random.choices(_SYLLABLES, k=self._random.choice((2, 2, 3)))
            self._words[rank] = "".join(syllables).title()
        return self._words[rank]

    def draw(self) -> str:
        return self.word(self.rank())


def _records(random: Random, repeats: float) -> Iterator[tuple[int, dict[str, Any]]]:
    given, surnames = _Names(random, 5_000, 8), _Names(random, 150_000, 10)
    streets, towns = _Names(random, 50_000, 20), _Names(random, 4_000, 5)

    def home() -> dict[str, str]:
        town = towns.rank()
        return {
            "street": f"{int(400 ** random.random())} {streets.draw()} {random.choice(_ROADS)}",
            "town": towns.word(town),
            "postcode": str(10_000 + (town * 7_919 + random.randrange(8)) % 90_000),
        }

    person = 0
    while True:
        family = {"surname": surnames.draw(), **home()}
        for _ in range(random.choice((1, 1, 1, 1, 1, 1, 2, 3))):
            first = given.draw()
            handle = random.choice((f"{first}.{family['surname']}", first[0] + family["surname"], first))
            clean = {
                "given_name": first,
                **family,
                "born": date.fromordinal(_EARLIEST_BIRTH + random.randrange(26_000)).isoformat(),
                "phone": f"0{random.randrange(200, 1000)} {random.randrange(10**6):06d}",
                "email": f"{handle.lower()}{random.randrange(100)}@example.{random.choice(('com', 'org'))}",
            }
            yield person, clean
            while random.random() < repeats / (1 + repeats):
                messy = dict(clean)
                for _ in range(random.randint(1, 3)):
                    if random.random() < 0.04:
                        messy.update(home())
                    else:
                        _slip(random, messy)
                yield person, messy
            person += 1


def _slip(random: Random, record: dict[str, str]) -> None:
    field, chance = random.choice(list(record)), random.random()
    if chance < 0.55:
        record[field] = _typo(random, record[field])
    elif chance < 0.8:
        del record[field]
    elif chance < 0.86:
        record[field] = record[field].upper()
    elif chance < 0.92 and "street" in record:
        record["street"] = " ".join(_SHORT_ROADS.get(word, word) for word in record["street"].split())
    elif chance < 0.96 and "given_name" in record and "surname" in record:
        record["given_name"], record["surname"] = record["surname"], record["given_name"]
    elif "given_name" in record:
        record["given_name"] = record["given_name"][:1] + "."


def _typo(random: Random, text: str) -> str:
    """Inserts, drops, replaces or transposes one character."""
    if not text:
        return text
    at = random.randrange(len(text))
    head, here, tail = text[:at], text[at], text[at + 1 :]
    stray = random.choice("0123456789" if here.isdigit() else "abcdefghijklmnoprstuvy")
    return head + random.choice((stray + here + tail, tail, stray + tail, tail[:1] + here + tail[1:]))
