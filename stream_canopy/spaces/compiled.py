"""The project's way to compile a function with numba."""

import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numba
from numba.core import event

log = logging.getLogger(__name__)

_DEFAULTS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`numba.njit`, cached on disk and free of the GIL. Write `@kernel` or `@kernel(option=...)`.

    Division by zero gives infinity or NaN, as in NumPy.
    """
    if function is None:
        return partial(kernel, **options)
    options = _DEFAULTS | options
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:
        _say_once("No folder is writable for compiled code, so each start is slow. Set NUMBA_CACHE_DIR.")
        return numba.njit(function, **options)


@cache
def _say_once(message: str) -> None:
    log.warning(message)


class _Announcer(event.Listener):
    """numba raises this event only when its cache does not have the function."""

    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("stream_canopy."):
            _say_once("Compiling for this machine, which takes some seconds. Later runs reuse the result.")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())
