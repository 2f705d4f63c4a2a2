"""Sorts what a commit publishes into the outboxes of the partitions that caused it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from stream_canopy.broker.protocol import Broker
from stream_canopy.config import Settings
from stream_canopy.engine.batch import Assignments
from stream_canopy.engine.change import Change
from stream_canopy.formats.limits import OUTPUT_BYTES
from stream_canopy.formats.outputs import encode_assignments, encode_events, encode_rejections
from stream_canopy.formats.wire import Outgoing, Run
from stream_canopy.spaces.base import Ints


class Outputs:
    def __init__(self, settings: Settings, broker: Broker) -> None:
        self._topics, self._format, self._broker = settings.kafka.topics, settings.output.format, broker
        self.signature = ("model", settings.name.encode())  # the header of a cluster event

    def of_batch(
        self, runs: Sequence[Run], assignments: Assignments | None, rows: Ints, rejected: Mapping[int, str]
    ) -> dict[int, list[Outgoing]]:
        """`rows` has the position in `runs` of each row of the batch; `rejected` is by that position."""
        outboxes: dict[int, list[Outgoing]] = defaultdict(list)
        bounds = np.cumsum([0, *(len(run.offsets) for run in runs)])

        def share_out(outgoing: Outgoing, positions: Ints) -> None:
            cuts = np.searchsorted(positions, bounds).tolist()
            for run, own in zip(runs, map(slice, cuts, cuts[1:]), strict=True):
                if own.start < own.stop:
                    headers = outgoing.headers and outgoing.headers[own]
                    part = replace(
                        outgoing, keys=outgoing.keys[own], values=outgoing.values[own], headers=headers
                    )
                    outboxes[run.partition].append(part)

        if assignments and (topic := self._topics.assignments):
            share_out(self._assigned(topic, assignments), rows[assignments.rows])
        if rejected and (topic := self._topics.rejected):
            columns = encode_rejections(runs, rejected, self._topics.input, self._limit(topic))
            share_out(Outgoing(topic, *columns), np.array(sorted(rejected)))
        return outboxes

    def of_change(self, change: Change) -> list[Outgoing]:
        outgoing = []
        if change.events and (topic := self._topics.clusters):
            room = self._limit(topic) - sum(map(len, self.signature)) - 8
            keys, values = encode_events(change.events, self._format, room)
            outgoing.append(Outgoing(topic, keys, values, [(self.signature,)] * len(keys)))
        if change.assignments and (topic := self._topics.assignments):
            outgoing.append(self._assigned(topic, change.assignments))
        return outgoing

    def _assigned(self, topic: str, assignments: Assignments) -> Outgoing:
        keys, values, longest = encode_assignments(assignments, self._format, self._limit(topic))
        return Outgoing(topic, keys, values, None, longest)

    def _limit(self, topic: str) -> int:
        return min(OUTPUT_BYTES, self._broker.size_limit(topic))
