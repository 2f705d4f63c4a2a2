"""Records as people give them to `match`: typed on a line, or in a file."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from stream_canopy.client import Client
from stream_canopy.config import InputSettings, Settings
from stream_canopy.errors import InputError
from stream_canopy.formats.decoded import by_position
from stream_canopy.formats.files import Chunk, FileOptions, read_file
from stream_canopy.formats.parsing import parse_each
from stream_canopy.spaces import with_defaults
from stream_canopy.spaces.documents import Documents, feature_paths


def records_in(client: Client, words: Sequence[str]) -> list[Any]:
    """Each word is a record, in JSON or as it stands, unless together they are the numbers of one vector."""
    with client.model() as model:
        takes_several = model is None or model.shape.state["dimensions"] > 1
    if takes_several and all(re.fullmatch(r"\[?[-+.\deE]+[,\]]?", word) for word in words):
        return [" ".join(words)]
    return [_parsed(word) for word in words]


def _parsed(word: str) -> Any:
    text = word.encode(errors="replace")
    if text.lstrip().startswith(b"{"):
        (record,), problems = parse_each([text], "json")
        if problems:
            raise InputError(f"the record begins like a JSON object, but is {problems[0]}")
        return record
    return text.decode()


def match_file(
    client: Client, path: str, options: FileOptions, group: str | None, soft: bool
) -> Iterator[tuple[Chunk, list[dict[str, Any]], dict[int, str]]]:
    """Each chunk, the answers for its good rows, and the reasons for the others by position."""
    with client.model() as model:
        settings = model.settings if model else with_defaults(Settings(input=InputSettings(kind="text")))
        fields = model.shape.state["fields"] if model else []
    # Every row gets an answer, so the settings that would leave some out do not apply.
    reading = replace(settings.input, mode="append", where={}, envelope=None, time=None)
    reading = replace(reading, group_by=None if group else reading.group_by)
    for chunk in read_file(path, replace(settings, input=reading), options):
        records = _under_model_names(chunk.documents, fields, reading)
        answers = client.match_many(records, group, soft, strict=False)
        refused = {row: answer["error"] for row, answer in enumerate(answers) if "error" in answer}
        named = zip(chunk.ids, answers, strict=True)
        good = [{"id": name} | answer for name, answer in named if "error" not in answer]
        yield chunk, good, chunk.rejected | by_position(chunk.rows, refused)


def _under_model_names(documents: Documents, fields: Sequence[str], reading: InputSettings) -> Any:
    """Bare rows, such as plain lines or a table with no header, stand for the model's fields in order."""
    paths = feature_paths(replace(reading, fields="auto"), documents, None)
    unnamed = all(re.fullmatch(r"text|vector|column\d+", path) for path in paths)
    spread = len(paths) > len(fields) == 1 and fields[0] == "vector"
    if not paths or reading.group_by or set(paths) & set(fields) or not (unnamed or spread):
        return documents
    columns = list(map(documents.sent, paths))
    return columns[0] if len(columns) == 1 else list(map(list, zip(*columns, strict=True)))
