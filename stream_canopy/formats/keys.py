"""A Kafka key as a record's id."""

import re
from contextlib import suppress
from operator import itemgetter
from typing import Any

import msgspec

from stream_canopy.formats.parsing import BAD_INPUT, too_deep
from stream_canopy.formats.records import name_of
from stream_canopy.spaces.cells import plain
from stream_canopy.spaces.documents import follow

# How Kafka Connect's StringConverter writes a key with fields.
_CONNECT_STRUCT = re.compile(r"Struct\{(\w+=.*)\}", re.DOTALL)
_CONNECT_FIELD = re.compile(r"(?:^|,)(\w+)=")


def plain_keys(keys: list[Any]) -> list[str] | None:
    """What `read_key` gives for each, at C speed, if all are plain text."""
    with suppress(TypeError, IndexError, UnicodeDecodeError):
        if set(map(itemgetter(0), keys)).isdisjoint(b'\0{"') and b"Struct{" not in b"".join(keys):
            return list(map(bytes.decode, keys))
    return None


def read_key(key: bytes | None) -> Any:
    """Text, or a dictionary for a key with fields. None if there is no key."""
    if not key:
        return None
    if key[0] == 0 and len(key) in (4, 8):  # Kafka's IntegerSerializer and LongSerializer
        return str(int.from_bytes(key))
    try:
        text = key.decode()
    except UnicodeDecodeError:
        return key.hex()
    if text[0] in '{"':
        try:
            value = msgspec.json.decode(key)
        except BAD_INPUT:
            return text
        return text if too_deep([value]) else unwrapped(value)
    if struct := _CONNECT_STRUCT.fullmatch(text):
        parts = _CONNECT_FIELD.split(struct[1])[1:]
        return dict(zip(parts[::2], parts[1::2], strict=True))
    return text


def unwrapped(value: Any) -> Any:
    """Drops the `{"schema": ..., "payload": ...}` that Kafka Connect's JsonConverter adds by default."""
    if isinstance(value, dict) and value.keys() == {"schema", "payload"}:
        return value["payload"]
    return value


def key_id(key: Any, path: str | None) -> Any:
    """The id in a key that was read: the field at `path` if it has one, else all its fields joined by `|`."""
    if isinstance(key, str | Exception):
        return key
    if not isinstance(key, dict):
        return plain(key)
    if path and (named := follow(key, path)) is not None:
        return plain(named)
    values = list(plain(key).values())
    if len(values) == 1:
        return values[0]
    parts = (name_of(value) or msgspec.json.encode(value).decode() for value in values)
    return "|".join(part.replace("\\", "\\\\").replace("|", "\\|") for part in parts)
