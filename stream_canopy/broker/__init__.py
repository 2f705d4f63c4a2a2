"""Kafka: one small protocol and two thin clients."""

from collections.abc import Iterator
from contextlib import closing

from stream_canopy.broker.client import Client
from stream_canopy.broker.member import Member
from stream_canopy.broker.protocol import Broker
from stream_canopy.broker.sender import Sender
from stream_canopy.broker.topics import InputTopic
from stream_canopy.config.schema import Settings
from stream_canopy.formats.wire import Run

__all__ = ["Broker", "InputTopic", "Sender", "connect", "open_sender", "open_topic", "read_topic"]


def connect(settings: Settings) -> Broker:
    """A worker's connection. It joins the group at `prepare`."""
    return Member(_client(settings), settings)


def open_sender(settings: Settings) -> Sender:
    """A producer for the input topic, which it creates if it is missing."""
    return Sender(_client(settings), settings.kafka.topics.input)


def open_topic(settings: Settings) -> InputTopic:
    """The input topic's id, partitions and offsets, without joining the group."""
    return InputTopic(_client(settings), settings)


def read_topic(settings: Settings, limit: int) -> Iterator[Run]:
    """Up to `limit` of the oldest messages in the input topic, without joining the group."""
    with closing(open_topic(settings)) as topic:
        yield from topic.read(limit)


def _client(settings: Settings) -> Client:
    if settings.kafka.client == "librdkafka":
        from stream_canopy.broker.librdkafka import Librdkafka

        return Librdkafka(settings.kafka)
    from stream_canopy.broker.kafka_python import KafkaPython

    return KafkaPython(settings.kafka)
