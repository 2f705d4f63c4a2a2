"""Redis takes a commit and loses it again, all while somebody is reading the model."""

from contextlib import contextmanager
from itertools import count

import pytest

from stream_canopy.service.jobs import Jobs
from stream_canopy.service.partitions import Progress
from stream_canopy.store.connection import Store
from stream_canopy.store.mirror import Entry, Mirror
from stream_canopy.store.plans import Superseded
from tests.faults.simulation import roll_back, snapshot
from tests.service.harness import Rig, steps

UPSERTS = {"input.mode": "upsert", "canopy.t1": 3, "canopy.t2": 2, "canopy.warmup": 1, "refine.every": "1h"}


class Interrupted(Store):
    """Calls `before` ahead of each use of Redis."""

    def before(self):
        pass

    @contextmanager
    def redis(self):
        self.before()
        with super().redis() as client:
            yield client


def learn(model, worker, **places):
    model.send([{"id": name, "vector": [place]} for name, place in places.items()])
    steps([worker], 4)
    return snapshot(model)


@pytest.mark.parametrize("loaded", [False, True])
def test_a_mirror_keeps_nothing_that_was_lost_while_it_read(redis_server, loaded):
    model = Rig(redis_server.url, f"lost-read-{loaded}", UPSERTS)
    worker = model.worker()
    kept, lost = learn(model, worker, a=0), learn(model, worker, b=9)
    for taken_at in range(8):
        for lost_at in range(taken_at + 1, 14):
            roll_back(model, kept)
            mirror = Mirror(store := Interrupted(model.settings()))
            if loaded:
                mirror.sync()
                mirror.doubt(Entry(records=["b"]))
            calls, states = count(), {taken_at: lost, lost_at: kept}
            store.before = lambda c=calls, s=states: (state := s.get(next(c))) and roll_back(model, state)
            mirror.sync()
            states.clear()
            roll_back(model, kept)
            mirror.sync()
            assert list(mirror.model.kept.by_id) == ["a"] and len(mirror.model) == 1


def test_a_refinement_of_records_that_were_lost_is_not_queued(redis_server, monkeypatch):
    model = Rig(redis_server.url, "lost-refinement", UPSERTS)
    worker = model.worker()
    learn(model, worker, a=0)
    jobs = Jobs(model.settings(), Store(model.settings()))
    sync = jobs._mirror.sync

    def overtaken():
        begun = snapshot(model)
        learn(model, worker, b=9)
        sync()
        roll_back(model, begun)

    monkeypatch.setattr(jobs._mirror, "sync", overtaken)
    with pytest.raises(Superseded):
        jobs.refine(Progress(0, True, 0))
    assert not model.redis.exists(model.key("queue"))
