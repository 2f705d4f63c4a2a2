"""Real workers and real scripts, interleaved call by call by a seeded scheduler that also injects faults.

Kafka is in memory. `python -m tests.faults.simulation [FIRST] END [STEP]` runs that range of seeds.
"""

import json
import logging
import random
import sys
import threading
import traceback
from collections import Counter
from contextlib import contextmanager
from itertools import combinations
from unittest.mock import patch

import msgpack

from stream_canopy.errors import Unavailable
from stream_canopy.service.worker import Worker
from stream_canopy.store import archive, commit
from stream_canopy.store.connection import Store
from stream_canopy.store.keys import Keys
from tests.servers.memory import MemoryKafka
from tests.servers.memory_client import FAIL, LOSE_REPLY
from tests.servers.redis import RedisServer, redis_or_valkey
from tests.service.harness import InlineRefiner, Rig

T1, T2, PARTITIONS, WORKERS, TICKS = 3, 2, 4, 3, 700


def snapshot(model):
    return {key: model.redis.dump(key) for key in model.redis.keys(model.key("*"))}


def roll_back(model, dumps):
    pipeline = model.redis.pipeline().delete(*Keys.of(model.name))
    for key, dumped in dumps.items():
        pipeline.restore(key, 0, dumped)
    pipeline.execute()


class Killed(BaseException):
    pass


class Actor:
    """A worker in a thread that runs only while it holds the baton."""

    def __init__(self, world):
        self.world, self.fault, self.asleep_until = world, None, 0
        self.baton = threading.Semaphore(0)
        settings = world.model.settings()
        self.broker = world.kafka.connect(settings)
        store, clock = _InterruptedStore(settings, self), world.model.clock
        refiner = InlineRefiner(settings, store)
        self.worker = Worker(settings, self.broker, store, refiner, clock.now, clock.sleep)
        self.thread = threading.Thread(target=self._live, daemon=True)
        self.thread.start()

    def _live(self):
        self.baton.acquire()
        try:
            self.broker.prepare()
            while True:
                self.worker.step()
        except (Killed, Unavailable):  # a worker exits if it cannot start
            pass
        except BaseException as error:
            self.world.errors.append(error)
        self.world.actors.remove(self)
        self.world.dead.append(self)
        self.world.baton.release()

    def pause(self):
        """Gives the baton back, and returns the fault that the scheduler chose for the next call."""
        if self.fault != "kill":
            self.world.baton.release()
            self.baton.acquire()
        if self.fault == "kill":
            raise Killed
        return self.fault


class _InterruptedStore(Store):
    def __init__(self, settings, actor):
        super().__init__(settings)
        self._actor = actor

    @contextmanager
    def redis(self):
        if (fault := self._actor.pause()) == FAIL:
            raise Unavailable("no connection")
        with super().redis() as client:
            yield client
        if fault == LOSE_REPLY:
            raise Unavailable("no reply")


