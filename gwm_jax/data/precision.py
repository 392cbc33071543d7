"""Values so far from zero that float32 would lose their steps, as map coordinates are."""

from typing import NamedTuple, Self

import numpy as np

from gwm_jax.data.frames import Frames, blocks
from gwm_jax.errors import InputError

_MOST_ENTRIES = 4096  # of a frame. A larger one is a picture, whose values are small.
_MOST_STEPS = 2048  # of a block of frames, that are measured
_FAR = 100  # ranges from zero
_OFF_CENTRE = 2  # ranges from zero, within which centring gains nothing
_COARSE = 1e-3  # float32's spacing, in steps, from which centring is worth it
_LOST = 0.2  # the same, from which the steps are mostly rounding
_JITTER = 4  # spacings, within which a constant wanders
_HUGE = 1e4  # no simulator's state comes to rest so far out


class _Columns(NamedTuple):
    """(D,) each, over the whole log."""

    first: np.ndarray
    extent: np.ndarray
    step: np.ndarray  # a brisk one, among those that are not 0

    @classmethod
    def of(cls, frames: Frames, ends: np.ndarray | None) -> Self | None:
        """`ends` (2, N) are the frames of some transitions, which need not follow each other."""
        if np.prod(frames.shape[1:]) > _MOST_ENTRIES:
            return None
        first, low, high, steps = None, np.inf, -np.inf, []
        for block in blocks(frames):
            x = block.reshape(len(block), -1)
            if len(x := x[np.isfinite(x).all(axis=1) & x.any(axis=1)]) > 1:
                first = x[0].astype(float) if first is None else first
                low, high = np.minimum(low, x.min(axis=0)), np.maximum(high, x.max(axis=0))
                moves = np.flatnonzero((x[1:] != x[:-1]).any(axis=1))
                moves = moves[:: 1 + len(moves) // _MOST_STEPS]
                steps.append(np.abs(x[moves + 1].astype(float) - x[moves]))
        if first is None or not len(sizes := np.concatenate(steps)):
            return None
        step = _brisk(sizes)
        if ends is not None:
            before, after = (frames[x[:: 1 + len(x) // _MOST_STEPS]].astype(float) for x in ends)
            made = _brisk(np.nan_to_num(np.abs(after - before)).reshape(len(after), -1))
            step = np.where(made > 0, np.minimum(made, step), step)
        return cls(first, np.subtract(high, low, dtype=float), step)

    @property
    def spacing(self) -> np.ndarray:
        return np.spacing(np.abs(self.first).astype(np.float32))

    def is_far(self, ranges: np.ndarray | float = _FAR) -> np.ndarray:
        return (self.extent > 0) & (np.abs(self.first) > self.extent * ranges)

    def is_lost(self) -> np.ndarray:
        return self.is_far() & (self.spacing > _LOST * self.step)


def _brisk(sizes: np.ndarray) -> np.ndarray:
    """(D,) the upper decile of each column of `sizes` (N, D), without its zeros."""
    row = len(sizes) - 1 - np.count_nonzero(sizes, axis=0) // 10
    return np.sort(sizes, axis=0)[row, np.arange(sizes.shape[1])]


def centring(frames: Frames, ends: np.ndarray | None = None) -> tuple[np.ndarray | None, bool]:
    """What to subtract from flat frames (D,) before they become float32, if anything.

    Also whether float32 could not hold their steps without that.
    """
    if frames.dtype.itemsize < 8 and frames.dtype not in (np.int32, np.uint32):
        return None, False
    if (own := _Columns.of(frames, ends)) is None:
        return None, False
    is_coarse = np.finfo(np.float32).eps * np.abs(own.first) > _COARSE * own.step
    is_far = own.is_far(np.where(is_coarse, _OFF_CENTRE, _FAR))
    return (np.where(is_far, own.first, 0.0) if is_far.any() else None), bool(_is_spoilt(own).any())


def require_steps(frames: Frames, ends: np.ndarray) -> None:
    """Refuses float32 frames in which a body's steps have been rounded away already."""
    if frames.dtype != np.float32 or (own := _Columns.of(frames, ends)) is None:
        return
    if (is_spoilt := _is_spoilt(own) & (own.extent > _JITTER * own.spacing)).any():
        entry = int(np.argmax(is_spoilt))
        raise InputError(
            f"Entry {entry} of the observations is near {own.first[entry]:.7g}, where float32 goes "
            f"in steps of {own.spacing[entry]:.2g}, so its moves were rounded away. Log it as "
            "float64, or subtract an origin first."
        )


def _is_spoilt(own: _Columns) -> np.ndarray:
    """(D,) where float32 loses the steps, but for the odd entry that is only at rest."""
    is_lost = own.is_lost()
    return is_lost & ((np.abs(own.first) > _HUGE) | (2 * is_lost.sum() >= np.sum(own.extent > 0)))
