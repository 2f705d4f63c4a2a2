"""Decides when a new model has seen enough to settle its shape. Nothing is committed meanwhile."""

from collections.abc import Sequence

from stream_canopy.config import Settings
from stream_canopy.engine.shape import Shape, fewest_to_settle, settle
from stream_canopy.errors import InputError
from stream_canopy.formats.decoded import Decoded
from stream_canopy.formats.wire import Run
from stream_canopy.spaces.cells import pick
from stream_canopy.spaces.documents import Documents

_QUIET, _PATIENCE = 1.0, 10.0  # seconds since the latest record, and since the last look
_PLENTY = 50  # times the fewest records that would do
_MOST_BYTES = 256_000_000
_BYTES_PER_MESSAGE = 200


class WarmUp:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._fewest = settings, fewest_to_settle(settings)
        self.records = 0  # those that were decoded, less those that the last look found unusable
        self._documents: list[Documents] = []
        self._groups: list[str] = []
        self._bytes = 0
        self._looked_at = self._latest = 0.0
        self._shape: Shape | None = None  # at the last look
        self._fresh = False  # whether records have come since
        self.forgot = False  # whether messages were let go, and must be read again

    def hold(self, runs: Sequence[Run], decoded: Decoded, now: float) -> None:
        self._bytes += sum(len(value or b"") + _BYTES_PER_MESSAGE for run in runs for value in run.values)
        if len(decoded.documents):
            self._looked_at, self._latest = self._looked_at if self.records else now, now
            self._documents.append(decoded.documents)
            self._groups += decoded.document_groups() or ()
            self.records += len(decoded.documents)
            self._fresh = True

    def shape(self, now: float, drained: bool, last: bool, elsewhere: Sequence[int]) -> Shape | None:
        """None while it is too soon. Raises InputError if none of the records is usable.

        `drained` says that no more messages wait now, and `last` that no more will be read. `elsewhere` has
        the records that each other worker holds; the one with the most settles for all.
        """
        forced = last and self.records >= max(elsewhere, default=0)
        waited = now - self._latest >= _QUIET or now - self._looked_at >= _PATIENCE
        full = self.records >= self._settings.canopy.warmup or self._bytes > _MOST_BYTES
        if not (forced or full or (drained and (waited or self.records >= _PLENTY * self._fewest))):
            return None
        if self._fresh:
            self._look()
            self._fresh, self._looked_at = False, now
        enough = self.records + sum(elsewhere) >= self._fewest and self.records >= max(elsewhere, default=0)
        return self._shape if forced or enough else None

    def lighten(self) -> bool:
        """Whether to let the messages go, which weigh too much. Only the usable records stay here."""
        if self._bytes <= _MOST_BYTES or self._shape is None:
            return False
        documents = Documents.join(self._documents)
        usable = sorted(set(range(len(documents))) - self._shape.space.read(documents)[1].keys())
        self._documents = [Documents(documents.take(usable).rows())]
        self._groups = self._groups and pick(self._groups, usable)
        self._bytes, self.forgot = 0, True
        return True

    def _look(self) -> None:
        documents = Documents.join(self._documents)
        try:
            self._shape = settle(self._settings, documents, self._groups or None)
        except InputError:
            # Messages that were let go cannot be rejected, so the earlier shape stands.
            if not (self.forgot and self._shape):
                raise
        self.records = len(self._shape.space.read(documents)[0])

    def advice(self) -> str:
        if self.records >= self._fewest:
            return f"it has {self.records:,} records, and settles within {_PATIENCE:.0f} s"
        auto = "auto" in (self._settings.canopy.t1, self._settings.canopy.t2)
        return (
            f"it has {self.records:,} records to judge from and needs {self._fewest:,}. To skip this, "
            f"{'set canopy.t1 and canopy.t2, or ' if auto else ''}lower canopy.warmup"
        )
