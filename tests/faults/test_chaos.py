"""The short form of the fault suite: each fault once, and some again on upserts with the other client."""

import pytest

from tests.faults.chaos import Chaos
from tests.servers.kafka import KafkaServer
from tests.servers.process import wait_until
from tests.service.harness import Rig

UPSERTS = {"input.mode": "upsert", "kafka.client": "kafka-python"}


@pytest.fixture(scope="class")
def chaos(request):
    with Chaos(1, 2000, {"refine.every": "1s"} | request.cls.given, hasty=True) as running:
        yield running


class TestAppending:
    given = {}  # noqa: RUF012

    @pytest.mark.parametrize("fault", Chaos(0, 0, {}).faults())
    def test_every_record_counts_once(self, chaos, fault):
        chaos.inject(fault)


class TestUpserts:
    given = UPSERTS

    @pytest.mark.parametrize(
        "fault",
        [
            "kill -9 after the script",
            "kill -9 before the transaction ends",
            "stop across a rebalance",
            "lose replies",
            "fail over and lose the tail",
        ],
    )
    def test_the_live_records_are_kept(self, chaos, fault):
        chaos.inject(fault)


def test_a_compacted_input_is_read_across_its_gaps(redis_server, name):
    with KafkaServer({"log.cleaner.backoff.ms": 100}) as kafka:
        model = Rig(redis_server.url, name, {"canopy.t1": 1, "canopy.t2": 1}, kafka)
        for key, value in {
            "cleanup.policy": "compact",
            "segment.ms": "50",
            "min.cleanable.dirty.ratio": "0.0",
        }.items():
            kafka.set_topic_config(model.topic, key, value)

        def has_gaps():
            model.send([{"vector": [n]} for n in range(20)], keys=[f"k{n}" for n in range(20)])
            return len(kafka.read(model.topic)) < kafka.end_offsets(model.topic)[0]

        wait_until(has_gaps, "the cleaner")
        kafka.set_topic_config(model.topic, "cleanup.policy", "delete")
        model.command("run", "--until-idle")
        assert (
            sum(model.counts().values())
            == len(kafka.read(model.topic))
            == len(model.published("assignments"))
        )
