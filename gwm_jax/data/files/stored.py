"""Arrays whose shapes are known before they are read."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from gwm_jax.errors import InputError

_AT_ONCE = 8  # columns, which fill a cache line


@dataclasses.dataclass(frozen=True, eq=False)
class Stored:
    """One array in a file.

    Attributes:
        names: what the file calls it; several, if it is columns side by side.
        file: where it is, for messages.
        shape: the whole array's.
        dtype: its type.
        load: reads it all.
        rows: reads only these rows, if the container can.
        is_mapped: `load` costs no memory.
        is_in_memory: `load` costs nothing at all.
    """

    names: tuple[str, ...]
    file: str
    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], np.ndarray]
    rows: Callable[[np.ndarray], np.ndarray] | None = None
    is_mapped: bool = False
    is_in_memory: bool = False

    @classmethod
    def of(cls, name: str, array: np.ndarray) -> Self:
        """An array that is in memory already."""
        return cls((name,), "memory", array.shape, array.dtype, lambda: array, is_in_memory=True)

    @property
    def label(self) -> str:
        return f"'{', '.join(self.names)}' in {self.file}"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def fields(self) -> "Arrays":
        """The fields of a structured array."""
        whole, result = functools.cache(self.load), {}
        for key in self.dtype.names or ():
            kind, load = self.dtype[key], lambda key=key: whole()[key]
            rows = (lambda wanted, load=load: load()[wanted]) if self.is_mapped else None
            shape = self.shape + kind.shape
            result[key] = dataclasses.replace(
                self, shape=shape, dtype=kind.base, load=load, rows=rows
            )
        return result

    def flattened(self) -> Self:
        """With its first two axes as one."""
        shape, width, read = (math.prod(self.shape[:2]), *self.shape[2:]), self.shape[1], self.rows

        def rows(wanted: np.ndarray) -> np.ndarray:
            outer, which = np.unique(wanted // width, return_inverse=True)
            return read(outer)[which, wanted % width]  # type: ignore[misc]

        return dataclasses.replace(
            self, shape=shape, load=lambda: self.load().reshape(shape), rows=read and rows
        )


Arrays = dict[str, Stored]


class Contents(NamedTuple):
    """What a path holds."""

    pieces: list[Arrays]  # one for each file
    is_table: bool = False  # its arrays are columns under a header


def side_by_side(columns: Sequence[Stored]) -> Stored:
    """Arrays (N, ...) as one of (N, D)."""
    first, widths = columns[0], [math.prod(each.shape[1:]) for each in columns]
    for each in columns:
        if not each.shape or each.shape[0] != first.shape[0]:
            raise InputError(f"{each.label} has shape {each.shape}, unlike {first.label}.")
    types = [each.dtype if each.dtype.kind in "biuf" else np.dtype(float) for each in columns]
    shape, dtype = (first.shape[0], sum(widths)), np.result_type(*types)

    def flat(column: Stored) -> np.ndarray:
        if (array := column.load()).dtype.kind not in "biuf":
            raise InputError(f"{column.label} has the text {str(array.flat[0])!r}, not a number.")
        return array.reshape(len(array), math.prod(array.shape[1:]))

    def load() -> np.ndarray:
        joined, filled = np.empty(shape, dtype), 0
        for start in range(0, len(columns), _AT_ONCE):
            block = np.concatenate([flat(each).T for each in columns[start : start + _AT_ONCE]])
            joined[:, filled : filled + len(block)] = block.T
            filled += len(block)
        return joined

    return Stored(tuple(n for each in columns for n in each.names), first.file, shape, dtype, load)
