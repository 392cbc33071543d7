"""Frames that are noisy copies of one state, as in a grid world with a noisy sensor."""

import numpy as np

from gwm_jax.mapping.pose_graph import PoseGraph

_SAMPLE = 200
_BLOCK = 1024
_MOST_STATES = 20_000
_GAP = 1.15  # copies end at a distance which this factor can stretch
_IN_GAP = 0.002  # with only this share of further frames taken in
_WITHIN_STEP = 0.75  # the quantile of the steps' lengths that it must be below


def representatives(graph: PoseGraph) -> np.ndarray:
    """(S,) the state that stands for each. That is itself, unless the log has noisy copies."""
    x = graph.features.astype(np.float32, copy=False)
    x = x - x.mean(axis=0)
    some = slice(None, None, 1 + len(graph.source) // _BLOCK)
    change = x[graph.target[some]] - x[graph.source[some]]
    reach = _reach(x, np.quantile(np.linalg.norm(change, axis=1), _WITHIN_STEP))
    first = _leaders(x, reach) if reach else None
    return np.arange(graph.size) if first is None else first


def _reach(x: np.ndarray, step: float) -> float:
    """A distance, below a `step`, that parts copies from all other frames. 0 if there is none."""
    sample = x[:: 1 + len(x) // _SAMPLE]
    apart = _squares(sample, x)
    near = np.sqrt(np.sort(apart[apart < step**2])[len(sample) :].clip(0))  # but for themselves
    beyond = np.searchsorted(near, _GAP * near) - np.arange(1, len(near) + 1)
    is_gap = (beyond <= _IN_GAP * np.arange(len(near))) & (_GAP * near < step)
    is_gap[: len(sample) // 2] = False
    if not is_gap.any():
        return 0.0
    return float(near[np.argmax(is_gap)] * _GAP)


def _leaders(x: np.ndarray, reach: float) -> np.ndarray | None:
    """(S,) an early frame within `reach` of each. None if that leaves too many states."""
    first, leaders = np.arange(len(x)), np.zeros(1, int)
    for start in range(0, len(x), _BLOCK):
        block = np.arange(start, min(start + _BLOCK, len(x)))
        apart = _squares(x[block], x[leaders])
        first[block] = leaders[apart.argmin(axis=1)]
        if len(new := block[apart.min(axis=1) > reach**2]):
            is_near = (_squares(x[new], x[new]) < reach**2) | np.eye(len(new), dtype=bool)
            first[new] = new[is_near.argmax(axis=1)]
            first[new] = first[first[new]]
            leaders = np.union1d(leaders, first[new])
        if len(leaders) > _MOST_STATES:
            return None
    return first


def _squares(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.vecdot(a, a)[:, None] + np.vecdot(b, b) - 2 * a @ b.T
