"""One model on a real Redis, with its workers as processes on real Kafka or in this process on any Kafka."""

import json
import subprocess
import sys

import msgpack
import numpy as np
import redis

from stream_canopy import config
from stream_canopy.service.jobs import Jobs
from stream_canopy.service.refiner import attempt
from stream_canopy.service.worker import Worker
from stream_canopy.spaces import with_defaults
from stream_canopy.store.connection import Store
from tests.servers.memory import MemoryKafka


class InlineRefiner:
    """Does each job at once, in this thread."""

    def __init__(self, settings, store):
        self._settings, self._store, self._jobs, self._outcome = settings, store, None, None

    def start(self, job, progress):
        self._jobs = self._jobs or Jobs(self._settings, self._store)
        self._outcome = attempt(self._jobs, job, progress)

    def outcome(self):
        assert not self._outcome.failure, self._outcome.failure
        return self._outcome

    def close(self):
        self._jobs = None


class Clock:
    """Moves on whenever it is read, so that no test waits."""

    def __init__(self):
        self.time = 0.0

    def now(self):
        self.time += 0.002
        return self.time

    def sleep(self, seconds):
        self.time += seconds


class Rig:
    """`given` has dotted settings. With no `kafka`, that is in memory."""

    def __init__(self, redis_url, name, given=None, kafka=None, partitions=1):
        self.kafka, self.name, self.clock = kafka or MemoryKafka(), name, Clock()
        self.redis = redis.Redis.from_url(redis_url)
        self.topic = f"{name}.input"
        self.given = {
            "name": name,
            "redis.url": redis_url,
            "kafka.bootstrap_servers": self.kafka.address,
            "kafka.topics.input": self.topic,
        } | (given or {})
        self.kafka.create_topic(self.topic, partitions)
        self._sent = 0

    def settings(self, more=None):
        return with_defaults(config.build(self.given | (more or {})))

    def send(self, messages, **where):
        """Dictionaries go as JSON; bytes and None go as they are."""
        values = [
            json.dumps(message).encode() if isinstance(message, dict) else message for message in messages
        ]
        self.kafka.produce(self.topic, values, **where)

    def send_vectors(self, vectors, times=None, **where):
        """Their ids count up from r0, and `times` go in the field `at`."""
        messages = [
            {"id": f"r{self._sent + n}", "vector": v} for n, v in enumerate(np.asarray(vectors).tolist())
        ]
        self._sent += len(messages)
        for message, time in zip(messages, times or (), strict=False):
            message["at"] = time
        self.send(messages, **where)

    def worker(self, more=None):
        """A worker on the in-memory Kafka that has joined the group. Call its `step`."""
        settings = self.settings(more)
        broker, store = self.kafka.connect(settings), Store(settings)
        refiner = InlineRefiner(settings, store)
        worker = Worker(settings, broker, store, refiner, self.clock.now, self.clock.sleep)
        worker.broker = broker
        return worker

    def run(self, more=None):
        """`run --until-idle`, in this process, on the in-memory Kafka."""
        self.worker(more).run(until_idle=True)

    def arguments(self, *command, more=None):
        given = self.given | (more or {})
        texts = (
            f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in given.items()
        )
        return [*map(str, command), *(part for text in texts for part in ("--set", text))]

    def start(self, *command, more=None, **popen):
        """A `stream-canopy` process with this model's settings."""
        line = [sys.executable, "-m", "stream_canopy", *self.arguments(*command, more=more)]
        return subprocess.Popen(
            line, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | popen
        )

    def command(self, *command, more=None, status=0):
        """Runs it to its end, and gives its output and its errors."""
        with self.start(*command, more=more) as process:
            try:
                out, err = process.communicate(timeout=240)
            finally:
                process.kill()
        assert process.returncode == status, err
        return out, err

    def key(self, name):
        return f"{{{self.name}}}:{name}"

    def hash(self, name, decode=bytes.decode):
        return {field.decode(): decode(value) for field, value in self.redis.hgetall(self.key(name)).items()}

    def centers(self):
        return self.hash("centers", msgpack.unpackb)

    def counts(self):
        return {c.decode(): int(n) for c, n in self.redis.zrange(self.key("counts"), 0, -1, withscores=True)}

    def clusters(self):
        return self.hash("clusters", json.loads)

    def events(self):
        entries = self.redis.xrange(self.key("events"))
        return [{name.decode(): value.decode() for name, value in entry.items()} for _, entry in entries]

    def published(self, output):
        """The JSON messages of the topic `assignments` or `clusters`."""
        return [json.loads(message.value()) for message in self.kafka.read(f"{self.name}.{output}")]

    def rejected(self):
        """Each one's bytes and headers."""
        messages = self.kafka.read(f"{self.name}.rejected")
        return [(m.value(), {name: value.decode() for name, value in m.headers()}) for m in messages]

    def assignments(self):
        """By record id, each of which must have been published once."""
        published = self.published("assignments")
        by_id = {assignment["id"]: assignment for assignment in published}
        assert len(by_id) == len(published)
        return by_id


def steps(workers, count):
    """Joins workers that `Rig.worker` made, and steps them in turn."""
    for worker in workers:
        if not getattr(worker, "prepared", False):
            worker.broker.prepare()
            worker.prepared = True
    for _ in range(count):
        for worker in workers:
            worker.step()


def blobs(count, centers=((0, 0), (20, 0), (0, 20)), seed=0):
    random = np.random.default_rng(seed)
    centers = np.array(centers, float)
    return centers[random.integers(len(centers), size=count)] + random.normal(size=(count, centers.shape[1]))
