"""Messages framed by a Confluent Schema Registry: Avro and JSON Schema."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, SchemaRegistryError

from stream_canopy.config.schema import SchemaRegistry
from stream_canopy.errors import SettingsError, Unavailable
from stream_canopy.formats.avro import AvroSchema
from stream_canopy.formats.parsing import Parsed, attempt_each, name_bare_values, parse_each
from stream_canopy.spaces.cells import pick
from stream_canopy.spaces.documents import Row

# A frame is byte 0 and a 4-byte id, or byte 1 and a 16-byte GUID.
_FRAME_BYTES = {b"\0": 5, b"\1": 17}
# The registry's own codes for an unknown subject, version and schema. A bare 404 is a wrong address.
_NOT_FOUND = (40401, 40402, 40403)
_TIMEOUT_SECONDS = 3


class Registry:
    """Raises Unavailable whenever the registry might know a schema but does not say."""

    def __init__(self, settings: SchemaRegistry) -> None:
        # The worker does the waiting, where it can keep its place in the group.
        options: dict[str, Any] = {
            "url": settings.url.reveal(),
            "timeout": _TIMEOUT_SECONDS,
            "max.retries": 0,
        }
        if not options["url"].startswith(("http://", "https://")):
            raise SettingsError("input.schema_registry.url must begin with http:// or https://")
        if settings.username:
            password = settings.password.reveal() if settings.password else ""
            options["basic.auth.user.info"] = f"{settings.username}:{password}"
        if settings.ca_file:
            options["ssl.ca.location"] = settings.ca_file
        try:
            self._client = SchemaRegistryClient(options)
        except OSError as error:
            raise SettingsError(f"input.schema_registry.ca_file: {error}") from None
        except ValueError:  # its text may quote the URL
            raise SettingsError(
                "input.schema_registry: give http(s) URLs, with credentials in the URL or beside it, not both"
            ) from None
        self._schemas: dict[bytes, AvroSchema | None] = {}  # by frame; None for JSON Schema

    def parse(self, payloads: Sequence[bytes], frames: Sequence[bytes | None], format: str) -> Parsed:
        """As `parse_each`. `frames` has what each message's header says, if anything."""
        bodies, by_frame = [], defaultdict(list)
        for position, (payload, frame) in enumerate(zip(payloads, frames, strict=True)):
            frame, body = (frame, payload) if frame else _split(payload)
            bodies.append(body)
            by_frame[frame].append(position)
        values: list[Any] = [None] * len(payloads)
        problems: dict[int, str] = {}
        for frame, positions in by_frame.items():
            parsed, faults = self._parse_alike(frame, pick(bodies, positions), format)
            for position, value in zip(positions, parsed, strict=True):
                values[position] = value
            problems.update((positions[place], reason) for place, reason in faults.items())
        return values, problems

    def read_key(self, key: bytes, frame: bytes | None) -> Any:
        """What a framed key holds, or the bytes of one that is not Avro. Raises ValueError."""
        frame, body = (frame, key) if frame else _split(key)
        if frame in (b"", bytes(5)):  # ids start at 1, so five zeros begin a small 64-bit integer
            return key
        schema = self._schema(frame)
        return schema.read(body) if schema else body

    def writer(self, topic: str) -> Callable[[Row], bytes]:
        """Encodes rows in the latest Avro schema of the topic's values."""
        subject = f"{topic}-value"
        try:
            frame = b"\0" + self._ask(self._client.get_latest_version, subject).schema_id.to_bytes(4)
            schema = self._schema(frame)
        except ValueError as error:
            raise SettingsError(f"input.format is avro, but for the subject {subject}, {error}") from None
        if schema is None:
            raise SettingsError(f"input.format is avro, but the subject {subject} has a JSON Schema")
        return lambda row: frame + schema.write(row)

    def _parse_alike(self, frame: bytes, bodies: list[bytes], format: str) -> Parsed:
        try:
            if not frame and format == "avro":
                raise ValueError(
                    "not Avro (input.format: avro): no schema id in its first bytes or its headers"
                )
            schema = self._schema(frame) if frame else None
        except ValueError as error:
            return [None] * len(bodies), dict.fromkeys(range(len(bodies)), str(error))
        if schema is None:
            return parse_each(bodies, "json" if frame else format)
        values, errors = attempt_each(schema.read, bodies)
        return values, name_bare_values(values) | {place: str(error) for place, error in errors.items()}

    def _schema(self, frame: bytes) -> AvroSchema | None:
        if frame not in self._schemas:
            if _FRAME_BYTES.get(frame[:1]) != len(frame):
                raise ValueError("its schema id header is malformed")
            if frame[0] == 0:
                schema = self._ask(self._client.get_schema, int.from_bytes(frame[1:], signed=True))
            else:
                schema = self._ask(self._get_by_guid, str(uuid.UUID(bytes=frame[1:])))
            if not schema.schema_str:
                self._client.clear_caches()
                raise Unavailable("the Schema Registry's reply holds no schema; check its url")
            kind = schema.schema_type or "AVRO"
            if kind not in ("AVRO", "JSON"):
                raise ValueError(f"its schema is {kind}; only Avro and JSON Schema are read")
            self._schemas[frame] = AvroSchema(self._with_references(schema)) if kind == "AVRO" else None
        return self._schemas[frame]

    def _get_by_guid(self, guid: str) -> Schema:
        try:
            return self._client.get_schema_by_guid(guid)
        except SchemaRegistryError as error:
            if error.http_status_code == 404 and error.error_code not in _NOT_FOUND:
                # A registry with no GUIDs answers as a wrong address does, but it knows that no id is 0.
                self._client.get_schema(0)
            raise

    def _with_references(self, schema: Schema) -> list[str]:
        texts = []
        for reference in schema.references or ():
            referred = self._ask(self._client.get_version, reference.subject, reference.version, True)
            texts += self._with_references(referred.schema)
        return list(dict.fromkeys([*texts, str(schema.schema_str)]))

    def _ask(self, request: Callable[..., Any], name: Any, *more: Any) -> Any:
        try:
            return request(name, *more)
        except SchemaRegistryError as error:
            if error.error_code in _NOT_FOUND:
                raise ValueError(f"the Schema Registry has no schema {name}") from None
            refused = error.http_status_code in (401, 403)
            advice = "username and password" if refused else "url"
            raise Unavailable(
                f"the Schema Registry answered HTTP {error.http_status_code}; check its {advice}"
            ) from None
        except Exception as error:  # whatever its HTTP library raises, or a reply that is not a registry's
            raise Unavailable(
                f"cannot read from the Schema Registry: {type(error).__name__}: {error}"
            ) from None


def _split(payload: bytes) -> tuple[bytes, bytes]:
    size = _FRAME_BYTES.get(payload[:1], 0)
    return (payload[:size], payload[size:]) if size <= len(payload) else (b"", payload)
