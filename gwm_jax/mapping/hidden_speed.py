"""Whether one observation is enough to tell the next, or a speed is hidden."""

import numpy as np
import scipy.spatial

from gwm_jax.data.dataset import Dataset
from gwm_jax.data.timeline import Timeline
from gwm_jax.mapping.features_of_steps import normalised_actions, principal

HIDDEN = 0.5  # the `share` from which a speed counts as hidden
_MOST_ROWS = 10_000
_FEWEST_ROWS = 200
_QUERIES = 1000
_NEIGHBOURS = 16  # of each query
_BLOCK_STEPS = 20  # queries and neighbours come from alternate blocks, and so from other passes
_COMPONENTS = 8  # in which neighbours are sought


def share(table: Dataset, line: Timeline, poses: np.ndarray | None = None) -> float:
    """The share of an observation's change that it takes the observation before to tell.

    Each step is predicted by its nearest neighbour in observation and action, and then by that
    neighbour which arrived most alike. This is the fall in squared error, over the first error.
    Features of `poses` (S, F), with NaN where they are unknown, can stand for the observations.
    """
    rows = np.flatnonzero(line.earlier(1) >= 0)
    if poses is not None:
        rows = rows[np.isfinite(poses[line.before[rows, None] + [-1, 0, 1]]).all(axis=(1, 2))]
    if len(rows := rows[:_MOST_ROWS]) < _FEWEST_ROWS:
        return 0.0
    at = line.before[rows]
    x = principal(table, line.frame[: at[-1] + 2]) if poses is None else poses
    last, step = x[at] - x[at - 1], x[at + 1] - x[at]
    energy = np.mean(step**2) * step.shape[1]
    action = np.sqrt(energy) * normalised_actions(table, line)[rows] / 2
    points = np.hstack([x[at, :_COMPONENTS], action])
    is_query = np.arange(len(at)) // _BLOCK_STEPS % 2 == 0
    queries, others = np.flatnonzero(is_query), np.flatnonzero(~is_query)
    queries = queries[:: 1 + len(queries) // _QUERIES]
    tree = scipy.spatial.KDTree(points[others])
    near = others[tree.query(points[queries], _NEIGHBOURS, eps=1.0)[1]]
    before, after = (np.sum((y[queries, None] - y[near]) ** 2, axis=2) for y in (last, step))
    alone = after[:, 0].mean()
    informed = after[np.arange(len(queries)), before.argmin(axis=1)].mean()
    return float((alone - informed) / (max(alone, 2 * energy) or 1))
