"""The project's way to compile a function with numba."""

import logging
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, event
from numba.core.runtime import rtsys

log = logging.getLogger(__name__)

_DEFAULTS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`numba.njit`, cached on disk and free of the GIL. Write `@kernel` or `@kernel(option=...)`.

    Division by zero gives infinity or NaN, as in NumPy.
    """
    if function is None:
        return partial(kernel, **options)
    compiled: Any = numba.njit(function, **_DEFAULTS | options)
    try:
        compiled._cache = _Cache(function)
    except RuntimeError:
        _say_once("No folder is writable for compiled code, so each start is slow. Set NUMBA_CACHE_DIR.")
    return compiled


class _Cache(caching.FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """numba's own first imports the rest of its compiler, and SciPy with it: a third of a second."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        """numba watches only a kernel's own file, so after an upgrade it could run an old callee."""
        return super()._index_key(sig, codegen), tuple(sorted(map(_digest, _files_behind(self._py_func))))


@cache
def _files_behind(function: Any) -> set[str]:
    """Its own file, and those of the kernels and intrinsics that it calls."""
    named = map(function.__globals__.get, function.__code__.co_names)
    callees = {used.__wrapped__ for used in named if hasattr(used, "__wrapped__")} - {function}
    return {function.__globals__["__file__"]}.union(*map(_files_behind, callees))


@cache
def _digest(file: str) -> int:
    return zlib.crc32(Path(file).read_bytes())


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
