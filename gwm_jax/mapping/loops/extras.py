"""Coordinates for state that is no pose: a key held, a door open, a passenger, a speed.

They are the linear functions of the observation that differ far more between two visits to one pose
than across one move.
"""

import numpy as np
import scipy.spatial

from gwm_jax.mapping import features
from gwm_jax.mapping.pose_graph import PoseGraph, loop_candidates

MOST = 6
_FEATURES = 512
_SAMPLE = 20_000  # states that are enough to whiten so many
# Mean squared changes, where that between unrelated states is 2.
_KEPT_ON_LATTICE = 1e-6  # across a move
_DIFFERS = 0.7  # at one pose
_OFTEN = 0.75  # at this quantile
# The first over the second. Many features hold fine detail that the pose's own error changes.
_SLOWER = 0.5
_SLOWER_IF_WIDE = 0.01
_NARROW = 16  # features
_SAME_POSE = 0.3  # steps
_SHARED = 0.05  # the least share of a lattice's states that have the pose of another


def find(graph: PoseGraph, pose: np.ndarray) -> np.ndarray:
    """Values (S, K) of deviation about 1, given each state's `pose` (S, P) in units of a step."""
    rng = np.random.default_rng(0)
    rows = np.arange(0, graph.size, 1 if graph.is_lattice else 1 + graph.size // _SAMPLE)
    is_rough = not graph.is_lattice and graph.features.shape[1] > _FEATURES
    dtype = np.float32 if is_rough else np.float64
    white = features.whitened(graph.features, rows, dtype, _FEATURES)[:, :-1]
    steps = white[graph.target[graph.is_move]] - white[graph.source[graph.is_move]]
    sizes, axes = np.linalg.eigh(_moment(steps))
    if graph.is_lattice:
        is_shared = scipy.spatial.KDTree(pose).query(pose, 2)[0][:, 1] < _SAME_POSE
        kept = white @ axes[:, (sizes < _KEPT_ON_LATTICE) & (is_shared.mean() > _SHARED)]
        if kept.shape[1] > MOST:  # a random mix keeps them all apart
            kept = kept @ np.linalg.qr(rng.normal(size=(kept.shape[1], MOST)))[0]
        # Whitening puts a rare state far out.
        radius = np.linalg.norm(kept, axis=1, keepdims=True) / np.sqrt(max(kept.shape[1], 1))
        return kept / np.maximum(radius, 1)
    i, j = loop_candidates(graph, pose, 1.0)
    slower = _SLOWER if white.shape[1] <= _NARROW else _SLOWER_IF_WIDE
    slow = white @ axes[:, sizes < 2 * slower]
    slow = slow @ np.linalg.eigh(_moment(slow[i] - slow[j]))[1][:, ::-1]
    differences = np.quantile((slow[i] - slow[j]) ** 2, _OFTEN, axis=0)
    across = np.mean(graph.change(slow)[graph.is_move] ** 2, axis=0)
    return slow[:, (differences > _DIFFERS) & (across < slower * differences)][:, :MOST]


def _moment(rows: np.ndarray) -> np.ndarray:
    return rows.T @ rows / max(len(rows), 1)
