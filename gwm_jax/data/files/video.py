"""A camera whose frames are in videos."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np

from gwm_jax.errors import InputError

_SEEK_PAST = 16  # frames, over which seeking beats decoding


def frames(
    files: np.ndarray,
    file: np.ndarray,
    seconds: np.ndarray,
    fps: float,
    is_depth: bool,
    rows: np.ndarray,
) -> np.ndarray:
    """The frames of these rows, each of which is at `seconds` into its `file`.

    They are RGB (B, H, W, 3), or for depth the stored codes (B, H, W, 1).
    """
    found: dict[int, np.ndarray] = {}
    for number in np.unique(file[rows]):
        own = np.unique(rows[file[rows] == number])
        own = own[np.argsort(seconds[own], kind="stable")]
        try:
            for row, frame in zip(own, _decoded(files[number], seconds[own], fps), strict=True):
                found[row] = _first_plane(frame) if is_depth else frame.to_ndarray(format="rgb24")
        except (av.FFmpegError, IndexError, StopIteration, RuntimeError) as error:
            raise InputError(
                f"The video {files[number]} is missing, damaged or shorter than its rows ({error})."
            ) from error
    return np.stack([found[row] for row in rows])


def _first_plane(frame: Any) -> np.ndarray:
    """Any conversion of format would rescale the codes."""
    plane, dtype = frame.planes[0], "<u2" if frame.format.components[0].bits > 8 else "u1"
    lines = np.frombuffer(plane, dtype).reshape(plane.height, -1)
    return lines[:, : plane.width, None].astype(np.uint16)


def _decoded(path: str, seconds: np.ndarray, fps: float) -> Iterator[Any]:
    # From an open file, FFmpeg cannot take a name in the data set for an address.
    if not Path(path).is_file():
        raise RuntimeError("no such file")
    with Path(path).open("rb") as file, av.open(file, "r") as container:
        frame: Any = None
        for second in seconds:
            if frame is None or second - frame.time > _SEEK_PAST / fps:
                frame, decoded = _at_or_before(container, second + 0.5 / fps, 1 / fps)
            while frame.time < second - 0.5 / fps:
                frame = next(decoded)
            if frame.time > second + 0.5 / fps:
                raise RuntimeError(f"no frame at {second:.3f} s")
            yield frame


def _at_or_before(container: Any, second: float, margin: float) -> tuple[Any, Iterator[Any]]:
    """A frame that is no later than this, and those that follow it.

    HEVC shows some frames before the key frame that they depend on, so a seek can land too late.
    """
    stream = container.streams.video[0]
    while True:
        container.seek(int(max(second - margin, 0) / stream.time_base), stream=stream)
        frame = next(decoded := container.decode(stream))
        if frame.time <= second or margin >= second:
            return frame, decoded
        margin *= 2
