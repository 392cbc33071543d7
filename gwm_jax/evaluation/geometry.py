"""What a group model's latent looks like: each action's step."""

import math

import numpy as np

from gwm_jax.blocks import in_blocks
from gwm_jax.data import Transitions
from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation import scoring
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.models.world_model import WorldModel
from gwm_jax.training.checkpoints import json_numbers

_SAMPLE = 10_000


def measure(trained: Trained) -> Metrics:
    """What each discrete action does, as the "steps" of each seed."""
    if not trained.data.actions.is_discrete:
        return {}
    return {"steps": [learned_steps(model, trained.data) for model in trained.models]}


def spread(rows: np.ndarray, most: int = _SAMPLE) -> np.ndarray:
    """At most `most` of `rows`: always the same ones, in order."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:most])


def true_state(given: Transitions | None) -> np.ndarray | None:
    """The true state (N, K) before each transition, with NaN where it is unknown."""
    if given is None or given.state is None:
        return None
    return given.state[given.obs_index].reshape(len(given), -1).astype(float)


def learned_steps(model: WorldModel, data: Dataset) -> Metrics:
    """Each action's "turn" of each circle (A, circles) and "shift" of the other coordinates (A,).

    A turn is the circular mean over states, in radians. A shift is the mean distance moved.
    """
    z = scoring.encode_frames(model, data, data.source[spread(np.arange(len(data)), 256)])
    periods = np.array([period or np.nan for period in model.group.periods])
    wraps = ~np.isnan(periods)
    turns, shifts = [], []
    for action in range(data.actions.width):
        moved = in_blocks(
            lambda *batch: model.call("predict", *batch), z, np.full(len(z), action, np.int32)
        )
        change = (moved - z).astype(float)
        turns.append(np.angle(np.exp(1j * math.tau * change[:, wraps] / periods[wraps]).mean(0)))
        shifts.append(np.linalg.norm(change[:, ~wraps], axis=1).mean())
    return {"turn": json_numbers(turns), "shift": json_numbers(shifts)}
