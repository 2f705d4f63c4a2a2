"""Faults on real Kafka and Redis, with 3 worker processes, 8 partitions and constant founding of canopies.

`python -m tests.faults.chaos --faults 200 --records 5000000 --hasty` is the long form.
"""

import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import click
import msgspec
import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, TopicPartition
from scipy.spatial import KDTree

from tests.faults.doomed import STEPS
from tests.faults.proxy import Proxy
from tests.servers.kafka import LOSES_MARKERS, KafkaServer
from tests.servers.kafka_cluster import KafkaCluster
from tests.servers.process import HOST, wait_until
from tests.servers.redis import RedisServer, redis_or_valkey
from tests.service.harness import Rig

WORKERS, PARTITIONS, T1, T2 = 3, 8, 1.3, 1.0
PATIENCE = 240
DURABLE = ("appendonly yes", "appendfsync no", "auto-aof-rewrite-percentage 0")
# So that a dead worker and its transaction are given up sooner than by default.
HASTY = {
    "kafka.options": {
        "session.timeout.ms": 2500,
        "heartbeat.interval.ms": 300,
        "transaction.timeout.ms": 2000,
    }
}
HASTY_BROKER = {"transaction.abort.timed.out.transaction.cleanup.interval.ms": 300}


class Chaos(ExitStack):
    """Each fault strikes in the middle of `burst` new records, and `check` follows once they are through."""

    def __init__(self, seed, burst, given, hasty=False, brokers=1):
        super().__init__()
        self.random, self.noise, self.burst = random.Random(seed), np.random.default_rng(seed), burst
        self.upsert = given.get("input.mode") == "upsert"
        self._given, self._broker = (HASTY | given, HASTY_BROKER) if hasty else (given, None)
        self._kafka = KafkaServer if brokers == 1 else partial(KafkaCluster, brokers)
        self.workers, self.resumed_after = [], []
        self.sent = 0  # messages that must count
        self.live = {}  # upsert mode: each id's vector
        self.may_repeat = False  # within the known limits of the protocol
        self._times_seen, self._told, self._founders, self._first_unchecked = Counter(), {}, {}, 0

    def __enter__(self):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.kafka = self.enter_context(self._kafka(self._broker))
        self.redis = self.enter_context(RedisServer(*DURABLE, binary=redis_or_valkey()))
        self.proxy = self.enter_context(closing(Proxy(self.redis.port)))
        given = {"canopy.t1": T1, "canopy.t2": T2, "input.dimensions": 2, "refine.sample": 4}
        given |= {"refine.method": "agglomerative", "refine.linkage": "single", "refine.threshold": 0.2}
        self.model = Rig(self.proxy.url, "chaos", given | self._given, self.kafka, PARTITIONS)
        self.kafka.create_topic("chaos.assignments", 2)
        config = self.kafka.config(group_id="audit", enable_auto_commit=False, fetch_wait_max_ms=20)
        self.audit = self.enter_context(closing(Consumer(config | {"fetch.queue.backoff.ms": 10})))
        self.audit.assign([TopicPartition("chaos.assignments", p, OFFSET_BEGINNING) for p in range(2)])
        self.callback(lambda: [(worker.kill(), worker.wait()) for worker in self.workers])
        self.staff()
        return self

    def faults(self):
        kills = {f"kill -9 {step}": partial(self.kill_at, step) for step in STEPS}
        others = (
            self.stop_across_a_rebalance,
            self.join_and_leave,
            self.restart_the_broker,
            self.kill_the_broker,
            self.restart_redis,
            self.fail_over_and_lose_the_tail,
            self.lose_replies,
            self.run_redis_out_of_memory,
            self.reset_the_offsets,
            self.expire_the_offsets,
            self.make_the_topic_again,
            self.let_retention_pass_the_cursor,
            self.send_in_transactions,
        )
        return kills | {fault.__name__.replace("_", " "): fault for fault in others}

    def inject(self, name):
        try:
            self.wait_for_shares()  # a worker that is still starting exits if a server is down
            self.faults()[name]()
            self.staff()
            self.check()
        except BaseException as error:
            logs = sorted(self.folder.glob("*.log"), key=lambda log: log.stat().st_mtime)[-4:]
            beats = map(str, self.redis.client.hvals(self.model.key("workers")))
            error.add_note("\n".join([f"after: {name}", *beats, *(log.read_text()[-2000:] for log in logs)]))
            raise

    # The faults.

    def kill_at(self, step):
        victim = self.random.choice(self.workers)
        (self.folder / str(victim.pid)).write_text(step)
        self.send()
        assert victim.wait(PATIENCE) == -signal.SIGKILL
        died, before = time.monotonic(), self.cursors()
        self.workers.remove(victim)
        self.send()
        wait_until(lambda: all(self.cursors()[p] > before[p] for p in before), "work to resume", PATIENCE)
        self.resumed_after.append(time.monotonic() - died)

    def stop_across_a_rebalance(self):
        sleeper = self.random.choice(self.workers)
        with self.under_load():
            sleeper.send_signal(signal.SIGSTOP)
        self.wait_for_cursors()
        with self.under_load():
            sleeper.send_signal(signal.SIGCONT)

    def join_and_leave(self):
        with self.under_load():
            self.hire()
        self.wait_for_shares()
        with self.under_load():
            self.dismiss(self.random.sample(self.workers, 2))

    def restart_the_broker(self):
        with self.under_load():
            self.kafka.stop()
            self.kafka.start()

    def kill_the_broker(self):
        self.may_repeat = LOSES_MARKERS
        with self.under_load():
            self.kafka.kill()
            self.kafka.start()

    def restart_redis(self):
        with self.under_load():
            self.redis.kill()
            time.sleep(1)
            self.redis.start()

    def fail_over_and_lose_the_tail(self):
        old, follows = self.redis, f"replicaof {HOST} {self.redis.port}"
        new = self.enter_context(RedisServer(*DURABLE, follows, binary=redis_or_valkey()))
        wait_until(lambda: new.client.info()["master_link_status"] == "up", "the replica", PATIENCE)
        wait_until(lambda: new.client.info()["aof_rewrite_in_progress"] == 0, "its log", PATIENCE)
        new.client.replicaof("NO", "ONE")
        new.client.config_rewrite()  # or it would be a replica again after a restart
        self.send()
        self.wait_for_cursors()
        with self.under_load():
            self.redis, self.proxy.target_port, self.may_repeat = new, new.port, True
            old.kill()

    def lose_replies(self):
        self.proxy.replies_to_lose = 3
        while self.proxy.replies_to_lose:
            self.send(self.burst // 4)
            self.wait_for_cursors()

    def run_redis_out_of_memory(self):
        with self.under_load():
            self.redis.client.config_set("maxmemory", 1)
        time.sleep(1.5)
        assert self.cursors() != self.kafka.end_offsets(self.model.topic)
        self.redis.client.config_set("maxmemory", 0)

    def reset_the_offsets(self):
        offsets = {p: self.random.choice([0, end]) for p, end in self.stop_everyone().items()}
        self.once_the_group_is_empty(
            lambda: self.kafka.reset_group_offsets("chaos", self.model.topic, offsets)
        )

    def expire_the_offsets(self):
        self.stop_everyone()
        self.once_the_group_is_empty(lambda: self.kafka.delete_group("chaos"))

    def make_the_topic_again(self):
        self.kafka.delete_topic(self.model.topic)
        self.kafka.create_topic(self.model.topic, PARTITIONS)
        old_id = self.cursors("topic_id")[0]
        self.send()
        wait_until(lambda: old_id not in self.cursors("topic_id").values(), "the new topic", PATIENCE)

    def let_retention_pass_the_cursor(self):
        self.dismiss(self.workers)
        first = self.cursors()[3]
        self.kafka.produce(self.model.topic, [b'{"id": "gone", "vector": [0, 0]}'] * 10, partition=3)
        end = self.kafka.end_offsets(self.model.topic)[3]
        self.kafka.delete_records(self.model.topic, 3, end)
        self.send()
        _, said = self.model.command("run", status=1)
        assert f"offsets {first} to {end - 1} of {self.model.topic} partition 3" in said
        self.model.command("run", "--until-idle", more={"kafka.on_gap": "continue"})

    def send_in_transactions(self):
        for _ in range(2):
            self.send(self.burst // 2, transaction="commit")
            self.model.send([{"id": "aborted", "vector": [0, 0]}] * 50, transaction="abort")

    # What they are made of.

    def send(self, count=None, **how):
        numbers = np.arange(self.sent, self.sent + (count or self.burst // 2))
        # A frontier that moves, so that the workers keep founding the same canopies at once.
        vectors = np.column_stack([numbers / 200, np.zeros(len(numbers))]) + self.noise.random(
            (len(numbers), 2)
        )
        ids = [f"r{number}" for number in (self.noise.integers(numbers + 1) if self.upsert else numbers)]
        values = [msgspec.json.encode({"vector": vector}) for vector in vectors.tolist()]
        if self.upsert:
            values = [value if self.random.random() < 0.9 else None for value in values]
            self.live.update((name, value) for name, value in zip(ids, values, strict=True))
        self.kafka.produce(self.model.topic, values, ids, **how)
        self.sent += len(numbers)

    @contextmanager
    def under_load(self):
        self.send()
        time.sleep(self.random.random() / 20)
        yield
        self.send()

    def hire(self):
        line = [sys.executable, "-m", "tests.faults.doomed", self.folder, *self.model.arguments("run")]
        with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".log", delete=False) as log:
            self.workers.append(subprocess.Popen(line, stderr=log, cwd=Path(__file__).parents[2]))

    def staff(self):
        while len(self.workers) < WORKERS:
            self.hire()

    def dismiss(self, leavers):
        for worker in leavers:
            worker.terminate()
        assert [worker.wait(PATIENCE) for worker in leavers] == [0] * len(leavers)
        self.workers = [worker for worker in self.workers if worker not in leavers]

    def stop_everyone(self):
        self.send()
        self.dismiss(self.workers)
        self.send()
        return self.kafka.end_offsets(self.model.topic)

    def once_the_group_is_empty(self, action):
        deadline = time.monotonic() + 40
        while True:
            try:
                return action()
            except KafkaException:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.2)

    def wait_for_shares(self):
        def shared():
            assert all(worker.poll() is None for worker in self.workers), "a worker has exited"
            beats = self.model.hash("workers", json.loads).values()
            shares = [
                beat["partitions"] for beat in beats if beat["at"] > time.time() - 2 and beat["partitions"]
            ]
            return len(shares) == len(self.workers) and sum(map(len, shares)) == PARTITIONS

        wait_until(shared, "every worker to own partitions", PATIENCE)

    def cursors(self, field="offset"):
        stored = self.redis.client.hgetall(self.model.key("cursors"))
        return {
            int(name.rpartition(b":")[2]): json.loads(packed[16:])[field] for name, packed in stored.items()
        }

    def wait_for_cursors(self):
        def at_the_end():
            assert all(worker.poll() is None for worker in self.workers), "a worker has exited"
            return all(offset >= ends[partition] for partition, offset in self.cursors().items())

        ends = self.kafka.end_offsets(self.model.topic)
        wait_until(at_the_end, "the cursors to reach the end", PATIENCE)

    # The checks.

    def check(self):
        self.model.redis = self.redis.client
        self.wait_for_cursors()
        live = {name for name, value in self.live.items() if value}
        counts, centers = self.model.counts(), self.model.centers()
        assert sum(counts.values()) == int(self.model.hash("meta")["records"])
        assert sum(counts.values()) == (len(live) if self.upsert else self.sent)
        assert counts.keys() == centers.keys()
        assert not KDTree(list(centers.values())).query_pairs(T2 * (1 - 1e-12))
        for canopy, center in centers.items():
            assert self._founders.setdefault(canopy, center) == center, "an id was used again"
        wait_until(lambda: self._audit(live), "the assignments to be published", PATIENCE)
        assert self.may_repeat or max(self._times_seen.values(), default=1) == 1
        if not self.upsert and not self.may_repeat:
            assert {told["canopies"][0] for told in self._told.values()} <= centers.keys()
        if self.upsert:
            self._told = {
                name: {key: told[key] for key in ("event", "version")} for name, told in self._told.items()
            }
        else:
            self._first_unchecked, self._told = self.sent, {}
        self._times_seen, self.may_repeat = Counter(), False

    def _is_overtaken(self, told):
        """Any worker can reassign a record, so that message can arrive after a later one."""
        return self.upsert and told["version"] < self._told.get(told["id"], {}).get("version", 0)

    def _audit(self, live):
        """Reads the assignments as a read_committed consumer does. True once they tell the whole story."""
        settled = not self.redis.client.exists(self.model.key("outboxes"))
        ends = self.kafka.end_offsets("chaos.assignments")
        while messages := self.audit.consume(50_000, 0.2):
            for told in (msgspec.json.decode(message.value()) for message in messages if not message.error()):
                old = not self.upsert and int(told["id"][1:]) < self._first_unchecked
                self._times_seen[told["id"], told.get("version")] += 1 + old
                if not old and not self._is_overtaken(told):
                    self._told[told["id"]] = told
        read = {at.partition: at.offset for at in self.audit.position(self.audit.assignment())}
        if not settled or any(max(0, read[partition]) < end for partition, end in ends.items()):
            return False
        if self.upsert:
            assert {name for name, told in self._told.items() if told["event"] != "deleted"} == live
        else:
            assert len(self._told) == self.sent - self._first_unchecked
        return True


@click.command()
@click.option("--faults", default=200)
@click.option("--records", default=5_000_000)
@click.option("--seed", default=0)
@click.option("--hasty", is_flag=True, help="Shorten Kafka's timeouts, to get through more faults.")
@click.option(
    "--set", "overrides", multiple=True, help="A setting for the workers, such as input.mode=upsert."
)
@click.option("--only", multiple=True, help='A fault to keep to, such as "kill the broker".')
@click.option("--brokers", default=1, help="With 3, a broker that fails has replicas.")
def main(faults, records, seed, hasty, overrides, only, brokers):
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    started, given = time.monotonic(), dict(override.split("=", 1) for override in overrides)
    with Chaos(seed, records // faults, given, hasty, brokers) as chaos:
        done, names, waiting = 0, only or list(chaos.faults()), []
        while done < faults or chaos.sent < records:
            waiting = waiting or chaos.random.sample(names, len(names))
            chaos.inject(name := waiting.pop(0))
            done += 1
            print(f"{done}: {name}; {chaos.sent:,} records", flush=True)
        print(
            f"{done} faults over {chaos.sent:,} records and {len(chaos.model.counts()):,} canopies in "
            f"{(time.monotonic() - started) / 60:.0f} min: nothing lost or counted twice."
        )
        if waits := chaos.resumed_after:
            print(f"Work resumed {np.median(waits):.1f} s after a kill (median), {max(waits):.1f} s at most.")


if __name__ == "__main__":
    main()
