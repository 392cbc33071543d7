"""Frames that are a grid of a few kinds of tile: symbolic grids, and pictures drawn from them.

A tile is a category, whatever its numbers. A frame is described by how many of each kind it has,
and where they lie on average, so an agent of a few pixels weighs as much as all the walls.
"""

import dataclasses
import math
from typing import Any

import numpy as np

from gwm_jax.data.dataset import Dataset
from gwm_jax.data.formats import ObservationFormat

_SAMPLE = 256
_FEWEST_A_SIDE, _MOST_KINDS = 3, 48
_MORE_KINDS = 3  # times the fewest, that a larger tile may have
# A kind is known by its bucket in each of several hash tables, so no list of kinds is stored.
_TABLES, _BUCKET_BITS = 3, 6


@dataclasses.dataclass(frozen=True)
class Tiles:
    """A grid of `shape`, from `start` in a flat canonical observation, in tiles of `side`."""

    shape: tuple[int, ...]  # (H, W, C), or (C, H, W) if `channels_first`
    channels_first: bool
    start: int
    side: int

    @classmethod
    def of(cls, observations: ObservationFormat, side: int) -> "Tiles | None":
        """For the first part with two or three axes, if tiles of this `side` fill it."""
        start = 0
        for _, shape in observations.parts or [("", observations.shape)]:
            part, end = ObservationFormat(shape), start + math.prod(shape)
            extra = [(at, count - 1) for at, _, count in observations.categories if at < end]
            if len(shape) in (2, 3) and all(at < start for at, _ in extra):
                if any(n % side or n < _FEWEST_A_SIDE * side for n in part.image_shape[:2]):
                    return None
                is_turned = part.channels_first and not observations.is_image
                start += sum(more for _, more in extra)
                return cls(shape if is_turned else part.image_shape, is_turned, start, side)
            start = end
        return None

    def kinds(self, obs: Any) -> Any:
        """A hash (B, rows, columns) of each tile of a canonical batch, in NumPy or JAX."""
        grid = obs.reshape(len(obs), -1)[:, self.start : self.start + math.prod(self.shape)]
        grid = (grid.astype(np.float32) * 255).round().astype(np.int32).astype(np.uint32)
        grid = grid.reshape(-1, *self.shape)
        grid = grid.transpose(0, 2, 3, 1) if self.channels_first else grid
        (count, height, width, channels), side = grid.shape, self.side
        grid = grid.reshape(count, height // side, side, width // side, side * channels)
        salt = _mixed(np.arange(1, 1 + side * side * channels, dtype=np.uint32)) | 1
        return (grid * salt.reshape(side, 1, -1)).sum(axis=(2, 4), dtype=np.uint32)

    def __call__(self, obs: Any) -> Any:
        """(B, D): each bucket's count and first moments, and then what is not of the grid."""
        xp, kinds, flat = obs.__array_namespace__(), self.kinds(obs), obs.reshape(len(obs), -1)
        rows, columns = np.indices(kinds.shape[1:]).reshape(2, -1)
        # Whole numbers, so that sums are exact in any order.
        moments = np.stack([1 + 0 * rows, 2 * rows - rows.max(), 2 * columns - columns.max()])
        parts = []
        for table in range(_TABLES):
            bucket = _mixed(kinds.reshape(len(obs), -1, 1) + np.uint32(table)) >> (
                32 - _BUCKET_BITS
            )
            is_in = bucket == np.arange(2**_BUCKET_BITS, dtype=np.uint32)
            parts.append(
                (moments.astype(np.float32) @ is_in.astype(np.float32)).reshape(len(obs), -1)
            )
        rest = flat[:, : self.start], flat[:, self.start + math.prod(self.shape) :]
        return xp.concatenate([*parts, *(each.astype(np.float32) for each in rest)], axis=1)


def side_of(data: Dataset) -> int:
    """The side of the tiles whose moments tell the frames apart, or 0 if there are none."""
    if not data.states_recur or data.observations.stack > 1:
        return 0
    # Two things of one kind can move so that their moments stay.
    for tiles in grids_of(data):
        if len(np.unique(tiles(sample := _sample(data)), axis=0)) == len(sample):
            return tiles.side
    return 0


def grids_of(data: Dataset) -> list[Tiles]:
    """The ways to cut the frames into a few kinds of tile, with the largest tiles first."""
    grids = list(filter(None, (Tiles.of(data.observations, side) for side in range(64, 0, -1))))
    sample = _sample(data) if grids else None
    counts = [len(np.unique(each.kinds(sample))) for each in grids]
    most = min(_MOST_KINDS, _MORE_KINDS * min(counts, default=0))
    return [tiles for tiles, count in zip(grids, counts, strict=True) if count <= most]


def _sample(data: Dataset) -> np.ndarray:
    states = data.states()
    return data.read(states[:: math.ceil(len(states) / data.affordable(_SAMPLE))])


def _mixed(x: Any) -> Any:
    """Scatters 32-bit numbers."""
    for _ in range(3):
        x = (x ^ (x >> 15)) * np.uint32(0x9E3779B1)
    return x
