"""What is settled once for a model, from its settings and its first records."""

from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

import msgspec

from stream_canopy import config
from stream_canopy.canopy import thresholds
from stream_canopy.config import Settings
from stream_canopy.errors import InputError, SettingsError
from stream_canopy.spaces import space_type, with_defaults
from stream_canopy.spaces.base import Space, State
from stream_canopy.spaces.documents import Documents

# A worker whose value for one of these differs would make the stored canopies mean something else.
_FIXED = (
    "input.kind",
    "input.mode",
    "input.version",
    "input.group_by",
    "input.scale",
    "input.tokens",
    "input.masks",
    "input.distinguish",
    "canopy.metric",
)


class Shape:
    def __init__(self, settings: Settings, state: State, t1: float, t2: float) -> None:
        self.settings, self.state, self.t1, self.t2 = settings, state, t1, t2

    @cached_property
    def space(self) -> Space:
        return space_type(self.settings)(self.settings, self.state)

    def pack(self) -> bytes:
        """With the settings that a reader needs to judge a record, so that queries need only Redis."""
        given = self.settings
        sections = {
            "input": msgspec.structs.replace(given.input, schema_registry=None),
            "canopy": given.canopy,
            "refine": given.refine,
        }
        return msgspec.msgpack.encode(
            {"settings": sections, "state": self.state, "t1": self.t1, "t2": self.t2}, enc_hook=float
        )

    @classmethod
    def unpack(cls, packed: bytes) -> "Shape":
        stored = msgspec.msgpack.decode(packed)
        return cls(config.build(stored["settings"]), stored["state"], stored["t1"], stored["t2"])

    def run_with(self, settings: Settings) -> "Shape":
        """This shape under a worker's own settings. Raises SettingsError where they contradict it."""
        stored: dict[str, Any] = {key: attrgetter(key)(self.settings) for key in _FIXED}
        settled = {
            "input.fields": self.state["fields"],
            "input.dimensions": self.state["dimensions"],
            "canopy.t1": self.t1,
            "canopy.t2": self.t2,
        }
        for key, value in settled.items():
            if attrgetter(key)(settings) not in ("auto", attrgetter(key)(self.settings)):
                stored[key] = value
        if set(settings.input.ignore) & set(self.state["fields"]) - set(self.settings.input.ignore):
            stored["input.ignore"] = self.settings.input.ignore
        for key, value in stored.items():
            if (wanted := attrgetter(key)(settings)) != value:
                rebuild = "run `stream-canopy rebuild`, " if key in ("canopy.t1", "canopy.t2") else ""
                raise SettingsError(
                    f"{key} is {wanted!r}, but model {settings.name} was built with {value!r}. Put the "
                    f"setting back, {rebuild}choose another `name`, or start over with `stream-canopy reset`"
                )
        return Shape(settings, self.state, self.t1, self.t2)


def fewest_to_settle(settings: Settings) -> int:
    """How many usable records are enough to judge from, when a stream is too slow to fill the warm-up."""
    fewest = space_type(settings).fewest_to_settle(settings)
    if "auto" in (settings.canopy.t1, settings.canopy.t2):
        fewest = max(fewest, thresholds.FEWEST_RECORDS)
    return min(fewest, settings.canopy.warmup)


def settle(settings: Settings, documents: Documents, groups: Sequence[str] | None = None) -> Shape:
    """Learns a shape from the first usable records and their groups. Raises InputError if there are none."""
    settings = with_defaults(settings)
    size, failure = settings.canopy.warmup, InputError("there are no records")
    for start in range(0, len(documents), size):
        try:
            state = space_type(settings).settle(settings, _rows(documents, start, size))
        except InputError as error:
            failure = error if not start else failure
            continue
        space = space_type(settings)(settings, state)
        # Some more, to make up for the bad ones.
        window = _rows(documents, start, 2 * size)
        values, problems = space.read(window)
        if len(values):
            kept = groups and [groups[start + row] for row in range(len(window)) if row not in problems]
            t1, t2 = thresholds.choose(space, values[:size], settings, kept[:size] if kept else None)
            return Shape(settings, state, float(t1), float(t2))
        failure = InputError(next(iter(problems.values())))
    raise failure


def _rows(documents: Documents, start: int, count: int) -> Documents:
    rows = range(len(documents))[start : start + count]
    return documents if len(rows) == len(documents) else documents.take(rows)
