"""Following a body through the frames of a still camera, with no labels."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import scipy.ndimage

from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation.geometry import spread

_RADIUS = 2.5  # cells, to which frames are scaled down
_SIZED_RUNS = 20  # on which the body is measured
_CLEARED = 2.5  # radii by which the body must leave a place, for the scene there to be seen
_FRINGE = 1.8  # radii, within which the body tints the frame
_USUAL = 0.95  # the quantile of the steps that counts as the longest
_LONGEST_RUN = 512  # steps that are in memory at once


def pooled(frames: Any, side: int) -> Any:
    """Frames (B, H, W, C) as the means of cells of so many pixels, in NumPy or JAX."""
    count, height, width, channels = frames.shape
    whole = frames[:, : height - height % side, : width - width % side].astype(np.float32)
    shape = count, height // side, side, width // side, side, channels
    return whole if side == 1 else whole.reshape(shape).mean(axis=(2, 4))


@dataclasses.dataclass(frozen=True, eq=False)
class PixelTrack:
    """The body in a log of pictures: it is what differs from its episode's background."""

    data: Dataset  # the steps in which it could be followed
    side: int  # pixels
    reach: int  # cells
    place: np.ndarray  # (2, N, 2) its column and row before and after each step
    backgrounds: np.ndarray  # (R, H, W, C) of each run of steps, in cells
    run: np.ndarray  # (N,)
    is_nearby: np.ndarray  # (N,) the step's largest change is at the body

    @classmethod
    def of(cls, data: Dataset) -> Self | None:
        """None if nothing moves, or nothing moves by more than its own size."""
        runs = list(_runs(data))
        sized = [runs[n] for n in spread(np.arange(len(runs)), _SIZED_RUNS)]
        radius = np.median([_followed(_cells(data, rows, 1), 0)[2] for rows in sized])
        if not data.observations.is_image or not radius:
            return None
        side = max(1, round(radius / _RADIUS))
        radius /= side
        kept, places, backgrounds, is_nearby = [], [], [], []
        for rows in runs:
            place, background, _, changed = _followed(_cells(data, rows, side), radius)
            is_clear = _apart(place, place).max(axis=1) > _CLEARED * radius
            if (is_kept := is_clear[:-1] & is_clear[1:]).any():
                kept.append(rows[is_kept])
                places.append(np.stack([place[:-1], place[1:]])[:, is_kept])
                backgrounds.append(background)
                misses = np.linalg.norm(changed - np.stack([place[:-1], place[1:]]), axis=-1)
                is_nearby.append(~(misses.min(axis=0) > _CLEARED * radius)[is_kept])
        if not kept:
            return None
        place = np.concatenate(places, axis=1)
        longest = np.quantile(np.abs(place[1] - place[0]).max(axis=1), _USUAL)
        return cls(
            data.subset(np.concatenate(kept)),
            side,
            int(np.ceil(longest + _FRINGE * radius)),
            place.astype(np.float32),
            np.stack(backgrounds),
            np.repeat(np.arange(len(kept)), list(map(len, kept))),
            np.concatenate(is_nearby),
        )

    @property
    def steps(self) -> np.ndarray:
        return self.place[1] - self.place[0]

    def nearby_share(self) -> float:
        """The share of the steps whose largest change is at the body."""
        return float(self.is_nearby.mean())


def _runs(data: Dataset) -> Iterator[np.ndarray]:
    for rows in np.split(np.arange(len(data)), np.flatnonzero(~data.continues[:-1]) + 1):
        yield from np.array_split(rows, -(-len(rows) // _LONGEST_RUN))


def _cells(data: Dataset, rows: np.ndarray, side: int) -> np.ndarray:
    frames = data.frames[np.append(data.source[rows], data.target[rows[-1]])]
    return pooled(data.observations.as_images(frames), side)


def _apart(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.hypot(a[:, None, 0] - b[:, 0], a[:, None, 1] - b[:, 1])


def _contrast(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    difference = a - b
    return np.sqrt(np.einsum("...c,...c", difference, difference))


def _followed(cells: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
    """One run of frames (T + 1, H, W, C), of a body of about this `radius` (0 if unknown).

    A median over time would keep a ghost of a slow body. So the changes between frames place it
    roughly, and each cell of the background comes from the frame in which it was farthest away.

    Returns:
        Its places (T + 1, 2); the background (H, W, C); its radius at half of its contrast; and
        where each step's largest change is (T, 2), or NaN for none.
    """
    grid = np.indices(cells.shape[1:3], np.float32)[::-1].reshape(2, -1).T
    flat = cells.reshape(len(cells), len(grid), -1)
    change = _contrast(flat[1:], flat[:-1])
    if not len(moved := np.flatnonzero(change.any(axis=1))):
        return np.zeros((len(cells), 2)), cells[0], 0.0, np.full((len(change), 2), np.nan)
    centres = change[moved] ** 2 @ grid / np.sum(change[moved] ** 2, axis=1, keepdims=True)
    rough = np.column_stack([np.interp(range(len(cells)), moved + 0.5, x) for x in centres.T])
    background = flat[_apart(grid, rough.astype(np.float32)).argmax(axis=1), np.arange(len(grid))]
    contrast = _contrast(flat, background)
    # Smoothed, so that a body with a pattern on it has one peak.
    blurred = scipy.ndimage.uniform_filter(contrast.reshape(cells.shape[:3]), (1, 3, 3))
    peak = grid[blurred.reshape(len(cells), -1).argmax(axis=1)]
    contrast *= _apart(peak, grid) <= (_CLEARED * radius or np.inf)
    weights = (contrast - contrast.max(axis=1, keepdims=True) / 2).clip(0)
    total = weights.sum(axis=1, keepdims=True)
    place = np.where(total > 0, weights @ grid / np.maximum(total, 1e-12), rough)
    size = np.sqrt(np.median(np.count_nonzero(weights, axis=1)) / np.pi)
    changed = np.where(change.any(axis=1, keepdims=True), grid[change.argmax(axis=1)], np.nan)
    return place, background.reshape(cells.shape[1:]), size, changed
