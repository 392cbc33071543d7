"""Opening a data set in any of the formats that we read."""

import os
from pathlib import Path

from gwm_jax.data import npz
from gwm_jax.data.transitions import Transitions
from gwm_jax.errors import needs_extra


def load_data(path: str | os.PathLike[str]) -> Transitions:
    """Reads an .npz, or a C-SWM or HOWM file (.h5 or .hdf5). See docs/formats.md.

    Raises:
        InputError: if the file is unreadable, holds pickles or bad values, or is too large.
    """
    path = Path(path)
    if path.suffix.lower() not in (".h5", ".hdf5"):
        return npz.read(path)
    with needs_extra("data", f"Reading {path}"):
        from gwm_jax.data import hdf5
    return hdf5.read(path)
