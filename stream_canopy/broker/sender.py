"""Sends records to the input topic."""

from types import TracebackType
from typing import Self

from stream_canopy.broker.client import Client, ProducerPlan
from stream_canopy.broker.topics import USUAL_SIZE_LIMIT, ensure
from stream_canopy.formats.wire import Outgoing

_DELIVERY_TIMEOUT = 30.0
# Bounds what is held in memory when the file is read faster than Kafka takes it.
_UNCONFIRMED_BYTES = 32 << 20
_BYTES_TO_TRACK_A_MESSAGE = 300


class Sender:
    """Any call raises a CanopyError once a message has failed. Leaving the `with` block flushes."""

    def __init__(self, client: Client, topic: str) -> None:
        self._client = client
        try:
            ensure(client, topic, None, {})
            batch_bytes = min(client.size_limit(topic) or USUAL_SIZE_LIMIT, USUAL_SIZE_LIMIT)
            self._producer = client.producer(ProducerPlan([topic], batch_bytes, _DELIVERY_TIMEOUT))
        except BaseException:
            client.close()
            raise
        self._unconfirmed = 0

    def send(self, outgoing: Outgoing) -> None:
        self._producer.send(outgoing)
        self._unconfirmed += sum(map(len, filter(None, outgoing.values)))
        self._unconfirmed += _BYTES_TO_TRACK_A_MESSAGE * len(outgoing.values)
        if self._unconfirmed > _UNCONFIRMED_BYTES:
            self.flush()

    def flush(self) -> None:
        """Returns once Kafka has every message sent so far."""
        self._producer.flush()
        self._unconfirmed = 0

    def close(self, flush: bool = True) -> None:
        try:
            if flush:
                self.flush()
        finally:
            self._producer.close()
            self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close(flush=error is None)
