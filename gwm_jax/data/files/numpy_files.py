"""An .npz file, and a folder of .npy files. What is not compressed can be mapped, not read."""

import contextlib
import dataclasses
import functools
import os
import struct
import threading
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from gwm_jax.data.files.stored import Arrays, Stored
from gwm_jax.errors import InputError

_CHUNK_BYTES = 2**20
_NAME_LENGTHS_AT = 26  # in a ZIP member's header: those of the name and the extra field after it


def open_npz(path: Path, is_alone: bool = True) -> Arrays:
    """One file of many is small enough to unpack again whenever its rows are wanted."""
    arrays = {}
    with _archive(path) as archive:
        for member in (each for each in archive.infolist() if each.filename.endswith(".npy")):
            with archive.open(member) as file:
                shape, _, dtype = _header(file)
            name = member.filename.removesuffix(".npy")
            load = functools.partial(_unpacked, path, member.filename)
            rows: Callable[[np.ndarray], np.ndarray] | None = None
            if not is_alone:
                rows = functools.partial(_rows_of, load)
            elif member.compress_type == zipfile.ZIP_STORED:
                rows = _InArchive(path, member)
            arrays[name] = Stored((name,), str(path), shape, dtype, load, rows)
    return arrays


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether it is in Fortran's order, and the type."""
    is_first_version = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)


def _rows_of(load: Callable[[], np.ndarray], wanted: np.ndarray) -> np.ndarray:
    return load()[wanted]


@dataclasses.dataclass
class _InArchive:
    """Reads rows of an array that `numpy.savez` stored, from where it lies in the file."""

    path: Path
    member: zipfile.ZipInfo

    def __post_init__(self) -> None:
        self._saved = self.path.stat().st_mtime_ns
        self._lock = threading.Lock()  # mapping moves the file's position

    def __call__(self, wanted: np.ndarray) -> np.ndarray:
        with self._lock:
            file, layout = self._opened
            if os.fstat(file.fileno()).st_mtime_ns != self._saved:
                raise InputError(f"{self.path} was changed after it was loaded. Load it again.")
            array = np.memmap(file, mode="r", **layout)
        return array[wanted]

    @functools.cached_property
    def _opened(self) -> tuple[IO[bytes], dict[str, Any]]:
        """The file, which stays open so that it may be moved or deleted, and the array's place."""
        with _archive(self.path) as archive, archive.open(self.member) as stream:
            while stream.read(_CHUNK_BYTES):  # zipfile compares the checksum at the end
                pass
        weakref.finalize(self, (file := self.path.open("rb")).close)
        file.seek(self.member.header_offset + _NAME_LENGTHS_AT)
        file.seek(sum(struct.unpack("<HH", file.read(4))), os.SEEK_CUR)
        shape, is_fortran, dtype = _header(file)
        order = "F" if is_fortran else "C"
        return file, {"dtype": dtype, "shape": shape, "order": order, "offset": file.tell()}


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
