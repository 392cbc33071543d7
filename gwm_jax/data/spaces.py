"""Gymnasium's spaces as arrays. They are told by name, as only `envs` imports a simulator."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np


def values(space: Any, value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """The parts of a value of a Dict or Tuple space, named as in "arm/0"."""
    inner = getattr(space, "spaces", None) if is_kind(space, "Dict", "Tuple") else None
    if inner is None:
        yield name, value
        return
    for key, part in inner.items() if isinstance(inner, Mapping) else enumerate(inner):
        yield from values(part, value[key], f"{name}/{key}".lstrip("/"))


def leaves(space: Any) -> Iterator[tuple[str, Any]]:
    """The parts of the space itself."""
    return values(space, space)


def is_kind(space: Any, *names: str) -> bool:
    return any(kind.__name__ in names for kind in type(space).__mro__)


def categories(parts: Sequence[Any]) -> np.ndarray:
    """(D, 2) each entry's first category and their count, for these spaces flat and end to end.

    A plain number has the count 0.
    """
    tables = []
    for space in parts:
        table = np.zeros((int(np.prod(space.shape)), 2), np.int64)
        if is_kind(space, "Discrete", "MultiDiscrete"):
            table[:, 0] = np.ravel(space.start)
            table[:, 1] = np.ravel(space.nvec if space.shape else space.n)
        tables.append(table)
    return np.concatenate(tables)


def observation_categories(parts: Mapping[str, Any], keys: Sequence[str] | None) -> Any:
    """`categories` of the parts that `parts.gather` would choose, or None if there are none."""
    chosen = [parts[key] for key in sorted(keys or parts) if parts[key].shape is not None]
    table = categories(chosen)
    return table if table.any() else None


class Actions:
    """How one space's actions are stored: as they are, or with their parts side by side.

    Beside a continuous part, a category is stored one-hot.
    """

    def __init__(self, space: Any) -> None:
        self._space, self._parts = space, dict(leaves(space))
        self.is_plain = "" in self._parts and len(space.shape) < 2
        self._table = categories(list(self._parts.values()))
        kinds = "Discrete", "MultiDiscrete", "MultiBinary"
        self._is_discrete = all(is_kind(part, *kinds) for part in self._parts.values())

    @property
    def categories(self) -> np.ndarray | None:
        """(A, 2), where the stored numbers alone would pass for continuous ones."""
        if not self._is_discrete or len(self._table) == 1:
            return None
        return np.where(self._table[:, 1:] > 0, self._table, [0, 2])

    def stored(self, parts: Mapping[str, Any]) -> np.ndarray:
        """The stored rows (N, ...) of actions whose `values` are each (N, ...)."""
        if self.is_plain:
            return np.asarray(parts[""])
        rows = np.hstack([np.reshape(parts[n], (len(parts[n]), -1)) for n in self._parts])
        return rows if self._is_discrete else one_hot(rows, self._table).astype(np.float32)

    def native(self, row: np.ndarray) -> Any:
        """One stored action as the environment takes it."""
        if not self._is_discrete:
            entries = np.split(row, np.cumsum(np.maximum(self._table[:-1, 1], 1)))
            pairs = zip(entries, self._table, strict=True)
            row = np.array([first + x.argmax() if n else x[0] for x, (first, n) in pairs])
        return _filled(self._space, iter(row))


def _filled(space: Any, numbers: Iterator[Any]) -> Any:
    inner = getattr(space, "spaces", None)
    if isinstance(inner, Mapping):
        return {key: _filled(part, numbers) for key, part in inner.items()}
    if inner is not None:
        return tuple(_filled(part, numbers) for part in inner)
    own = np.array([next(numbers) for _ in range(int(np.prod(space.shape)))])
    own = own.round() if space.dtype.kind != "f" and own.dtype.kind == "f" else own
    array = own.astype(space.dtype).reshape(space.shape)
    return array if is_kind(space, "Box") else array[()]


def one_hot(rows: Any, table: np.ndarray) -> Any:
    """NumPy or JAX rows (B, D), with each category replaced by its one-hot form, in place."""
    widths = np.maximum(table[:, 1], 1)
    column = np.repeat(np.arange(len(table)), widths)
    level = np.arange(len(column)) - (np.cumsum(widths) - widths)[column] + table[column, 0]
    spread = rows[:, column]
    return rows.__array_namespace__().where(table[column, 1] > 0, spread == level, spread)
