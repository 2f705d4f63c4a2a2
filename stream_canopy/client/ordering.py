"""The order and page that a listing was asked for."""

from collections.abc import Sequence
from typing import Literal, get_args

from stream_canopy.errors import InputError

Order = Literal["largest", "newest", "oldest"]
ORDERS: Sequence[Order] = get_args(Order)


def page(order: Order, limit: int | None, offset: int) -> slice:
    if order not in ORDERS:
        raise InputError(f"order must be one of {', '.join(ORDERS)}, not {order!r}")
    if offset < 0 or (limit or 0) < 0:
        raise InputError("limit and offset cannot be negative")
    return slice(offset, None if limit is None else offset + limit)
