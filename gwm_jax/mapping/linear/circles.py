"""Transitions under discrete actions, as the search for eigenfunctions reads them."""

import dataclasses
from typing import NamedTuple

import numpy as np

from gwm_jax.data.dataset import Dataset
from gwm_jax.data.formats import ActionFormat
from gwm_jax.mapping import features
from gwm_jax.mapping.linear import spectral
from gwm_jax.mapping.modes import Mode

_SIDE = 16  # the cells that pictures are pooled to
_FEW_STATES = 256  # whose pictures are kept whole
_ALL_DISTINCT = 0.95


class Graph(NamedTuple):
    """N transitions between S states."""

    features: np.ndarray  # (S, D)
    source: np.ndarray  # (N,)
    target: np.ndarray  # (N,)
    action: np.ndarray  # (N,) indices
    state: np.ndarray  # (F,) the state of each of the table's frames, or −1
    actions: ActionFormat

    @property
    def vectors(self) -> np.ndarray:
        """The actions, (N, A)."""
        return np.eye(self.actions.width)[self.action]

    def on_frames(self, mode: Mode) -> Mode:
        return dataclasses.replace(mode, values=np.append(mode.values, 0)[self.state])


def graph_of(table: Dataset, rows: np.ndarray) -> Graph:
    """The graph of these rows alone."""
    repeats = len(table.states(rows)) < len(rows) / 2
    rows = rows[
        np.sort(np.random.default_rng(0).permutation(len(rows))[: spectral.MAX_TRANSITIONS])
    ]
    used, ends = np.unique([table.source[rows], table.target[rows]], return_inverse=True)
    side = _SIDE if len(used) > _FEW_STATES else max(table.frames.shape[1:])
    flat, state = features.coarse(table.frames[used], side), np.full(table.frames.shape[0], -1)
    state[used] = np.arange(len(used))
    # Without noise, some state would be left, or entered, twice.
    if not repeats and all(len(np.unique(end)) > _ALL_DISTINCT * len(end) for end in ends):
        flat, state[used] = features.denoised(flat, *ends)
    ends, action = _without_repeats(state[used][ends], table.action[rows])
    return Graph(features.with_levels(flat), ends[0], ends[1], action, state, table.actions)


def find_circles(graph: Graph, limit: int | None) -> list[Mode]:
    """Up to `limit` circles, the likeliest if need be. With None, all that are certain."""
    ends = graph.features, graph.source, graph.target
    return spectral.find_circles(*ends, graph.action, graph.actions.width, limit)


def _without_repeats(ends: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In a world without chance, each transition counts once, so the policy has no say."""
    table = np.vstack([ends[0], action, ends[1]])
    first = np.sort(np.unique(table, axis=1, return_index=True)[1])
    is_certain = len(first) == np.unique(table[:2], axis=1).shape[1]
    return (ends[:, first], action[first]) if is_certain else (ends, action)


def action_gain(action: np.ndarray) -> np.ndarray:
    """The factors (A,) that give continuous actions (N, A) a root mean square of 1."""
    size = np.sqrt(np.mean(np.square(action, dtype=float), axis=0))
    return 1 / np.where(size > 0, size, np.inf)
