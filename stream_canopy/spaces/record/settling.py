"""Makes a model's profile from its warm-up."""

import msgspec
import numpy as np

from stream_canopy.config import Settings
from stream_canopy.spaces.record import calibrate
from stream_canopy.spaces.record.compare import Comparer
from stream_canopy.spaces.record.reader import Profile, Reader, Sent, packed_fields
from stream_canopy.spaces.record.survey import survey
from stream_canopy.spaces.tokens.tokenizer import tokenize
from stream_canopy.spaces.tokens.weights import learn_idf

# With fewer words than this, a typo or two leaves a duplicate with too few words in common.
_FEWEST_WORDS = 5


def make_profile(settings: Settings, sent: Sent) -> Profile:
    rules = settings.refine.fields
    profile = Profile(
        fields=list(sent), columns=survey(sent, rules), ngrams=False, rules=msgspec.to_builtins(rules)
    )
    texts, counts = Reader(profile).clean(sent)
    few_words = np.median(counts.lengths) < _FEWEST_WORDS
    if settings.input.tokens == "ngrams" or (settings.input.tokens == "auto" and few_words):
        profile.ngrams = True
        texts, counts = Reader(profile).clean(sent)
    profile.token_weights, profile.trigram_weights = (
        learn_idf(counts),
        learn_idf(tokenize(texts, ngrams=True)),
    )
    records = Reader(profile).records(sent, packed_fields(sent))
    records = records[np.random.default_rng(0).permutation(len(records))]
    pairs = calibrate.candidates(records)
    distances = Comparer(profile, rules).distances(records, *pairs)
    profile.link = calibrate.valley(distances[calibrate.nearest(pairs, distances)])
    profile.t1, profile.t2 = calibrate.canopy_thresholds(distances)
    return profile
