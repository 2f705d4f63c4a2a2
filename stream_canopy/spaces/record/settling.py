"""Makes a model's profile from its warm-up."""

import zlib
from typing import NamedTuple

import msgspec
import numpy as np

from stream_canopy.config import Settings
from stream_canopy.spaces.base import Floats, Ints, Values
from stream_canopy.spaces.cells import pick
from stream_canopy.spaces.record import calibrate, survey
from stream_canopy.spaces.record.cleaning import written
from stream_canopy.spaces.record.columns import Column
from stream_canopy.spaces.record.compare import Comparer
from stream_canopy.spaces.record.measures import gaps
from stream_canopy.spaces.record.reader import Profile, Reader, Sent, packed_fields
from stream_canopy.spaces.tokens.rows import distances
from stream_canopy.spaces.tokens.tokenizer import tokenize
from stream_canopy.spaces.tokens.weights import learn_idf

# With fewer words than this, a typo or two leaves a duplicate with too few words in common.
_FEWEST_WORDS = 5
_FEWEST_WORDS_AT_SCALE = 4  # trigrams are common, so searching by them slows as a model grows
_USUAL_T1 = {"cosine": 0.7, "jaccard": 0.82}
_LONG_STREAM = 1_000_000
_T2_SHARE = 0.85
_NEARLY_EQUAL = 0.15
_MOST_SERIALS = 2
_REWEIGHINGS = 2
# Pairs just past the threshold are the most telling misses, unless they are duplicates too, such as
# people who have moved. So weights are learnt with them and without them.
_MARGINS = (0.0, 0.2)


def make_profile(settings: Settings, sent: Sent) -> Profile:
    rules = settings.refine.fields
    columns = survey.survey(sent, rules)
    if rules and settings.input.fields == "auto":
        # Fields that are not compared would only pull matching records into different canopies.
        for column in columns:
            column.keyed = column.name in rules
    warmup = _Warmup(settings, sent, columns)
    if not rules and (revised := warmup.revised_columns()):
        warmup = _Warmup(settings, sent, revised)
    return warmup.calibrated()


class _Fit(NamedTuple):
    weights: Floats
    apart: Floats  # the distance of every pair
    ranked: Ints  # each record's nearest pair, nearest first
    valley: calibrate.Valley

    def under(self, distance: float) -> int:
        return int(np.searchsorted(self.apart[self.ranked], distance))


