"""Records that were decoded but not yet read by a space."""

from dataclasses import dataclass, field

import numpy as np

from stream_canopy.engine.batch import Batch
from stream_canopy.spaces.base import Flags, Floats, Ints, Space
from stream_canopy.spaces.cells import pick
from stream_canopy.spaces.documents import Documents


@dataclass(slots=True)
class Decoded:
    """Column by column, in the order of the input."""

    rows: Ints  # each record's position in the input
    ids: list[str]
    documents: Documents  # one for each record that is not a deletion
    times: Floats  # event time, in seconds since 1970
    groups: list[str] | None = None  # None without `input.group_by`; "" for a deletion
    deleted: Flags | None = None  # None if there are no deletions
    rejected: dict[int, str] = field(default_factory=dict)  # position in the input -> reason
    skipped: int = 0  # deletions in append mode
    filtered: int = 0  # records that `input.where` left out; in upsert mode each is also a deletion

    def __len__(self) -> int:
        return len(self.ids)

    def document_rows(self) -> Ints:
        """Each document's position in the input."""
        return self.rows if self.deleted is None else self.rows[~self.deleted]

    def document_groups(self) -> list[str] | None:
        """Each document's group."""
        if self.groups is None or self.deleted is None:
            return self.groups
        return pick(self.groups, np.flatnonzero(~self.deleted))


def to_batch(decoded: Decoded, space: Space) -> tuple[Batch, Ints, dict[int, str]]:
    """The records that the space can read, their positions in the input, and every rejection by position."""
    values, refused = space.read(decoded.documents)
    if not refused:
        batch = Batch(decoded.ids, values, decoded.times, decoded.groups, decoded.deleted)
        return batch, decoded.rows, decoded.rejected
    refused = by_position(decoded.document_rows(), refused)
    kept = np.flatnonzero(~np.isin(decoded.rows, list(refused)))
    batch = Batch(
        pick(decoded.ids, kept),
        values,
        decoded.times[kept],
        None if decoded.groups is None else pick(decoded.groups, kept),
        None if decoded.deleted is None else decoded.deleted[kept],
    )
    return batch, decoded.rows[kept], dict(sorted((decoded.rejected | refused).items()))


def by_position(rows: Ints, problems: dict[int, str]) -> dict[int, str]:
    """Reasons by place in `rows`, as reasons by position in the input."""
    return dict(zip(rows[list(problems)].tolist(), problems.values(), strict=True))
