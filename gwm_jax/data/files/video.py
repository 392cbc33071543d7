"""Cameras that a table points to: frames of videos, and pictures in its own cells."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from gwm_jax.data.files.stored import Stored
from gwm_jax.errors import InputError

_SEEK_PAST = 16  # frames, over which seeking beats decoding


def frames(
    files: np.ndarray, file: np.ndarray, seconds: np.ndarray, fps: float, rows: np.ndarray
) -> np.ndarray:
    """RGB frames (B, H, W, 3) of these rows, each of which is at `seconds` into its `file`."""
    found: dict[int, np.ndarray] = {}
    for number in np.unique(file[rows]):
        own = np.unique(rows[file[rows] == number])
        own = own[np.argsort(seconds[own], kind="stable")]
        try:
            found |= dict(zip(own, _decoded(files[number], seconds[own], fps), strict=True))
        except (av.FFmpegError, IndexError, StopIteration, RuntimeError) as error:
            raise InputError(
                f"The video {files[number]} is missing, damaged or shorter than its rows ({error})."
            ) from error
    return np.stack([found[row] for row in rows])


def _decoded(path: str, seconds: np.ndarray, fps: float) -> Iterator[np.ndarray]:
    # From an open file, FFmpeg cannot take a name in the data set for an address.
    if not Path(path).is_file():
        raise RuntimeError("no such file")
    with Path(path).open("rb") as file, av.open(file, "r") as container:
        stream: Any = container.streams.video[0]
        frame: Any = None
        for second in seconds:
            if frame is None or second - frame.time > _SEEK_PAST / fps:
                container.seek(int(second / stream.time_base), stream=stream)
                frame = next(decoded := container.decode(stream))
            while frame.time < second - 0.5 / fps:
                frame = next(decoded)
            if frame.time > second + 0.5 / fps:
                raise RuntimeError(f"no frame at {second:.3f} s")
            yield frame.to_ndarray(format="rgb24")


def pictures(name: str, cells: Any, folder: Path) -> Stored:
    """An Arrow column of encoded pictures, as Hugging Face's `datasets` stores them."""

    def rows(wanted: np.ndarray) -> np.ndarray:
        try:
            encoded = (io.BytesIO(cells[int(row)]["bytes"].as_py()) for row in wanted)
            return np.stack([np.asarray(Image.open(each).convert("RGB")) for each in encoded])
        except (OSError, ValueError) as error:
            raise InputError(f"A picture of '{name}' in {folder} is damaged ({error}).") from error

    shape = (len(cells), *rows(np.arange(1)).shape[1:])
    load = lambda: rows(np.arange(len(cells)))  # noqa: E731
    return Stored((name,), str(folder), shape, np.dtype(np.uint8), load, rows)
