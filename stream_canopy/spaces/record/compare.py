"""The expensive distance: a weighted mean over the columns that both records have, from 0 to 1."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from rapidfuzz.distance import OSA
from rapidfuzz.process import cpdist

from stream_canopy.config.schema import FieldRule
from stream_canopy.spaces.base import Flags, Floats, Ints, Values
from stream_canopy.spaces.record.columns import MEASURES, Column, paths_named
from stream_canopy.spaces.record.measures import gaps
from stream_canopy.spaces.record.reader import Profile, Reader, sent_fields
from stream_canopy.spaces.tokens.rows import Rows, distances
from stream_canopy.spaces.tokens.space import objects
from stream_canopy.spaces.tokens.tokenizer import tokenize
from stream_canopy.spaces.tokens.weights import TfIdf

_CELLS_AT_ONCE = 1 << 17
_LONGEST_EDIT = 1_000  # characters; edit distance is quadratic
# Unrelated words seldom differ in fewer of their characters than this.
_UNRELATED_EDIT = 0.6
# Two records are not a match for agreeing on less than this share of what two records usually both have.
_LEAST_EVIDENCE = 0.25
_SWAP_COST = 0.1
_MOST_SWAPPABLE = 12


class Parts(NamedTuple):
    columns: Floats  # a row for each column and a place for each pair; NaN where either record lacks it
    whole: Floats | None  # between all their text, wherever it stands


class Comparer:
    """Follows `refine.fields` to the letter. With none, it uses the profile's columns and weights, and text
    counts half by column and half as a whole, which finds what was typed into the wrong field.
    """

    def __init__(self, profile: Profile, rules: dict[str, FieldRule]) -> None:
        self._fields, self._reader = profile.fields, Reader(profile)
        self._trigram_weights = TfIdf(profile.trigram_weights)
        self.columns = [_ruled(profile, name, rule) for name, rule in rules.items()] or profile.columns
        self.weights = np.array([column.weight for column in self.columns])
        self._compare = [rule.compare for rule in rules.values()] or ["auto"] * len(self.columns)
        self._spelt = [place for place, column in enumerate(self.columns) if not column.measured]
        self._in_whole = [] if rules else [p for p in self._spelt if self.columns[p].form != "label"]
        self._swappable = [place for place in self._spelt if self.columns[place].form == "text"][
            :_MOST_SWAPPABLE
        ]

    def distances(self, records: Values, left: Ints, right: Ints) -> Floats:
        found = np.empty(len(left))
        for pairs in self._batches(len(records), left, right):
            found[pairs] = self.combine(self._parts(records, left[pairs], right[pairs]), self.weights)
        return found

    def parts(self, records: Values, left: Ints, right: Ints) -> Parts:
        columns, whole = np.empty((len(self.columns), len(left))), np.empty(len(left))
        for pairs in self._batches(len(records), left, right):
            columns[:, pairs], whole[pairs] = self._parts(records, left[pairs], right[pairs])
        return Parts(columns, whole if self._in_whole else None)

    def combine(self, parts: Parts, weights: Floats) -> Floats:
        compared, agreed = np.zeros((2, parts.columns.shape[1]))
        for place, (apart, weight) in enumerate(zip(parts.columns, weights, strict=True)):
            if parts.whole is not None and place in self._in_whole:
                apart = (apart + parts.whole) / 2
            present = ~np.isnan(apart)
            compared += weight * present
            agreed += weight * np.where(present, 1 - apart, 0)
        usual = weights @ np.array([column.presence for column in self.columns]) ** 2
        return np.clip(1 - agreed / np.maximum(compared, max(_LEAST_EVIDENCE * usual, 1e-300)), 0, 1)

    def trigrams(self, texts: list[str]) -> Rows:
        return self._trigram_weights.weigh(tokenize(texts, ngrams=True))

    def _batches(self, size: int, left: Ints, right: Ints) -> list[Ints]:
        """The pairs, with those of related records together, so that few records are prepared twice."""
        most = max(_CELLS_AT_ONCE // len(self.columns), 256)
        if len(left) <= most:
            return [np.arange(len(left))] if len(left) else []
        lowest = np.arange(size)
        for _ in range(2):
            np.minimum.at(lowest, left, lowest[right])
            np.minimum.at(lowest, right, lowest[left])
        return np.split(np.argsort(lowest[left], kind="stable"), range(most, len(left), most))

    def _parts(self, records: Values, left: Ints, right: Ints) -> Parts:
        used, places = np.unique(np.concatenate([left, right]), return_inverse=True)
        records, left, right = records[used], places[: len(left)], places[len(left) :]
        stored = self._reader.lines(records)
        lines = {(column.name, column.form): stored[:, at] for at, column in enumerate(self._reader.spelt)}
        texts = np.full((len(self.columns), len(records)), "", object)
        found, sent = np.empty((len(self.columns), len(left))), None
        for place, column in enumerate(self.columns):
            if (column.name, column.form) in lines:
                texts[place] = lines[column.name, column.form]
                continue
            sent = sent or sent_fields([record.packed for record in records], self._fields)
            if column.measured:
                apart = gaps(column.points(column.cells(sent)), left, right)
                found[place] = np.minimum(apart, column.scale) / column.scale
            else:
                texts[place] = objects(column.texts(column.cells(sent)))
        self._compare_texts(texts, left, right, found)
        if not self._in_whole:
            return Parts(found, None)
        rows = self.trigrams(list(map(" ".join, zip(*texts[self._in_whole].tolist(), strict=True))))
        return Parts(found, distances("cosine", rows, left, rows, right))

    def _compare_texts(self, texts: np.ndarray, left: Ints, right: Ints, found: Floats) -> None:
        # Equal texts get equal numbers, and the empty one gets 0.
        numbered, cells = {"": 0}, texts.ravel().tolist()
        numbers = np.fromiter(map(numbered.setdefault, cells, range(1, len(cells) + 1)), np.int64, len(cells))
        numbers, by_number = numbers.reshape(texts.shape), objects(["", *cells])
        ours, theirs = numbers[:, left], numbers[:, right]
        swapped = _unswap(ours, theirs, self._swappable, by_number)
        for place in self._spelt:
            present = (ours[place] > 0) & (theirs[place] > 0)
            found[place] = np.where(present, _SWAP_COST * swapped[place], np.nan)
            unequal = np.flatnonzero(present & (ours[place] != theirs[place]))
            if len(unequal):
                apart = self._between(place, by_number, ours[place, unequal], theirs[place, unequal])
                found[place, unequal] = np.maximum(apart, found[place, unequal])

    def _between(self, place: int, texts: np.ndarray, left: Ints, right: Ints) -> Floats:
        compare = self._compare[place]
        if compare == "exact" or self.columns[place].form == "label":
            return np.ones(len(left))
        used, places = np.unique(np.concatenate([left, right]), return_inverse=True)
        texts, left, right = texts[used], places[: len(left)], places[len(left) :]
        if compare != "tokens":
            heads = objects([text[:_LONGEST_EDIT] for text in texts])
            edits = cpdist(
                heads[left].tolist(), heads[right].tolist(), scorer=OSA.normalized_distance, dtype=np.float64
            )
            if compare == "edit":
                return edits
        rows = self.trigrams(texts.tolist())
        shared = distances("cosine", rows, left, rows, right)
        # Edits forgive a typo in a short word; trigrams forgive words that were moved, added or left out.
        return shared if compare == "tokens" else np.minimum(shared, edits / _UNRELATED_EDIT)


def _unswap(ours: Ints, theirs: Ints, places: list[int], texts: np.ndarray) -> Flags:
    """Exchanges two columns of a record where one holds just what the other record has in the other."""
    swapped = np.zeros(ours.shape, np.bool_)
    for one, other in combinations(places, 2):
        crossed = ((ours[one] == theirs[other]) & (ours[one] > 0)) | (
            (ours[other] == theirs[one]) & (ours[other] > 0)
        )
        pairs = np.flatnonzero(crossed & (ours[one] != theirs[one]) & (ours[other] != theirs[other]))
        if not len(pairs):
            continue
        # Which record gives way depends only on the texts, so the distance is the same both ways round.
        ours_first = texts[ours[one, pairs]] < texts[theirs[one, pairs]]
        for side, moved in ((ours, pairs[ours_first]), (theirs, pairs[~ours_first])):
            side[one, moved], side[other, moved] = side[other, moved], side[one, moved]
        swapped[one, pairs] = swapped[other, pairs] = True
    return swapped


def _ruled(profile: Profile, name: str, rule: FieldRule) -> Column:
    """The column that a rule names. Rules may have changed since the model was made."""
    known = (column for column in profile.columns if column.name == name)
    column = next(known, None) or Column(name=name, paths=paths_named(name, profile.fields))
    form: str = column.form
    if rule.compare in MEASURES:
        form = rule.compare
    elif rule.compare != "auto" and form not in ("code", "day"):
        form = "label" if rule.compare == "exact" else "text"
    return replace(column, form=form, weight=rule.weight, given_scale=rule.scale)
