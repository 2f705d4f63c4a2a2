"""Upsert mode with values that are not vectors."""

import msgspec
import numpy as np
import pytest

from benchmarks.people import people
from stream_canopy import config
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.local import LocalModel
from stream_canopy.engine.shape import settle
from stream_canopy.spaces.documents import Documents
from tests.kept.keeper import Keeper

ROWS = people(600)[0]


def rows_for(kind):
    if kind == "record":
        return ROWS
    return [
        {"id": row["id"], "text": " ".join(value for key, value in row.items() if key != "id")}
        for row in ROWS
    ]


def shape_for(kind, **refine):
    settings = config.build({"input": {"kind": kind, "mode": "upsert"}, "refine": refine})
    return settle(settings, Documents(rows_for(kind)))


def batch_of(shape, rows):
    return Batch([str(row["id"]) for row in rows], shape.space.read(Documents(rows))[0], np.zeros(len(rows)))


def pairs_in(labels):
    return {(a, b) for a in range(len(labels)) for b in range(a) if labels[a] == labels[b]}


@pytest.mark.parametrize("kind", ["record", "text", "log"])
def test_refining_step_by_step_and_across_restarts_is_like_refining_once(kind):
    shape, rows = shape_for(kind), rows_for(kind)
    keeper, once, everything = Keeper(shape), LocalModel(shape), batch_of(shape, rows)
    for start in range(0, len(rows), 100):
        keeper.store(keeper.worker.learn(batch_of(shape, rows[start : start + 100])))
        keeper.refine()
        if start == 200:
            keeper.restart()
    once.learn(everything)
    once.refine()
    stepped, fresh = (pairs_in(model.clusters_of(everything)) for model in (keeper.worker, once.model))
    assert len(stepped & fresh) >= 0.97 * len(stepped | fresh) > 0
    matched = [match.cluster for match in keeper.load().match(everything.values)]
    assert matched == keeper.worker.clusters_of(everything)


@pytest.mark.parametrize("kind", ["record", "text", "log"])
def test_no_text_of_a_deleted_record_is_left(kind):
    shape, rows = shape_for(kind), rows_for(kind)[:50]
    keeper, field = Keeper(shape), "surname" if kind == "record" else "text"
    victim = rows[0] | {"id": "victim", field: f"{rows[0][field]} quixotry"}

    def stored():
        return msgspec.msgpack.encode((keeper.canopies, keeper.labellers, keeper.kept, keeper.live))

    keeper.store(keeper.worker.learn(batch_of(shape, [victim, *rows])))
    keeper.refine()
    assert b"quixotry" in stored()
    keeper.store(
        keeper.worker.learn(Batch(["victim"], np.empty(0, object), np.zeros(1), None, np.ones(1, bool)))
    )
    keeper.refine()
    assert b"quixotry" not in stored()
    assert len(keeper.cluster_of) == 50


@pytest.mark.parametrize("refine", [{}, {"method": "kmeans"}])
def test_concluding_gives_the_ids_that_refining_would(monkeypatch, refine):
    monkeypatch.setattr("stream_canopy.engine.kept.plans.RECORDS", 50)
    shape = shape_for("record", **refine)
    refined, concluded, batch = LocalModel(shape), LocalModel(shape), batch_of(shape, ROWS)
    refined.learn(batch)
    concluded.learn(batch)
    refined.refine()
    concluded.conclude()
    assert concluded.model.clusters_of(batch) == refined.model.clusters_of(batch)
    assert concluded.model.match(batch.values) == refined.model.match(batch.values)
    assert concluded.report == refined.report
