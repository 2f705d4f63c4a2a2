"""TF-IDF weights, learnt once from the warm-up so that a threshold always means the same."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stream_canopy.spaces.base import Floats, Ints
from stream_canopy.spaces.tokens.hashes import Lookup
from stream_canopy.spaces.tokens.rows import Rows

MOST_TOKENS = 65_536


def smooth_idf(documents: Ints, total: int) -> Floats:
    """The textbook weight. The rarest tokens weigh most, which suits telling one entity from another."""
    return 1 + np.log((1 + total) / (1 + documents))


def topic_idf(documents: Ints, total: int) -> Floats:
    """Tokens in under 1% of the documents weigh about the same: the words of a topic are not the rarest.

    Twenty imagined documents keep a word in two of four from passing for a stop word.
    """
    return np.log(1.1 / (documents / (total + 20) + 0.01))


def learn_idf(counts: Rows, idf: Callable[[Ints, int], Floats] = smooth_idf) -> dict[str, Any]:
    """The state for `TfIdf`: the hashes and weights of the commonest tokens, and one weight for all others.

    A token that was not seen weighs as much as one that was seen once.
    """
    tokens, documents = np.unique(counts.tokens, return_counts=True)
    commonest = np.argsort(-documents, kind="stable")[:MOST_TOKENS]
    kept = np.sort(commonest[documents[commonest] > 1])
    # Stored rather than worked out by each worker, because machines differ in a logarithm's last bit.
    weights = idf(np.append(documents[kept], 1), counts.size)
    return {"tokens": tokens[kept].astype("<i8").tobytes(), "weights": weights.astype("<f4").tobytes()}


class TfIdf:
    def __init__(self, state: dict[str, Any]) -> None:
        self._tokens = Lookup.of(np.frombuffer(state["tokens"], "<i8"))
        self._weights = np.frombuffer(state["weights"], "<f4").astype(np.float64)

    def weigh(self, counts: Rows) -> Rows:
        """The square root of each count, times the token's inverse document frequency."""
        places = self._tokens.find(counts.tokens)
        return Rows.of(counts.starts, counts.tokens, np.sqrt(counts.weights) * self._weights[places])
