"""Observations made of the last few frames, for worlds that one frame does not determine."""

import dataclasses
from typing import Any

import numpy as np

from gwm_jax.data.formats import ObservationFormat
from gwm_jax.data.indexed import index
from gwm_jax.data.parts import Packed
from gwm_jax.data.transitions import Frames, Transitions
from gwm_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class _Stacks:
    """Joins frames when they are read, so that each is still stored once."""

    frames: Frames
    history: np.ndarray  # (F, count) rows of `frames`, oldest first

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.history), *self[:1].shape[1:])

    @property
    def dtype(self) -> np.dtype:
        return self.frames.dtype

    def __getitem__(self, rows: Any) -> np.ndarray:
        observations = ObservationFormat(tuple(self.frames.shape[1:]))
        parts = [observations.canonical(self.frames[column]) for column in self.history[rows].T]
        return np.concatenate(parts, axis=-1)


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
    rows[before], rows[before + 1] = data.obs_index, data.next_index
    first[before] = first[before + 1] = before[np.searchsorted(run, run)]
    history = np.maximum(np.c_[: len(rows)] - np.arange(count)[::-1], first[:, None])
    state = data.replace().state
    return data.replace(
        frames=_stacks(data.frames, rows[history]),
        obs_index=before,
        next_index=before + 1,
        state=None if state is None else state[rows],
    )
