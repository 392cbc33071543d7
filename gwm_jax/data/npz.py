"""Data sets as .npz files."""

import os
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gwm_jax.data import logs
from gwm_jax.data.transitions import Transitions
from gwm_jax.errors import InputError
from gwm_jax.files import atomic_writer


def read(path: Path, keys: Sequence[str] | None) -> dict[str, Any]:
    """The arrays in an .npz. Those that are no part of a data set are None."""
    try:
        with path.open("rb") as raw, np.lib.npyio.NpzFile(raw, allow_pickle=False) as file:
            names = logs.wanted(file.files, keys)
            members = zipfile.ZipFile(raw).infolist()
            size = sum(each.file_size for each in members if each.filename[:-4] in names)
            logs.require_size(size, path)
            return dict.fromkeys(file.files) | {name: _read(file, name, path) for name in names}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"{path} is empty, cut short or not an .npz ({error}). Save it with numpy.savez."
        ) from error


def save_data(data: Transitions, path: str | os.PathLike[str]) -> None:
    """Writes an .npz atomically. The same data always gives the same bytes.

    Raises:
        InputError: if `path` exists.
    """
    # Frames that are not held in memory are drawn ones, which are mostly alike and pack well.
    write(Path(path), data.arrays(), is_packed=not isinstance(data.frames, np.ndarray))


def write(path: Path, arrays: dict[str, Any], is_packed: bool = False) -> None:
    """Writes a new .npz atomically."""
    require_new(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_writer(path) as file:
        (np.savez_compressed if is_packed else np.savez)(file, allow_pickle=False, **arrays)


def require_new(path: Path) -> None:
    """Refuses to go on if writing `path` would lose a file."""
    if path.exists():
        raise InputError(f"{path} already exists. Choose another name, or delete it first.")


def _read(file: np.lib.npyio.NpzFile, name: str, path: Path) -> np.ndarray:
    try:
        return file[name]
    except (ValueError, MemoryError) as error:
        raise InputError(
            f"Cannot read '{name}' in {path} ({error}). Save it as a plain array of numbers; "
            "pickled objects are never loaded."
        ) from error
