"""The circles in some transitions, by whichever search suits them."""

import dataclasses
from typing import NamedTuple

import numpy as np

from gwm_jax.data.dataset import Dataset
from gwm_jax.data.formats import ActionFormat
from gwm_jax.layout import features
from gwm_jax.layout.linear import path_integration, spectral
from gwm_jax.layout.modes import Mode

_LONG_RUN = 16
_WIDE = 512
_MOST_CIRCLES = 6
_INTEGRATION_SIDE, _SPECTRAL_SIDE = 8, 16  # the cells that pictures are pooled to
_FEW_STATES = 256  # whose pictures are kept whole
_ALL_DISTINCT = 0.95


class Graph(NamedTuple):
    """N transitions between S states, as the searches read them."""

    features: np.ndarray  # (S, D)
    source: np.ndarray  # (N,)
    target: np.ndarray  # (N,)
    action: np.ndarray  # (N,) indices, or (N, A) after `action_gain`
    state: np.ndarray  # (F,) the state of each of the table's frames, or −1
    actions: ActionFormat
    has_runs: bool  # its states seldom repeat, and its rows follow each other
    by_integration: bool

    @property
    def vectors(self) -> np.ndarray:
        """The actions, (N, A)."""
        return np.eye(self.actions.width)[self.action] if self.actions.is_discrete else self.action

    def on_frames(self, mode: Mode) -> Mode:
        return dataclasses.replace(mode, values=np.append(mode.values, 0)[self.state])


def graph_of(table: Dataset, rows: np.ndarray) -> Graph:
    """The graph of these rows alone."""
    source, target, actions = table.source[rows], table.target[rows], table.actions
    action = actions.amounts(table.action[rows])
    repeats = len(table.states(rows)) < len(rows) / 2
    has_runs = not repeats and np.mean(source[1:] == target[:-1]) > 1 - 1 / _LONG_RUN
    is_wide = len(table.frames.shape) > 2 or table.frames.shape[1] > _WIDE
    by_integration = bool(not actions.is_discrete or (has_runs and is_wide))
    if has_runs or by_integration:
        kept = np.arange(min(len(rows), path_integration.MAX_TRANSITIONS))
    else:
        kept = np.sort(np.random.default_rng(0).permutation(len(rows))[: spectral.MAX_TRANSITIONS])
    used, ends = np.unique([source[kept], target[kept]], return_inverse=True)
    action = action[kept] if actions.is_discrete else action[kept] * action_gain(action)
    side = _SPECTRAL_SIDE if len(used) > _FEW_STATES else max(table.frames.shape[1:])
    side = _INTEGRATION_SIDE if by_integration else side
    flat, state = features.coarse(table.frames[used], side), np.full(table.frames.shape[0], -1)
    state[used] = np.arange(len(used))
    if not by_integration:
        # Without noise, some state would be left, or entered, twice.
        if not repeats and all(len(np.unique(end)) > _ALL_DISTINCT * len(end) for end in ends):
            flat, state[used] = features.denoised(flat, *ends)
        flat, ends = features.with_levels(flat), state[used][ends]
        ends, action = _without_repeats(ends, action)
    return Graph(flat, ends[0], ends[1], action, state, actions, bool(has_runs), by_integration)


def find_circles(graph: Graph, limit: int | None) -> list[Mode]:
    """Up to `limit` circles, the likeliest if need be. With None, all that are certain."""
    ends = graph.features, graph.source, graph.target
    if not graph.by_integration:
        is_smooth = graph.has_runs and len(graph.features) > len(graph.source) / 2
        if not is_smooth or limit is None:
            return spectral.find_circles(*ends, graph.action, graph.actions.width, limit)
        if len(certain := find_circles(graph, None)) >= limit:
            return certain[:limit]
    return path_integration.find_circles(*ends, graph.vectors, limit or _MOST_CIRCLES)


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
