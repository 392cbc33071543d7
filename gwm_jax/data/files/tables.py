"""CSV, TSV and Parquet, as an array for each column."""

import csv
import dataclasses
import functools
import itertools
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from gwm_jax.data import limits
from gwm_jax.data.files.stored import Arrays, Stored
from gwm_jax.errors import InputError

_SEPARATORS = "\t;|, "
_OPENING_LINES = 50
_NUMBER = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"
_TYPES = (
    (r" *[-+]?(\d{1,15}|\d*\.\d+)([eE][-+]?\d+)? *", pa.float64()),
    (r" *[A-Za-z]{4,}[\w -]*", pa.string()),
)
_NO_NUMBER = "which is not a plain number. Remove units, thousands separators, notes and totals."
_THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"


def open_file(path: Path) -> Arrays:
    """Columns with no name or no value are left out."""
    table = read(path)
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
        table = _parquet(path, columns) if is_parquet else _text(path)
    except (pa.ArrowException, OSError, csv.Error) as error:
        raise InputError(f"Cannot read {path} as a table: {error}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error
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


def _text(path: Path) -> pa.Table:
    limits.require_size(path.stat().st_size, path)
    separator, skipped, names, first = _header(path)
    # While it infers a column's type, Arrow holds the whole text.
    cells = zip(names, first, strict=False)
    types = {
        n: kind for n, cell in cells for pattern, kind in _TYPES if re.fullmatch(pattern, cell)
    }
    try:
        return pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(skip_rows=skipped),
            pyarrow.csv.ParseOptions(delimiter=separator, invalid_row_handler=_skip_if_blank),
            pyarrow.csv.ConvertOptions(column_types=types, strings_can_be_null=True),
        )
    except pa.ArrowInvalid as error:
        if not (wrong := re.match(r"In CSV column #(\d+):.*invalid value (.*)", str(error))):
            raise
        raise InputError(
            f"'{names[int(wrong[1])]}' in {path} has {wrong[2]}, {_NO_NUMBER}"
        ) from error


def _skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
    return "error" if row.text.strip(_SEPARATORS) else "skip"


def _header(path: Path) -> tuple[str, int, list[str], list[str]]:
    """The separator, the count of lines above the header, its cells, and the first row's.

    The header is the first line of words that is as wide as the rows of numbers below.
    """
    with path.open(encoding="utf-8-sig") as file:
        lines = list(itertools.islice(file, _OPENING_LINES))
    filled = [line for line in lines if line.strip(_SEPARATORS + "\n")]
    separator = max(_SEPARATORS, key=lambda s: 2 * sum(s in x for x in filled) > len(filled))
    rows = [next(csv.reader([line], delimiter=separator)) for line in lines]
    used = [sum(bool(cell.strip()) for cell in row) for row in rows]
    numbers = [sum(bool(re.match(_NUMBER, cell.strip())) for cell in row) for row in rows]
    widest = max((n for n, count in zip(used, numbers, strict=True) if count), default=0)
    words = [n for n in range(len(rows)) if not numbers[n] and used[n] > 1]
    # A nameless column of row numbers may stand first.
    header = next((n for n in words if used[n] >= max(widest - 1, 2)), words[0] if words else None)
    first = next(
        (n for n in range(len(rows)) if numbers[n] and header is not None and n > header), None
    )
    if header is None or first is None or any(n == widest > 2 for n in numbers[:header]):
        raise InputError(
            f"{path} has no header above rows of numbers. Name the columns in its first line, and "
            "separate them by commas, semicolons or tabs."
        )
    return separator, header, rows[header], rows[first]


def column(name: str, values: pa.ChunkedArray, path: Path) -> Stored:
    """Lists become further axes, dates become seconds, and an empty cell NaN."""
    shape = [len(values)]
    while pa.types.is_nested(values.type) and hasattr(values.type, "value_type"):
        values = pc.list_flatten(values)
        shape.append(len(values) // max(1, int(np.prod(shape))))
    kind = values.type
    is_plain = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    dtype = np.dtype(kind.to_pandas_dtype() if is_plain and not values.null_count else float)

    def load() -> np.ndarray:
        if len(values) != np.prod(shape):
            raise InputError(f"The lists of '{name}' in {path} differ in length. Pad them.")
        try:
            return _as_array(values, dtype, f"'{name}' in {path}").reshape(shape)
        except pa.ArrowException as error:
            raise InputError(f"'{name}' in {path} does not hold numbers: {error}") from error

    if is_plain and len(values) == np.prod(shape):  # so that Arrow's copy can go
        return dataclasses.replace(Stored.of(name, load()), file=str(path))
    is_words = _is_text(kind) and not _is_number(values[:100]).any()
    return Stored((name,), str(path), tuple(shape), np.dtype(str) if is_words else dtype, load)


def _is_text(kind: pa.DataType) -> bool:
    return (
        pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_dictionary(kind)
    )


def _is_number(values: pa.ChunkedArray) -> np.ndarray:
    text = pc.utf8_trim_whitespace(values.cast(pa.string()))
    return pc.match_substring_regex(text, _NUMBER).fill_null(False).to_numpy()


def _as_array(values: pa.ChunkedArray, dtype: np.dtype, label: str) -> np.ndarray:
    kind = values.type
    if pa.types.is_temporal(kind):
        whole = values.cast(pa.int32() if kind.bit_width == 32 else pa.int64()).to_numpy()
        return (whole - np.nanmin(whole)) * (
            np.timedelta64(1, getattr(kind, "unit", "D")) / np.timedelta64(1, "s")
        )
    if not _is_text(kind):
        values = values.cast(pa.from_numpy_dtype(dtype), safe=False)
        if values.null_count or dtype.kind == "b" or not len(values):
            return values.to_numpy()
        return np.concatenate(list(map(np.from_dlpack, values.chunks)))  # which imports no pandas
    text, is_number = pc.utf8_trim_whitespace(values.cast(pa.string())), _is_number(values)
    if not is_number.any():
        words = np.asarray(pc.utf8_lower(text).fill_null("").to_numpy(), str)
        return words == "true" if set(np.unique(words)) <= {"true", "false"} else words
    if (is_wrong := ~is_number & text.is_valid().to_numpy()).any():
        row = int(np.argmax(is_wrong))
        raise InputError(f"{label} has {text[row].as_py()!r} in data row {row + 1}, {_NO_NUMBER}")
    commas = text.filter(pc.match_substring(text, ","))
    has_points = pc.any(pc.match_substring(text, ".")).as_py()
    if len(commas) and (has_points or pc.all(pc.match_substring_regex(commas, _THOUSANDS)).as_py()):
        raise InputError(
            f"{label} has {commas[0].as_py()!r}, whose comma may be a decimal comma or a thousands "
            "separator. Save numbers with a decimal point and no separators."
        )
    return pc.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy()
