"""Opening a data set in any of the formats that we read."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gwm_jax.data import logs, npz, on_disk
from gwm_jax.data.transitions import Transitions
from gwm_jax.errors import InputError, needs_extra


def load_data(path: str | os.PathLike[str], *, keys: Sequence[str] | None = None) -> Transitions:
    """Reads an .npz, an HDF5 file, a folder of .npy files or a Minari set. See docs/data.md.

    Args:
        path: the file or folder, or a Minari id.
        keys: the entries of dictionary observations to use. By default, all that are numbers.

    Raises:
        InputError: if it is unreadable, holds pickles or bad values, or is too large.
    """
    keys = keys.split(",") if isinstance(keys, str) else keys
    if folder := _minari_folder(Path(path)):
        with needs_extra("data", f"Reading {path}"):
            from gwm_jax.data import minari_sets
        arrays, keys = minari_sets.read(folder, keys), None
    else:
        arrays = _read(Path(path), keys)
    try:
        return logs.interpret({name: a for name, a in arrays.items() if a is not None}, keys)
    except InputError as error:
        raise InputError(
            f"{path} (which holds {', '.join(arrays) or 'no arrays'}): {error}"
        ) from error


def _read(path: Path, keys: Sequence[str] | None) -> dict[str, Any]:
    if path.is_dir():
        return on_disk.read(path, keys)
    if path.suffix.lower() not in (".h5", ".hdf5"):
        return npz.read(path, keys)
    with needs_extra("data", f"Reading {path}"):
        from gwm_jax.data import hdf5
    return hdf5.read(path, keys)


def _minari_folder(path: Path) -> Path | None:
    """The folder with Minari's metadata.json, if `path` is a Minari set's folder or its id."""
    if not path.exists():
        path = (
            Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser() / path
        )
    elif path.name == "main_data.hdf5":
        path = path.parent
    has_metadata = (each for each in (path / "data", path) if (each / "metadata.json").is_file())
    return None if any(path.glob("*.npy")) else next(has_metadata, None)
