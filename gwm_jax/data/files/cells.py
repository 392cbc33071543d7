"""Cells of text that stand for numbers: with units, separators, or many in brackets."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwm_jax.errors import InputError

NUMBER = r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?"
_PLAIN = rf"^(?:{NUMBER}|[-+]?(?i:inf|infinity|nan))$"
_WITH_POINT = r"^[-+]?\d{1,3}(?:[, '\x{a0}\x{202f}]\d{3})+\.\d+$"  # as in 1,202.5
_WITH_COMMA = r"^[-+]?\d{1,3}(?:[. '\x{a0}\x{202f}]\d{3})+,\d+$"
_EITHER = r"^[-+]?[1-9]\d{0,2},\d{3}$"
_UNIT = r"[ \x{a0}]*[\p{L}°%][\p{L}°%/²³]*$"
_LOOKS_NUMERIC = rf"^[-+(]?\p{{Sc}}?[\d,' \x{{a0}}\x{{202f}}]*\.?[\d,]*\d\)?(?:{_UNIT}|$)"
_CLOCK = r"^(?P<h>\d{1,2}):(?P<m>\d\d):(?P<s>\d\d(?:\.\d*)?)$"
_BRACKETED = rf"[\w.]*[\[(][\s\[(]*(?:np\.\w+\()?(?:{NUMBER}|nan|-?inf)[^\"']*[\])]"
_LIST = rf"^(?:{_BRACKETED}|{NUMBER}(?:(?:[,;]? +|;){NUMBER})+)$"
_NO_READING = r"^(?:[-–—?]*|(?i:none|na|n/a|null))$"


def trimmed(values: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_trim_whitespace(values.cast(pa.string()))


def without_gaps(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """With null for each of the marks that people write where there is no reading."""
    text = pc.replace_substring(trimmed(values), "−", "-")
    return pc.if_else(pc.match_substring_regex(text, _NO_READING), None, text)


def are_lists(text: pa.ChunkedArray) -> bool:
    return bool(_share(text, _LIST) > 0.5 and not _share(text, f"{_WITH_POINT}|{_WITH_COMMA}"))


def are_numbers(text: pa.ChunkedArray) -> bool:
    """Whether the column is meant as numbers, even if some cell cannot be read as one."""
    return bool(_share(text, f"^{NUMBER}$") or _share(text, f"{_LOOKS_NUMERIC}|{_CLOCK}") > 0.5)


def as_lists(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Lists of text, from cells as Python and NumPy print them."""
    bare = pc.replace_substring_regex(text, r",? *dtype=[\w.]+|[\w.]*[\[(]|[\])]|[,;]", " ")
    return pc.utf8_split_whitespace(pc.utf8_trim_whitespace(bare))


def as_words(values: pa.ChunkedArray) -> np.ndarray:
    """In lower case, or as booleans."""
    words = np.array(pc.utf8_lower(trimmed(values)).fill_null("").to_pylist(), str)
    return words == "true" if set(np.unique(words)) <= {"true", "false"} else words


def as_numbers(text: pa.ChunkedArray, label: str) -> pa.ChunkedArray:
    """Floats, with a time of day as seconds. A unit is dropped if every cell has the same."""
    if _share(text, _CLOCK) == 1:
        fields = pc.extract_regex(text, _CLOCK)
        h, m, s = (pc.struct_field(fields, name).cast(pa.float64()) for name in "hms")
        return pc.add(pc.multiply(pc.add(pc.multiply(h, 60), m), 60), s)
    cells = text
    units = pc.struct_field(pc.extract_regex(text, rf"\d *(?P<unit>{_UNIT})"), "unit")
    if units.null_count == text.null_count and len(pc.unique(units.drop_null())) == 1:
        cells = pc.replace_substring_regex(cells, _UNIT, "")
    if _share(cells, _WITH_POINT):
        cells = pc.replace_substring_regex(cells, r"[, '\x{a0}\x{202f}](\d{3})", r"\1")
    elif _share(cells, _WITH_COMMA):
        cells = pc.replace_substring_regex(cells, r"[. '\x{a0}\x{202f}](\d{3})", r"\1")
    if (row := pc.index(pc.match_substring_regex(cells, _PLAIN), False).as_py()) >= 0:
        raise InputError(
            f"{label} has {text[row].as_py()!r} in data row {row + 1}, which is not a plain "
            "number. Remove notes and totals, and give a column one unit."
        )
    commas = cells.filter(pc.match_substring(cells, ","))
    if len(commas) and (_share(cells, r"\.") or _share(commas, _EITHER) == 1):
        raise InputError(
            f"{label} has {commas[0].as_py()!r}, whose comma may be a decimal comma or a thousands "
            "separator. Save numbers with a decimal point and no separators."
        )
    return pc.replace_substring(cells, ",", ".").cast(pa.float64())


def _share(text: pa.ChunkedArray, pattern: str) -> float:
    """Of the cells that are not null."""
    return pc.mean(pc.match_substring_regex(text, pattern).cast(pa.int8())).as_py() or 0.0
