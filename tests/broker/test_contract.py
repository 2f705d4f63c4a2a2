"""What a worker may rely on: the same on real Kafka with each client, and on the in-memory one."""

import time
from contextlib import suppress

import pytest

from stream_canopy.broker.protocol import Interrupted, OutOfRange, Position, Span, TopicMissing
from stream_canopy.errors import Unavailable
from stream_canopy.formats.wire import Outgoing
from tests.broker.rig import CLIENTS, Rig, gather, poll_until, settle, values
from tests.servers.memory import MemoryKafka
from tests.servers.process import wait_until


@pytest.fixture(params=[*CLIENTS, "memory"])
def rig(request, name):
    in_memory = request.param == "memory"
    kafka = MemoryKafka() if in_memory else request.getfixturevalue("kafka")
    with Rig(kafka, name, CLIENTS[0] if in_memory else request.param) as rig:
        kafka.create_topic(rig.input, 2)
        yield rig


def test_messages_arrive_in_columns_with_one_run_per_partition(rig):
    rig.kafka.produce(rig.input, [b"a", None, b""], [b"k", b"gone", None], 0, headers=[("h", b"1")])
    rig.kafka.produce(rig.input, [b"%d" % n for n in range(20)], partition=1)
    member = rig.owner(input={"schema_registry": {"url": "mock://registry"}})

    rows = {0: [], 1: []}
    while sum(map(len, rows.values())) < 23:
        runs = member.poll(7, 0.05)
        assert len(values(runs)) <= 7
        assert len({run.partition for run in runs}) == len(runs)
        for run in runs:
            assert min(run.timestamps) > 1_600_000_000_000
            rows[run.partition] += zip(run.offsets, run.keys, run.values, run.headers, strict=True)

    header = [("h", b"1")]
    assert rows[0] == [(0, b"k", b"a", header), (1, b"gone", None, header), (2, None, b"", header)]
    assert [row[:3] for row in rows[1]] == [(n, None, b"%d" % n) for n in range(20)]
    assert member.positions() == {0: 3, 1: 20}


def test_only_a_seek_decides_where_reading_starts(rig):
    rig.kafka.produce(rig.input, [b"0", b"1", b"2", b"3"], partition=0)
    rig.kafka.reset_group_offsets(rig.name, rig.input, {0: 3})
    member = rig.join()
    settle(member)
    assert member.poll(10, 0.2) == []
    assert member.positions() == {}

    member.seek({0: 1, 1: 0})
    assert values(gather(member, 1, limit=1)) == [b"1"]
    member.seek({0: 0, 1: 0})
    assert member.positions() == {0: 0, 1: 0}
    assert values(gather(member, 4)) == [b"0", b"1", b"2", b"3"]
    member.close()
    assert rig.kafka.group_offsets(rig.name) == {0: 3}


def test_aborted_input_is_skipped_and_positions_pass_the_markers(rig):
    rig.kafka.produce(rig.input, [b"kept"], partition=0, transaction="commit")
    rig.kafka.produce(rig.input, [b"aborted"], partition=0, transaction="abort")
    member = rig.owner()
    wait_until(lambda: member.spans([0, 1]) == {0: Span(0, 4), 1: Span(0, 0)}, "the markers")
    for _ in range(2):
        member.seek({0: 0, 1: 0})
        assert values(gather(member, 1)) == [b"kept"]
        poll_until(member, lambda: member.positions() == {0: 4, 1: 0}, "the end")


@pytest.mark.parametrize("delivery", ["exactly_once", "at_least_once"])
def test_outputs_are_published_and_the_stamp_comes_back_with_the_offset(rig, delivery):
    member = rig.owner(delivery=delivery)
    assert member.committed([0, 1]) == {}
    for batch in range(1, 4):
        member.publish(rig.outputs(b"%d" % batch), {0: Position(batch, f"stamp-{batch}")})
        member.poll(10, 0)
        member.confirm()
        assert member.committed([0, 1]) == {0: Position(batch, f"stamp-{batch}")}
    member.publish([], {1: Position(0, "nothing to say")})
    member.close()

    successor = rig.owner(delivery=delivery)
    assert successor.committed([0, 1]) == {0: Position(3, "stamp-3"), 1: Position(0, "nothing to say")}
    assert rig.published() == [b"1", b"2", b"3"]


def test_with_every_output_off_only_offsets_are_written(rig):
    member = rig.owner(topics={"assignments": None})
    member.publish([], {0: Position(5, "stamp")})
    member.confirm()
    assert member.committed([0]) == {0: Position(5, "stamp")}
    assert [topic for topic in rig.kafka.topics() if topic.startswith(rig.name)] == [rig.input]


