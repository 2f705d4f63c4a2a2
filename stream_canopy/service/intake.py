"""Messages that were polled and are not committed yet."""

from collections.abc import Sequence

from stream_canopy.formats.wire import Run

_SMALLEST, _FIRST, _LARGEST = 16, 1024, 40_000
# What one batch should take of the worker and of Redis, and the most it may take of Redis.
_BATCH_SECONDS, _SCRIPT_MICROSECONDS, _LONGEST_SCRIPT_MICROSECONDS = 0.25, 15_000, 25_000


class Intake:
    def __init__(self) -> None:
        self.runs: list[Run] = []
        self.limit = _FIRST  # the size of the next batch

    def peek(self) -> list[Run]:
        return _split(self.runs, self.limit)[0]

    def drop(self, count: int) -> None:
        self.runs = _split(self.runs, count)[1]

    def shorten(self, count: int) -> None:
        self.limit = int(count)

    def is_one_full_batch(self) -> bool:
        return count(self.runs) == self.limit

    def pace(self, count: int, script_microseconds: float, seconds: float) -> bool:
        """Sizes the next batch from the one in hand. False if that one must be redone in smaller parts."""
        load = max(script_microseconds / _SCRIPT_MICROSECONDS, seconds / _BATCH_SECONDS)
        if count >= self.limit or load > 1:
            fitting = count / max(load, 0.25)
            self.limit = int(min(_LARGEST, max(_SMALLEST, fitting)))
        return script_microseconds <= _LONGEST_SCRIPT_MICROSECONDS or count <= self.limit


def count(runs: Sequence[Run]) -> int:
    return sum(len(run.offsets) for run in runs)


def _split(runs: list[Run], size: int) -> tuple[list[Run], list[Run]]:
    for at, run in enumerate(runs):
        if size < len(run.offsets):
            first, rest = _cut(run, slice(size)), _cut(run, slice(size, None))
            return [*runs[:at], first] if size else runs[:at], [rest, *runs[at + 1 :]]
        size -= len(run.offsets)
    return runs, []


def _cut(run: Run, rows: slice) -> Run:
    headers = run.headers and run.headers[rows]
    return Run(
        run.partition, run.offsets[rows], run.keys[rows], run.values[rows], run.timestamps[rows], headers
    )
