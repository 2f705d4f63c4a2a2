"""The text kind: titles, posts, tickets or whole documents, compared by the words they share."""

from stream_canopy.config import Settings
from stream_canopy.errors import InputError
from stream_canopy.spaces.base import KindDefaults, State, Values
from stream_canopy.spaces.documents import Documents
from stream_canopy.spaces.strings import read_strings, string_paths, without
from stream_canopy.spaces.tokens.rows import Rows
from stream_canopy.spaces.tokens.space import RowCache, TokenSpace, objects
from stream_canopy.spaces.tokens.tokenizer import tokenize
from stream_canopy.spaces.tokens.weights import TfIdf, learn_idf


class TextSpace(TokenSpace):
    defaults = KindDefaults(
        metrics=("cosine", "jaccard"), mode="append", method="agglomerative", linkage="average"
    )

    def __init__(self, settings: Settings, state: State) -> None:
        super().__init__(settings, state)
        self._idf = TfIdf(state["idf"])
        self._cache = RowCache(self._weigh)

    @classmethod
    def settle(cls, settings: Settings, documents: Documents) -> State:
        fields = string_paths(settings.input, documents, ["text"])
        texts, problems = read_strings(documents, fields)
        if not (texts := without(texts, problems)):
            raise InputError(f"no record has text: {next(iter(problems.values()), 'there are none')}")
        ngrams = settings.input.tokens == "ngrams"
        return {
            "fields": fields,
            "dimensions": 0,
            "ngrams": ngrams,
            "idf": learn_idf(tokenize(texts, ngrams)),
        }

    @classmethod
    def fewest_to_settle(cls, settings: Settings) -> int:
        return 200

    def read(self, documents: Documents) -> tuple[Values, dict[int, str]]:
        texts, problems = read_strings(documents, self.state["fields"])
        return objects(without(texts, problems)), problems

    def rows(self, values: Values) -> Rows:
        return self._cache.rows(values.tolist())

    def _weigh(self, texts: list[str]) -> Rows:
        counts = tokenize(texts, self.state["ngrams"])
        return counts.as_sets() if self.metric == "jaccard" else self._idf.weigh(counts)

    def thresholds(self, values: Values) -> tuple[float, float]:
        return 0.8, 0.6

    def link_threshold(self) -> float:
        return 0.9
