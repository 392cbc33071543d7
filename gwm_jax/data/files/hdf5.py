"""An HDF5 file. It stays open for as long as any of its arrays is held."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401  (registers Blosc, Zstandard and the like)
import numpy as np

from gwm_jax.data.files.stored import Arrays, Stored
from gwm_jax.errors import InputError


def open_file(path: Path) -> Arrays:
    """Every array, named as in "group/array"."""
    arrays: Arrays = {}

    def add(name: str, item: object) -> None:
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            load, rows = (functools.partial(read, file, name) for read in (_whole, _rows))
            arrays[name] = Stored((name,), str(path), item.shape, item.dtype, load, rows)

    with _reading(path):
        file = h5py.File(path, "r")
        file.visititems(add)
    return arrays


def _whole(file: h5py.File, name: str) -> np.ndarray:
    with _reading(file.filename):
        return np.asarray(file[name][()])


def _rows(file: h5py.File, name: str, wanted: np.ndarray) -> np.ndarray:
    # A slice for each stretch is far quicker than a list of rows.
    distinct, which = np.unique(wanted, return_inverse=True)
    stretches = np.split(distinct, np.flatnonzero(np.diff(distinct) > 1) + 1)
    with _reading(file.filename):
        array = file[name]
        return np.concatenate([array[rows[0] : rows[-1] + 1] for rows in stretches])[which]


@contextlib.contextmanager
def _reading(path: object) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, KeyError) as error:
        raise InputError(
            f"{path} is empty, cut short, in use or not HDF5 ({error}). Check the file."
        ) from error
