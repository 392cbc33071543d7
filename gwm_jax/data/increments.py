"""Whether timed actions are rates, as commanded speeds are, or increments, as odometry's are."""

import numpy as np

from gwm_jax.data.frames import Frames, blocks
from gwm_jax.data.transitions import Transitions

_SAMPLE = 2000  # steps
_MOST_ENTRIES = 256  # of an observation, that are compared
_ROWS_A_COLUMN = 10  # of the action, at least
_SLIGHT = 0.05  # a change below this share of an entry's usual one is as good as none
_LONGEST = 5.0  # median steps. A gap is no step, whichever way the actions are read.
_NATS = 3.0  # the evidence that settles it
_UNEVEN = 0.1  # the durations' mean deviation over their median, below which it hardly matters


def are_increments(frames: Frames, ends: np.ndarray, action: np.ndarray, dt: np.ndarray) -> bool:
    """Whether the actions foretell how much a frame changes better without their durations.

    Args:
        frames: (F, ...).
        ends: (2, N) the rows of `frames` before and after each step.
        action: (N, ...).
        dt: (N,).
    """
    return _evidence(frames, ends, action, dt) > _NATS


def is_undecided(data: Transitions) -> bool:
    """Whether the two readings differ and both remain, as when each step changes the whole view."""
    assert data.dt is not None
    if np.mean(np.abs(data.dt / np.median(data.dt) - 1)) < _UNEVEN:
        return False
    ends = np.array([data.obs_index, data.next_index])
    return abs(_evidence(data.frames, ends, data.action, data.dt)) <= _NATS


def _evidence(frames: Frames, ends: np.ndarray, action: np.ndarray, dt: np.ndarray) -> float:
    """The log-likelihood of increments, less that of rates."""
    rows = np.arange(0, len(dt), 1 + len(dt) // _SAMPLE)
    effort = np.nan_to_num(np.abs(action.reshape(len(action), -1)[rows], dtype=float))
    if len(rows) < _ROWS_A_COLUMN * effort.shape[1] or not np.ptp(dt):
        return -np.inf
    used, place = np.unique(ends[:, rows], return_inverse=True)
    flat = (block.reshape(len(block), -1) for block in blocks(frames, used))
    seen = np.concatenate([x[:, :: 1 + x.shape[1] // _MOST_ENTRIES].astype(float) for x in flat])
    change = np.nan_to_num(np.abs(seen[place[1]] - seen[place[0]]))
    # In logarithms, so that a few entries that leap, as a range does at a door, count for little.
    usual = np.maximum(np.quantile(change, 0.75, axis=0), _SLIGHT * change.mean(axis=0))
    change = np.log(change + _SLIGHT * usual + 1e-30).mean(axis=1)

    def missed(sizes: np.ndarray) -> float:
        sizes = sizes / np.maximum(sizes.mean(axis=0), 1e-30)
        inputs = np.sqrt(np.column_stack([sizes, sizes.sum(axis=1), np.ones(len(rows))]))
        return float(np.sum((inputs @ np.linalg.lstsq(inputs, change)[0] - change) ** 2)) + 1e-9

    held = np.minimum(dt[rows], _LONGEST * np.median(dt))[:, None]
    return float(len(rows) / 2 * np.log(missed(effort * held) / missed(effort)))
