"""The commit protocol: taking partitions, and committing and publishing through their cursors."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from stream_canopy.broker.protocol import Broker, Position, Span
from stream_canopy.config import Settings
from stream_canopy.engine import clock
from stream_canopy.errors import RecordsGone
from stream_canopy.formats.wire import Outgoing
from stream_canopy.store import cursors
from stream_canopy.store.commit import Commit, Reply, Verdict
from stream_canopy.store.connection import Store
from stream_canopy.store.cursors import Cursor
from stream_canopy.store.keys import new_stamp
from stream_canopy.store.mirror import Mirror

log = logging.getLogger(__name__)


class Refused(Exception):
    """Redis is not as the worker knew it. It takes its partitions again."""


class Stale(Exception):
    """The commit was worked out on an old model, or must wait. The worker catches up and redoes it."""


class Progress(NamedTuple):
    """Where the whole group stands."""

    lag: int
    published: bool  # no outbox is waiting
    time: float  # the event clock


class Partitions:
    def __init__(self, settings: Settings, broker: Broker, store: Store, mirror: Mirror, worker: str) -> None:
        self._kafka, self._topic = settings.kafka, settings.kafka.topics.input
        self._broker, self._store, self._mirror, self._worker = broker, store, mirror, worker
        self._topic_id: str | None = None
        self._ends: dict[int, int] = {}
        self.cursors: dict[int, Cursor] = {}  # of the partitions that this worker owns
        self.queued = 0  # pages of a refinement, as of the last commit
        self.holds_outboxes = self.freeing = False

    def take(self) -> None:
        """Starts from what Redis holds, and publishes whatever the last owner could not."""
        owned = self._broker.take()
        self._topic_id = self._broker.topic_id()
        self._create_model()
        self.cursors, stored = cursors.read(self._store, self._topic, owned)
        current = self._outboxes()
        outboxes = {
            p: cursors.read_outbox(self._store, self._kafka.topics, field)
            for p, field in current.items()
            if field in stored
        }
        self._mirror.sync()  # after the cursors, so that it has every canopy that they counted in
        check = Commit()  # that what was read belongs together, and is as durable as asked
        check.drop_outboxes(stored - set(current.values()))
        self._send(check)
        self.holds_outboxes = bool(outboxes)
        if not owned:
            return
        committed = self._broker.committed(owned)
        due: dict[int, list[Outgoing]] = {}
        for partition, cursor in self.cursors.items():
            offset, stamp = committed.get(partition, (None, None))
            if stamp != cursor.stamp and outboxes.get(partition):
                due[partition] = outboxes[partition]
            elif offset != cursor.offset:
                due[partition] = []
        self._publish(due)
        spans = self._broker.spans(owned)
        self._ends = {partition: span.end for partition, span in spans.items()}
        resumed = {partition: self._resume(partition, spans[partition]) for partition in owned}
        if moves := {p: cursor for p, cursor in resumed.items() if cursor != self.cursors[p]}:
            self.commit(Commit(), moves, {})
        self._broker.confirm()
        self._broker.seek({partition: cursor.offset for partition, cursor in self.cursors.items()})

    def commit(
        self, commit: Commit, moves: Mapping[int, Cursor], outputs: Mapping[int, list[Outgoing]]
    ) -> Reply:
        """Stores the commit with the new cursors and their outputs, and starts to publish those."""
        if commit.entry is not None:
            self._mirror.doubt(commit.entry)
        moved = {
            partition: replace(
                cursor, stamp=commit.stamp, topic_id=self._topic_id, end=self._ends.get(partition, 0)
            )
            for partition, cursor in moves.items()
        }
        for partition, cursor in moved.items():
            own = outputs.get(partition)
            outbox = cursors.pack_outbox(self._kafka.topics, own) if own else None
            commit.move(cursors.field(self._topic, partition), cursor, outbox)
        self._broker.confirm()
        commit.drop_outboxes(self._outboxes().values())
        reply = self._send(commit)
        if reply.verdict != Verdict.DONE:
            raise Stale
        due = {
            partition: outputs.get(partition, [])
            for partition, cursor in moved.items()
            if outputs.get(partition) or cursor.offset != self.cursors[partition].offset
        }
        self.cursors |= moved
        self.queued, self.freeing, self.holds_outboxes = reply.queued, reply.freeing, any(due.values())
        if commit.entry is not None:
            self._mirror.confirm(commit.stamp)
        self._publish(due)
        if reply.behind:
            self._mirror.sync()
        return reply

    def commit_aside(self, commit: Commit, outgoing: list[Outgoing]) -> None:
        """Commits what comes from no message, through the cursor and outbox of the first partition."""
        partition = min(self.cursors)
        self.commit(commit, {partition: self.cursors[partition]}, {partition: outgoing})

    def has_turn(self) -> bool:
        """Joins the line of workers that wait to add to the log."""
        return self._send(Commit(), in_line=True).verdict == Verdict.STALE

    def lag(self) -> int:
        if self.cursors:
            self._ends = {p: span.end for p, span in self._broker.spans(list(self.cursors)).items()}
        return sum(max(0, self._ends[partition] - own.offset) for partition, own in self.cursors.items())

    def end(self, partition: int) -> int:
        return self._ends[partition]

    def progress(self, besides: int | None = None) -> Progress:
        """With `besides`, the time is only as far as the other partitions hold that one's clock back."""
        spans = self._broker.spans(self._broker.partitions())
        stored, waiting = cursors.read(self._store, self._topic, list(spans))
        stored = {p: own if own.topic_id == self._topic_id else Cursor() for p, own in stored.items()}
        lags = {partition: max(0, span.end - stored[partition].offset) for partition, span in spans.items()}
        # A partition that is behind holds the clock back; one that has nothing more to say does not.
        behind = [
            clock.reading(stored[partition].times)
            for partition, lag in lags.items()
            if lag and partition != besides
        ]
        reached = (
            clock.reading(*(cursor.times for cursor in stored.values())) if besides is None else math.inf
        )
        return Progress(sum(lags.values()), not waiting, min([reached, *behind]))

    def _outboxes(self) -> dict[int, str]:
        fields = {partition: cursors.field(self._topic, partition) for partition in self.cursors}
        return {p: cursors.outbox_field(field, self.cursors[p].stamp) for p, field in fields.items()}

    def _send(self, commit: Commit, in_line: bool = False) -> Reply:
        if self._mirror.tip is None:
            raise Refused
        stamps = {cursors.field(self._topic, partition): own.stamp for partition, own in self.cursors.items()}
        reply = commit.send(self._store, self._worker, self._mirror.tip, stamps, in_line)
        if reply.verdict == Verdict.REFUSED:
            raise Refused
        return reply

    def _publish(self, due: Mapping[int, Sequence[Outgoing]]) -> None:
        if due:
            positions = {p: Position(self.cursors[p].offset, self.cursors[p].stamp) for p in due}
            self._broker.publish([part for outgoing in due.values() for part in outgoing], positions)

    def _create_model(self) -> None:
        if cursors.read(self._store, self._topic, [0])[0][0].stamp:
            return
        spans = self._broker.spans(self._broker.partitions())
        latest = self._kafka.start == "latest"
        starts = {partition: span.end if latest else span.first for partition, span in spans.items()}
        counted = {
            p: position.offset
            for p, position in self._broker.committed(list(spans)).items()
            if position.stamp
        }
        # Another worker may have made the model, and committed, since the first look.
        if counted and not cursors.read(self._store, self._topic, [0])[0][0].stamp:
            lost = f"Redis holds no model {self._store.name}, although group {self._kafka.group_id} built one"
            if gone := [partition for partition in counted if starts[partition]]:
                cause = "kafka.start is latest, which skips" if latest else "Kafka no longer holds"
                self._gap(f"{lost}, and {cause} {self._offsets(gone[0], 0, starts[gone[0]])}")
            log.warning("%s. Building it again from the topic", lost)
        stamp = new_stamp()
        first = {partition: Cursor(start, stamp, self._topic_id) for partition, start in starts.items()}
        cursors.create(self._store, self._topic, first)

    def _resume(self, partition: int, span: Span) -> Cursor:
        """The cursor to read on from. Stops where that would pass over records."""
        cursor = self.cursors[partition]
        if cursor.topic_id and self._topic_id and cursor.topic_id != self._topic_id:
            if cursor.offset < cursor.end:
                unread = self._offsets(partition, cursor.offset, cursor.end)
                self._gap(f"the input topic was deleted before the model read {unread}")
            log.warning(
                "Topic %s was made again; reading partition %d from its start", self._topic, partition
            )
            cursor = replace(cursor, offset=0, topic_id=self._topic_id)
        if cursor.offset < span.first:
            unread = self._offsets(partition, cursor.offset, span.first)
            self._gap(f"Kafka no longer holds {unread}, which the model has not read")
            return replace(cursor, offset=span.first)
        if cursor.offset > span.end:
            read = self._offsets(partition, span.end, cursor.offset)
            self._gap(f"Kafka has lost {read}, so new records could pass for ones that were read")
            return replace(cursor, offset=span.end if self._topic_id else span.first)
        return cursor

    def _offsets(self, partition: int, first: int, end: int) -> str:
        return f"offsets {first} to {end - 1} of {self._topic} partition {partition}"

    def _gap(self, what: str) -> None:
        if self._kafka.on_gap == "stop":
            raise RecordsGone(f"{what}. To go on without them, run once with --set kafka.on_gap=continue")
        log.warning("%s. Going on, as kafka.on_gap asks", what)
