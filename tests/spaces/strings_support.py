"""Runs strings through the whole engine, for the tests of the text and log kinds."""

import numpy as np

from stream_canopy import config
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.local import LocalModel
from stream_canopy.engine.shape import settle
from stream_canopy.spaces.documents import Documents


def documents(texts):
    return Documents([text if isinstance(text, dict) else {"text": text} for text in texts])


def shape_of(kind, texts, input=None, **sections):
    return settle(config.build({"input": {"kind": kind, **(input or {})}, **sections}), documents(texts))


def cluster(kind, texts, **sections):
    """The model after one refinement, and the cluster event of each text."""
    model = LocalModel(shape_of(kind, texts, **sections))
    values, problems = model.shape.space.read(documents(texts))
    assert not problems
    batch = Batch(list(map(str, range(len(values)))), values, np.zeros(len(values)))
    model.learn(batch)
    model.refine()
    return model, [model.clusters()[found] for found in model.model.clusters_of(batch)]


def numbered(labels):
    """Labels or cluster events, as 0, 1, 2... in order of first appearance."""
    numbers = {}
    return [numbers.setdefault(x["cluster"] if isinstance(x, dict) else x, len(numbers)) for x in labels]
