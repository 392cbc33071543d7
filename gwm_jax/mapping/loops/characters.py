"""The circles of a world whose states recur, by whole-number arithmetic on its loops.

The turns that close every loop form a finite group, once lines are left out: the characters of
the actions' group. Any generators would do, and the simplest are those that few actions turn.
"""

import math
from collections.abc import Iterator

import numpy as np
import scipy.linalg

_CLOSED = 0.9  # the share of loops. The rest may pass through a reset or a slip.
_ROUNDING = 1e-5  # revolutions
_MOST = 100_000  # characters


def simplest(sums: np.ndarray, proposed: np.ndarray, lines: np.ndarray) -> list[np.ndarray]:
    """Generators (A,), in radians, for the loops with these `sums` (L, A) of actions.

    The `proposed` turns (P, A) serve if a false loop spoils the exact answer. `lines` (A, K) has
    the steps along which any turn would close.
    """
    turns = np.vstack([np.linalg.pinv(_echelon(sums)).T, proposed / math.tau])
    if lines.size:
        own = scipy.linalg.qr(lines.T.round(6), pivoting=True)[2][: lines.shape[1]]
        turns = turns - turns[:, own] @ np.linalg.solve(lines[own].T, lines.T)
    turns = _wrapped(turns)
    every = _span(turns[[_closes(sums, each) for each in turns]])[0]
    # Of a turn and its mirror image, the one whose first action goes forwards.
    every = every[every[np.arange(len(every)), np.argmax(every != 0, axis=1)] > 0]
    keys = -np.abs(every.sum(axis=1)), np.sum(every**2, axis=1), np.count_nonzero(every, axis=1)
    found = _span(every[np.lexsort(np.round(keys, 6))])[1]
    return [math.tau * each for each in found if _closes(sums, each)]


def _echelon(sums: np.ndarray) -> np.ndarray:
    """A basis of the whole-number combinations of these rows, by Euclid's algorithm."""
    rows, basis = np.unique(sums.round(), axis=0), []
    for column in range(rows.shape[1]):
        while len(left := np.flatnonzero(rows[:, column])):
            pivot = rows[left[np.abs(rows[left, column]).argmin()]]
            rows = rows - np.outer(np.round(rows[:, column] / pivot[column]), pivot)
            if rows[:, column].any():
                rows = np.vstack([rows, pivot])
            else:
                basis.append(pivot)
    return np.array(basis)


def _closes(sums: np.ndarray, turns: np.ndarray) -> bool:
    laps = sums @ turns
    winding = laps[np.abs(laps) > _ROUNDING]
    return bool(np.sum(_wrapped(winding) == 0) > _CLOSED * len(winding))


def _span(turns: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Every sum of these turns (P, A), and each that was no sum of earlier ones."""
    every, generators = np.zeros((1, turns.shape[1])), []
    members = set(_keys(every))
    for turn, key in zip(turns, _keys(turns), strict=True):
        if key in members:
            continue
        multiples = _wrapped(np.outer(np.arange(1, 1 + _MOST // len(every)), turn))
        order = next((n + 1 for n, each in enumerate(_keys(multiples)) if each in members), None)
        if order:
            every = _wrapped(np.concatenate([every + n * turn for n in range(order)]))
            members = set(_keys(every))
            generators.append(turn)
    return every, generators


def _keys(turns: np.ndarray) -> Iterator[bytes]:
    # The offset keeps every simple fraction clear of a rounding boundary.
    return (row.tobytes() for row in np.floor(turns / _ROUNDING / 10 + math.pi).astype(int))


def _wrapped(turns: np.ndarray) -> np.ndarray:
    """Revolutions in (−½, ½], with exactly 0 for a whole number."""
    turns = turns - np.ceil(turns - 1 / 2 - _ROUNDING)
    return np.where(np.abs(turns) > _ROUNDING, turns, 0.0)
