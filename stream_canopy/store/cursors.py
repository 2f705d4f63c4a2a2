"""Where the model stands in each input partition, and the outputs that may not be published yet."""

from collections.abc import Mapping, Sequence

import msgspec

from stream_canopy.config.schema import Topics
from stream_canopy.formats.wire import Outgoing
from stream_canopy.store.connection import Store
from stream_canopy.store.keys import FORMAT, STAMP_LENGTH, new_stamp


class Cursor(msgspec.Struct, frozen=True):
    offset: int = 0  # the next one to read
    stamp: str = ""  # of the commit that wrote it; empty in a partition that has none
    topic_id: str | None = None
    end: int = 0  # where the partition was last seen to end
    times: list[float] = []  # of its latest records, for the event clock

    def pack(self) -> bytes:
        """The stamp leads, for the commit script to compare."""
        return self.stamp.encode() + msgspec.json.encode(self)

    @classmethod
    def unpack(cls, packed: bytes | None) -> "Cursor":
        return msgspec.json.decode(packed[STAMP_LENGTH:], type=cls) if packed else cls()


def field(topic: str, partition: int) -> str:
    """With the topic's name, so that a model can move to another topic and back."""
    return f"{topic}:{partition}"


def create(store: Store, topic: str, first: Mapping[int, Cursor]) -> None:
    """Makes the model, and gives it these cursors if it has none for the topic."""
    items = [item for number in sorted(first) for item in (field(topic, number), first[number].pack())]
    store.script("create", {"format": FORMAT, "stamp": new_stamp(), "cursors": items})


def outbox_field(partition: str, stamp: str) -> str:
    return f"{partition}:{stamp}"


def read(store: Store, topic: str, partitions: Sequence[int]) -> tuple[dict[int, Cursor], set[str]]:
    """The cursors, and the fields of those partitions' outboxes. Any but a cursor's own was abandoned."""
    fields = [field(topic, partition) for partition in partitions]
    if not fields:
        return {}, set()
    with store.redis() as client:
        pipeline = client.pipeline(transaction=False).hmget(store.keys.cursors, fields)
        packed, outboxes = pipeline.hkeys(store.keys.outboxes).execute()
    own = {outbox for outbox in map(bytes.decode, outboxes) if outbox.rpartition(":")[0] in fields}
    return dict(zip(partitions, map(Cursor.unpack, packed), strict=True)), own


def pack_outbox(topics: Topics, outgoing: Sequence[Outgoing]) -> bytes:
    """By output and not by topic, since the worker that finds it may have other settings."""
    outputs = {getattr(topics, output): output for output in ("assignments", "clusters", "rejected")}
    return msgspec.msgpack.encode([(outputs[o.topic], o.keys, o.values, o.headers) for o in outgoing])


def read_outbox(store: Store, topics: Topics, outbox: str) -> list[Outgoing]:
    """Empty if it has been published and dropped."""
    with store.redis() as client:
        packed = client.hget(store.keys.outboxes, outbox)
    return [
        Outgoing(topic, keys, values, headers and [list(map(tuple, own)) for own in headers])
        for output, keys, values, headers in (msgspec.msgpack.decode(packed) if packed else ())
        if (topic := getattr(topics, output))
    ]
