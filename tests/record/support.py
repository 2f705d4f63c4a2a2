import numpy as np

from stream_canopy import config
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.local import LocalModel
from stream_canopy.engine.shape import settle
from stream_canopy.spaces.documents import Documents


def settled(rows, **settings):
    """The shape for these rows. A setting is written with two underscores for each dot."""
    dotted = {key.replace("__", "."): value for key, value in settings.items()}
    return settle(config.build({"input.kind": "record", **dotted}), Documents(rows))


def read(space, rows):
    values, problems = space.read(Documents(rows))
    assert not problems
    return values


def distance(space, one, other):
    return space.expensive(read(space, [one, other]), np.array([0]), np.array([1]))[0]


def refined(rows, shape):
    model = LocalModel(shape)
    batch = Batch(list(map(str, range(len(rows)))), read(shape.space, rows), np.zeros(len(rows)))
    model.learn(batch)
    model.refine()
    return model, model.model.clusters_of(batch)


def clustered(rows, **settings):
    """Each row's cluster, numbered in order of first appearance."""
    numbers = {}
    return [numbers.setdefault(found, len(numbers)) for found in refined(rows, settled(rows, **settings))[1]]


def forms(shape):
    return {column["name"]: column["form"] for column in shape.state["columns"]}
