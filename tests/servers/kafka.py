"""Apache Kafka in KRaft mode, from Maven's jars, and what tests do to its topics and groups."""

import logging
import os
import subprocess
import tempfile
import uuid
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

from tests.servers.process import HOST, Server, free_port, program, wait_until

VERSION = os.environ.get("TEST_KAFKA_VERSION", "4.2.2")
LOSES_MARKERS = "4.3" <= VERSION <= "4.4.0"  # when it is killed; see docs/guarantees.md
_POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>stream-canopy</groupId><artifactId>test-broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>"""
# The quick compiler and one collector thread halve the CPU time of a broker that lives for minutes.
LIGHT_JVM = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx768m")
_SINGLE_NODE = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "auto.create.topics.enable": "false",
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.index.size.max.bytes": 1 << 20,
    # A killed broker may register again only once its old session has lapsed.
    "broker.session.timeout.ms": 4000,
    "broker.heartbeat.interval.ms": 500,
}
_quiet = logging.Logger("tests.servers.kafka", logging.CRITICAL + 1)


def classpath():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    saved = cache / "stream-canopy" / f"kafka-{VERSION}.classpath"
    if not (saved.exists() and all(Path(jar).exists() for jar in saved.read_text().split(os.pathsep))):
        saved.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=saved.parent) as project:
            Path(project, "pom.xml").write_text(_POM)
            goal = ["dependency:build-classpath", "-Dmdep.outputFile=classpath"]
            subprocess.run([program("mvn"), "--quiet", "--batch-mode", *goal], cwd=project, check=True)
            Path(project, "classpath").replace(saved)
    return saved.read_text()


def _results(futures):
    return {key: future.result() for key, future in futures.items()}


class Kafka:
    """A running broker, whoever started it."""

    def __init__(self, address):
        self.address = address

    def config(self, **more):
        """Settings for a confluent-kafka client; `group_id` stands for `group.id`."""
        common = {"bootstrap.servers": self.address, "logger": _quiet, "reconnect.backoff.max.ms": 200}
        return common | {key.replace("_", "."): value for key, value in more.items()}

    @cached_property
    def admin(self):
        return AdminClient(self.config())

    def topics(self):
        return self.admin.list_topics(timeout=30).topics

    def create_topic(self, topic, partitions=1, config=None):
        _results(self.admin.create_topics([NewTopic(topic, partitions, config=config or {})]))
        self._wait_for_leaders(topic, partitions)

    def topic_config(self, topic):
        (config,) = _results(self.admin.describe_configs([ConfigResource("topic", topic)])).values()
        return {key: entry.value for key, entry in config.items()}

    def set_topic_config(self, topic, key, value):
        entry = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", topic, incremental_configs=[entry])
        _results(self.admin.incremental_alter_configs([resource]))
        wait_until(lambda: self.topic_config(topic)[key] == value, f"the new {key}")

    def add_partitions(self, topic, total):
        _results(self.admin.create_partitions([NewPartitions(topic, total)]))
        self._wait_for_leaders(topic, total)

    def _wait_for_leaders(self, topic, partitions):
        def led():
            found = self.topics().get(topic)
            return found and len(found.partitions) == partitions and self.end_offsets(topic)

        wait_until(led, f"the leaders of {topic}")

    def delete_topic(self, topic):
        _results(self.admin.delete_topics([topic]))
        wait_until(lambda: topic not in self.topics(), f"{topic} to go")

    def delete_records(self, topic, partition, before):
        _results(self.admin.delete_records([TopicPartition(topic, partition, before)]))

    def end_offsets(self, topic):
        def ends():
            with suppress(KafkaException):  # while a leader moves
                return _results(self.admin.list_offsets(asked))

        asked = {TopicPartition(topic, p): OffsetSpec.latest() for p in self.topics()[topic].partitions}
        return {at.partition: end.offset for at, end in wait_until(ends, f"the ends of {topic}").items()}

    def group_offsets(self, group):
        found = _results(self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]))
        return {at.partition: at.offset for at in found[group].topic_partitions}

    def reset_group_offsets(self, group, topic, offsets):
        """Kafka allows this, and `delete_group`, only while the group has no members."""
        moved = [TopicPartition(topic, partition, offset) for partition, offset in offsets.items()]
        _results(self.admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(group, moved)]))

    def delete_group(self, group):
        _results(self.admin.delete_consumer_groups([group]))

    def produce(self, topic, values, keys=None, partition=-1, headers=None, transaction=None):
        """`transaction` is None for a plain producer, or how the transaction ends: "commit" or "abort"."""
        extra = {"transactional_id": uuid.uuid4().hex} if transaction else {}
        producer = Producer(
            self.config(
                enable_idempotence=True,
                partitioner="murmur2_random",
                message_max_bytes=50_000_000,
                retry_backoff_ms=10,
                **extra,
            )
        )
        producer.list_topics(topic, timeout=30)
        if transaction:
            producer.init_transactions(60)
            producer.begin_transaction()
        outcomes = set()

        def delivered(error, _):
            outcomes.add(error and error.str())

        for index, value in enumerate(values):
            while len(producer) > 50_000:
                producer.poll(0.01)
            key = keys[index] if keys else None
            producer.produce(topic, value, key, partition, delivered, headers=headers)
        assert producer.flush(120) == 0 and outcomes <= {None}, outcomes
        if transaction:
            (producer.commit_transaction if transaction == "commit" else producer.abort_transaction)(60)

    def read(self, topic, isolation="read_committed"):
        """The topic's messages up to its present end, as confluent-kafka gives them."""
        unfinished = set(self.topics()[topic].partitions)
        config = self.config(
            group_id="tests",
            enable_auto_commit=False,
            enable_partition_eof=True,
            isolation_level=isolation,
            fetch_wait_max_ms=10,
            fetch_queue_backoff_ms=10,
        )
        messages = []

        def reached_end():
            while unfinished and (batch := consumer.consume(10_000, 0.05)):
                for message in batch:
                    if message.error() is None:
                        messages.append(message)
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        unfinished.discard(message.partition())
            return not unfinished

        with closing(Consumer(config)) as consumer:
            consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unfinished])
            wait_until(reached_end, f"the end of {topic}", timeout=600)
        return messages


