"""A data set as the arrays that a training step gathers from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gwm_jax.data.frames import blocks
from gwm_jax.data.indexed import Indexed


class Table(NamedTuple):
    """Each distinct frame once, and the N transitions between them."""

    frames: np.ndarray  # (F, ...)
    source: np.ndarray  # (N,) rows of `frames`
    target: np.ndarray  # (N,)
    action: np.ndarray  # (N,) or (N, A)

    def states(self, rows: np.ndarray) -> np.ndarray:
        """The distinct frames that these transitions touch."""
        return np.union1d(self.source[rows], self.target[rows])


def tabulate(data: Indexed, prepare: Callable[[np.ndarray], Any], capacity: int = 0) -> Table:
    """`data`, with each block of frames put in canonical form and through `prepare`.

    Every array is filled up with zeros to `capacity` rows.
    """
    states = data.states()
    frames, filled = np.empty(0), 0
    for block in blocks(data.frames, states):
        block = np.asarray(prepare(data.observations.canonical(block)))
        if not filled:
            frames = _aligned_zeros((max(capacity, len(states)), *block.shape[1:]), block.dtype)
        frames[filled : filled + len(block)] = block
        filled += len(block)
    source, target = np.searchsorted(states, [data.source, data.target]).astype(np.int32)
    return Table(frames, *(padded(column, capacity) for column in (source, target, data.action)))


def padded(array: np.ndarray, length: int) -> np.ndarray:
    """`array` with zeros appended to reach `length` rows, if it has fewer."""
    if len(array) >= length:
        return array
    return np.pad(array, [(0, length - len(array))] + [(0, 0)] * (array.ndim - 1))


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """CPU devices share a buffer with NumPy, rather than copy it, if it is 64-byte aligned."""
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.zeros(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
