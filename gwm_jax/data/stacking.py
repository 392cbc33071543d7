"""Observations made of the last few frames, for worlds that one frame does not determine."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from gwm_jax.data import precision
from gwm_jax.data.dataset import index
from gwm_jax.data.formats import ObservationFormat
from gwm_jax.data.frames import Frames
from gwm_jax.data.parts import Packed
from gwm_jax.data.transitions import Transitions
from gwm_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class _Stacks:
    """Joins frames when they are read, so that each is still stored once."""

    frames: Frames
    history: np.ndarray  # (F, count) rows of `frames`, oldest first

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.history), *self[:1].shape[1:])

    @functools.cached_property
    def dtype(self) -> np.dtype:
        is_wide = self.frames.dtype.itemsize == 8 and precision.centring(self.frames)[0] is None
        return np.dtype(np.float32) if is_wide else self.frames.dtype

    def __getitem__(self, rows: Any) -> np.ndarray:
        observations = ObservationFormat(tuple(self.frames.shape[1:]))
        parts = [observations.arranged(self.frames[column]) for column in self.history[rows].T]
        return np.concatenate(parts, axis=-1, dtype=self.dtype)


def _stacks(frames: Frames, history: np.ndarray) -> Frames:
    if isinstance(frames, Packed):
        return Packed({name: _Stacks(part, history) for name, part in frames.parts.items()})
    return _Stacks(frames, history)


def stack_frames(data: Transitions, count: int) -> Transitions:
    """`data` with each observation joined to the `count` − 1 before it.

    They are joined oldest first, along a vector or along an image's channels, which come last. A
    run of consecutive transitions begins with its first frame repeated.
    """
    if count == 1:
        return data
    continues = index(data).continues
    if continues.mean() < 0.5:
        raise InputError(
            f"--stack={count} needs transitions in order, but in most rows 'obs' is not the "
            "'next_obs' of the row before. Store whole episodes, unshuffled."
        )
    run = np.append(0, np.cumsum(~continues[:-1]))
    before = np.arange(len(data)) + run
    rows, first = np.zeros((2, before[-1] + 2), np.int64)
    rows[before + 1], rows[before] = data.next_index, data.obs_index
    first[before] = first[before + 1] = before[np.searchsorted(run, run)]
    history = np.maximum(np.c_[: len(rows)] - np.arange(count)[::-1], first[:, None])
    state = data.replace().state
    stacked = data.replace(
        frames=_stacks(data.frames, rows[history]),
        obs_index=before,
        next_index=before + 1,
        state=None if state is None else state[rows],
        obs_categories=_stacked_categories(data, count),
    )
    stacked._names = data._names
    return stacked


def _stacked_categories(data: Transitions, count: int) -> np.ndarray | None:
    if data.obs_categories is None:
        return None
    sizes = [math.prod(shape) for _, shape in ObservationFormat.of(data.frames).parts]
    tables = np.split(data.obs_categories, np.cumsum(sizes[:-1], dtype=int))
    return np.concatenate([np.tile(table, (count, 1)) for table in tables])
