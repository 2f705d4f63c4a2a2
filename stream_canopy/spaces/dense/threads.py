"""Spreads kernel calls over the cores that this process may use."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Piece = TypeVar("Piece")
Answer = TypeVar("Answer")


def thread_count() -> int:
    """OMP_NUM_THREADS, as for BLAS, and never more than the cores this process is allowed."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(1, min(cores, int(asked))) if asked.isdecimal() else cores


def each(work: Callable[[Piece], Answer], pieces: Sequence[Piece]) -> list[Answer]:
    """`work` on all the pieces at once. The calling thread takes the first."""
    others = [_pool().submit(work, piece) for piece in pieces[1:]]
    return [work(pieces[0]), *(other.result() for other in others)]


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="stream-canopy-search")


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pool but not its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
