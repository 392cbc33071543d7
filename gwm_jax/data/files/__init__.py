"""Containers. Each opens a file as named arrays, and knows nothing of what they mean."""

import importlib
import re
from pathlib import Path

from gwm_jax.data.files import numpy_files
from gwm_jax.data.files.stored import Arrays, Contents
from gwm_jax.errors import InputError, needs_extra

# The module that reads each suffix. A table of text may be compressed, as in "log.csv.gz".
_READERS = {
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), "hdf5"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".parquet", ".pq"), "tables"),
    **dict.fromkeys((".txt", ".dat", ".log", ".clf"), "tables"),
    ".npz": "numpy_files",
    ".npy": "npy",
    ".zarr": "zarr_store",
    ".lance": "lance_table",
}
_ANY_TEXT = (".txt", ".dat", ".log", ".clf")  # in a folder, such a file may only be a note
_COMPRESSED = (".gz", ".bz2", ".zst")
_FOREIGN = {
    ".mat": "a MATLAB file. Open it with scipy.io.loadmat, and save its arrays with numpy.savez",
    ".npy": "a single array. Name its folder, with obs.npy and action.npy in it",
    **dict.fromkeys(
        (".bag", ".mcap", ".db3"),
        "a ROS bag. Export its topics to one CSV with a time column, as PlotJuggler or the rosbags "
        "package can. They may have different rates",
    ),
    **dict.fromkeys(
        (".pkl", ".pickle", ".pt", ".pth", ".joblib"),
        "a pickle, and pickles are never loaded. Save its arrays with numpy.savez",
    ),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "a spreadsheet. Save it as CSV"),
    **dict.fromkeys(
        (".json", ".jsonl", ".ndjson"), "JSON. Open it with pandas.read_json, and save it as CSV"
    ),
}


def open_path(path: Path) -> Contents:
    """A file or a folder of .npy files as one piece, or any other folder as a piece a file."""
    if not path.exists():
        raise InputError(f"Cannot read {path}: No such file or directory. Check the path.")
    if not path.is_dir() or _reader(path) in ("zarr_store", "lance_table"):
        if foreign := _FOREIGN.get(_suffix(path)):
            raise InputError(f"{path} is {foreign}.")
        return Contents([_open(path, is_alone=True)], _reader(path) == "tables")
    files = sorted(filter(_holds_data, path.iterdir()), key=_natural)
    if not files:
        raise InputError(_why_empty(path))
    _require_alike(files)
    if _reader(files[0]) == "npy":
        return Contents([numpy_files.open_npy(files)])
    return Contents([_open(each, is_alone=False) for each in files], _reader(files[0]) == "tables")


def column_names(path: Path) -> set[str]:
    """Those of a table, or of the first in a folder. Other data has none."""
    files = sorted(filter(_holds_data, path.iterdir()), key=_natural) if path.is_dir() else [path]
    is_table = files and files[0].is_file() and _reader(files[0]) == "tables"
    return set(_open(files[0], is_alone=True)) if is_table else set()


def _suffix(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path).suffix.lower()


def _reader(path: Path) -> str | None:
    is_zarr = any((path / name).is_file() for name in (".zgroup", "zarr.json"))
    if is_zarr or (path.suffix.lower() == ".zip" and numpy_files.is_zipped_zarr(path)):
        return "zarr_store"
    if (path / "_versions").is_dir():
        return "lance_table"
    return None if path.is_dir() else _READERS.get(_suffix(path))


def _open(path: Path, is_alone: bool) -> Arrays:
    if (reader := _reader(path)) in (None, "numpy_files"):
        return numpy_files.open_npz(path, is_alone)
    with needs_extra("data", f"Reading {path}"):
        return importlib.import_module(f"{__name__}.{reader}").open_file(path)


def _holds_data(path: Path) -> bool:
    if path.name.startswith((".", "~$")) or _reader(path) is None:
        return False
    if _suffix(path) not in _ANY_TEXT:
        return True
    with needs_extra("data", f"Reading {path}"):
        from gwm_jax.data.files import text_tables
    return text_tables.is_table(path)


def _require_alike(files: list[Path]) -> None:
    """Refuses a folder of which some files would be skipped, or some rows read twice."""
    stems: dict[str, Path] = {}
    for each in files:
        if _reader(each) != _reader(files[0]):
            raise InputError(
                f"{each.parent} holds both {files[0].name} and {each.name}, which cannot be read "
                "together. Name one file, or keep one kind in the folder."
            )
        stem = each.name[: each.name.lower().rindex(_suffix(each))]
        if stems.setdefault(stem, each) != each:
            raise InputError(
                f"{each.parent} holds both {stems[stem].name} and {each.name}, which may be one "
                "log twice. Remove one, or rename it."
            )


def _why_empty(folder: Path) -> str:
    for each in sorted(folder.iterdir()):
        if foreign := _FOREIGN.get(_suffix(each)):
            return f"{folder} holds no file that can be read. {each.name} is {foreign}."
    return f"{folder} holds no .npy, .npz, HDF5, Parquet or CSV file. Check the path."


def _natural(path: Path) -> list[str | int]:
    """Puts episode_9 before episode_10."""
    return [int(x) if n % 2 else x for n, x in enumerate(re.split(r"(\d+)", path.name))]