class _Warmup:
    """The warm-up's distinct records, each with the earlier ones that it might duplicate."""

    def __init__(self, settings: Settings, sent: Sent, columns: list[Column]) -> None:
        self._settings = settings
        typed = list(map("\n".join, zip(*(written(sent[field]) for field in sorted(sent)), strict=True)))
        distinct = {text.encode(errors="replace"): row for row, text in enumerate(typed)}
        # Shuffled by content, so that neither the order of arrival nor the file's format makes a difference.
        rows = [distinct[text] for text in sorted(distinct, key=zlib.crc32)]
        self._sent = sent = {field: pick(cells, rows) for field, cells in sent.items()}
        self._profile = profile = Profile(
            fields=list(sent),
            reads_late=settings.input.fields == "auto",
            columns=columns,
            ngrams=settings.input.tokens == "ngrams",
            rules=msgspec.to_builtins(settings.refine.fields),
        )
        reader = Reader(profile)
        texts = reader.texts(sent)
        words = reader.counts(sent, texts, ngrams=False)
        # A full warm-up is the start of a longer stream.
        longer = len(typed) >= 0.9 * settings.canopy.warmup
        if settings.input.tokens == "auto" and any(c.keyed and c.form in ("text", "code") for c in columns):
            fewest = _FEWEST_WORDS_AT_SCALE if longer else _FEWEST_WORDS
            profile.ngrams = bool(np.median(words.sums(words.weights)) < fewest)
        self._highest_link = calibrate.highest_link(words, _LONG_STREAM if longer else len(rows))
        self._counts = reader.counts(sent, texts, ngrams=True) if profile.ngrams else words
        self._trigrams = tokenize(texts, ngrams=True)
        self._weigh_tokens(np.arange(len(rows)))
        self._records: Values = reader.assemble(packed_fields(sent), texts, self._counts)
        self._pairs = calibrate.candidates(self._records)
        self._compare()

    def revised_columns(self) -> list[Column] | None:
        """Other columns, if records that are otherwise equal show that some were misjudged.

        A serial number, such as a row's own id, differs between them, and says nothing. An amount differs a
        little, and is not a code.
        """
        columns, sent = self._profile.columns, self._sent
        serials = [column for column in columns if survey.could_be_serial(column, sent)]
        amounts = [column for column in columns if survey.could_be_amount(column, sent)]
        if len(serials) > min(_MOST_SERIALS, len(columns) // 2):
            serials = []
        others = np.array([column.weight * (column not in serials + amounts) for column in columns])
        if not (serials or amounts) or not others.any():
            return None
        apart = self._comparer.combine(self._parts._replace(whole=None), others)
        best = calibrate.nearest(self._pairs, apart)
        twins = best[apart[best] < _NEARLY_EQUAL]
        if len(twins) < max(2, len(self._records) / 200):
            return None
        left, right = self._pairs.later[twins], self._pairs.earlier[twins]
        for column in amounts:
            gap = gaps(column.points(column.cells(sent)), left, right) / column.spread
            if ((gap > 0) & (gap < 0.25)).sum() > max((gap == 0).sum(), (gap >= 0.25).sum()):
                survey.as_amount(column, sent)
        kept = [column for column in columns if column not in serials or column.form == "number"]
        return kept if len(kept) < len(columns) or any(column.measured for column in amounts) else None

    def calibrated(self) -> Profile:
        profile, refine, pairs = self._profile, self._settings.refine, self._pairs
        fit = self._fit(self._comparer.weights)
        # Counting each entity once keeps a much-repeated one from making its own name look common. It also
        # keeps what only one entity has, such as a phone number, out of the stored weights.
        repeats = fit.ranked[: fit.under(max(fit.valley.link, calibrate.USUAL_LINK))]
        self._weigh_tokens(np.delete(np.arange(len(self._records)), pairs.later[repeats]))
        self._compare()
        fit = self._fit(self._comparer.weights)
        if not refine.fields:
            fit = min(
                (self._reweighed(fit, margin) for margin in _MARGINS), key=lambda fit: fit.valley.height
            )
            for column, weight in zip(profile.columns, fit.weights, strict=True):
                column.weight = round(float(weight), 2)
        profile.link = fit.valley.link
        close = fit.apart < (profile.link if refine.threshold == "auto" else refine.threshold)
        rows, metric = Reader(profile).weigh(self._counts), str(self._settings.canopy.metric)
        cheap = distances(metric, rows, pairs.later[close], rows, pairs.earlier[close])
        profile.t1 = calibrate.loose_threshold(cheap, _USUAL_T1[metric])
        profile.t2 = round(profile.t1 * _T2_SHARE, 2)
        return profile

    def _compare(self) -> None:
        self._comparer = Comparer(self._profile, self._settings.refine.fields)
        self._parts = self._comparer.parts(self._records, *self._pairs)

    def _fit(self, weights: Floats) -> _Fit:
        apart = self._comparer.combine(self._parts, weights)
        best = calibrate.nearest(self._pairs, apart)
        valley = calibrate.valley(apart[best], len(self._records), self._highest_link)
        return _Fit(weights, apart, best[np.argsort(apart[best], kind="stable")], valley)

    def _reweighed(self, fit: _Fit, margin: float) -> _Fit:
        for _ in range(_REWEIGHINGS):
            matches = fit.ranked[: fit.under(fit.valley.link)]
            misses = fit.ranked[fit.under(fit.valley.link + margin) :][: max(30, len(matches) // 2)]
            columns = self._parts.columns
            fit = self._fit(
                calibrate.reweigh(self._comparer.weights, columns[:, matches], columns[:, misses])
            )
        return fit

    def _weigh_tokens(self, rows: Ints) -> None:
        self._profile.token_weights = learn_idf(self._counts.take(rows))
        self._profile.trigram_weights = learn_idf(self._trigrams.take(rows))
