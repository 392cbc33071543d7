"""Where a log's rewards say that its goal is."""

import numpy as np

from gwm_jax.data.transitions import Transitions
from gwm_jax.errors import InputError

_MOST = 256
_NEAR_BEST = 0.1  # of the range of the rewards


def best_rows(data: Transitions) -> np.ndarray:
    """Up to 256 of the best-rewarded transitions, best first. Empty if nothing stands out."""
    if data.reward is None:
        return np.zeros(0, int)
    reward = data.reward.astype(float)
    is_best = (reward > np.median(reward)) & (reward >= reward.max() - _NEAR_BEST * np.ptp(reward))
    if not is_best.any() and data.terminal is not None:
        is_best = data.terminal & (reward == reward.max()) & (reward < 0)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(is_best))
    return rows[np.argsort(-reward[rows], kind="stable")[:_MOST]]


def goal_observations(data: Transitions) -> np.ndarray:
    """(G, ...) where the `best_rows` lead. There must be some."""
    if not len(rows := best_rows(data)):
        raise InputError(
            "The log's rewards mark no goal: no step earned more than the usual, or ended an "
            "episode of costly steps. Collect more, or give the goal as an observation."
        )
    return data.frames[data.next_index[rows]]
