"""What a group model's latent looks like: its steps, and probes against the true state."""

import math

import numpy as np
import scipy.optimize

from gwm_jax import metrics
from gwm_jax.data import Transitions
from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation import scoring
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.groups import LatentGroup
from gwm_jax.models.world_model import WorldModel
from gwm_jax.training.blocks import in_blocks
from gwm_jax.training.checkpoints import json_numbers

_SAMPLE = 10_000


def measure(trained: Trained) -> Metrics:
    """Each action's "steps" and, if the true state is known, "probes", with one entry a seed."""
    models, given, data, rows = trained.models, trained.given, trained.data, trained.scored
    result: Metrics = {}
    if data.actions.is_discrete:
        result["steps"] = [learned_steps(model, data) for model in models]
    if (state := true_state(given)) is not None:
        for model, own in zip(models, map(spread, rows), strict=True):
            z = scoring.encode_frames(model, data, data.source[own])
            for name, value in _probes(model.group, z, state, own).items():
                result.setdefault("probes", {}).setdefault(name, []).append(json_numbers(value))
    return result


def spread(rows: np.ndarray, most: int = _SAMPLE) -> np.ndarray:
    """At most `most` of `rows`: always the same ones, in order."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:most])


def true_state(given: Transitions | None) -> np.ndarray | None:
    """The true state (N, K) before each transition."""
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


def _probes(group: LatentGroup, z: np.ndarray, state: np.ndarray, rows: np.ndarray) -> Metrics:
    """Pairs each circle with the true coordinate that it tracks best, and regresses the rest."""
    # A column of whole numbers counts cells round a ring. Any other is read as radians.
    is_cells = (state % 1 == 0).all(axis=0)
    angles = (state * np.where(is_cells, math.tau / (np.ptp(state, axis=0) + 1), 1))[rows]
    circles = [z[:, at] * math.tau / period for at, period in enumerate(group.periods) if period]
    errors = np.array([[metrics.angle_error(c, true) for true in angles.T] for c in circles])
    errors = errors.reshape(len(circles), state.shape[1])
    paired = scipy.optimize.linear_sum_assignment(np.nan_to_num(errors, nan=180))
    probes: Metrics = {"heading_error": errors[paired].max()} if circles else {}
    free = z[:, [period is None for period in group.periods]]
    if free.size:
        probes["r2_by_column"] = [metrics.r_squared(free, true[:, None]) for true in state[rows].T]
        if (rest := np.delete(state[rows], paired[1], axis=1)).size:
            probes["position_r2"] = metrics.r_squared(free, rest)
    return probes
