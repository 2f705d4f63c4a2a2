"""One Avro schema as a reader and a writer of single records."""

import io
from collections.abc import Sequence
from typing import Any

import fastavro
import msgspec

from stream_canopy.formats.limits import NESTING
from stream_canopy.spaces.documents import Row


class AvroSchema:
    """Raises ValueError, with the reason, for a schema or a record that cannot be used."""

    def __init__(self, texts: Sequence[str]) -> None:
        """`texts` ends with the schema, after those that it refers to."""
        self._named: dict[str, Any] = {}
        self._depths: dict[str, int] = {}
        try:
            for text in texts:
                parsed = fastavro.parse_schema(msgspec.json.decode(text), self._named)
        except Exception as error:  # fastavro has no one type for a bad schema
            raise ValueError(f"its schema is not valid Avro: {error}") from None
        self._schema = parsed
        self._depth(parsed, NESTING)

    def read(self, payload: bytes) -> Any:
        stream = io.BytesIO(payload)
        try:
            record = fastavro.schemaless_reader(stream, self._schema)
        except Exception:  # nor for bad bytes
            raise ValueError("not Avro of its schema: it is damaged or cut short") from None
        if stream.tell() < len(payload):
            raise ValueError("not Avro of its schema: bytes are left over")
        return record

    def write(self, row: Row) -> bytes:
        stream = io.BytesIO()
        try:
            fastavro.schemaless_writer(stream, self._schema, row)
        except Exception as error:
            raise ValueError(f"it does not fit the topic's Avro schema: {error}") from None
        return stream.getvalue()

    def _depth(self, schema: Any, allowed: int) -> int:
        """Refuses the schemas under which a few bytes could overflow fastavro's stack or never end."""
        if allowed < 0:
            raise ValueError(f"its schema is recursive, or nested more than {NESTING} deep")
        if isinstance(schema, list):
            return max((self._depth(choice, allowed) for choice in schema), default=0)
        if isinstance(schema, str):
            if schema in self._named and self._depths.get(schema, allowed + 1) > allowed:
                self._depths[schema] = self._depth(self._named[schema], allowed)
            return self._depths.get(schema, 0)
        inner = [field["type"] for field in schema.get("fields", ())]
        inner += [schema[key] for key in ("items", "values") if key in schema]
        depth = max((1 + self._depth(item, allowed - 1) for item in inner), default=0)
        if "items" in schema and self._takes_no_bytes(schema["items"]):
            raise ValueError("its schema has an array of items that hold nothing")
        return depth

    def _takes_no_bytes(self, schema: Any) -> bool:
        if isinstance(schema, str):
            return schema == "null" or (schema in self._named and self._takes_no_bytes(self._named[schema]))
        if isinstance(schema, list):
            return False
        if "fields" in schema:
            return all(self._takes_no_bytes(field["type"]) for field in schema["fields"])
        return bool(schema["type"] == "null" or schema.get("size") == 0)
