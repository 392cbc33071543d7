"""Writing data sets as .npz files."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from gwm_jax.data import limits
from gwm_jax.data.transitions import Transitions
from gwm_jax.errors import InputError
from gwm_jax.files import atomic_writer


def save_data(data: Transitions, path: str | os.PathLike[str]) -> None:
    """Writes an .npz atomically. The same data always gives the same bytes.

    Raises:
        InputError: if `path` exists.

    Example:
        >>> import gwm_jax as gwm
        >>> gwm.save_data(gwm.World("passage").collect(), "ring.npz")
        >>> gwm.load_data("ring.npz")
        Transitions(14 of float32 (7,))
    """
    # Frames that are not held in memory are pictures, which pack well. But packed ones must fit.
    arrays, is_lazy = data.arrays(), not isinstance(data.frames, np.ndarray)
    fits = sum(array.nbytes for array in arrays.values()) <= limits.MAX_BYTES / 2
    write(Path(path), arrays, is_packed=is_lazy and fits)


def write(path: Path, arrays: Mapping[str, np.ndarray], is_packed: bool = False) -> None:
    """Writes a new .npz atomically."""
    require_new(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_writer(path) as file:
        (np.savez_compressed if is_packed else np.savez)(file, allow_pickle=False, **arrays)


def require_new(path: Path) -> None:
    """Refuses to go on if writing `path` would lose a file."""
    if path.exists():
        raise InputError(f"{path} already exists. Choose another name, or delete it first.")
