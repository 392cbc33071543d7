"""Data sets as .npz files."""

import inspect
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from gwm_jax.data.transitions import Transitions
from gwm_jax.errors import InputError
from gwm_jax.files import atomic_writer

MAX_BYTES = 8 * 2**30
_KEYS = tuple(inspect.signature(Transitions).parameters)


def read(path: Path) -> Transitions:
    """Reads an .npz in either layout of `Transitions`. Other arrays in it are ignored.

    Raises:
        InputError: if the file is unreadable, holds pickles, or unpacks to more than 8 GiB.
    """
    arrays: dict[str, Any] = {"action": None}
    try:
        with path.open("rb") as raw, np.lib.npyio.NpzFile(raw, allow_pickle=False) as file:
            names = [name for name in _KEYS if name in file]
            members = zipfile.ZipFile(raw).infolist()
            size = sum(each.file_size for each in members if Path(each.filename).stem in names)
            if size > MAX_BYTES:
                raise InputError(
                    f"{path} unpacks to {size / 2**30:.1f} GiB, over the limit of "
                    f"{MAX_BYTES / 2**30:.0f} GiB. Store images as uint8 frames, or keep fewer."
                )
            arrays.update({name: _read(file, name, path) for name in names})
            found = ", ".join(file.files) or "no arrays"
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"{path} is empty, cut short or not an .npz ({error}). Save it with numpy.savez."
        ) from error
    try:
        return Transitions(**arrays)
    except InputError as error:
        raise InputError(f"{path} (which holds {found}): {error}") from error


def save_data(data: Transitions, path: str | os.PathLike[str]) -> None:
    """Writes an .npz atomically. The same data always gives the same bytes.

    Raises:
        InputError: if `path` exists.
    """
    path = Path(path)
    require_new(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Frames that are not held in memory are drawn ones, which are mostly alike and pack well.
    save = np.savez if isinstance(data.frames, np.ndarray) else np.savez_compressed
    with atomic_writer(path) as file:
        save(file, allow_pickle=False, **data.arrays())


def require_new(path: Path) -> None:
    """Refuses to go on if writing `path` would lose a file."""
    if path.exists():
        raise InputError(f"{path} already exists. Choose another name, or delete it first.")


def _read(file: np.lib.npyio.NpzFile, name: str, path: Path) -> np.ndarray:
    try:
        return file[name]
    except ValueError as error:
        raise InputError(
            f"Cannot read '{name}' in {path} ({error}). Save it as a plain array of numbers; "
            "pickled objects are never loaded."
        ) from error
