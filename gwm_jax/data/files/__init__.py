"""Containers. Each opens a file as named arrays, and knows nothing of what they mean."""

import re
from pathlib import Path

from gwm_jax.data.files import numpy_files
from gwm_jax.data.files.stored import Arrays, Contents
from gwm_jax.errors import InputError, needs_extra

_HDF5 = (".h5", ".hdf5", ".hdf")
_TABLES = (".csv", ".tsv", ".txt", ".parquet", ".pq")


def open_path(path: Path) -> Contents:
    """A file or a folder of .npy files as one piece, or any other folder as a piece a file."""
    if not path.is_dir():
        return Contents([_open_file(path, is_alone=True)], path.suffix.lower() in _TABLES)
    files = sorted((p for p in path.iterdir() if not p.name.startswith(".")), key=_natural)
    if arrays := [each for each in files if each.suffix == ".npy"]:
        return Contents([numpy_files.open_npy(arrays)])
    for kind in ((".npz",), _HDF5, _TABLES[3:], _TABLES[:2]):
        if chosen := [each for each in files if each.suffix.lower() in kind]:
            return Contents(
                [_open_file(each, is_alone=False) for each in chosen], kind[0] in _TABLES
            )
    raise InputError(f"{path} holds no .npy, .npz, HDF5, Parquet or CSV file. Check the path.")


def _open_file(path: Path, is_alone: bool) -> Arrays:
    if not path.exists():
        raise InputError(f"Cannot read {path}: No such file or directory. Check the path.")
    if path.suffix.lower() not in _HDF5 + _TABLES:
        return numpy_files.open_npz(path, is_alone)
    with needs_extra("data", f"Reading {path}"):
        if path.suffix.lower() in _HDF5:
            from gwm_jax.data.files import hdf5

            return hdf5.open_file(path)
        from gwm_jax.data.files import tables

        return tables.open_file(path)


def _natural(path: Path) -> list[str | int]:
    """Puts episode_9 before episode_10."""
    return [int(x) if n % 2 else x for n, x in enumerate(re.split(r"(\d+)", path.name))]
