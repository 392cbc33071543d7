"""Columns that tell the time, and columns that only follow it. Neither is a world's state."""

import dataclasses
import re

import numpy as np

from gwm_jax.data import names
from gwm_jax.data.files.stored import Arrays, Stored
from gwm_jax.errors import InputError

_ONE_WAY = 0.8  # the share of its changes in which a clock, or a column named for wear, goes on
_STEADY = 0.95  # the same for a column whose name says nothing
_FEWEST_CHANGES = 10  # of such a column, from block to block
_BLOCKS = 20  # of an episode, whose means are compared
_UNIX_YEARS = 1e9, 4e9  # 2001 to 2096, in seconds
_MOST_ROWS = 20_000  # that are fitted
_MOST_OTHERS = 16  # columns that may explain a change
_EXPLAINED = 0.02  # the least share of a change's variance that counts
_OVER_CHANCE = 4  # times the share that as many columns of noise would explain


def is_clock(name: str, array: Stored) -> bool:
    """By its name, or by rising under a name that may mean time, or like Unix time in any unit."""
    if len(array.shape) != 1 or array.dtype.kind not in "iuf":
        return False
    if names.is_clock(name):
        return True
    if not names.may_be_clock(name) and not array.is_in_memory:
        return False
    values = array.load()
    is_unix = any(
        _UNIX_YEARS[0] < first / 1000.0**power < _UNIX_YEARS[1]
        for first in values[:1].tolist()
        for power in range(4)
    )
    if not names.may_be_clock(name) and not is_unix:
        return False
    values = values[np.isfinite(values)]
    rises, falls = np.sum(values[1:] > values[:-1]), np.sum(values[1:] < values[:-1])
    return len(values) < 2 or bool(rises > _ONE_WAY * (rises + falls))


def with_stamps_joined(arrays: Arrays) -> Arrays:
    """ROS keeps a stamp's seconds and nanoseconds in two columns."""
    joined = dict(arrays)
    for name, fraction in arrays.items():
        whole = re.sub(r"(?:nano|n)(secs?)$", r"\1", name)
        if whole != name and whole in arrays:
            seconds = arrays[whole].load()
            time = seconds - np.nanmin(seconds) + fraction.load() / 1e9
            joined[whole] = dataclasses.replace(Stored.of(whole, time), file=fraction.file)
            del joined[name]
    return joined


def followers(columns: dict[str, np.ndarray], action: np.ndarray, run: np.ndarray) -> list[str]:
    """The columns that go steadily one way, whatever the actions and the other columns do.

    Args:
        columns: (N,) each, by name.
        action: (N, A).
        run: (N,) a number that changes where an episode does.

    Raises:
        InputError: if the actions never vary, so that a counter and a moving body look alike.
    """
    found = []
    for name, values in columns.items():
        if names.is_place(name) or names.is_angle(name):
            continue
        agreement, changes = _trend(values[:_MOST_ROWS], run[:_MOST_ROWS])
        if names.is_wear(name):
            found += [name] * (agreement >= _ONE_WAY and changes > 1)
        elif agreement >= _STEADY and changes >= _FEWEST_CHANGES and len(columns) > 1:
            others = [x for other, x in columns.items() if other != name][:_MOST_OTHERS]
            if _is_driven(values, np.column_stack([action, *others]), run):
                continue
            if not np.ptp(np.nan_to_num(action[1:-1]), axis=0).any():
                raise InputError(
                    f"The column {name!r} goes steadily one way and the actions never vary, so it "
                    "may be a clock or a moving body. Name the observations, with --columns=obs=."
                )
            found.append(name)
    return found


def _trend(values: np.ndarray, run: np.ndarray) -> tuple[float, int]:
    """Of the changes between the means of blocks: the share that go one way, and their count."""
    run, values = run[np.isfinite(values)], values[np.isfinite(values)].astype(float)
    if len(values) < 2:
        return 0.0, 0
    # A counter that starts again leaps over half of its range.
    begins = np.append(True, (np.diff(run) != 0) | (np.abs(np.diff(values)) > np.ptp(values) / 2))
    stretch, first = np.cumsum(begins) - 1, np.flatnonzero(begins)
    part = (np.arange(len(values)) - first[stretch]) * _BLOCKS // np.bincount(stretch)[stretch]
    starts = np.flatnonzero(begins | (np.diff(part, prepend=0) != 0))
    means = np.add.reduceat(values - values[0], starts) / np.diff(starts, append=len(values))
    changes = np.diff(means)[~begins[starts[1:]]]
    rises, falls = (int(np.sum(x > 1e-9 * np.ptp(values))) for x in (changes, -changes))
    return max(rises, falls) / max(rises + falls, 1), rises + falls


def _is_driven(values: np.ndarray, causes: np.ndarray, run: np.ndarray) -> bool:
    """Whether `causes` (N, C) explain its speed or its acceleration, beyond what time does."""
    rows = np.flatnonzero(np.isfinite(values))[:_MOST_ROWS]
    causes = np.nan_to_num(causes[rows].astype(float))
    causes = (causes - causes.mean(axis=0)) / np.maximum(causes.std(axis=0), 1e-30)
    trend = np.vander(np.linspace(-1, 1, len(rows)), 4)
    both = np.hstack([trend, causes, causes**2, np.roll(causes, -1, axis=0)])
    for order in (1, 2):
        change = np.diff(values[rows].astype(float), order)
        inner = np.flatnonzero(run[rows[order:]] == run[rows[:-order]])
        if len(inner) <= 2 * both.shape[1]:
            return True  # too few rows to say that it is not
        y = change[inner].clip(*np.quantile(change[inner], [0.05, 0.95]))  # without any restarts
        plain, full = (
            np.var(y - x[inner] @ np.linalg.lstsq(x[inner], y)[0]) for x in (trend, both)
        )
        chance = _OVER_CHANCE * both.shape[1] / len(inner)
        is_constant = plain <= 1e-12 * np.mean(change**2)
        if not is_constant and 1 - full / plain > np.clip(chance, _EXPLAINED, 0.9):
            return True
    return False
