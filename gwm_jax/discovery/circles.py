"""The circles in some transitions, by whichever search suits them."""

import dataclasses

import numpy as np

from gwm_jax.data.formats import ActionFormat
from gwm_jax.data.table import Table
from gwm_jax.discovery import features, reckoning, spectral
from gwm_jax.discovery.modes import Mode

_LONG_RUN = 16


def find_circles(table: Table, rows: np.ndarray, actions: ActionFormat, limit: int) -> list[Mode]:
    """Up to `limit` circles that these rows show.

    The turns of continuous actions are for one unit of the action, after `action_gain`.
    """
    source, target, action = table.source[rows], table.target[rows], table.action[rows]
    has_runs = np.mean(source[1:] == target[:-1]) > 1 - 1 / _LONG_RUN
    repeats = len(table.states(rows)) < len(rows) / 2
    if actions.is_discrete and (repeats or not has_runs):
        frames = table.frames
        flat = features.coarse(frames, 16) if len(frames) > 256 else frames.reshape(len(frames), -1)
        return spectral.find_circles(flat, source, target, action, actions.width, limit)
    kept = slice(reckoning.MAX_TRANSITIONS)
    if actions.is_discrete:
        vectors = np.eye(actions.width)[action[kept]]
    else:
        vectors = action[kept] * action_gain(action)
    used, ends = np.unique([source[kept], target[kept]], return_inverse=True)
    flat = features.coarse(table.frames[used], 8)
    modes = reckoning.find_circles(flat, ends[0], ends[1], vectors, limit)

    def on_every_frame(mode: Mode) -> Mode:
        values = np.zeros(len(table.frames), complex)
        values[used] = mode.values
        return dataclasses.replace(mode, values=values)

    return list(map(on_every_frame, modes))


def action_gain(action: np.ndarray) -> np.ndarray:
    """The factors (A,) that give continuous actions (N, A) a root mean square of 1."""
    size = np.sqrt(np.mean(np.square(action, dtype=float), axis=0))
    return 1 / np.where(size > 0, size, np.inf)