def test_missing_output_topics_are_created(rig):
    clusters, rejected = f"{rig.name}.clusters", f"{rig.name}.rejected"
    member = rig.owner(topics={"clusters": clusters, "rejected": rejected})
    made = {
        topic: (len(rig.kafka.end_offsets(topic)), rig.kafka.topic_config(topic)["cleanup.policy"])
        for topic in (rig.assignments, clusters, rejected)
    }
    assert made == {rig.assignments: (1, "delete"), clusters: (1, "compact"), rejected: (1, "delete")}

    headers = [("reason", b"not JSON"), ("offset", b"7")]
    member.publish([Outgoing(rejected, [None], [b"\xff"], [headers])], {0: Position(8, "stamp")})
    member.confirm()
    assert member.committed([0])
    assert [(m.key(), m.value(), m.headers()) for m in rig.kafka.read(rejected)] == [(None, b"\xff", headers)]


def test_a_missing_input_topic_is_named_and_not_created(rig):
    with pytest.raises(TopicMissing, match=f"{rig.name}.typo"):
        rig.join(topics={"input": f"{rig.name}.typo"})
    assert f"{rig.name}.typo" not in rig.kafka.topics()


def test_a_rebalance_stops_reading_and_fences_the_generation_before_it(rig):
    first = rig.owner()
    assert not first.rebalanced()
    second = rig.join()

    def second_owns_some():
        assert first.poll(10, 0.02) == second.poll(10, 0.02) == []
        return second.take()

    taken = wait_until(second_owns_some, "the rebalance")
    assert first.rebalanced() and not second.rebalanced()
    rig.kafka.produce(rig.input, [b"late"], partition=1 - taken[0])
    first.seek({0: 0, 1: 0})
    assert first.poll(10, 0.2) == []
    with pytest.raises(Interrupted):
        first.publish(rig.outputs(b"stale"), {taken[0]: Position(1, "stale")})
        first.confirm()

    (kept,), _ = settle(first, second)
    assert second.committed(taken) == {}
    first.seek({kept: 0})
    assert values(gather(first, 1)) == [b"late"]
    first.publish(rig.outputs(b"fresh"), {kept: Position(1, "fresh")})
    first.confirm()
    assert first.committed([kept])
    assert rig.published() == [b"fresh"]

    second.close()
    poll_until(first, first.rebalanced, "the rebalance")
    assert settle(first) == [[0, 1]]


@pytest.mark.parametrize("delivery", ["exactly_once", "at_least_once"])
def test_a_worker_that_was_expelled_while_busy_commits_nothing_and_rejoins(rig, delivery):
    zombie = rig.owner(delivery=delivery, options={"session.timeout.ms": 1000, "max.poll.interval.ms": 1000})
    if isinstance(rig.kafka, MemoryKafka):
        rig.kafka.expel(zombie)
    heir = rig.owner()
    with pytest.raises(Interrupted):
        zombie.publish(rig.outputs(b"zombie"), {0: Position(9, "zombie")})
        zombie.confirm()
    assert heir.committed([0]) == {}
    assert rig.published() == ([] if delivery == "exactly_once" else [b"zombie"])

    heir.close()

    def republished():
        """A worker with an outbox to publish takes again and again, and never polls."""
        with suppress(Interrupted):
            if zombie.take():
                zombie.publish([], {0: Position(1, "back")})
                zombie.confirm()
                return True
        return False

    wait_until(republished, "the zombie to rejoin")
    assert zombie.committed([0]) == {0: Position(1, "back")}


def test_a_worker_that_is_busy_for_longer_than_its_session_keeps_its_partitions(rig):
    member = rig.owner(options={"session.timeout.ms": 1500})
    if not isinstance(rig.kafka, MemoryKafka):
        time.sleep(2)
    member.publish([], {0: Position(1, "stamp")})
    member.confirm()
    member.poll(10, 0.05)
    assert not member.rebalanced()


def test_an_offset_outside_the_partition_raises_and_is_never_reset(rig):
    rig.kafka.produce(rig.input, [b"0", b"1", b"2"], partition=1)
    rig.kafka.delete_records(rig.input, 1, before=2)
    member = rig.owner()
    assert member.spans([1]) == {1: Span(2, 3)}
    for offset in (0, 50):
        member.seek({0: 0, 1: offset})
        with pytest.raises(OutOfRange) as raised:
            gather(member, 1)
        assert raised.value.partition == 1
        assert member.rebalanced()
        assert member.take() == [0, 1]
    member.seek({0: 0, 1: 2})
    assert values(gather(member, 1)) == [b"2"]


