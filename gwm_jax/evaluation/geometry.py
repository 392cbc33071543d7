"""What a group model's latent looks like: each action's step."""

import collections
import functools
import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.blocks import in_blocks
from gwm_jax.data import Transitions
from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation import scoring
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.groups import LatentGroup
from gwm_jax.groups.product import factors_of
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


class StepCoordinates(NamedTuple):
    """Which coordinates of a group's step do what."""

    circles: np.ndarray  # in the order of the point's coordinates that wrap
    radians: np.ndarray  # in one unit of each of those
    rotations: np.ndarray  # the others that change an orientation
    rest: np.ndarray

    @classmethod
    def of(cls, group: LatentGroup) -> Self:
        circles, radians, rotations, first = [], [], [], 0
        for factor in factors_of(group):
            is_angular, periods = np.array(factor.is_angular, bool), factor.periods
            if factor.step_size == factor.size:  # a step is laid out as a point is
                circles += [first + at for at, period in enumerate(periods) if period]
                radians += [math.tau / period for period in periods if period]
            else:
                moved = np.asarray(factor.exp(jnp.eye(factor.step_size)) - factor.identity())
                rotations += list(first + np.flatnonzero(moved[:, is_angular].any(axis=1)))
            first += factor.step_size
        rest = np.setdiff1d(np.arange(first), circles + rotations)
        return cls(np.array(circles, int), np.array(radians), np.array(rotations, int), rest)


@functools.partial(jax.jit, static_argnums=0)
def steps_between(group: LatentGroup, z: jax.Array, z_next: jax.Array) -> jax.Array:
    """(B, step_size): log(z⁻¹z'), each step in the frame of its start."""
    return group.log(group.compose(group.inverse(z), z_next))


def learned_steps(model: WorldModel, data: Dataset) -> Metrics:
    """What each action does, on average over states.

    Returns:
        The `turn` of each circle (A, circles) in radians, and the distance `shift` (A,) in the free
        coordinates. For a group that has rotations in space, their angle `rotation` (A,).
    """
    group, parts = model.group, StepCoordinates.of(model.group)
    z = scoring.encode_frames(model, data, data.source[spread(np.arange(len(data)), 256)])
    is_free, result = ~np.array(group.is_angular, bool), collections.defaultdict(list)
    for action in range(data.actions.width):
        actions = np.full(len(z), action, np.int32)
        moved = in_blocks(functools.partial(model.call, "predict"), z, actions)
        step = in_blocks(functools.partial(steps_between, group), z, moved).astype(float)
        result["turn"].append(np.angle(np.exp(1j * step[:, parts.circles] * parts.radians).mean(0)))
        result["shift"].append(np.linalg.norm((moved - z)[:, is_free], axis=1).mean())
        if len(parts.rotations):
            result["rotation"].append(np.linalg.norm(step[:, parts.rotations], axis=1).mean())
    return {name: json_numbers(values) for name, values in result.items()}
