"""Observations that need not be in memory."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from gwm_jax.errors import InputError

_BLOCK_NUMBERS = 2**23


@runtime_checkable
class Frames(Protocol):
    """Observations (F, ...): an array, or anything that is indexed like one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, rows: Any, /) -> np.ndarray: ...


def is_lazy(value: object) -> bool:
    """Whether `value` is frames that are made or read only when they are indexed."""
    return isinstance(value, Frames) and not hasattr(value, "__array__")


def blocks(
    frames: Frames, rows: np.ndarray | None = None, numbers: int = _BLOCK_NUMBERS
) -> Iterator[np.ndarray]:
    """The chosen frames (all, by default) in order, about so many `numbers` at a time."""
    rows = np.arange(frames.shape[0]) if rows is None else rows
    size = max(1, numbers // max(1, math.prod(frames.shape[1:])))
    for start in range(0, len(rows), size):
        yield frames[rows[start : start + size]]


def finite_rows(array: np.ndarray) -> np.ndarray:
    """(N,) whether each row of `array` (N, ...) is free of NaN and infinity."""
    if array.dtype.kind != "f" or not array.size:
        return np.ones(len(array), bool)
    size = max(1, _BLOCK_NUMBERS * len(array) // array.size)
    is_finite = np.ones(len(array), bool)
    for start in range(0, len(array), size):
        if not (block := np.isfinite(array[start : start + size])).all():
            is_finite[start : start + size] = block.reshape(len(block), -1).all(axis=1)
    return is_finite


def not_finite(name: str, row: object) -> InputError:
    return InputError(f"{name} has NaN or infinity in row {row}; correct that value.")


@dataclasses.dataclass(frozen=True, eq=False)
class Shards:
    """Arrays on disk that are read as if they were joined end to end."""

    readers: Sequence[Callable[[np.ndarray], np.ndarray]]  # each takes its own row numbers
    names: Sequence[str]
    starts: np.ndarray  # the first row of each, and then the total
    frame_shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return (int(self.starts[-1]), *self.frame_shape)

    def __getitem__(self, rows: Any) -> np.ndarray:
        rows = (
            np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else np.asarray(rows)
        )
        shard = np.searchsorted(self.starts, rows, side="right") - 1
        result = np.empty((*rows.shape, *self.frame_shape), self.dtype)
        for number in np.unique(shard):
            wanted = rows[shard == number] - self.starts[number]
            result[shard == number] = frames = self.readers[number](wanted)
            if not (is_finite := finite_rows(frames)).all():
                raise not_finite(self.names[number], wanted[np.argmin(is_finite)])
        return result
