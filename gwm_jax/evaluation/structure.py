"""Whether a latent has the geometry of its group, from the observations and actions alone."""

import functools
import math

import jax
import numpy as np

from gwm_jax.blocks import in_blocks
from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation import scoring
from gwm_jax.evaluation.geometry import StepCoordinates, spread, steps_between
from gwm_jax.evaluation.trained import Metrics
from gwm_jax.groups import LatentGroup
from gwm_jax.models.world_model import WorldModel

_SAMPLE = 768  # rows
_FEWEST = 100  # rows, on which neighbouring actions are compared
_COUNTED = 20_000  # rows, where states recur
_TRIMMED = 0.1  # the share of steps that may meet a wall
_FEW_DIMENSIONS = 6  # of continuous actions, whose products are then fitted too
_LATTICE = 0.8  # the coherence of angles with evenly spaced ones


def measure(model: WorldModel, data: Dataset) -> Metrics:
    """From steps that change the observation.

    Returns:
        For each circle, its `winding`, which is the states that its smallest turn passes, and how
        `irregular` its turns are. The same of the free coordinates, `irregular_rest`, and of
        rotations in space, `irregular_rotation`. What the actions of a neighbouring row leave
        unexplained of the steps, over what their own do: `shifted`. Where states recur, the
        outcomes that the actions leave open, over those that shuffled ones do: `unsettled`.
    """
    moving = np.flatnonzero(data.source != data.target)
    rows = spread(moving, _SAMPLE)
    if not len(rows):
        return {}
    z, z_next = np.split(
        scoring.encode_frames(model, data, np.append(data.source[rows], data.target[rows])), 2
    )
    group, parts = model.group, StepCoordinates.of(model.group)
    # The model's own steps are free of the sensor's noise.
    predicted, steps = scoring.roll_out(model, data, z, rows, 1), functools.partial(_steps, group)
    step, features = (x.astype(float) for x in in_blocks(steps, z, predicted))
    seen = in_blocks(steps, z, z_next)[0].astype(float)
    if not (np.isfinite([step, seen]).all() and np.isfinite(features).all()):
        return {}
    is_angular, is_circle = np.array(group.is_angular, bool), list(map(bool, group.periods))
    angles = z[:, is_circle] * [math.tau / period for period in group.periods if period]
    turns, action = step[:, parts.circles] * parts.radians, _action_features(data, rows)
    circles = list(zip(angles.T, turns.T, strict=False))

    # A turn depends on the action and on speeds. A move also depends on where the circles point.
    waves = np.hstack([np.ones((len(z), 1)), np.cos(angles), np.sin(angles)])
    move_causes, rest = np.hstack([_products(action, waves), features]), step[:, parts.rest]
    if model.network.velocity_size:  # and so does a turn under a force, such as a pendulum's weight
        turn_causes = move_causes
    else:
        free = z[:, ~is_angular]
        turn_causes = np.hstack([_products(action, np.c_[np.ones(len(z)), free]), free])
    # Over the whole step: where most steps are turns, the little that they move is all noise.
    length = np.linalg.norm(step, axis=1).mean()
    moved = np.linalg.norm(rest, axis=1).mean() / (length or 1)
    result: Metrics = {
        "winding": [_winding(*circle) if data.is_lattice else 1 for circle in circles],
        "irregular": [_unexplained(turn[:, None], turn_causes) for _, turn in circles],
        "irregular_rest": moved * _unexplained(rest, move_causes) if moved else 0.0,
    }
    if len(parts.rotations):
        result["irregular_rotation"] = _unexplained(step[:, parts.rotations], turn_causes)
    if data.is_lattice:
        return result | _by_counting(data)
    return result | {"shifted": _shifted(data, rows, seen, waves)}


@functools.partial(jax.jit, static_argnums=0)
def _steps(group: LatentGroup, z: jax.Array, z_next: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each step, and the features of where it began."""
    return steps_between(group, z, z_next), group.features(z)


def _action_features(data: Dataset, rows: np.ndarray) -> np.ndarray:
    action = data.actions.amounts(data.action[rows])
    if data.actions.is_discrete:
        return (action[:, None] == np.unique(action)).astype(float)
    i, j = np.triu_indices(action.shape[1] * (action.shape[1] <= _FEW_DIMENSIONS))
    return np.hstack([np.ones((len(rows), 1)), action, action[:, i] * action[:, j]])


def _products(action: np.ndarray, waves: np.ndarray) -> np.ndarray:
    """Each action's feature times each wave, if there are enough rows to fit so many."""
    if action.shape[1] * waves.shape[1] >= len(action):
        return action
    return (action[:, :, None] * waves[:, None]).reshape(len(action), -1)


def _shifted(data: Dataset, rows: np.ndarray, step: np.ndarray, waves: np.ndarray) -> float:
    is_inner = (rows > 0) & data.continues[rows - 1] & data.continues[rows]
    if is_inner.sum() < _FEWEST:
        return 1.0
    before, own, after = (
        _unexplained(
            step[is_inner], _products(_action_features(data, rows[is_inner] + n), waves[is_inner])
        )
        for n in (-1, 0, 1)
    )
    return (min(before, after) + 1e-3) / (own + 1e-3)


def _by_counting(data: Dataset) -> dict[str, float]:
    """Where states recur, wrong actions show without the latent, which they may have spoilt."""
    rows = np.flatnonzero(data.continues[:-1] & data.continues[1:])[:_COUNTED] + 1
    if len(rows) < _FEWEST:
        return {"shifted": 1.0}

    def missed(action: np.ndarray) -> float:
        """The share of rows that do not end as their state and action mostly do."""
        moves = np.column_stack([data.source[rows], action, data.target[rows]])
        moves, count = np.unique(moves, axis=0, return_counts=True)
        first = np.unique(moves[:, :2], axis=0, return_index=True)[1]
        return float(1 - np.maximum.reduceat(count, first).sum() / len(rows))

    before, own, after = (missed(data.action[rows + n]) for n in (-1, 0, 1))
    shuffled = missed(np.random.default_rng(0).permutation(data.action[rows]))
    return {
        "shifted": (min(before, after) + 1e-3) / (own + 1e-3),
        "unsettled": own / (shuffled or 1),
    }


def _unexplained(steps: np.ndarray, causes: np.ndarray) -> float:
    """The length that a linear fit leaves of `steps` (N, K), as a share of theirs."""
    kept = np.ones(len(steps), bool)
    for _ in range(2):
        left = np.linalg.norm(
            steps - causes @ np.linalg.lstsq(causes[kept], steps[kept])[0], axis=1
        )
        kept = left <= np.quantile(left, 1 - _TRIMMED)
    return float(left[kept].mean() / (np.linalg.norm(steps[kept], axis=1).mean() or 1))


def _widest_gap(angle: np.ndarray) -> float:
    ordered = np.sort(angle % math.tau)
    return float(np.diff(ordered, append=ordered[0] + math.tau).max())


def _winding(angle: np.ndarray, turn: np.ndarray) -> int:
    """With K evenly spaced states, a circle that is wound once has a turn of 2π / K."""
    count = round(math.tau / _widest_gap(angle))
    count = max(
        range(max(1, count), 2 * count + 2),
        key=lambda k: abs(np.exp(1j * k * angle).mean()) - 1e-3 * k,
    )
    cells = np.abs(turn) * count / math.tau
    is_even = abs(np.exp(1j * count * angle).mean()) > _LATTICE
    return (
        round(np.quantile(cells[cells > 0.5], _TRIMMED)) if is_even and (cells > 0.5).any() else 1
    )
