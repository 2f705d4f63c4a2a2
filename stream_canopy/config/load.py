"""Gathers settings from defaults, a file, the environment and `--set`, in that order."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec import inspect

from stream_canopy.config.schema import Settings
from stream_canopy.errors import SettingsError

ENVIRONMENT_PREFIX = "STREAM_CANOPY_"
_NULL = ("null", "~", "")


def load(
    file: Path | None = None, environment: Mapping[str, str] | None = None, overrides: Iterable[str] = ()
) -> Settings:
    given = dict(_flatten(_read(file))) if file else {}
    for variable, text in sorted((environment or {}).items()):
        key = variable.removeprefix(ENVIRONMENT_PREFIX).lower().replace("__", ".")
        # Kubernetes exports STREAM_CANOPY_PORT and the like for a Service of that name.
        if variable.startswith(ENVIRONMENT_PREFIX) and ("." in key or key in known_keys()):
            given[key] = _typed(key, text)
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise SettingsError("--set takes key=value, such as canopy.t2=0.3")
        given[key.strip()] = _typed(key.strip(), text)
    return build(given)


def build(given: Mapping[str, Any] | None = None) -> Settings:
    """Settings from nested or dotted keys: `build({"canopy.t2": 0.3})`."""
    tree: dict[str, Any] = {}
    for key, value in _flatten(given or {}):
        *parents, leaf = _path(key)
        branch = tree
        for parent in parents:
            if not isinstance(branch.get(parent), dict):
                branch[parent] = {}
            branch = branch[parent]
        branch[leaf] = _as_expected(key, value)
    try:
        return msgspec.convert(tree, Settings, strict=False, dec_hook=lambda type_, raw: type_.parse(raw))
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        key = place.rstrip("`")
        choices = [c for t in _options(key) if isinstance(t, inspect.LiteralType) for c in t.values]
        hint = f" (choices: {', '.join(map(str, choices))})" if choices else ""
        raise SettingsError(f"{key}: {problem}{hint}" if key else problem) from None


@cache
def known_keys() -> dict[str, inspect.Type]:
    """Every dotted key, sections included, with its type."""

    def walk(prefix: str, type_: inspect.Type) -> Iterator[tuple[str, inspect.Type]]:
        for option in getattr(type_, "types", (type_,)):
            for field in getattr(option, "fields", ()):
                yield prefix + field.name, field.type
                yield from walk(f"{prefix}{field.name}.", field.type)

    return dict(walk("", inspect.type_info(Settings)))


def _options(key: str) -> tuple[inspect.Type, ...]:
    type_ = known_keys().get(key)
    return getattr(type_, "types", (type_,)) if type_ else ()


def _takes(key: str, *types: type) -> bool:
    return any(isinstance(option, types) for option in _options(key))


def _read(file: Path) -> Mapping[str, Any]:
    try:
        tree = yaml.safe_load(file.read_bytes()) or {}
    except OSError as error:
        raise SettingsError(f"cannot read {file}: {error.strerror}") from None
    except yaml.YAMLError as error:
        # PyYAML's own message quotes the line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise SettingsError(f"{file} is not valid UTF-8 YAML{place}") from None
    if not isinstance(tree, dict):
        raise SettingsError(f"{file} must hold `key: value` settings")
    return tree


def _flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if isinstance(value, dict) and _takes(key, inspect.StructType):
            yield from _flatten(value, f"{key}.")
        elif value is not None or not isinstance(
            known_keys().get(key), inspect.StructType | inspect.DictType
        ):
            yield key, value


def _path(key: str) -> list[str]:
    """A key's steps. The names inside a mapping, such as `kafka.options`, may hold dots themselves."""
    if key in known_keys():
        return key.split(".")
    for owner, type_ in known_keys().items():
        if isinstance(type_, inspect.DictType) and key.startswith(f"{owner}."):
            inner = key.removeprefix(f"{owner}.")
            name, _, last = inner.rpartition(".")
            is_rule = last in (field.name for field in getattr(type_.value_type, "fields", ()))
            return [*owner.split("."), *((name, last) if name and is_rule else (inner,))]
    same_ending = [known for known in known_keys() if known.endswith("." + key.rpartition(".")[2])]
    nearest = difflib.get_close_matches(key, same_ending or known_keys(), n=1, cutoff=0)
    raise SettingsError(f"unknown setting {key}; did you mean {nearest[0]}?")


def _typed(key: str, text: str) -> Any:
    """A value typed on a command line. Text settings stay as typed, so a password of 007 is not 7."""
    if _takes(key, inspect.NoneType) and text in _NULL:
        return None
    if _takes(key, inspect.StrType, inspect.CustomType):
        return text
    if _takes(key, inspect.ListType) and not text.startswith("["):
        return text
    try:
        return yaml.load(text, yaml.BaseLoader if _takes(key, inspect.ListType) else yaml.SafeLoader)
    except yaml.YAMLError:
        raise SettingsError(f"{key}: the value is not valid YAML; put it in quotes") from None


def _as_expected(key: str, value: Any) -> Any:
    """Lets people write `a, b` for a list, `2` for text, `1e-3` for a number, and choices in any case."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if is_number and _takes(key, inspect.StrType):
        return str(value)
    if isinstance(value, list) and _takes(key, inspect.StrType):
        return ",".join(map(str, value))
    if isinstance(value, list) and _takes(key, inspect.ListType):
        return [str(item) for item in value]
    if not isinstance(value, str):
        return value
    if any(value.lower() in getattr(option, "values", ()) for option in _options(key)):
        return value.lower()
    if _takes(key, inspect.ListType):
        # A pattern may hold commas.
        return [value] if key == "input.masks" else [part.strip() for part in value.split(",") if part]
    if _takes(key, inspect.FloatType) and re.fullmatch(r"[\d.]+e[+-]?\d+", value, re.IGNORECASE):
        return float(value)
    return value
