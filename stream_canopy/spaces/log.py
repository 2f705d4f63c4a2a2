"""The log kind: lines are grouped by their template, which is what is left once the values are masked."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from stream_canopy.config import InputSettings, Settings
from stream_canopy.errors import SettingsError
from stream_canopy.spaces.base import CenterIndex, Floats, Ints, KindDefaults, Neighbours, Seen, State, Values
from stream_canopy.spaces.documents import Documents
from stream_canopy.spaces.forms import Forms
from stream_canopy.spaces.masks import MASK, VALUE, Words, located_words, masked_words
from stream_canopy.spaces.strings import read_strings, warm_up_strings, without
from stream_canopy.spaces.templates import NOTHING_KNOWN, Vocabulary, find_templates, merge_values, skeletons
from stream_canopy.spaces.tokens.hashes import hash_of, mix
from stream_canopy.spaces.tokens.index import TokenIndex
from stream_canopy.spaces.tokens.rows import Rows, distances, spans, starts_of
from stream_canopy.spaces.tokens.space import RowCache, TokenSpace, objects
from stream_canopy.spaces.tokens.tokenizer import count_tokens
from stream_canopy.spaces.tokens.weights import MOST_TOKENS

MESSAGE_FIELDS = ("text", "message", "msg", "log", "line", "body")
LONGEST_TEMPLATE = 4000
_FEW_LINES = 64  # for so few, the fixed cost of masking is more than that of remembering each line

# Beside a line's words, which weigh 1 together. It puts lines whose fixed words differ beyond the default
# threshold however long they are, and leaves within it those that share half their words and all fixed ones.
_OUTLINE_WEIGHT = 0.6
_THRESHOLDS = {"jaccard": 0.5, "cosine": 0.33}

_SIGN = re.compile(r"(?<![\w>.-])[-+.~]{1,2}<\*>")
_RUN_OF_MASKS = re.compile(r"<\*>(?:[ :.,/#-]{0,2}<\*>)+")


class _Patterns:
    """`input.masks` and `input.distinguish`."""

    def __init__(self, settings: InputSettings) -> None:
        self._masks = [self._compile("masks", pattern) for pattern in settings.masks]
        self._marks = [self._compile("distinguish", pattern) for pattern in settings.distinguish]

    @staticmethod
    def _compile(setting: str, pattern: str) -> re.Pattern[str]:
        try:
            compiled = re.compile(pattern)
        except (re.error, OverflowError) as error:
            raise SettingsError(
                f"input.{setting}: {pattern!r} is not a regular expression: {error}"
            ) from None
        if compiled.fullmatch(""):
            raise SettingsError(f"input.{setting}: {pattern!r} matches empty text, so it matches everywhere")
        return compiled

    def mask(self, line: str) -> str:
        for pattern in self._masks:
            line = pattern.sub(MASK, line)
        return line

    def marks(self, line: str) -> list[re.Match[str]]:
        return sorted((mark for pattern in self._marks for mark in pattern.finditer(line)), key=re.Match.span)

    def words(self, lines: list[str]) -> Words:
        if not self._masks and not self._marks:
            return masked_words(lines, np.zeros(len(lines), np.int64))
        # Regular expressions are slow enough to be worth sparing the repeats.
        place_of = {line: place for place, line in enumerate(dict.fromkeys(lines))}
        distinct = list(map(self.mask, place_of))
        marks = ["\n".join([mark[0] for mark in self.marks(line)]) for line in distinct]
        tag_of = {mark: hash_of(mark) for mark in set(marks)}
        words = masked_words(distinct, np.array([tag_of[mark] for mark in marks], np.int64))
        return words.take(np.array([place_of[line] for line in lines], np.int64))


class _Masked(NamedTuple):
    """Lines with their values masked, and which are then the same."""

    words: Words
    outlines: Ints
    hashes: Ints  # of the distinct lines, ascending
    firsts: Ints  # a line with each hash
    copies: Ints  # each line's place in `hashes`

    @property
    def distinct(self) -> Words:
        return self.words.take(self.firsts)


class LogSpace(TokenSpace):
    """The state has the hashes of the warm-up's fixed `words`, and of its `templates` that have blanks."""

    defaults = KindDefaults(
        metrics=("jaccard", "cosine"), mode="append", method="agglomerative", linkage="single"
    )
    has_forms = True

    def __init__(self, settings: Settings, state: State) -> None:
        super().__init__(settings, state)
        self._patterns = _Patterns(settings.input)
        self._cache, self._by_line = RowCache(), RowCache()
        self._vocabulary = Vocabulary(*(np.frombuffer(state[key], "<i8") for key in ("words", "templates")))

    @classmethod
    def settle(cls, settings: Settings, documents: Documents) -> State:
        patterns = _Patterns(settings.input)
        state, lines = warm_up_strings(settings.input, documents, MESSAGE_FIELDS)
        words = patterns.words(lines)
        templates, template_of = find_templates(words, NOTHING_KNOWN.templates)
        uses, hashes = np.bincount(template_of), skeletons(templates)
        with_blanks = np.unique(template_of[hashes[template_of] != skeletons(words)])
        # A line that came once does not show which of its words are fixed.
        repeated = templates.take(np.flatnonzero(uses > 1))
        return state | {
            "words": _commonest(repeated.hashes, uses[uses > 1][repeated.owners]),
            "templates": _commonest(hashes[with_blanks], uses[with_blanks]),
        }

    @classmethod
    def fewest_to_settle(cls, settings: Settings) -> int:
        _Patterns(settings.input)  # a worker asks this first, so a bad pattern stops it before any record
        return 1

    def read(self, documents: Documents) -> tuple[Values, dict[int, str]]:
        lines, problems = read_strings(self.settings.input, self.state, documents)
        lines = without(lines, problems)
        if self.settings.input.group_by and lines:
            # Each group will ask for its few lines, and masking them all at once is far cheaper.
            self._by_line.rows(lines, self._mask_and_weigh)
        return objects(lines), problems

    def rows(self, values: Values) -> Rows:
        if len(values) <= _FEW_LINES:
            return self._by_line.rows(values.tolist(), self._mask_and_weigh)
        return self._mask_and_weigh(values.tolist())

    def _mask_and_weigh(self, lines: list[str]) -> Rows:
        rows, copies = self.distinct_rows(objects(lines))
        return rows.take(copies)

    def distinct_rows(self, values: Values) -> tuple[Rows, Ints]:
        """A row for each distinct masked line, and which of them each value has."""
        lines = self._mask(values)

        def make(hashes: list[int]) -> Rows:
            firsts = lines.firsts[np.searchsorted(lines.hashes, hashes)]
            return self._weigh(lines.words.take(firsts), lines.outlines[firsts], _OUTLINE_WEIGHT)

        return self._cache.rows(lines.hashes.tolist(), make), lines.copies

    def _mask(self, values: Values) -> _Masked:
        words = self._patterns.words(values.tolist())
        hashes, outlines = self._vocabulary.apply(words)
        return _Masked(words, outlines, *np.unique(hashes, return_index=True, return_inverse=True))

    def _weigh(self, words: Words, outlines: Ints, outline_weight: float) -> Rows:
        """Each line's tokens: its words; its hash, so that their order matters a little; and its outline."""
        owners, fixed, outlines = words.owners, words.hashes != VALUE, mix(outlines + 1)
        sizes = np.bincount(owners[fixed], minlength=len(outlines))
        extras = np.column_stack([mix(skeletons(words)), outlines]).ravel()
        tokens = np.insert((words.hashes + words.tags[owners])[fixed], np.cumsum(sizes).repeat(2), extras)
        rows = count_tokens(starts_of(sizes + 2), tokens)
        owners = rows.owners
        weights = np.where(
            rows.tokens == outlines[owners], outline_weight, rows.weights / (sizes + 1)[owners]
        )
        return Rows.of(rows.starts, rows.tokens, np.sqrt(weights) if self.metric == "cosine" else weights)

    def index(self) -> CenterIndex:
        return _LineIndex(self)

    def expensive(self, values: Values, left: Ints, right: Ints) -> Floats:
        lines = self._mask(values)
        rows = self._weigh(lines.distinct, lines.outlines[lines.firsts], outline_weight=0)
        return distances(self.metric, rows, lines.copies[left], rows, lines.copies[right])

    def alike(self, values: Values) -> Ints:
        lines = self._mask(values)
        templates, template_of = find_templates(lines.distinct, self._vocabulary.templates)
        return skeletons(merge_values(templates))[template_of[lines.copies]]

    def firsts(self, values: Values, canopies: Sequence[str], homes: Ints, seen: Seen) -> Ints:
        if not len(values):
            return homes
        lines, found = self._mask(values), []
        rows = np.sort(np.unique(lines.copies * len(canopies) + homes, return_index=True)[1])
        starts, words = lines.words.starts, lines.words.hashes
        hashes = lines.hashes[lines.copies[rows]].tolist()
        for row, home, line in zip(rows.tolist(), homes[rows].tolist(), hashes, strict=True):
            forms = seen.get(canopies[home]) or seen.setdefault(canopies[home], Forms())
            if line not in forms.lines and forms.admits(line, words[starts[row] : starts[row + 1]].tolist()):
                found.append(row)
        return np.array(found, np.int64)

    def typical(self, values: Values, weights: Floats, starts: Ints) -> list[Any]:
        """The first line of the form that weighs most in its run."""
        runs = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        forms = np.unique(runs * len(values) + self._mask(values).copies, return_inverse=True)[1]
        return self.plain(values[np.lexsort((-np.bincount(forms, weights)[forms], runs))[starts[:-1]]])

    def thresholds(self, values: Values) -> tuple[float, float]:
        return _THRESHOLDS[self.metric], _THRESHOLDS[self.metric]

    def link_threshold(self, values: Values | None = None) -> float:
        return 1e-9  # `alike` has already joined the lines of each template

    def describe(self, values: Values, starts: Ints) -> list[dict[str, Any]]:
        lines = self._mask(values)
        words, copies = lines.distinct, lines.copies
        hashes = words.hashes.tolist()
        forms = [set(hashes[start:end]) for start, end in pairwise(words.starts.tolist())]
        sizes = np.array(list(map(len, forms)))
        shown, shared = [], []
        for start, end in pairwise(starts.tolist()):
            # The line with the most distinct words has no name that happens to be a fixed word too.
            shown.append(self._patterns.mask(values[start + sizes[copies[start:end]].argmax()]))
            shared.append(set.intersection(*map(forms.__getitem__, set(copies[start:end].tolist()))))
        return [
            {"template": self._template(*each)}
            for each in zip(shown, located_words(shown), shared, strict=True)
        ]

    def _template(self, line: str, words: list[tuple[int, int, int]], shared: set[int]) -> str:
        """The line with its values masked, and the words that some line of its cluster lacks."""
        marks = [mark.span() for mark in self._patterns.marks(line)]
        pieces, done = [], 0
        for word, start, end in words:
            varies = word == VALUE or word not in shared
            if varies and start >= 0 and not any(low < end and start < high for low, high in marks):
                pieces += [line[done:start], MASK]
                done = end
        template = _RUN_OF_MASKS.sub(MASK, _SIGN.sub(MASK, "".join([*pieces, line[done:]]))).strip()
        half = LONGEST_TEMPLATE // 2
        return (
            template if len(template) <= 2 * half else template[: half - len(MASK)] + MASK + template[-half:]
        )


class _LineIndex(TokenIndex):
    """Searches once for all the lines of a batch that are the same when masked."""

    def __init__(self, space: LogSpace) -> None:
        super().__init__(space.rows, space.metric)
        self._space = space

    def _search(self, values: Values, radius: float) -> Neighbours:
        if len(values) <= _FEW_LINES:
            return super()._search(values, radius)
        rows, copies = self._space.distinct_rows(values)
        near = self._search_rows(rows, radius)
        starts, places = spans(near.starts, copies)
        return Neighbours(starts, near.slots[places], near.distances[places])


def _commonest(hashes: Ints, uses: Ints) -> bytes:
    distinct, inverse = np.unique(hashes, return_inverse=True)
    kept = np.argsort(-np.bincount(inverse, uses), kind="stable")[:MOST_TOKENS]
    return np.sort(distinct[kept]).astype("<i8").tobytes()
