"""The scene model's planner. It works on the scene in view, and needs no log of that layout."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.blocks import in_single_precision
from gwm_jax.control.goals import Goal, Observation, Target, ignored
from gwm_jax.control.policy import Planner, Policy, as_stored, require_finite, unless_aimless
from gwm_jax.data.dataset import Dataset
from gwm_jax.errors import InputError
from gwm_jax.evaluation.geometry import spread
from gwm_jax.mapping.features import farthest_points
from gwm_jax.methods.scene.network import MAX_NUMBERS
from gwm_jax.methods.scene.search import DISCOUNT, Aim, Grid, Leg
from gwm_jax.methods.scene.space import Scene
from gwm_jax.models.world_model import WorldModel, centred, either

_ACTIONS = 16  # of a continuous space
_CHANGED = 0.5  # by which a cell must differ from the one that was planned on


@dataclasses.dataclass(frozen=True)
class ScenePlanner(Planner):
    """Value iteration on Δ's predictions at every pose. It plans again when the scene changes."""

    def policy(self, model: WorldModel, data: Dataset) -> "ScenePolicy":
        if model.actions.is_discrete:
            return ScenePolicy(model, jnp.arange(model.actions.width), model.actions.stored())
        stored = data.action[spread(np.arange(len(data))), : model.actions.width]
        stored = stored[farthest_points(stored / (stored.std(axis=0) + 1e-12), _ACTIONS)[0]]
        stored = stored.reshape(-1, *model.actions.shape)
        return ScenePolicy(model, jnp.asarray(model.actions.canonical(stored)), stored)


class _Episode(NamedTuple):
    """The carry. Its arrays are flat and padded, so that they fit a scene of any size."""

    aim: Aim
    leg: Leg
    cells: jax.Array  # the scene that the leg was planned on
    pose: jax.Array  # where the body is expected next
    has_plan: jax.Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class ScenePolicy(Policy):
    """A goal's frames say only where the body is to be. `Goal.rewarded` is any rewarded move."""

    model: WorldModel
    actions: jax.Array  # canonical
    stored_actions: jax.Array | np.ndarray

    @property
    def takes_sets(self) -> bool:
        return True

    def init(self, goal_obs: Observation | Goal) -> _Episode:
        goal = goal_obs if isinstance(goal_obs, Goal) else Goal(goal_obs)
        model = self.model.sized_for(goal.obs)
        frames = centred(model.observations, goal.obs).reshape(-1, *model.observations.shape)
        if not len(frames):
            raise InputError("The goal is an empty set. Give it at least one observation.")
        is_reward = goal.is_rewarded and "reward" in model.network.heads
        poses = model.encode_centred(require_finite(model, frames)).pose
        aim = Aim(Target(poses, ignored(model, goal.ignore)), jnp.array(is_reward))
        blank, none = jnp.zeros(MAX_NUMBERS, jnp.float32), jnp.array(-1, jnp.int32)
        return _Episode(aim, Leg(blank, none, blank[0]), blank, poses[0], jnp.array(False))

    def step(self, carry: _Episode, key: jax.Array, obs: Observation) -> tuple[_Episode, jax.Array]:
        return _act(*self._sized(obs), carry, key)

    def steps_to_go(self, carry: _Episode, obs: Observation) -> jax.Array:
        return _steps_to_go(*self._sized(obs), carry)

    def _sized(self, obs: Observation) -> tuple["ScenePolicy", jax.Array]:
        model = self.model.sized_for(obs)
        if (frame := centred(model.observations, obs)).shape != model.observations.shape:
            raise InputError("The policy takes one observation. For a batch, use jax.vmap.")
        return dataclasses.replace(self, model=model), frame


def _planned(policy: ScenePolicy, obs: jax.Array, carry: _Episode) -> tuple[Grid, Scene, _Episode]:
    """The scene to act in, and a plan for it. What the body hides is remembered."""
    seen: Scene = policy.model.encode_centred(obs)
    grid, shape = Grid(policy.model, policy.actions, seen.cells.shape[:2]), seen.cells.shape
    if math.prod(grid.counts) > MAX_NUMBERS:
        raise InputError(f"The scene has over {MAX_NUMBERS} poses to plan on. Crop the frames.")
    known, is_seen = carry.cells[: seen.cells.size].reshape(shape), jnp.isfinite(seen.pose).all()
    is_shown = (grid.space.is_visible(seen)[..., None] | ~carry.has_plan) & is_seen
    z = Scene(jnp.where(is_seen, seen.pose, carry.pose), jnp.where(is_shown, seen.cells, known))

    def plan() -> _Episode:
        leg = grid.plan(z, carry.aim)
        leg = leg._replace(values=carry.leg.values.at[: leg.values.size].set(leg.values))
        cells = carry.cells.at[: z.cells.size].set(z.cells.ravel())
        return carry._replace(leg=leg, cells=cells, has_plan=is_seen)

    is_new = is_seen & (~carry.has_plan | jnp.any(jnp.abs(z.cells - known) > _CHANGED))
    return grid, z, jax.lax.cond(is_new, plan, lambda: carry)


@jax.jit
@in_single_precision
def _act(
    policy: ScenePolicy, obs: jax.Array, carry: _Episode, key: jax.Array
) -> tuple[_Episode, jax.Array]:
    grid, z, carry = _planned(policy, obs, carry)
    values = grid.choices(z, carry.aim, carry.leg)
    # Where it knows no way, a random move may show it one.
    chosen = jnp.where(values.any(), values.argmax(), jax.random.choice(key, len(values)))
    batch = jax.tree.map(lambda x: x[None], (z, policy.actions[chosen]))
    pose = either(carry.has_plan, policy.model.call("predict", *batch).pose[0], carry.pose)
    action = as_stored(policy.model.actions, policy.stored_actions[chosen])
    has_goal = jnp.isfinite(carry.aim.poses.latents).all()
    return carry._replace(pose=pose), unless_aimless(has_goal, action)


@jax.jit
@in_single_precision
def _steps_to_go(policy: ScenePolicy, obs: jax.Array, carry: _Episode) -> jax.Array:
    grid, z, carry = _planned(policy, obs, carry)
    corners, weights = grid.interpolation(z.pose)
    steps = jnp.log(carry.leg.values[corners] @ weights) / math.log(DISCOUNT)
    return jnp.where(carry.has_plan, jnp.abs(steps), jnp.nan)
