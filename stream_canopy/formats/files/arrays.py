"""Binary tables: .npy, .npz and Parquet."""

import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_canopy.config import Settings
from stream_canopy.errors import InputError
from stream_canopy.formats.files.names import Names
from stream_canopy.formats.files.source import BLOCK_BYTES, Piece, Source
from stream_canopy.formats.records import Arrivals
from stream_canopy.spaces.documents import Columns

_PIECE_BYTES = 4 * BLOCK_BYTES
_PIECE_ROWS = 32_768
_PARQUET_ROWS = 4096


def read_npy(source: Source, settings: Settings) -> Iterator[Piece]:
    path = source.on_disk()
    array = _mapped(path)
    fields = array.dtype.names or ["text" if array.dtype.kind in "US" else "vector"]
    return _read_arrays(source, settings, dict.fromkeys(fields, path))


def read_npz(source: Source, settings: Settings) -> Iterator[Piece]:
    """Each array is a column. A lone matrix is the `vector`."""
    try:
        with zipfile.ZipFile(source.on_disk()) as archive:
            members = archive.namelist()
            if not members or not all(member.endswith(".npy") for member in members):
                raise InputError("it is a zip archive or a spreadsheet; unpack it, or save it as CSV")
            paths = {member.removesuffix(".npy"): source.spool(archive.open(member)) for member in members}
    except (zipfile.BadZipFile, NotImplementedError, RuntimeError) as error:
        raise InputError(f"it is not a readable .npz file: {error}") from None
    matrices = [name for name, path in paths.items() if _mapped(path).ndim == 2]
    if len(matrices) == 1 and settings.input.fields == "auto" and "vector" not in paths:
        paths["vector"] = paths.pop(matrices[0])
    return _read_arrays(source, settings, paths)


def read_parquet(source: Source, settings: Settings) -> Iterator[Piece]:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(source.on_disk(), buffer_size=BLOCK_BYTES, pre_buffer=False) as file:
            names, done = Names(settings).resolve(file.schema_arrow.names), 0
            for batch in file.iter_batches(_PARQUET_ROWS, use_threads=False):
                yield _piece(names, list(map(_from_arrow, batch.columns)), done, len(batch))
                done += len(batch)
                source.done = done / file.metadata.num_rows
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(f"it is not a readable Parquet file: {error}") from None


def arrow_numbers(array: Any) -> NDArray[Any]:
    """A view of an Arrow array of numbers with no nulls. Arrow's own `to_numpy` would load pandas."""
    from pyarrow import types

    letter = "f" if types.is_floating(array.type) else "i" if types.is_signed_integer(array.type) else "u"
    size = array.type.bit_width // 8
    return np.frombuffer(array.buffers()[1], f"{letter}{size}", len(array), array.offset * size)


def _read_arrays(source: Source, settings: Settings, paths: dict[str, Path]) -> Iterator[Piece]:
    def arrays() -> list[NDArray[Any]]:
        # Mapped anew for each piece, so that the pages already read leave this process.
        files = {path: _mapped(path) for path in set(paths.values())}
        return [files[path][name] if files[path].dtype.names else files[path] for name, path in paths.items()]

    names = Names(settings).resolve(list(paths))
    for name, array in zip(paths, arrays(), strict=True):
        if array.ndim not in (1, 2) or array.dtype.kind not in "fiubUSM":
            raise InputError(
                f"{name} is {array.dtype} of shape {array.shape}, not one row of numbers a record"
            )
    if len(counts := {len(array) for array in arrays()}) > 1:
        raise InputError(f"its arrays differ in length: {', '.join(map(str, sorted(counts)))}")
    total = counts.pop()
    row_bytes = 8 * sum(array[:1].size for array in arrays())
    step = min(_PIECE_ROWS, 1 + _PIECE_BYTES // max(1, row_bytes))
    for start in range(0, total, step):
        columns = [_from_numpy(array[start : start + step]) for array in arrays()]
        source.done = min(1, (start + step) / total)
        yield _piece(names, columns, start, len(columns[0]))


def _mapped(path: Path) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(path, "r")
    except Exception as error:  # a damaged header raises whatever Python's own parser does
        raise InputError(f"it is not a readable .npy array: {error}") from None


def _piece(names: Sequence[str | None], columns: list[Any], start: int, count: int) -> Piece:
    named = {name: column for name, column in zip(names, columns, strict=True) if name}
    return Piece(Arrivals(np.arange(count), Columns(named, count)), np.arange(start, start + count) + 1)


def _from_numpy(array: NDArray[Any]) -> Any:
    if array.dtype.kind in "fiu":
        return np.array(array, np.float64 if array.itemsize > 8 else None, order="C")
    if array.dtype.kind == "S":
        return np.char.decode(array, errors="replace").tolist()
    return array.astype({"b": "u1", "M": "M8[us]"}.get(array.dtype.kind, array.dtype)).tolist()


def _from_arrow(array: Any) -> Any:
    from pyarrow import timestamp, types

    def is_numbers(values: Any) -> bool:
        return not values.null_count and (types.is_floating(values.type) or types.is_integer(values.type))

    kind = array.type
    if is_numbers(array):
        return arrow_numbers(array)
    fixed = types.is_fixed_size_list(kind)
    listed = (fixed or types.is_list(kind) or types.is_large_list(kind)) and not array.null_count
    if listed and is_numbers(flat := array.flatten()) and len(flat):
        lengths = [kind.list_size] if fixed else np.unique(np.diff(arrow_numbers(array.offsets)))
        if len(lengths) == 1:
            return arrow_numbers(flat).reshape(len(array), -1)
    if types.is_timestamp(kind):  # Python's datetime has no nanoseconds
        array = array.cast(timestamp("us", kind.tz), safe=False)
    return array.to_pylist(maps_as_pydicts="lossy") if types.is_map(kind) else array.to_pylist()
