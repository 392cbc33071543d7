"""A table of text: where its header is and what parts its cells. Arrow does the parsing."""

import csv
import io
import itertools
import re
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.csv

from gwm_jax.data import limits
from gwm_jax.data.files.cells import NUMBER
from gwm_jax.errors import InputError

_SEPARATORS = "\t;|, "
_OPENING_LINES = 50
_BLOCK_BYTES = 2**24
_DECIMAL = r" *[-+]?(\d{1,15}|\d*\.\d+)([eE][-+]?\d+)? *"
_BEGINS_WITH_NUMBER = rf"\s*(array|tensor)?[\[(]*\s*(np\.\w+\()?{NUMBER}"
_CARMEN = r"(FLASER|RLASER|ROBOTLASER\d|RAWLASER\d|ODOM|PARAM) "


class _Header(NamedTuple):
    separator: str
    line: int  # counted from 0
    names: list[str]
    first_row: list[str]


def is_table(path: Path) -> bool:
    try:
        return _header(_opening(path)) is not None
    except (InputError, csv.Error):
        return False


def read(path: Path) -> pa.Table:
    lines = _opening(path)
    if any(re.match(_CARMEN, line) for line in lines):
        raise InputError(
            f"{path} is a CARMEN log. Write each laser line as a row of a CSV, with its time, its "
            "ranges, and the odometry's change up to the next one as the action."
        )
    if (header := _header(lines)) is None:
        raise InputError(
            f"{path} has no header above rows of numbers. Name the columns in its first line, and "
            "separate them by commas, semicolons, tabs or spaces."
        )
    with pa.input_stream(path) as stream:  # a compressed file's size shows only as it is read
        for size in itertools.accumulate(map(len, iter(lambda: stream.read(_BLOCK_BYTES), b""))):
            limits.require_size(size, path)
    # While it infers a column's type, Arrow holds the whole text. So it is told of plain numbers.
    cells = zip(header.names, header.first_row, strict=False)
    decimals = {name: pa.float64() for name, cell in cells if re.fullmatch(_DECIMAL, cell)}
    try:
        table = _parsed(path, header, decimals)
    except pa.ArrowInvalid:
        table = _parsed(path, header, {})
    if any(pa.types.is_binary(each.type) for each in table.schema):
        raise _not_utf_8(path)
    return table


def _parsed(path: Path, header: _Header, types: dict[str, pa.DataType]) -> pa.Table:
    source: Any = path
    if header.separator == " ":
        with pa.input_stream(path) as stream:
            source = io.BytesIO(
                b"\n".join(b" ".join(x.split()) for x in stream.read().splitlines())
            )
    return pyarrow.csv.read_csv(
        source,
        pyarrow.csv.ReadOptions(skip_rows=header.line + 1, column_names=header.names),
        pyarrow.csv.ParseOptions(
            delimiter=header.separator, newlines_in_values=True, invalid_row_handler=_skip_if_blank
        ),
        pyarrow.csv.ConvertOptions(column_types=types, strings_can_be_null=True),
    )


def _skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
    return "error" if row.text.strip(_SEPARATORS) and not row.text.startswith("#") else "skip"


def _opening(path: Path) -> list[str]:
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig") as file:
            return list(itertools.islice(file, _OPENING_LINES))
    except UnicodeDecodeError as error:
        raise _not_utf_8(path) from error


def _not_utf_8(path: Path) -> InputError:
    return InputError(
        f"{path} is not UTF-8 text; it may be Windows-1252 or UTF-16. Save it as UTF-8, which "
        'Excel calls "CSV UTF-8".'
    )


def _header(lines: list[str]) -> _Header | None:
    """The first line of words that is as wide as the rows of numbers below."""
    lines = [re.sub(r"^\s*(#+|% )\s*", "", line) for line in lines]  # as NumPy and MATLAB write it
    # A list in one cell has separators of its own.
    filled = [re.sub(r'"[^"]*"?|\[[^]]*]', "x", x) for x in lines if x.strip(_SEPARATORS + "\n")]
    separator = max(_SEPARATORS, key=lambda s: 2 * sum(s in x for x in filled) > len(filled))
    lines = [" ".join(line.split()) for line in lines] if separator == " " else lines
    rows = [next(csv.reader([line], delimiter=separator)) for line in lines]
    used = [sum(bool(cell.strip()) for cell in row) for row in rows]
    numbers = [sum(bool(re.match(_BEGINS_WITH_NUMBER, x)) for x in row) for row in rows]
    widest = max((n for n, count in zip(used, numbers, strict=True) if count), default=0)
    plain = [sum(bool(re.fullmatch(NUMBER, cell.strip())) for cell in row) for row in rows]
    words = [n for n in range(len(rows)) if not plain[n] and 2 * numbers[n] < used[n] > 1]
    # A nameless column of row numbers may stand first.
    line = next((n for n in words if used[n] >= max(widest - 1, 2)), words[0] if words else None)
    if line is None or any(count == widest > 2 for count in plain[:line]):
        return None
    first = next((rows[n] for n in range(line + 1, len(rows)) if numbers[n]), None)
    return None if first is None else _Header(separator, line, rows[line], first)
