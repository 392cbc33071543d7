"""The angles and rotations whose own values give them away, with no look at the dynamics."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from gwm_jax.mapping.state import spellings
from gwm_jax.mapping.state.columns import Part

_UNIT_LENGTH = 0.005  # by which a sum of squares may miss 1, on average
_UPRIGHT = 0.02  # the size of a quaternion's other two entries, while it is a turn in the plane


def find(
    before: np.ndarray, after: np.ndarray, columns: Sequence[int], orders: Sequence[int] = (1,)
) -> list[Part]:
    """Among these `columns` of transitions (N, D). No two parts share one.

    `orders` are those of the symmetries that a body may have, by which its angle wraps sooner.

    Returns:
        Matrices and quaternions, with their columns in the log's order; and angles, from a
        quaternion about one axis, a cosine and a sine, or a number that wraps round.
    """
    parts: list[Part] = []
    for part in _candidates(before, after, columns, orders):
        if not any(set(part.columns) & set(other.columns) for other in parts):
            parts.append(part)
    return parts


def runs(columns: Sequence[int], length: int) -> list[tuple[int, ...]]:
    """Each stretch of so many neighbours among them."""
    each = (tuple(range(first, first + length)) for first in columns)
    return [run for run in each if set(run) <= set(columns)]


def _candidates(
    before: np.ndarray, after: np.ndarray, columns: Sequence[int], orders: Sequence[int]
) -> Iterator[Part]:
    is_measured = (after % 1).any(axis=0)  # one-hot columns have a length of 1 too
    for run in runs(columns, 9):
        matrix = after[:, run].reshape(-1, 3, 3)
        if (
            is_measured[list(run)].any()
            and np.abs(matrix @ matrix.mT - np.eye(3)).mean() < _UNIT_LENGTH
        ):
            yield Part("matrix", run)
    varying = [n for n in columns if is_measured[n] and np.std(after[:, n] ** 2) > 0]
    rings = [
        pair
        for pair in itertools.combinations(varying, 2)
        if _has_unit_length(after[:, pair]) and after[:, pair].std(axis=0).max() > _UNIT_LENGTH
    ]
    for run in runs(columns, 4):
        sizes = np.sqrt(np.mean(after[:, run] ** 2, axis=0))
        if not (is_measured[list(run)].any() and _has_unit_length(after[:, run])):
            continue
        large = tuple(n for n, size in zip(run, sizes, strict=True) if size > _UPRIGHT)
        if len(large) > 2:
            yield Part("quaternion", run)
        elif large in rings and large != run[:2]:  # (w, 0, 0, z) or (0, 0, z, w)
            yield Part("angle", large if large[0] == run[0] else large[::-1], 2.0)
    yield from (Part("angle", pair) for pair in rings)
    for column in columns:
        if wraps := spellings.wrapping(before[:, column], after[:, column], orders):
            yield Part("angle", (column,), wraps[0] * wraps[1])


def _has_unit_length(x: np.ndarray) -> bool:
    return bool(np.abs(np.sum(x**2, axis=1) - 1).mean() < _UNIT_LENGTH)
