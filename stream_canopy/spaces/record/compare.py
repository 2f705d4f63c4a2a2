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
from stream_canopy.spaces.record.reader import Profile, Reader, sent_fields, unpacked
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
# Past this many known fields, a late one is less needed and more likely to be bookkeeping.
_ENOUGH_FIELDS = 5
_TELLING_LENGTH = 6  # a shorter value of a late field is more likely a flag or a class, and weighs less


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
        self._compares_late = not rules
        self._in_whole = [] if rules else [p for p in self._spelt if self.columns[p].form != "label"]
        self._swappable = [place for place in self._spelt if self.columns[place].form == "text"][
            :_MOST_SWAPPABLE
        ]

    def distances(self, records: Values, left: Ints, right: Ints) -> Floats:
        found = np.empty(len(left))
        for pairs in self._batches(len(records), left, right):
            used, ours, theirs = _renumbered(records, left[pairs], right[pairs])
            parts, late = self._parts(used, ours, theirs), self._late(used, ours, theirs)
            found[pairs] = self.combine(parts, self.weights, late)
        return found

    def parts(self, records: Values, left: Ints, right: Ints) -> Parts:
        columns, whole = np.empty((len(self.columns), len(left))), np.empty(len(left))
        for pairs in self._batches(len(records), left, right):
            columns[:, pairs], whole[pairs] = self._parts(*_renumbered(records, left[pairs], right[pairs]))
        return Parts(columns, whole if self._in_whole else None)

    def combine(self, parts: Parts, weights: Floats, late: tuple[Floats, Floats] | None = None) -> Floats:
        compared, agreed = np.zeros((2, parts.columns.shape[1]))
        for place, (apart, weight) in enumerate(zip(parts.columns, weights, strict=True)):
            if parts.whole is not None and place in self._in_whole:
                apart = (apart + parts.whole) / 2
            present = ~np.isnan(apart)
            compared += weight * present
            agreed += weight * np.where(present, 1 - apart, 0)
        usual = weights @ np.array([column.presence for column in self.columns]) ** 2
        least = max(_LEAST_EVIDENCE * usual, 1e-300)
        if late is None:
            return np.clip(1 - agreed / np.maximum(compared, least), 0, 1)
        # A late field may be the same in every record, so agreeing on it does not outweigh the known ones.
        known = (compared - agreed) / np.maximum(compared, least)
        together = 1 - (agreed + late[1]) / np.maximum(compared + late[0], least)
        return np.clip(np.where(late[0] > 0, np.maximum(known, together), together), 0, 1)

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
        stored = self._reader.lines(records)
        lines = {(column.name, column.form): stored[:, at] for at, column in enumerate(self._reader.spelt)}
        texts = np.full((len(self.columns), len(records)), "", object)
        found, sent = np.empty((len(self.columns), len(left))), None
        for place, column in enumerate(self.columns):
            if (column.name, column.form) in lines:
                texts[place] = lines[column.name, column.form]
                continue
            sent = sent or sent_fields(unpacked(record.packed for record in records), self._fields)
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

    def _late(self, records: Values, left: Ints, right: Ints) -> tuple[Floats, Floats] | None:
        """For each pair, the weight of the late fields that both have, and how much of that agrees."""
        if not (self._compares_late and any(late := [record.late for record in records.tolist()])):
            return None
        fields = list(map(dict, late))
        shared = [
            (pair, text, fields[other][path])
            for pair, (one, other) in enumerate(zip(left.tolist(), right.tolist(), strict=True))
            for path, text in late[one]
            if path in fields[other]
        ]
        if not shared:
            return None
        pairs, ours, theirs = zip(*shared, strict=True)
        texts, numbers = _numbered([*ours, *theirs])
        sides = numbers.reshape(2, -1)
        typical = self.weights.mean() * min(1, _ENOUGH_FIELDS / len(self.weights)) ** 2
        lengths = np.fromiter(map(len, texts), np.int64)[sides].min(axis=0)
        weights = typical * np.minimum(lengths / _TELLING_LENGTH, 1)
        apart = self._between("auto", texts, *sides) * (sides[0] != sides[1])
        compared, agreed = (np.bincount(pairs, own, len(left)) for own in (weights, weights * (1 - apart)))
        # However many there are, they count for no more than the known ones.
        share = self.weights.sum() / np.maximum(compared, self.weights.sum())
        return compared * share, agreed * share

    def _compare_texts(self, texts: np.ndarray, left: Ints, right: Ints, found: Floats) -> None:
        by_number, numbers = _numbered(texts.ravel().tolist())
        numbers = numbers.reshape(texts.shape)
        ours, theirs = numbers[:, left], numbers[:, right]
        swapped = _unswap(ours, theirs, self._swappable, by_number)
        for place in self._spelt:
            present = (ours[place] > 0) & (theirs[place] > 0)
            found[place] = np.where(present, _SWAP_COST * swapped[place], np.nan)
            unequal = np.flatnonzero(present & (ours[place] != theirs[place]))
            if len(unequal):
                compare = "exact" if self.columns[place].form == "label" else self._compare[place]
                apart = self._between(compare, by_number, ours[place, unequal], theirs[place, unequal])
                found[place, unequal] = np.maximum(apart, found[place, unequal])

    def _between(self, compare: str, texts: np.ndarray, left: Ints, right: Ints) -> Floats:
        if compare == "exact":
            return np.ones(len(left))
        texts, left, right = _renumbered(texts, left, right)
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


def _renumbered(items: np.ndarray, left: Ints, right: Ints) -> tuple[np.ndarray, Ints, Ints]:
    """Just the items that these pairs use, and the pairs as places among them."""
    used, places = np.unique(np.concatenate([left, right]), return_inverse=True)
    return items[used], places[: len(left)], places[len(left) :]


def _numbered(texts: list[str]) -> tuple[np.ndarray, Ints]:
    """The texts by number, and the number of each. Equal texts get one number, and the empty one gets 0."""
    numbers = map({"": 0}.setdefault, texts, range(1, len(texts) + 1))
    return objects(["", *texts]), np.fromiter(numbers, np.int64, len(texts))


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
