"""CSV, TSV and Parquet, as an array for each column."""

import csv
import dataclasses
import functools
import math
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from gwm_jax.data import limits
from gwm_jax.data.files import cells, text_tables
from gwm_jax.data.files.stored import Arrays, Stored
from gwm_jax.errors import InputError


def open_file(path: Path) -> Arrays:
    """Columns with no name or no value are left out."""
    table = read(path).flatten()
    arrays = {
        name: column(name, values, path)
        for name, values in zip(table.column_names, table.columns, strict=True)
        if name and values.null_count < len(values)
    }
    del table
    pa.default_memory_pool().release_unused()
    return arrays


def read(path: Path, columns: list[str] | None = None) -> pa.Table:
    """The table, without its empty rows. `columns` chooses among a Parquet file's."""
    try:
        is_parquet = path.suffix.lower() in (".parquet", ".pq")
        table = _parquet(path, columns) if is_parquet else text_tables.read(path)
    except (pa.ArrowException, OSError, csv.Error) as error:
        raise InputError(f"Cannot read {path} as a table: {error}") from error
    names = [name.strip() for name in table.column_names]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]!r}. Rename one.")
    has_value = functools.reduce(pc.or_, map(pc.is_valid, table.columns))
    return (table if pc.all(has_value).as_py() else table.filter(has_value)).rename_columns(names)


def _parquet(path: Path, columns: list[str] | None) -> pa.Table:
    with pyarrow.parquet.ParquetFile(path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        chunks = (group.column(n) for group in groups for n in range(group.num_columns))
        limits.require_size(
            sum(max(c.total_uncompressed_size, 4 * c.num_values) for c in chunks), path
        )
        return file.read(columns)


def column(name: str, values: pa.ChunkedArray, path: Path) -> Stored:
    """Lists become further axes, dates become seconds, and an empty cell NaN.

    What cannot be read is refused only when it is loaded, since it may have no role.
    """
    label, count = f"'{name}' in {path}", len(values)
    if _is_text(values.type):
        text = cells.without_gaps(values)
        if not cells.are_lists(text) and not cells.are_numbers(text):
            words = functools.partial(cells.as_words, values)
            return Stored((name,), str(path), (count,), np.dtype(str), words)
        values = cells.as_lists(text) if cells.are_lists(text) else text
    try:
        array = _as_array(values, label)
    except (InputError, pa.ArrowException) as error:
        is_named = isinstance(error, InputError)
        refusal = error if is_named else InputError(f"{label} does not hold numbers: {error}")

        def refuse() -> np.ndarray:
            raise refusal

        return Stored((name,), str(path), (count,), np.dtype(float), refuse)
    return dataclasses.replace(Stored.of(name, array), file=str(path))


def _is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _as_array(values: pa.ChunkedArray, label: str) -> np.ndarray:
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType):  # such as a tensor, or Hugging Face's Array2D
        stored = pa.chunked_array([each.storage for each in values.chunks], kind.storage_type)
        array = _as_array(stored, label)
        return array.reshape(len(array), *getattr(kind, "shape", array.shape[1:]))
    if pa.types.is_dictionary(kind):
        return _as_array(values.cast(kind.value_type), label)
    if hasattr(kind, "value_type"):
        return _of_lists(values, label)
    if pa.types.is_temporal(kind):
        whole = values.cast(pa.int32() if kind.bit_width == 32 else pa.int64())
        unit = np.timedelta64(1, getattr(kind, "unit", "D")) / np.timedelta64(1, "s")
        return _as_array(pc.subtract(whole, pc.min(whole)), label) * unit
    if _is_text(kind):
        values = cells.as_numbers(values, label)
    elif pa.types.is_boolean(kind) and not values.null_count:
        return _as_array(values.cast(pa.uint8()), label) != 0
    elif values.null_count or not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        values = values if pa.types.is_floating(kind) else values.cast(pa.float64(), safe=False)
    values = values.fill_null(math.nan) if values.null_count else values
    # `to_numpy` would import pandas, where that is installed.
    return np.concatenate([np.from_dlpack(each) for each in values.chunks] or [np.zeros(0)])


def _of_lists(values: pa.ChunkedArray, label: str) -> np.ndarray:
    """(N, L, ...), with NaN for a list that is null or empty."""
    lengths = _as_array(pc.list_value_length(values).fill_null(0), label)
    is_there = lengths > 0
    usual = int(np.median(lengths[is_there])) if is_there.any() else 0
    if len(odd := np.flatnonzero(is_there & (lengths != usual))):
        raise InputError(
            f"The lists of {label} differ in length: data row {odd[0] + 1} has {lengths[odd[0]]} "
            f"entries, and most have {usual}. Pad them."
        )
    flat = _as_array(pc.list_flatten(values), label)
    flat = flat.reshape(is_there.sum(), usual, *flat.shape[1:])
    if is_there.all():
        return flat
    array = np.full((len(values), *flat.shape[1:]), np.nan, np.result_type(flat, np.float32))
    array[is_there] = flat
    return array
