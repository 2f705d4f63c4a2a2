"""Setting values that need more than a built-in type."""

import math
import re
from pathlib import Path
from typing import Any

_SECONDS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


class Duration(float):
    """Seconds, written as a number or as `250ms`, `30s`, `5m`, `2h`, `7d`."""

    @classmethod
    def parse(cls, written: Any) -> "Duration":
        match = re.fullmatch(r"(\d[\d.e+-]*)\s*(ms|[smhdw]?)", str(written).strip().lower())
        seconds = float(match[1]) * _SECONDS[match[2]] if match else 0
        if not 0 < seconds < math.inf:
            raise ValueError(f"{written!r} is not a positive duration such as 250ms, 30s, 5m, 2h or 7d")
        return cls(seconds)


class Secret:
    """Text that never prints. `file:PATH` stands for the contents of that file."""

    def __init__(self, written: str) -> None:
        self._written = written

    def reveal(self) -> str:
        if self._written.startswith("file:"):
            return Path(self._written.removeprefix("file:")).read_text("utf-8-sig").rstrip("\r\n")
        return self._written

    @classmethod
    def parse(cls, written: Any) -> "Secret":
        if not isinstance(written, str):
            raise ValueError("expected text; put the value in quotes")
        secret = cls(written)
        try:
            secret.reveal()
        except OSError as error:
            raise ValueError(f"cannot read {error.filename}: {error.strerror}") from None
        return secret

    def __repr__(self) -> str:
        return "***"
