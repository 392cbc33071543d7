"""An .npz file, and a folder of .npy files, which are mapped rather than read."""

import contextlib
import functools
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from gwm_jax.data.files.stored import Arrays, Stored
from gwm_jax.errors import InputError


def open_npz(path: Path, is_alone: bool = True) -> Arrays:
    """One file of many is small enough to unpack again whenever its rows are wanted."""
    arrays = {}
    with _archive(path) as archive:
        for member in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(member) as file:
                is_first_version = npy.read_magic(file) == (1, 0)
                header = (
                    npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
                )
                shape, _, dtype = header(file)
            name, load = member.removesuffix(".npy"), functools.partial(_unpacked, path, member)
            rows = None if is_alone else lambda wanted, load=load: load()[wanted]
            arrays[name] = Stored((name,), str(path), shape, dtype, load, rows)
    return arrays


def is_zipped_zarr(path: Path) -> bool:
    with _archive(path) as archive:
        return any(name.endswith((".zarray", "zarr.json")) for name in archive.namelist())


def _unpacked(path: Path, member: str) -> np.ndarray:
    with _archive(path) as archive, archive.open(member) as file:
        return npy.read_array(file, allow_pickle=False)


@contextlib.contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(
            f"{path} is empty, cut short or not an .npz ({error}). Save it with numpy.savez."
        ) from error


def open_npy(paths: Sequence[Path]) -> Arrays:
    """An array for each file, by its name."""
    return {path.stem: _mapped(path) for path in paths}


def _mapped(path: Path) -> Stored:
    try:
        array = npy.open_memmap(path, "r")
    except (ValueError, EOFError) as error:
        message = f"{path} is empty, cut short or pickled ({error}). Save numbers with numpy.save."

        def refuse() -> np.ndarray:
            raise InputError(message)

        # It matters only if the array has a role.
        return Stored((path.stem,), str(path), (), np.dtype(object), refuse, is_mapped=True)

    def rows(wanted: np.ndarray) -> np.ndarray:
        """Through a mapping of their own, so that the pages do not stay with the process."""
        return npy.open_memmap(path, "r")[wanted]

    return Stored(
        (path.stem,), str(path.parent), array.shape, array.dtype, lambda: array, rows, True
    )
