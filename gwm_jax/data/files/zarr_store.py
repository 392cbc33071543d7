"""A Zarr folder or archive, such as diffusion_policy's replay buffer."""

import contextlib
import functools
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from gwm_jax.data.files.stored import Arrays, Stored
from gwm_jax.errors import InputError


def open_file(path: Path) -> Arrays:
    """Every array. A replay buffer's "data/" and "meta/" are left off the names."""
    with _reading(path):
        kind = zarr.storage.LocalStore if path.is_dir() else zarr.storage.ZipStore
        members = dict(zarr.open_group(kind(path, read_only=True), mode="r").members(None))
    arrays = {}
    for full, array in sorted(members.items()):
        if isinstance(array, zarr.Array):
            is_buffer = "meta/episode_ends" in members
            name = full.removeprefix("data/").removeprefix("meta/") if is_buffer else full
            rows = functools.partial(_rows, path, array)
            load = functools.partial(rows, slice(None))
            arrays[name] = Stored((name,), str(path), array.shape, array.dtype, load, rows)
    return arrays


def _rows(path: Path, array: Any, wanted: np.ndarray | slice) -> np.ndarray:
    if "pickle" in repr((array.filters, array.compressors, array.serializer)).lower():
        raise InputError(f"'{array.path}' in {path} is pickled, and pickles are never loaded.")
    with _reading(path):
        return np.asarray(array.oindex[wanted] if array.shape else array[()])


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(f"Zarr cannot read {path} ({error}). Check the data set.") from error
