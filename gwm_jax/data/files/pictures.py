"""A camera whose frames are each encoded alone, as JPEG, PNG or TIFF."""

import functools
import io
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from gwm_jax.data.files.stored import Stored
from gwm_jax.errors import InputError


def stored(
    name: str, path: Path, count: int, encoded: Callable[[np.ndarray], Iterable[bytes]]
) -> Stored:
    """`encoded` gives the bytes of some rows. A depth map keeps its values, in one channel."""

    def rows(wanted: np.ndarray) -> np.ndarray:
        try:
            return np.stack([_decoded(each) for each in encoded(wanted)])
        except (OSError, ValueError) as error:
            raise InputError(f"A picture of '{name}' in {path} is damaged ({error}).") from error

    first, load = rows(np.arange(1))[0], functools.partial(rows, np.arange(count))
    return Stored((name,), str(path), (count, *first.shape), first.dtype, load, rows)


def _decoded(encoded: bytes) -> np.ndarray:
    picture = Image.open(io.BytesIO(encoded))
    if not picture.mode.startswith(("I", "F")):  # Pillow's modes of over 8 bits
        return np.asarray(picture.convert("RGB"))
    values = np.nan_to_num(np.asarray(picture), posinf=0, neginf=0)  # 0 is "no return"
    return values.astype(values.dtype.newbyteorder("="))[..., None]
