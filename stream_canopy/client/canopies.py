"""Lists canopies and groups."""

import math
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from stream_canopy.client.ordering import Order, page
from stream_canopy.store.connection import Store
from stream_canopy.store.paging import get_many, scan

_ROWS_AT_ONCE = 2000
_SCANNED_AT_ONCE = 5000
_unpack_origin = msgspec.msgpack.Decoder(tuple[str, int]).decode
# The start of engine.change.STATS, read without NumPy so that the command starts quickly.
_unpack_totals = struct.Struct("<4d").unpack_from


class Totals(NamedTuple):
    nearest: float
    members: float
    first: float
    last: float


class Canopies:
    def __init__(self, store: Store) -> None:
        self._store, self._keys = store, store.keys
        self._origins: tuple[bytes | None, dict[str, tuple[str, int]]] = None, {}

    def select(self, group: str | None, order: Order, limit: int | None, offset: int) -> list[str]:
        wanted = page(order, limit, offset)
        if order == "largest" and group is None and limit and limit <= _SCANNED_AT_ONCE:
            with self._store.redis() as client:
                return [c.decode() for c in client.zrevrange(self._keys.counts, offset, offset + limit - 1)]
        if order == "largest":
            counts = self.counts(group)
            return sorted(sorted(counts), key=counts.__getitem__)[::-1][wanted]  # ties as Redis has them
        born = {c: number for c, (own, number) in self.origins().items() if group in (None, own)}
        return sorted(born, key=born.__getitem__, reverse=order == "newest")[wanted]

    def rows(self, canopies: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Those that have been removed are left out."""
        for start in range(0, len(canopies), _ROWS_AT_ONCE):
            some = canopies[start : start + _ROWS_AT_ONCE]
            centers, origins = (
                get_many(self._store, key, some) for key in (self._keys.centers, self._keys.origins)
            )
            for canopy, center, origin, totals in zip(some, centers, origins, self.totals(some), strict=True):
                if center and origin and totals:
                    group, _ = _unpack_origin(origin)
                    yield {
                        "canopy": canopy,
                        "center": msgspec.msgpack.decode(center),
                        "count": int(totals.nearest),
                        "members": int(totals.members),
                        "first_seen": totals.first if math.isfinite(totals.first) else None,
                        "last_seen": totals.last if math.isfinite(totals.last) else None,
                        **({"group": group} if group else {}),
                    }

    def totals(self, canopies: Sequence[str]) -> list[Totals | None]:
        packed = get_many(self._store, self._keys.stats, canopies)
        return [Totals(*_unpack_totals(row)) if row else None for row in packed]

    def counts(self, group: str | None = None) -> dict[str, float]:
        if group is not None:
            own = [canopy for canopy, origin in self.origins().items() if origin[0] == group]
            return {c: totals.nearest for c, totals in zip(own, self.totals(own), strict=True) if totals}
        # A scan, since ranks shift between the calls of a long read.
        with self._store.redis() as client:
            scores = client.zscan_iter(self._keys.counts, count=_SCANNED_AT_ONCE)
            return {canopy.decode(): count for canopy, count in scores}

    def groups(self) -> list[dict[str, Any]]:
        origins = self.origins()
        canopies = Counter(group for group, _ in origins.values() if group)
        records: Counter[str] = Counter()
        for canopy, count in self.counts().items() if canopies else ():
            if canopy in origins:
                records[origins[canopy][0]] += int(count)
        ranked = sorted(canopies, key=lambda group: (-records[group], group))
        return [{"group": group, "records": records[group], "canopies": canopies[group]} for group in ranked]

    def origins(self) -> dict[str, tuple[str, int]]:
        """Each canopy's group and number at founding. They change only with the log."""
        with self._store.redis() as client:
            tip = client.hget(self._keys.head, "tip")
        known_at, origins = self._origins
        if tip != known_at:
            stored = scan(self._store, self._keys.origins)
            origins = {c.decode(): _unpack_origin(origin) for some in stored for c, origin in some.items()}
            self._origins = tip, origins
        return origins
