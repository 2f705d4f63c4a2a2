"""JSON, msgpack and text to documents, many messages at a time."""

import gc
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from stream_canopy.formats.limits import NESTING
from stream_canopy.spaces.cells import sort_of
from stream_canopy.spaces.documents import Row

# Each payload's document, and the reasons, by position, for those that have none.
Parsed = tuple[list[Any], dict[int, str]]

# What the decoders raise on bad input. msgspec's DecodeError is a ValueError.
BAD_INPUT = (ValueError, TypeError, OverflowError, RecursionError)
TOO_DEEP = f"the message is nested more than {NESTING} deep"

DECODERS: dict[str, Any] = {"json": msgspec.json.Decoder, "msgpack": msgspec.msgpack.Decoder}
_DECODE = {name: decoder().decode for name, decoder in DECODERS.items()}
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_TITLES = {"json": "JSON", "msgpack": "msgpack"}
# Where in the message an error lies. Left out, so that like faults have one reason.
_PLACE = re.compile(r" \(byte \d+\)| - at .*| '.*'", re.DOTALL)


def attempt_each(
    convert: Callable[[Any], Any], items: Sequence[Any]
) -> tuple[list[Any], dict[int, Exception]]:
    """The results, with None for each item that failed, and the errors by position."""
    results: list[Any] = []
    errors: dict[int, Exception] = {}
    remaining = map(convert, items)
    while True:
        try:
            results.extend(remaining)  # keeps what it got before an error, and runs at C speed
        except BAD_INPUT as error:
            errors[len(results)] = error.with_traceback(None)
            results.append(None)
        else:
            return results, errors


def parse_each(payloads: Sequence[Any], format: str) -> Parsed:
    if format == "text":
        return [{"text": payload.decode("utf-8", "replace").rstrip("\r\n")} for payload in payloads], {}
    values, errors = attempt_each(_DECODE[format], payloads)
    problems = {}
    for position, error in errors.items():
        try:
            values[position] = _second_try(payloads[position], format, error)
        except ValueError as fault:
            problems[position] = str(fault)
    return values, dict.fromkeys(too_deep(values), TOO_DEEP) | name_bare_values(values) | problems


def name_bare_values(values: list[Any]) -> dict[int, str]:
    """Gives a bare vector or text its usual field. Returns the reasons for values that are no record."""
    problems = {}
    if set(map(type, values)) != {dict}:
        for position, value in enumerate(values):
            if isinstance(value, list | bytes):
                values[position] = {"vector": value}
            elif isinstance(value, str):
                values[position] = {"text": value}
            elif not isinstance(value, dict):
                problems[position] = f"the message is {sort_of(value)}, not an object (see input.format)"
    return problems


def too_deep(values: Sequence[Any], limit: int = NESTING) -> list[int]:
    """The positions of values with more than `limit` levels."""
    level = values
    for _ in range(limit + 1):
        # What every list and dictionary of a level holds, in one C call.
        if not (level := gc.get_referents(*level)):
            return []
    if len(values) == 1:
        return [0]
    half = len(values) // 2
    return too_deep(values[:half], limit) + [half + position for position in too_deep(values[half:], limit)]


def _second_try(payload: bytes, format: str, error: Exception) -> Row:
    if isinstance(error, RecursionError):
        raise ValueError(TOO_DEEP)
    if not payload:
        raise ValueError("the message is empty")
    if format == "json":
        try:
            return _lenient_json(payload)
        except BAD_INPUT:
            pass
    fault = "its text is not UTF-8" if isinstance(error, UnicodeError) else _PLACE.sub("", str(error))
    raise ValueError(f"not {_TITLES[format]} (input.format: {format}): {_guess(payload, format) or fault}")


def _lenient_json(payload: bytes) -> Any:
    """What Python and JavaScript write beyond the standard: NaN, Infinity and half of a surrogate pair."""
    value = json.loads(payload.decode("utf-8-sig"))
    if not _SURROGATE.search(payload):
        return value
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _guess(payload: bytes, format: str) -> str | None:
    if payload[0] == 0 and len(payload) > 5:
        return "it begins like a Schema Registry message; set input.schema_registry.url"
    other = "json" if format == "msgpack" else "msgpack"
    try:
        if isinstance(_DECODE[other](payload), dict | list):
            return f"it is {_TITLES[other]}; set input.format: {other}"
    except BAD_INPUT:
        pass
    if payload[:1].isalnum() and payload[:200].isascii():
        return "for lines of plain text, set input.format: text"
    return None
