"""Drawing objects on a grid."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import scipy.ndimage

CELL = 10
GRID = 5
_LARGEST_TEXTURE = 2000  # pixels a side
# Corners as (row, column) in a cell, in order round each shape. None is the disc.
_OUTLINES = (
    None,
    ((0, 5), (10, 0), (10, 10)),
    ((0, 0), (0, 10), (10, 10), (10, 0)),
    ((5, 0), (0, 10), (10, 10)),
    ((0, 5), (5, 10), (10, 6), (10, 3), (5, 0)),
    ((0, 0), (0, 10), (10, 5)),
    ((0, 0), (10, 0), (5, 10)),
)
SHAPES = len(_OUTLINES)


def sprite(shape: int) -> np.ndarray:
    """Which pixels (CELL, CELL) a shape covers. None spills out of its cell."""
    pixel = np.moveaxis(np.mgrid[:CELL, :CELL], 0, -1)
    if _OUTLINES[shape] is None:
        return np.linalg.norm(pixel - CELL / 2, axis=-1) < CELL / 2
    corners = np.array(_OUTLINES[shape])
    edge, offset = np.roll(corners, -1, axis=0) - corners, pixel[:, :, None] - corners
    side = edge[:, 0] * offset[..., 1] - edge[:, 1] * offset[..., 0]
    return (side >= 0).all(axis=-1) | (side <= 0).all(axis=-1)


def texture(side: int, rng: np.random.Generator) -> np.ndarray:
    """Coloured blotches with a fine grain, (side, side, 3) uint8."""
    blotches = scipy.ndimage.gaussian_filter(rng.normal(size=(side, side, 3)), (2, 2, 0))
    values = 120 + 45 * blotches / blotches.std() + 15 * rng.normal(size=blotches.shape)
    return values.clip(0, 255).astype(np.uint8)


def patchwork(count: int, rng: np.random.Generator) -> np.ndarray:
    """Skins (count, CELL, CELL, 3), each of three random colours in squares of 2 pixels."""
    palettes = rng.integers(256, size=(count, 3, 3), dtype=np.uint8)
    squares = rng.integers(3, size=(count, CELL // 2, CELL // 2)).repeat(2, 1).repeat(2, 2)
    return palettes[np.arange(count)[:, None, None], squares]


class Backdrops(NamedTuple):
    """A background for each of F frames, as a piece of one large texture."""

    pieces: np.ndarray  # (rows, columns, side, side, 3), a view
    corners: np.ndarray  # (F, 2)

    @classmethod
    def drawn(cls, side: int, episode: np.ndarray, rng: np.random.Generator) -> "Backdrops":
        """One for each episode, where `episode` (F,) numbers the frames'."""
        whole = texture(min(_LARGEST_TEXTURE, side * (episode.max() + 1)), rng)
        pieces = np.lib.stride_tricks.sliding_window_view(whole, (side, side, 3))[:, :, 0]
        return cls(pieces, rng.integers(len(pieces), size=(episode.max() + 1, 2))[episode])

    def of(self, frames: Any) -> np.ndarray:
        return self.pieces[*self.corners[frames].reshape(-1, 2).T]


@dataclasses.dataclass(frozen=True, eq=False)
class Painter:
    """The look of a library of N objects."""

    masks: np.ndarray  # (N, CELL, CELL)
    skins: np.ndarray  # (N, CELL, CELL, 3), or (N, 1, 1, 3) for one colour
    kinds: np.ndarray  # (N,) objects of one kind obey the same rules
    background: np.ndarray  # (side, side, 3), with the grid in its bottom right corner
    cells: int  # on a side of that grid

    def __call__(self, state: np.ndarray, backgrounds: np.ndarray | None = None) -> np.ndarray:
        """Frames (B, side, side, 3) from each object's (id, row, column), (B, K, 3)."""
        frames = np.empty((len(state), *self.background.shape), np.uint8)
        frames[:] = self.background if backgrounds is None else backgrounds
        side = self.cells * CELL
        # NumPy is quick along a cell's whole row of bytes, and slow along three channels.
        grid = frames[:, -side:, -side:].reshape(-1, self.cells, CELL, self.cells, CELL * 3)
        masks, skins = (
            each.reshape(-1, CELL, CELL * 3)
            for each in np.broadcast_arrays(self.masks[..., None], self.skins)
        )
        ids, rows, columns = np.moveaxis(state, -1, 0)
        cells = np.c_[: len(state)], rows, slice(None), columns
        grid[cells] = grid[cells] * ~masks[ids] + (skins * masks)[ids]
        return frames


@dataclasses.dataclass(frozen=True, eq=False)
class Painted:
    """Frames that are drawn when they are read, from 3K small integers each."""

    painter: Painter
    state: np.ndarray  # (F, K, 3)
    backdrops: Backdrops | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.state), *self.painter.background.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.painter.background.dtype

    def __getitem__(self, rows: Any) -> np.ndarray:
        state = self.state[rows]
        frames = self.painter(
            state.reshape(-1, *self.state.shape[1:]), self.backdrops and self.backdrops.of(rows)
        )
        return frames.reshape(*state.shape[:-2], *self.shape[1:])

    def replaced(self, rng: np.random.Generator) -> tuple[np.ndarray, "Painted"]:
        """A random symmetry of the library, (N,) new ids, and these frames under it."""
        new_id = np.arange(len(self.painter.kinds))
        for kind in np.unique(self.painter.kinds):
            alike = self.painter.kinds == kind
            new_id[alike] = rng.permutation(new_id[alike])
        state = self.state.copy()
        state[..., 0] = new_id[state[..., 0]]
        return new_id, dataclasses.replace(self, state=state)