class KafkaServer(Kafka, Server):
    """One node. `listeners` maps the names of further listeners to their security protocols."""

    def __init__(self, properties=None, listeners=None, jvm=LIGHT_JVM):
        self._java = [program("java"), *jvm, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        self._java += ["-cp", classpath()]
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"} | (listeners or {})
        self.addresses = {name: f"{HOST}:{free_port()}" for name in protocols}
        Kafka.__init__(self, self.addresses["PLAINTEXT"])
        Server.__init__(self)
        endpoints = ",".join(f"{name}://{address}" for name, address in self.addresses.items())
        wiring = {
            "listeners": endpoints,
            "advertised.listeners": endpoints,
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "controller.quorum.voters": f"1@{self.addresses['CONTROLLER']}",
            "log.dirs": self.folder / "data",
        }
        self._properties = _SINGLE_NODE | wiring
        self.configure(properties or {})

    def configure(self, properties):
        self._properties |= properties
        lines = (f"{key}={value}\n" for key, value in self._properties.items())
        (self.folder / "server.properties").write_text("".join(lines))

    def start(self):
        if not (self.folder / "data").exists():
            tool = ["kafka.tools.StorageTool", "format", "-t", "c3RyZWFtLWNhbm9weS10cw"]
            command = [*self._java, *tool, "-c", "server.properties"]
            subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)
        super().start()
        self.__dict__.pop("admin", None)  # an old client can wait on its lost coordinator for ever

    def command(self):
        return [*self._java, "kafka.Kafka", "server.properties"]

    def answers(self):
        try:
            return bool(AdminClient(self.config()).list_topics(timeout=0.5).brokers)
        except KafkaException:
            return False
