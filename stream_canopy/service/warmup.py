"""Decides when a new model has seen enough to settle its shape. The messages wait, uncommitted."""

from collections.abc import Sequence

from stream_canopy.config import Settings
from stream_canopy.engine.shape import Shape, fewest_to_settle, settle
from stream_canopy.formats.decoded import Decoded
from stream_canopy.formats.wire import Run
from stream_canopy.spaces import space_type
from stream_canopy.spaces.documents import Documents

_QUIET, _PATIENCE = 1.0, 10.0  # seconds since the latest record, and since the first
_PLENTY = 50  # times the fewest records that would do
_MOST_BYTES = 256_000_000
_BYTES_PER_MESSAGE = 200


class WarmUp:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.fewest = fewest_to_settle(settings)
        self.records = 0  # those that were decoded, less those that the last look found unusable
        self._documents: list[Documents] = []
        self._groups: list[str] = []
        self._bytes = 0
        self._first = self._latest = 0.0
        self._looked = True

    def hold(self, runs: Sequence[Run], decoded: Decoded, now: float) -> None:
        self._bytes += sum(len(value or b"") + _BYTES_PER_MESSAGE for run in runs for value in run.values)
        if len(decoded.documents):
            self._first, self._latest = self._first if self._documents else now, now
            self._documents.append(decoded.documents)
            self._groups += decoded.document_groups() or ()
            self.records += len(decoded.documents)
            self._looked = False

    def is_empty(self) -> bool:
        return not self._documents

    def is_full(self) -> bool:
        return sum(map(len, self._documents)) >= self._settings.canopy.warmup or self._bytes > _MOST_BYTES

    def is_due(self, now: float, elsewhere: Sequence[int]) -> bool:
        """Whether a slow stream has given enough. `elsewhere` has the records that other workers hold.

        Raises InputError if none of the records is usable.
        """
        waited = now - self._latest >= _QUIET or now - self._first >= _PATIENCE
        if waited and not self._looked:
            kind, documents = space_type(self._settings), Documents.join(self._documents)
            values, _ = kind(self._settings, kind.settle(self._settings, documents)).read(documents)
            self.records, self._looked, self._first = len(values), True, now
        elif not waited:
            return self.records >= _PLENTY * self.fewest
        return self.records + sum(elsewhere) >= self.fewest and self.holds_most(elsewhere)

    def holds_most(self, elsewhere: Sequence[int]) -> bool:
        return self.records >= max(elsewhere, default=0)

    def settle(self) -> Shape:
        return settle(self._settings, Documents.join(self._documents), self._groups or None)

    def advice(self) -> str:
        auto = "auto" in (self._settings.canopy.t1, self._settings.canopy.t2)
        return (
            f"{self.records:,} of at least {self.fewest:,} records to judge from. To skip this, "
            f"{'set canopy.t1 and canopy.t2, or ' if auto else ''}lower canopy.warmup"
        )
