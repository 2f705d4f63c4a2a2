"""Several Kafka nodes, each a broker and a controller, with every partition on all of them."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.servers.kafka import Kafka, KafkaServer
from tests.servers.process import wait_until


class KafkaCluster(Kafka, ExitStack):
    """`stop` and `kill` strike one node at random, and `start` brings it back."""

    def __init__(self, size, properties=None):
        ExitStack.__init__(self)
        self._nodes = [KafkaServer() for _ in range(size)]
        voters = (f"{number}@{node.addresses['CONTROLLER']}" for number, node in enumerate(self._nodes))
        shared = {
            "controller.quorum.voters": ",".join(voters),
            "default.replication.factor": size,
            "offsets.topic.replication.factor": size,
            "offsets.topic.num.partitions": size,
            "transaction.state.log.replication.factor": size,
            "transaction.state.log.num.partitions": size,
            "transaction.state.log.min.isr": size - 1,
            "min.insync.replicas": size - 1,
            "leader.imbalance.check.interval.seconds": 5,
        }
        for number, node in enumerate(self._nodes):
            self.callback(node.close)
            node.configure(shared | {"node.id": number} | (properties or {}))
        Kafka.__init__(self, ",".join(node.address for node in self._nodes))

    def __enter__(self):
        with ThreadPoolExecutor() as pool:  # no node answers before there is a quorum
            list(pool.map(KafkaServer.start, self._nodes))
        self._wait_for_replicas()
        return self

    def stop(self):
        self._down = random.choice(self._nodes)
        self._down.stop()

    def kill(self):
        self._down = random.choice(self._nodes)
        self._down.kill()

    def start(self):
        self._down.start()
        self.__dict__.pop("admin", None)
        self._wait_for_replicas()

    def _wait_for_replicas(self):
        def whole():
            cluster = self.admin.list_topics(timeout=30)
            partitions = [p for topic in cluster.topics.values() for p in topic.partitions.values()]
            return {len(cluster.brokers), *(len(p.isrs) for p in partitions)} == {len(self._nodes)}

        wait_until(whole, "every replica", timeout=180)
