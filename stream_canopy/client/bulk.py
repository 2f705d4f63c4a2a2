"""For reads that make objects by the hundred thousand."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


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
