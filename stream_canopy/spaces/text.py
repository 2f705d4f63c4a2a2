"""The text kind: titles, posts, tickets or whole documents, compared by the words they share."""

import numpy as np

from stream_canopy.config import Settings
from stream_canopy.spaces.base import Floats, Ints, KindDefaults, State, Values
from stream_canopy.spaces.documents import Documents
from stream_canopy.spaces.strings import read_strings, warm_up_strings, without
from stream_canopy.spaces.tokens.rows import Rows
from stream_canopy.spaces.tokens.space import RowCache, TokenSpace, objects
from stream_canopy.spaces.tokens.tokenizer import tokenize
from stream_canopy.spaces.tokens.weights import TfIdf, learn_idf, topic_idf

# Where t1 and t2 lie on the way from the similarity of unrelated texts to that of near neighbours.
_LOOSE, _TIGHT = 0.4, 0.7
# Near neighbours count as no more alike than this, or copies of one text would set the scale.
_NEAREST = 0.6
# Clusters merge while their mean squared similarity is over these multiples of the two levels' squares.
_OVER_UNRELATED, _OF_NEIGHBOURS = 2.0, 0.04
_PROBES, _COMPARED = 128, 2048
# Among about this many texts or fewer, the nearest may be near by chance, so the levels lean to the usual.
_FEW = 6


class TextSpace(TokenSpace):
    defaults = KindDefaults(
        metrics=("cosine", "jaccard"), mode="append", method="agglomerative", linkage="average"
    )

    def __init__(self, settings: Settings, state: State) -> None:
        super().__init__(settings, state)
        self._idf = TfIdf(state["idf"])
        self._cache = RowCache()

    @classmethod
    def settle(cls, settings: Settings, documents: Documents) -> State:
        state, texts = warm_up_strings(settings.input, documents, ["text"])
        ngrams = settings.input.tokens == "ngrams"
        idf = learn_idf(tokenize(list(dict.fromkeys(texts)), ngrams), topic_idf)
        return state | {"ngrams": ngrams, "idf": idf}

    @classmethod
    def fewest_to_settle(cls, settings: Settings) -> int:
        return 1 if settings.canopy.metric == "jaccard" else 200

    def read(self, documents: Documents) -> tuple[Values, dict[int, str]]:
        texts, problems = read_strings(self.settings.input, self.state, documents)
        values = objects(without(texts, problems))
        if len(wordless := np.flatnonzero(self.rows(values).lengths == 0)):
            positions = np.delete(np.arange(len(texts)), list(problems))[wordless].tolist()
            problems |= dict.fromkeys(positions, f"{' + '.join(self.state['fields'])} has no words")
        return np.delete(values, wordless), problems

    def rows(self, values: Values) -> Rows:
        return self._cache.rows(values.tolist(), self._weigh)

    def _weigh(self, texts: list[str]) -> Rows:
        counts = tokenize(texts, self.state["ngrams"])
        return counts.as_sets() if self.metric == "jaccard" else self._idf.weigh(counts)

    def expensive(self, values: Values, left: Ints, right: Ints) -> Floats:
        """The cheap distance, if the user set a threshold in it. Otherwise the similarity is squared.

        Then one text that shares a phrase counts for more than several that each share a word by chance.
        """
        distances = super().expensive(values, left, right)
        if self.settings.refine.threshold == "auto":
            distances *= 2 - distances
        return distances

    def thresholds(self, values: Values) -> tuple[float, float]:
        unrelated, near = self._levels(values)
        loose, tight = (round(1 - unrelated - share * (near - unrelated), 2) for share in (_LOOSE, _TIGHT))
        return loose, tight

    def link_threshold(self, values: Values | None = None) -> float:
        unrelated, near = (0.0, _NEAREST) if values is None else self._levels(values)
        least = _OVER_UNRELATED * unrelated**2 + _OF_NEIGHBOURS * near**2
        return 1 - min(least, ((unrelated + near) / 2) ** 2)

    def _levels(self, values: Values) -> tuple[float, float]:
        """The usual similarity of two unrelated texts, and of a text and its nearest neighbours."""
        texts = objects(list(dict.fromkeys(values.tolist())))
        if len(texts) > _PROBES:
            texts = texts[np.random.default_rng(0).permutation(len(texts))[:_COMPARED]]
        if len(texts) < 3:
            return 0.0, _NEAREST
        others = np.sort(1 - self.cheap(texts[:_PROBES], texts), axis=1)[:, :-1]
        # By hand, since np.quantile costs more than all the rest of a small group's levels.
        nearest, place = np.sort(others[:, -1]), int(0.4 * (others.size - 1))
        near = float(np.interp(0.75 * (len(nearest) - 1), np.arange(len(nearest)), nearest))
        near = min(max(near, 0.1), _NEAREST)
        near += (_NEAREST - near) * _FEW / (_FEW + len(texts))
        unrelated = float(np.partition(others.ravel(), place)[place])
        return min(unrelated, 0.7 * near), near
