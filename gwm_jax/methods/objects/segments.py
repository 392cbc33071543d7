"""Segments: short runs of frames, as many at a time as fit a memory budget."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.data.dataset import Dataset


class Windows(NamedTuple):
    """Where each of B windows begins, and where its negative frame is."""

    segment: jax.Array
    time: jax.Array
    negative: jax.Array
    negative_time: jax.Array


class Segments(NamedTuple):
    """R runs of L transitions, sorted by scene."""

    frames: Any  # a pytree of (R, L + 1, ...)
    action: np.ndarray  # (R, L)
    scene_start: np.ndarray  # (R,) the first segment of the same scene
    scene_size: np.ndarray  # (R,) how many segments it has

    def draw(self, key: jax.Array, size: int, horizon: int, negatives: str) -> Windows:
        """Windows of `horizon` steps, and a negative frame for each."""
        count, length = self.action.shape
        bits = (jax.random.bits(key, (5, size)) >> 1).astype(np.int32)
        segment, time = bits[0] % count, bits[1] % (length - horizon + 1)
        if negatives == "episode":
            return Windows(segment, time, segment, (time + 1 + bits[2] % length) % (length + 1))
        other = bits[3] % count
        if negatives == "scene":  # half of the time, as published
            same = self.scene_start[segment] + bits[3] % self.scene_size[segment]
            other = jnp.where(bits[4] % 2, same, other)
        return Windows(segment, time, other, bits[2] % (length + 1))

    def gather(self, windows: Windows, horizon: int) -> tuple[Any, np.ndarray]:
        """Frames (horizon + 2, B, ...), the last being the negative, and actions (horizon, B)."""
        times = windows.time + np.c_[: horizon + 1]
        segments = jnp.vstack([jnp.tile(windows.segment, (horizon + 1, 1)), windows.negative])
        at = segments, jnp.vstack([times, windows.negative_time])
        frames = jax.tree.map(lambda leaf: leaf[at], self.frames)
        return frames, self.action[windows.segment, times[:-1]]


def read_segments(
    data: Dataset, starts: np.ndarray, length: int, read: Callable[[np.ndarray], Any]
) -> Segments:
    """The segments that begin at these rows, with what `read` makes of their frames' rows."""
    scene = np.zeros(len(starts)) if data.scene is None else data.scene[starts]
    order = np.lexsort((starts, scene))
    rows, scene = starts[order, None] + np.arange(length), scene[order]
    frames = np.column_stack([data.source[rows[:, 0]], data.target[rows]])
    joined = read(frames.ravel())
    first, last = (
        np.searchsorted(scene, scene, side).astype(np.int32) for side in ("left", "right")
    )  # type: ignore[call-overload]
    return Segments(
        jax.tree.map(lambda leaf: leaf.reshape(*frames.shape, *leaf.shape[1:]), joined),
        data.action[rows],
        first,
        last - first,
    )


def frames_within(data: Dataset, megabytes: float) -> int:
    """How many of the data's frames fit."""
    size = math.prod(data.frames.shape[1:]) * data.frames.dtype.itemsize
    return max(1, int(megabytes * 1e6 / size))
