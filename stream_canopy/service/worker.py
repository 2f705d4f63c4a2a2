"""The daemon's loop. `_learn` is a record's whole way from poll to publish."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from stream_canopy.broker.protocol import Broker, OutOfRange
from stream_canopy.config import Settings
from stream_canopy.engine import clock, limits
from stream_canopy.engine.model import Model
from stream_canopy.engine.shape import Shape
from stream_canopy.errors import CanopyError, InputError, Unavailable
from stream_canopy.formats.decoded import to_batch
from stream_canopy.formats.messages import MessageReader
from stream_canopy.formats.wire import Run
from stream_canopy.service import intake
from stream_canopy.service.fit import FitWatch
from stream_canopy.service.outputs import Outputs
from stream_canopy.service.partitions import Partitions, Refused, Stale
from stream_canopy.service.reconcile import Reconciler
from stream_canopy.service.refiner import Refiner
from stream_canopy.service.upkeep import Upkeep
from stream_canopy.service.vitals import Vitals
from stream_canopy.service.warmup import WarmUp
from stream_canopy.store import plans, workers
from stream_canopy.store.commit import Commit, Reservoirs
from stream_canopy.store.connection import Store
from stream_canopy.store.cursors import Cursor
from stream_canopy.store.mirror import Mirror

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_BEAT_SECONDS = 1.0
_LONGEST_BACKOFF = 4.0


class Worker:
    def __init__(
        self,
        settings: Settings,
        broker: Broker,
        store: Store,
        refiner: Refiner,
        now: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        """`settings` have the kind's defaults filled in."""
        self._settings, self._broker, self._store, self._now, self._sleep = (
            settings,
            broker,
            store,
            now,
            sleep,
        )
        self.vitals = Vitals(store, now)
        self._mirror = Mirror(store, settings)
        self._partitions = Partitions(settings, broker, store, self._mirror, self.vitals.heartbeat.worker)
        self._reader, self._outputs = MessageReader(settings), Outputs(settings, broker)
        reconciler = Reconciler(settings, broker, store, self._partitions, now)
        self._upkeep = Upkeep(
            settings, store, self._mirror, self._partitions, self._outputs, refiner, reconciler, now
        )
        self._intake, self._warm_up = intake.Intake(), WarmUp(settings)
        self._reservoirs, self._fit = Reservoirs(store), FitWatch(store)
        self._taken = self._until_idle = False
        self._full: limits.Full | None = None
        self._next_beat = self._backoff = 0.0
        self.stopping = False  # set it to finish the batch in hand and return from `run`

    def run(self, until_idle: bool = False) -> None:
        self._until_idle = until_idle
        try:
            self._store.check_server()
            self._mirror.sync()  # refuses a model that the settings contradict, before the group is disturbed
            self._broker.prepare()
            while not self.stopping:
                self.step()
            self._finish()
        finally:
            self._upkeep.close()
            self._broker.close()
            with suppress(CanopyError):
                workers.forget(self._store, self.vitals.heartbeat.worker)
        if self._full and until_idle:
            raise self._full

    def step(self) -> None:
        """One batch and the chores after it. Every failure leads back to a take."""
        try:
            if not self._taken or self._broker.rebalanced():
                self._redo_while_stale(self._take)
            busy = self._consume()
            self._redo_while_stale(self._upkeep.step)
            self._redo_while_stale(lambda: self._chores(busy))
            self._backoff = 0
        except Stale:  # it was told to stop while it waited for its turn
            pass
        except (Refused, OutOfRange):
            self._taken = False
        except Unavailable as outage:
            self._taken = False
            if self._backoff:
                self.vitals.report("waiting", str(outage))
            else:
                log.info("Taking the partitions again: %s", outage)
            self._sleep(self._backoff)
            self._backoff = min(_LONGEST_BACKOFF, 2 * self._backoff + 0.05)

    def _take(self) -> None:
        self._release()
        self._taken, self._intake.runs, self._warm_up = False, [], WarmUp(self._settings)
        self._reservoirs = Reservoirs(self._store)  # Redis may have lost what it remembers
        self._store.check_server()
        self._partitions.take()
        self._taken, self._next_beat = True, 0.0

    def _consume(self) -> bool:
        """Whether there were messages."""
        if self._mirror.model is None:
            return self._warm()
        if self._warm_up.forgot:
            raise Refused  # the take seeks back to them
        if self._warm_up.records:
            self._warm_up, self._next_beat = WarmUp(self._settings), 0.0
        if not self._intake.runs:
            self._intake.runs = self._poll()
        if not self._intake.runs:
            return False
        try:
            self._redo_while_stale(lambda: self._learn(self._intake.peek()))
            self._full = None
        except limits.Full as full:
            # Kafka keeps the records. Taking them again keeps the worker in its group.
            self._release()
            self._full, self._taken = full, False
            self._sleep(0.2)
        return self._full is None

    def _poll(self) -> list[Run]:
        return self._broker.poll(self._intake.limit, 0 if self._upkeep.is_busy() else _POLL_SECONDS)

    def _read_ahead(self) -> None:
        with suppress(Unavailable, OutOfRange):  # the broker then asks for a take
            self._intake.runs = self._intake.runs + self._broker.poll(self._intake.limit, 0)

    def _learn(self, runs: list[Run]) -> None:
        model, started, messages = self._model(), self._now(), intake.count(runs)
        decoded = self._reader.decode(runs)
        batch, rows, rejected = to_batch(decoded, model.space)
        admitted, refused, _ = self._upkeep.admit(model, batch, [run.partition for run in runs])
        if admitted < len(batch):
            return self._intake.shorten(rows[admitted])
        rejected = rejected | {int(rows[row]): reason for row, reason in refused.items()}
        batch, learnt = batch.head(admitted, refused)
        change, commit = model.learn(batch), Commit()
        commit.change(model, change)
        if commit.entry is not None:  # at once, since what follows can meet an outage
            self._mirror.doubt(commit.entry)

        moves = self._moves(runs, rows[learnt], batch.times)
        outputs = self._outputs.of_batch(runs, change.assignments, rows[learnt], rejected)
        self._reservoirs.offer(commit, model, change, batch, self._event_time(moves))
        commit.pass_over(rejected.values(), decoded.skipped, decoded.filtered)
        commit.meanwhile = self._read_ahead if self._intake.is_one_full_batch() else None
        if not self._intake.pace(messages, commit.cost(outputs), self._now() - started):
            return self._undo(commit)

        reply = self._partitions.commit(commit, moves, outputs)
        self._intake.drop(messages)
        self._reservoirs.update(change, reply.stats)
        self._fit.observe(batch, change)
        return self.vitals.count(messages, rejected, self._now() - started)

    def _model(self) -> Model:
        if self._mirror.model is None:
            raise Refused
        return self._mirror.model

    def _moves(self, runs: Sequence[Run], rows: np.ndarray, times: np.ndarray) -> dict[int, Cursor]:
        """The cursors after these runs, whose records at the positions `rows` have these times."""
        moves: dict[int, Cursor] = {}
        start = 0
        for run in runs:
            cursor = moves.get(run.partition) or self._partitions.cursors[run.partition]
            first, end = np.searchsorted(rows, (start, start + len(run.offsets)))
            latest = clock.latest_times(cursor.times, times[first:end])
            moves[run.partition] = replace(cursor, offset=run.offsets[-1] + 1, times=latest)
            start += len(run.offsets)
        return moves

    def _event_time(self, moves: dict[int, Cursor]) -> float:
        own = (self._partitions.cursors | moves).values()
        return clock.reading(*(cursor.times for cursor in own), at_most=time.time())

    def _undo(self, commit: Commit) -> None:
        if commit.entry is not None:
            self._mirror.sync()

    def _redo_while_stale(self, work: Callable[[], None]) -> None:
        while True:
            try:
                return work()
            except Stale:
                while not self._partitions.has_turn():
                    if self.stopping:
                        raise
                    self.vitals.beat_if_due()
                    self._sleep(0.002)
                self._mirror.sync()

    def _warm(self) -> bool:
        warm_up, runs, reason = self._warm_up, self._poll(), ""
        if runs:
            self._intake.runs += runs
            warm_up.hold(runs, self._reader.decode(runs), self._now())
        if warm_up.records:
            drained = intake.count(runs) < self._intake.limit and self._has_read_everything()
            others = [o for o in workers.alive(self._store) if o.worker != self.vitals.heartbeat.worker]
            last = self._until_idle and drained and self._all_have_read_everything(others)
            try:
                if shape := warm_up.shape(self._now(), drained, last, [other.held for other in others]):
                    self._redo_while_stale(lambda: self._settle(shape))
                elif warm_up.lighten():
                    self._intake.runs = []
                return bool(runs)
            except InputError as error:
                reason = str(error)
        # With nothing to learn from, the bad messages need not wait.
        self._warm_up = WarmUp(self._settings)
        while self._intake.runs and self._mirror.model is None:
            self._redo_while_stale(lambda: self._reject(self._intake.peek(), reason))
        return bool(runs)

    def _has_read_everything(self) -> bool:
        """Up to where the partitions were last seen to end."""
        read = {partition: cursor.offset for partition, cursor in self._partitions.cursors.items()}
        read |= {run.partition: run.offsets[-1] + 1 for run in self._intake.runs} | self._broker.positions()
        return all(offset >= self._partitions.end(partition) for partition, offset in read.items())

    def _all_have_read_everything(self, others: list[workers.Heartbeat]) -> bool:
        read = {partition for other in others if other.drained for partition in other.partitions}
        return read | self._partitions.cursors.keys() >= set(self._broker.partitions())

    def _settle(self, shape: Shape) -> None:
        if self._mirror.model is None:  # else another worker was first
            commit = Commit()
            commit.settle(shape)
            self._partitions.commit(commit, {}, {})
            self._mirror.reload()
            log.info("Settled: t1 %.6g, t2 %.6g", shape.t1, shape.t2)

    def _reject(self, runs: list[Run], reason: str) -> None:
        decoded, commit, no_rows = self._reader.decode(runs), Commit(), np.empty(0, np.int64)
        rejected = dict.fromkeys(decoded.document_rows().tolist(), reason) | decoded.rejected
        commit.pass_over(rejected.values(), decoded.skipped, decoded.filtered)
        outputs = self._outputs.of_batch(runs, None, no_rows, rejected)
        self._partitions.commit(commit, self._moves(runs, no_rows, no_rows), outputs)
        self._intake.drop(intake.count(runs))
        self.vitals.count(intake.count(runs), rejected, 0)

    def _chores(self, busy: bool) -> None:
        beat_due, partitions = self._now() >= self._next_beat, self._partitions
        if not busy and (beat_due or partitions.holds_outboxes or partitions.freeing or self._until_idle):
            # Markers and aborted messages move the consumer on without giving it anything.
            positions = {} if self._intake.runs or self._warm_up.forgot else self._broker.positions()
            ahead = {p: offset for p, offset in positions.items() if offset > partitions.cursors[p].offset}
            moves = {p: replace(partitions.cursors[p], offset=offset) for p, offset in ahead.items()}
            partitions.commit(Commit(), moves, {})
        if beat_due:
            self._next_beat = self._now() + _BEAT_SECONDS
            self._beat()
        if not busy and self._until_idle and partitions.cursors:
            self._stop_if_done()

    def _beat(self) -> None:
        heartbeat, model = self.vitals.heartbeat, self._mirror.model
        heartbeat.partitions, heartbeat.lag = sorted(self._partitions.cursors), self._partitions.lag()
        heartbeat.held = 0 if model is not None else self._warm_up.records
        if model is None:
            heartbeat.drained = self._has_read_everything()
            self.vitals.report("warming up", self._warm_up.advice())
            return
        self._fit.check(model)
        self._full = self._full if heartbeat.lag else None
        self.vitals.refinement_failed = bool(self._upkeep.failure)
        if self._full:
            self.vitals.report("full", str(self._full))
        else:
            self.vitals.report("running", "the last refinement failed" if self._upkeep.failure else "")

    def _stop_if_done(self) -> None:
        progress = self._partitions.progress()
        if (progress.lag and not self._full) or self._upkeep.is_reconciling() or self._partitions.freeing:
            return
        if self._upkeep.failure:
            raise CanopyError("the last refinement failed; every record is counted")
        if self._mirror.model is not None and not plans.is_refined(self._store, self._settings):
            self._upkeep.hurry()
        elif progress.published or self._full:
            self.stopping = True

    def _release(self) -> None:
        """Drops the published outboxes, which would be published again if the group's offsets were lost."""
        if self._taken and self._partitions.holds_outboxes:
            with suppress(Refused, Stale, Unavailable):
                self._partitions.commit(Commit(), {}, {})

    def _finish(self) -> None:
        self._release()
        if self._mirror.model is not None:
            with suppress(Unavailable):
                self._fit.check(self._mirror.model)
