"""Batches, refinements and listings make objects by the hundred thousand, and hardly any cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


def tune_process() -> None:
    """For the project's own processes, and never for a program that imports it."""
    gc.set_threshold(200_000)
    # Once glibc has freed a block this large, it reuses smaller ones and spares their page faults.
    bytes(30 << 20)


@contextmanager
def uncollected() -> Iterator[None]:
    """Puts off the cycle collector, which would go through them again and again for half the time."""
    if not gc.isenabled():
        yield  # the program's own choice, or that of another thread, which will undo it
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
