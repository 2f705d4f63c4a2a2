"""Tells which log lines are the first of their form in a canopy, without taking each new name for one."""

from collections import defaultdict
from itertools import zip_longest

# A place that has held this many words is a blank. It is more than a refinement needs to find that out.
_MOST_WORDS = 32
_MOST_MIXES = 64  # lines that only put known words together in a new way

Differences = tuple[tuple[int, int | None], ...]


class Forms:
    """The lines that were firsts in one canopy, by how they differ from the very first."""

    __slots__ = ("_first", "_forms", "_mixes", "_words", "lines")

    def __init__(self) -> None:
        self.lines: set[int] = set()  # their hashes
        self._first: list[int] = []
        self._words: dict[int, set[int | None]] = defaultdict(set)  # by place
        self._forms: set[Differences] = set()
        self._mixes = 0

    def admits(self, line: int, words: list[int]) -> bool:
        """Whether the line has a new word outside the blanks, or a new mix of words. If so, it is noted."""
        self._first = self._first or words
        known = self._words
        pairs = enumerate(zip_longest(words, self._first))
        differences = [(place, word) for place, (word, usual) in pairs if word != usual]
        form = tuple([pair for pair in differences if len(known[pair[0]]) < _MOST_WORDS])
        if form in self._forms:
            return False
        new = [(place, word) for place, word in form if word not in known[place]]
        if not new and self._mixes == _MOST_MIXES:
            return False
        self._mixes += not new
        for place, word in new:
            known[place].add(word)
        self._forms.add(form)
        self.lines.add(line)
        return True
