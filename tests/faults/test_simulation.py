"""A short run of the simulation, and proof that it notices each guard going."""

import pytest

from stream_canopy.broker.member import Member
from stream_canopy.store import connection
from tests.faults.simulation import World


@pytest.mark.parametrize("seed", [*range(60), 215, 231])
def test_nothing_is_lost_or_repeated_in_any_interleaving(redis_server, seed):
    World(redis_server.url, seed).run()


def fails_on_some_seed(redis_server, seeds):
    with pytest.raises((AssertionError, KeyError)):
        for seed in seeds:
            World(redis_server.url, seed).run()


@pytest.mark.parametrize(
    ("guard", "without", "seeds"),
    [
        ("~= expected then return decline(REFUSED)", "~= expected then", range(60)),
        ("if waits or behind or request.in_line", "if waits or request.in_line", range(60)),
        (
            "~= request.tip_stamp then\n  return decline(REFUSED)",
            "~= request.tip_stamp then",
            range(123, 1000, 4),
        ),
    ],
    ids=["cursor stamps", "stale founders", "lost log"],
)
def test_it_fails_without_a_guard_of_the_commit_script(redis_server, monkeypatch, guard, without, seeds):
    script = connection._script
    assert guard in script("commit")[0]
    source = script("commit")[0].replace(guard, without)
    weakened = source, redis_server.client.script_load(source)
    monkeypatch.setattr(connection, "_script", lambda name: weakened if name == "commit" else script(name))
    fails_on_some_seed(redis_server, seeds)


def test_it_fails_if_an_outbox_is_published_whatever_the_offsets_say(redis_server, monkeypatch):
    monkeypatch.setattr(Member, "committed", lambda self, partitions: {})
    fails_on_some_seed(redis_server, range(60))


def test_it_fails_if_a_publish_is_taken_on_trust(redis_server, monkeypatch):
    confirm = Member.confirm

    def trusting(self):
        try:
            confirm(self)
        except Exception:
            self._publisher._open()

    monkeypatch.setattr(Member, "confirm", trusting)
    fails_on_some_seed(redis_server, range(60))
