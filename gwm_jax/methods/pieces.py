"""Short runs of frames, as many at a time as fit a memory budget."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from gwm_jax.data.frames import blocks
from gwm_jax.data.indexed import Indexed


class Pieces(NamedTuple):
    """R runs of L transitions, sorted by scene."""

    frames: Any  # a pytree of (R, L + 1, ...)
    action: Any  # (R, L)
    scene_start: Any  # (R,) the first piece of the same scene
    scene_size: Any  # (R,) how many pieces it has

    def draw(self, key: jax.Array, size: int, horizon: int, negatives: str) -> tuple[Any, ...]:
        """Windows of `horizon` steps, and a negative frame for each: two (piece, time) pairs."""
        count, length = self.action.shape
        bits = (jax.random.bits(key, (5, size)) >> 1).astype(np.int32)
        piece, time = bits[0] % count, bits[1] % (length - horizon + 1)
        if negatives == "episode":
            return piece, time, piece, (time + 1 + bits[2] % length) % (length + 1)
        other = bits[3] % count
        if negatives == "scene":  # half of the time, as published
            same = self.scene_start[piece] + bits[3] % self.scene_size[piece]
            other = jax.numpy.where(bits[4] % 2, same, other)
        return piece, time, other, bits[2] % (length + 1)


def read_pieces(
    data: Indexed, starts: np.ndarray, length: int, prepare: Callable[[np.ndarray], Any]
) -> Pieces:
    """The pieces that begin at these rows, with their frames put through `prepare`."""
    scene = np.zeros(len(starts)) if data.scene is None else data.scene[starts]
    order = np.lexsort((starts, scene))
    rows, scene = starts[order, None] + np.arange(length), scene[order]
    frames = np.column_stack([data.source[rows[:, 0]], data.target[rows]])
    parts = [prepare(data.observations.canonical(b)) for b in blocks(data.frames, frames.ravel())]
    joined = jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
    first, last = (
        np.searchsorted(scene, scene, side).astype(np.int32) for side in ("left", "right")
    )  # type: ignore[call-overload]
    return Pieces(
        jax.tree.map(lambda leaf: leaf.reshape(*frames.shape, *leaf.shape[1:]), joined),
        data.action[rows],
        first,
        last - first,
    )


def frames_within(data: Indexed, megabytes: float) -> int:
    """How many of the data's frames fit."""
    size = math.prod(data.frames.shape[1:]) * data.frames.dtype.itemsize
    return max(1, int(megabytes * 1e6 / size))
