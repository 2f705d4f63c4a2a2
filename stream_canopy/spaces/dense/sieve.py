"""What the index asks of the structures that narrow a search."""

from typing import NamedTuple, Protocol

from stream_canopy.spaces.base import Floats, Ints
from stream_canopy.spaces.dense.lens import Lens, Sketches


class Candidates(NamedTuple):
    """The slots that may be near each of the first `len(starts) - 1` records."""

    starts: Ints
    slots: Ints
    work: float  # processor cycles spent, roughly. Counted, not timed, so that every run chooses alike


class Sieve(Protocol):
    lens: Lens
    size: int  # the centers it holds: the index's first slots

    def follow(self, centers: Floats, rows: int) -> None:
        """Takes in the centers past `size`, and gets ready for a search of that many rows."""

    def candidates(self, sketches: Sketches, reach: Floats) -> Candidates:
        """Answers for at least one record, and stops where memory demands. Threads may call it together."""
