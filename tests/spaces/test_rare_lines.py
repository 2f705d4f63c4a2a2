"""A rare new message that shares a canopy with a common one still becomes a cluster."""

import random
import string
from itertools import count

import numpy as np
import pytest

from stream_canopy import Client
from stream_canopy.engine import sampling
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.local import LocalModel
from stream_canopy.errors import Unavailable
from stream_canopy.service.rebuild import rebuild
from stream_canopy.spaces.tokens.space import objects
from stream_canopy.store.commit import Commit, Reply, Verdict
from stream_canopy.store.ledger import RedisLedger
from tests.service.harness import Rig, steps
from tests.spaces.strings_support import shape_of

WARM_UP = ["service is up"] * 10
COMMON, RARE = (f"nightly backup for user {{}} has been quietly {end}" for end in ("stored", "corrupted"))
SETTINGS = {"input.kind": "log", "canopy.warmup": len(WARM_UP), "refine.sample": 8}


def flood(size, rare_at, names=None, seed=0):
    """The common message about ever new names, or a few, and the rare one once."""
    luck = random.Random(seed)
    drawn = ["".join(luck.choices(string.ascii_lowercase[6:], k=9)) for _ in range(names or size)]
    lines = [COMMON.format(drawn[row % len(drawn)]) for row in range(size)]
    return [*lines[:rare_at], RARE.format(drawn[-1]), *lines[rare_at:]]


def learnt(lines, batch=1000, times=None, **sections):
    model = LocalModel(shape_of("log", WARM_UP, **sections))
    times = np.zeros(len(lines)) if times is None else times
    for start in range(0, len(lines), batch):
        some = slice(start, start + batch)
        model.learn(Batch(list(map(str, range(len(lines))[some])), objects(lines[some]), times[some]))
    model.refine()
    return model


def sizes(clusters):
    """By the last word of the template."""
    return sorted((event["template"].split()[-1], event["size"]) for event in clusters.values())


def send(rig, lines):
    rig.send([{"text": line} for line in lines])


@pytest.mark.parametrize("names", [1, None])
@pytest.mark.parametrize("rare_at", [0, 5, 4000])
def test_one_line_among_thousands_is_a_cluster_of_one(rare_at, names):
    model = learnt(flood(5000, rare_at, names))
    assert len(model.model) == 1
    assert sizes(model.clusters()) == [("corrupted", 1), ("stored", 5000)]


def test_firsts_are_few_and_the_same_at_any_batch_size():
    models = [learnt(flood(2000, 1500), batch) for batch in (37, 2001)]
    one, other = (model.firsts(list(model.model.group_of), 10_000).ids for model in models)
    assert one == other
    assert len(one) < 40


def test_a_new_mix_of_known_words_is_a_first():
    line = "replica set member {} is from now on {}".format
    lines = [line("north", "leading"), line("south", "lagging")] * 2000 + [line("north", "lagging")]
    rare, *common = sorted(event["size"] for event in learnt(lines).clusters().values())
    assert (rare, len(common), sum(common)) == (1, 2, 4000)


def test_upsert_mode_keeps_it_when_it_fits_on_a_sample(monkeypatch):
    monkeypatch.setattr(sampling, "budget", lambda shape: 20)
    model = learnt(flood(1000, 777), input={"mode": "upsert"})
    assert sizes(model.clusters()) == [("corrupted", 1), ("stored", 1000)]


def test_it_fades_and_is_found_again():
    lines = flood(4000, 10, names=1)
    options = {"batch": 100, "refine": {"half_life": 1000, "sample": 8}}
    for stream, expected in ((lines, ["stored"]), ([*lines, lines[10]], ["corrupted", "stored"])):
        model = learnt(stream, times=np.arange(len(stream), dtype=float), **options)
        assert [word for word, _ in sizes(model.clusters())] == expected


def test_the_daemon_keeps_it_across_a_restart_and_a_rebuild(redis_server, name):
    rig = Rig(redis_server.url, name, SETTINGS)
    send(rig, WARM_UP + flood(1000, 600))
    rig.run()
    assert sizes(rig.clusters()) == [("corrupted", 1), ("stored", 1000), ("up", 10)]
    stored = rig.redis.hlen(rig.key("samples"))

    send(rig, flood(1000, 0, seed=1)[1:])
    rig.run()
    assert rig.redis.hlen(rig.key("samples")) == stored
    rebuild(rig.settings({"canopy.t1": 0.55, "canopy.t2": 0.55}))
    send(rig, WARM_UP)
    rig.run()
    assert sizes(rig.clusters()) == [("corrupted", 1), ("stored", 2000), ("up", 20)]
    (rare,) = (cluster for cluster, event in rig.clusters().items() if event["size"] == 1)
    assert [own["value"] for own in Client(redis_server.url, name).members(rare)] == [flood(1000, 0)[0]]


def test_a_first_is_kept_when_its_batch_is_redone(redis_server, name, monkeypatch):
    rig, lines = Rig(redis_server.url, name, SETTINGS), flood(1000, 1000)
    send(rig, WARM_UP + lines[:-1])
    worker, real, declined = rig.worker(), Commit.send, []
    steps([worker], 30)

    def stale_once(commit, *arguments, **named):
        if commit._request["firsts"] and not declined:
            declined.append(commit)
            return Reply(Verdict.STALE)
        return real(commit, *arguments, **named)

    monkeypatch.setattr(Commit, "send", stale_once)
    send(rig, lines[-1:])
    worker.run(until_idle=True)
    assert declined
    assert ("corrupted", 1) in sizes(rig.clusters())


def test_an_evicted_canopy_takes_its_firsts_with_it(redis_server, name):
    rig = Rig(redis_server.url, name, SETTINGS | {"canopy.max": 1, "canopy.when_full": "evict"})
    send(rig, WARM_UP + flood(100, 50) + WARM_UP)
    rig.run()
    assert {field.partition(":")[0] for field in rig.hash("samples", bytes)} == rig.centers().keys()


def test_an_outage_while_firsts_are_read_leaves_no_canopy_unstored(redis_server, name, monkeypatch):
    rig, real, calls = Rig(redis_server.url, name, SETTINGS), RedisLedger.firsts, count()
    send(rig, WARM_UP + flood(20, 20)[:-1])
    rig.run()

    def failing_once(*arguments):
        if not next(calls):
            raise Unavailable("Redis is down")
        return real(*arguments)

    monkeypatch.setattr(RedisLedger, "firsts", failing_once)
    send(rig, ["a wholly new message", flood(20, 20)[-1]])
    rig.run()
    assert rig.counts().keys() == rig.centers().keys()
    assert len(rig.clusters()) == 4
