"""A whole file through the engine, with no servers.

A row's cluster is known only after the last row, so what is needed to print it waits in a temporary file.
"""

import pickle
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from itertools import chain
from typing import IO, Any, NamedTuple

import msgspec
import numpy as np

from stream_canopy.config import Settings
from stream_canopy.engine.batch import Assignments, Batch
from stream_canopy.engine.local import LocalModel
from stream_canopy.engine.shape import settle
from stream_canopy.errors import InputError
from stream_canopy.formats.decoded import by_position, to_batch
from stream_canopy.formats.files import Chunk
from stream_canopy.formats.outputs import as_messages, assignment_columns
from stream_canopy.spaces.base import Ints
from stream_canopy.spaces.cells import pick
from stream_canopy.spaces.documents import Documents

Report = Callable[[Chunk, Mapping[int, str]], None]  # takes each chunk and its bad rows

_UNPLACED = {"canopies": (), "spawned": False, "distance": None, "cluster": None}
_encode_lines = msgspec.json.Encoder().encode_lines


class _Learnt(NamedTuple):
    """What the first pass keeps of a chunk."""

    batch: Batch  # the records that were placed
    positions: Ints  # theirs, in the chunk
    assignments: Assignments
    own: list[int] | None  # which assignment is each record's, if there are others too
    others: dict[int, dict[str, Any]]  # the lines of the other rows, by position


class FileClustering:
    def __init__(self, settings: Settings, cleanup: ExitStack) -> None:
        self._settings = settings
        self._early, self._spool = (cleanup.enter_context(tempfile.TemporaryFile()) for _ in range(2))  # noqa: SIM115
        self.rows = 0
        self.local: LocalModel

    def learn(self, chunks: Iterator[Chunk], report: Report) -> None:
        """The first pass. Raises InputError if no row is usable."""
        self._warm_up(chunks, report)
        for chunk in chain(_replay(self._early), chunks):
            batch, positions, rejected = to_batch(chunk, self.local.shape.space)
            assignments = self.local.learn(batch)
            rejected = rejected | by_position(positions, self.local.refused)
            report(chunk, rejected)
            placed = np.flatnonzero(
                np.isin(positions, chunk.document_rows()) & ~np.isin(positions, list(rejected))
            )
            own = _own(assignments, batch, placed)
            learnt = _Learnt(
                batch.take(placed), positions[placed], assignments, own, _other_lines(chunk, rejected)
            )
            _store(learnt, self._spool)
            self.rows += len(chunk.piece.lines)

    def lines(self, *, soft: bool) -> Iterator[bytes]:
        """The second pass: the output, a piece at a time."""
        model = self.local.model
        for batch, positions, assignments, own, others in _replay(self._spool):
            columns = assignment_columns(assignments)
            if own is not None:
                columns = {key: pick(column, own) for key, column in columns.items()}
            columns["cluster"] = model.clusters_of(batch)
            if soft:
                columns["memberships"] = model.shares(batch.values, batch.groups)
            lines = list(as_messages(columns))
            if others:
                lines = pick([*lines, *others.values()], np.argsort([*positions.tolist(), *others]))
            yield _encode_lines(lines)

    def _warm_up(self, chunks: Iterator[Chunk], report: Report) -> None:
        documents: list[Documents] = []
        groups: list[str] = []
        for chunk in chunks:
            _store(chunk, self._early)
            documents.append(chunk.documents)
            groups += chunk.document_groups() or ()
            if sum(map(len, documents)) >= self._settings.canopy.warmup:
                break
        try:
            if not any(documents):
                cause = "; see input.where" if self._settings.input.where else ": each is bad or a deletion"
                raise InputError(f"no row is left to cluster{cause}")
            self.local = LocalModel(settle(self._settings, Documents.join(documents), groups or None))
        except InputError:
            for chunk in _replay(self._early):
                report(chunk, chunk.rejected)
            raise


def _own(assignments: Assignments, batch: Batch, placed: Ints) -> list[int] | None:
    """An upsert also gives the assignments of the records that it moves."""
    if assignments.events is None:
        return None
    caused = zip(assignments.rows.tolist(), assignments.ids, strict=True)
    return pick({row: place for place, (row, name) in enumerate(caused) if name == batch.ids[row]}, placed)


def _other_lines(chunk: Chunk, rejected: Mapping[int, str]) -> dict[int, dict[str, Any]]:
    """The rows that are in no canopy, each with the cause."""
    arrivals = chunk.piece.arrivals
    lines: dict[int, dict[str, Any]] = {}
    unplaced = ~np.isin(arrivals.rows, chunk.document_rows()) | np.isin(arrivals.rows, list(rejected))
    names = {int(arrivals.rows[place]): chunk.names[place] or None for place in np.flatnonzero(unplaced)}
    deletions = set(arrivals.rows[arrivals.deletions()].tolist())
    for position in names.keys() | rejected.keys():
        cause: dict[str, Any]
        if position in rejected:
            cause = {"rejected": rejected[position], chunk.unit: int(chunk.piece.lines[position])}
        else:
            cause = {"event": "deleted"} if position in deletions else {"filtered": True}
        lines[position] = {"id": names.get(position), **_UNPLACED, **cause}
    return lines


def _store(item: object, spool: IO[bytes]) -> None:
    try:
        pickle.dump(item, spool, pickle.HIGHEST_PROTOCOL)
        spool.flush()
    except OSError as error:
        raise InputError(f"cannot write to {tempfile.gettempdir()}: {error.strerror}; set TMPDIR") from None


def _replay(spool: IO[bytes]) -> Iterator[Any]:
    """Only ever what this process stored, in a file with no name."""
    end = spool.tell()
    spool.seek(0)
    while spool.tell() < end:
        yield pickle.load(spool)