def test_new_partitions_are_assigned(rig):
    member = rig.owner()
    rig.kafka.add_partitions(rig.input, 3)
    rig.kafka.produce(rig.input, [b"new"], partition=2)
    poll_until(member, member.rebalanced, "the rebalance")
    assert settle(member) == [[0, 1, 2]]
    member.seek({0: 0, 1: 0, 2: 0})
    assert values(gather(member, 1)) == [b"new"]


def test_a_topic_that_was_made_again_is_not_read_on_from_the_old_offset(rig):
    rig.kafka.produce(rig.input, [b"old"] * 2, partition=0)
    member = rig.owner()
    gather(member, 2)
    old_id = member.topic_id()
    rig.kafka.delete_topic(rig.input)
    with pytest.raises(TopicMissing):
        member.topic_id()
    rig.kafka.create_topic(rig.input, 2)
    fresh = [b"%d" % n for n in range(10)]
    rig.kafka.produce(rig.input, fresh, partition=0)

    with suppress(Unavailable, OutOfRange):
        assert member.poll(10, 0.5) == []
    assert member.rebalanced()
    assert member.topic_id() not in (old_id, None)
    settle(member)
    member.seek({0: 0, 1: 0})
    assert values(gather(member, 10)) == fresh


def test_a_message_too_large_for_its_topic_is_replaced_by_a_stand_in(rig):
    rig.kafka.create_topic(rig.assignments, config={"max.message.bytes": "4000"})
    member = rig.owner()
    limit = member.size_limit(rig.assignments)
    assert 3800 < limit < 4000
    fitting = [b"x" * (limit - len(b"key"))] + [b"y" * 100] * 200
    outgoing = [*rig.outputs(*fitting, b"z" * 5000), Outgoing(rig.assignments, [b"k" * 5000], [b"v"])]
    member.publish(outgoing, {0: Position(1, "stamp")})
    member.confirm()
    assert member.committed([0])

    *whole, long_value, long_key = rig.kafka.read(rig.assignments)
    assert [message.value() for message in whole] == fitting
    assert (long_value.key(), long_value.value()) == (b"key", b"")
    assert (long_value.headers(), long_key.headers()) == ([("oversize", b"5003")], [("oversize", b"5001")])


@pytest.mark.parametrize("delivery", ["exactly_once", "at_least_once"])
def test_a_limit_that_was_lowered_meanwhile_costs_one_retry(rig, delivery):
    member = rig.owner(delivery=delivery)
    rig.kafka.set_topic_config(rig.assignments, "max.message.bytes", "4000")
    outbox = (rig.outputs(b"z" * 5000), {0: Position(1, "stamp")})
    with pytest.raises(Interrupted, match=f"max.message.bytes of topic {rig.assignments}"):
        member.publish(*outbox)
        member.confirm()
    assert member.take() == [0, 1]
    assert member.committed([0]) == {}
    member.publish(*outbox)
    member.confirm()
    assert member.committed([0])
    assert rig.published() == [b""]


def test_offsets_that_cannot_be_read_are_released_without_forgetting_a_publish(rig, monkeypatch):
    def withheld(partitions):
        raise Unavailable("pending")

    member = rig.owner()
    member.publish(rig.outputs(b"once"), {0: Position(1, "stamp")})
    member.confirm()
    with monkeypatch.context() as patch:
        patch.setattr(member._consumer, "committed", withheld)
        with pytest.raises(Unavailable):
            member.committed([0, 1])
    member.take()
    assert member.committed([0, 1]) == {0: Position(1, "stamp")}
    assert rig.published() == [b"once"]
    monkeypatch.setattr(member._consumer, "committed", lambda partitions: {})
    assert member.committed([0, 1]) == {0: Position(1, "stamp")}


def test_an_output_topic_is_read_to_its_end_with_headers_and_without_what_was_aborted(rig):
    member = rig.join()
    assert list(member.read_output(rig.assignments)) == []
    for value, outcome in ((b"a", "commit"), (b"undone", "abort"), (b"b", "commit")):
        rig.kafka.produce(rig.assignments, [value], [b"key"], headers=[("h", b"1")], transaction=outcome)
    runs = [run for runs in member.read_output(rig.assignments) for run in runs]
    assert values(runs) == [b"a", b"b"] and runs[0].headers[0] == [("h", b"1")]