class World:
    def __init__(self, redis_url, seed):
        self.random = random.Random(seed)
        self.upsert, self.loses_writes, self.loses_offsets = seed % 3 == 2, seed % 4 == 3, seed % 5 == 4
        self.kafka = MemoryKafka(self._kafka_fault)
        given = {"canopy.t1": T1, "canopy.t2": T2, "canopy.warmup": 1, "refine.every": "200ms"}
        given |= {"refine.method": "agglomerative", "refine.linkage": "single", "refine.threshold": 2.5}
        given |= {"input.mode": "upsert" if self.upsert else "append"}
        self.model = Rig(redis_url, f"simulated-{seed}", given, self.kafka, PARTITIONS)
        archive.delete(Store(self.model.settings()))
        self.baton, self.running = threading.Semaphore(0), None
        self.actors, self.dead, self.errors = [], [], []
        self.sent = []  # partition, id and place, which is None for a deletion
        self.bad, self.tick, self.snapshot = 0, 0, {}

    def run(self):
        try:
            with patch.dict(commit.LIMITS, turn_ms=0, log_entries=self.random.choice([3, 100])):
                for self.tick in range(TICKS):
                    self._disturb()
                    self._schedule(faulty=True)
                self._recover()
                self._check()
        finally:
            for actor in list(self.actors):
                self._resume(actor, "kill")
            archive.delete(Store(self.model.settings()))

    def _kafka_fault(self, client, operation):
        return self.running.pause() if self.running else None

    def _resume(self, actor, fault):
        self.running, actor.fault = actor, fault
        actor.baton.release()
        self.baton.acquire()
        self.running = None

    def _schedule(self, faulty):
        while len(self.actors) < WORKERS:
            self.actors.append(Actor(self))
        awake = [actor for actor in self.actors if actor.asleep_until <= self.tick or not faulty]
        if awake:
            actor = self.random.choice(awake)
            for _ in range(self.random.choice([1, 1, 3, 8])):
                (fault,) = self.random.choices(
                    [None, FAIL, LOSE_REPLY, "kill"], [600, faulty, 3 * faulty, faulty]
                )
                if actor in self.actors:
                    self._resume(actor, fault)
        if self.errors:
            raise self.errors[0]

    def _disturb(self):
        happenings = {
            self._produce: 150,
            self._land: 100,
            self._bury: 60,
            self._stall: 6,
            self.kafka.expire_transactions: 2,
            self._remember: 30 * self.loses_writes,
            self._roll_back: 15 * self.loses_writes,
            self._lose_offsets: 3 * self.loses_offsets,
            lambda: None: 700,
        }
        self.random.choices(list(happenings), list(happenings.values()))[0]()

    def _produce(self):
        number = self.random.randrange(len(self.sent) // 2 + 2) if self.upsert else len(self.sent)
        partition = number % PARTITIONS if self.upsert else self.random.randrange(PARTITIONS)
        # Near a moving frontier, so that workers keep founding the same canopies at once.
        place = len(self.sent) // 2 + self.random.randrange(4) + self.random.randrange(1000) / 1024
        where = {"partition": partition, "keys": [f"r{number}".encode()]}
        match self.random.choices(
            ["plain", "commit", "abort", "bad", "delete"], [12, 2, 1, 1, 3 * self.upsert]
        )[0]:
            case "bad":
                self.model.send([b"bad"], **where)
                self.bad += 1
            case "delete":
                self.model.send([None], **where)
                self.sent.append((partition, f"r{number}", None))
            case ending:
                self.model.send(
                    [{"vector": [place]}], transaction=None if ending == "plain" else ending, **where
                )
                if ending != "abort":
                    self.sent.append((partition, f"r{number}", place))

    def _land(self):
        """A publish goes on by itself, also that of a worker that has just been killed."""
        if actors := self.actors + self.dead:
            self.kafka.land(self.random.choice(actors).broker)

    def _bury(self):
        while self.dead:
            self.kafka.expel(self.dead.pop().broker)

    def _stall(self):
        if self.actors:
            actor = self.random.choice(self.actors)
            actor.asleep_until = self.tick + self.random.randrange(20, 120)
            self.kafka.expel(actor.broker)

    def _remember(self):
        self.snapshot = snapshot(self.model)

    def _roll_back(self):
        roll_back(self.model, self.snapshot)

    def _lose_offsets(self):
        self.kafka.delete_group(self.model.name)

    def _recover(self):
        """With no more faults, the same workers must finish the job."""
        self.kafka.expire_transactions()
        quiet = 0
        for _ in range(200):
            self._bury()
            self.model.clock.sleep(1)
            for _ in range(60):
                self._schedule(faulty=False)
            quiet = quiet + 1 if self._is_done() else 0
            if quiet == 2:
                return
        raise AssertionError("the workers did not finish")

    def _is_done(self):
        model = self.model
        head = model.hash("head", bytes)
        ends = self.kafka.end_offsets(model.topic)
        cursors = model.hash("cursors", lambda packed: json.loads(packed[16:])["offset"])
        return (
            {int(field.rpartition(":")[2]): offset for field, offset in cursors.items()} == ends
            and not model.redis.exists(model.key("outboxes"), model.key("queue"))
            and head.get("refined", b"").split()[:1] == [head.get("changes")]
        )

    def _check(self):
        model = self.model
        centers = {canopy: center[0] for canopy, center in model.centers().items()}
        live = {name: place for _, name, place in self.sent}
        live = {name: place for name, place in live.items() if place is not None}
        assert sum(model.counts().values()) == len(live) == int(model.hash("meta")["records"])
        assert int(model.hash("meta").get("rejected", 0)) == self.bad
        assert all(abs(a - b) >= T2 for a, b in combinations(centers.values(), 2))
        assert set(centers.values()) <= set(live.values())
        assert sum(cluster["size"] for cluster in model.clusters().values()) == len(live)

        published = model.published("assignments")
        once = not (self.loses_writes or self.loses_offsets)
        seen = Counter((assignment["id"], assignment.get("version")) for assignment in published)
        assert not once or (max(seen.values()) == 1 and len(model.rejected()) == self.bad)
        assert len(model.rejected()) >= self.bad
        if not self.loses_writes:
            events = sorted(model.published("clusters"), key=lambda event: event["version"])
            latest = {event["cluster"]: event for event in events}
            replayed = {
                c: event for c, event in latest.items() if event["event"] not in ("merged", "retired")
            }
            assert replayed == model.clusters()
        if self.upsert:
            self._check_kept(live, published)
        else:
            self._check_order(centers, {assignment["id"]: assignment for assignment in published})

    def _check_kept(self, live, published):
        records = self.model.hash("records")
        assert records.keys() == live.keys()
        assert Counter(records.values()) == {c: event["size"] for c, event in self.model.clusters().items()}
        latest = {told["id"]: told for told in sorted(published, key=lambda told: told["version"])}
        said = {name: told["cluster"] for name, told in latest.items() if told["event"] != "deleted"}
        assert said.keys() == records.keys()
        assert said == records or self.loses_writes  # a lost move to another cluster is not taken back

    def _check_order(self, centers, assignments):
        """Some one order of the records, which keeps each partition's, gives these very answers."""
        assert self.model.counts() == Counter(
            assignment["canopies"][0] for assignment in assignments.values()
        )
        born = self.model.hash("origins", lambda packed: msgpack.unpackb(packed)[1])
        oldest_first, known = sorted(centers, key=born.get), Counter()

        def answer(place, count):
            near = [canopy for canopy in oldest_first[:count] if abs(centers[canopy] - place) < T1]
            return sorted(near, key=lambda canopy: abs(centers[canopy] - place))

        for partition, name, place in self.sent:
            joined = assignments[name]["canopies"]
            newest = 1 + max(map(oldest_first.index, joined))
            assert not assignments[name]["spawned"] or (
                newest > known[partition] and centers[joined[0]] == place
            )
            known[partition] = max(known[partition], newest)
            assert joined == answer(place, known[partition]) and abs(centers[joined[0]] - place) < T2


if __name__ == "__main__":
    logging.disable()
    seeds, failed = range(*map(int, sys.argv[1:])), []
    with RedisServer(binary=redis_or_valkey()) as server:
        for seed in seeds:
            print(f"\rseed {seed}", end="", flush=True)
            try:
                World(server.url, seed).run()
            except Exception:
                failed.append(seed)
                traceback.print_exc()
    print(f"\r{len(seeds) - len(failed)} of {len(seeds)} seeds passed")
    sys.exit(f"These failed: {failed}" if failed else 0)
