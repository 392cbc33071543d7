"""Model-predictive control: sample plans, improve the best, and take one step of the winner."""

import dataclasses

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.control.goals import Target
from gwm_jax.control.mdp import StepMetric
from gwm_jax.control.policy import LatentPolicy, Policy, Search, StatePlanner, successors
from gwm_jax.data.dataset import Dataset
from gwm_jax.errors import InputError
from gwm_jax.evaluation.geometry import spread
from gwm_jax.models.network import Latent
from gwm_jax.models.world_model import WorldModel

_SAMPLED_ACTIONS = 128
_PLANS = 96
_ELITES = 12
_ROUNDS = 3


@dataclasses.dataclass(frozen=True)
class MPC(StatePlanner):
    """At each step, improves 96 plans over 3 rounds, and takes the first action of the best.

    A plan's cost is its closest approach to the goal in the latent. Continuous actions come from
    128 of the data's.

    Attributes:
        horizon: the steps that a plan looks ahead.

    Example:
        >>> import gwm_jax as gwm
        >>> data = gwm.World("passage").collect()
        >>> model = gwm.train(data, "S1", steps=50).model()
        >>> policy = gwm.planner(model, data, using=gwm.control.MPC(horizon=5))
    """

    horizon: int = 20

    def __post_init__(self) -> None:
        if self.horizon < 1:
            raise InputError(f"horizon is {self.horizon}; it must be at least 1.")

    def on_states(self, model: WorldModel, data: Dataset) -> Policy:
        """Internal: `policy`, for a model without memory."""
        actions = model.actions
        if actions.is_discrete:
            stored = actions.stored()
        else:
            sample = data.action[spread(np.arange(len(data)), _SAMPLED_ACTIONS), : actions.width]
            stored = sample.reshape(-1, *actions.shape)
        canonical = np.arange(actions.width) if actions.is_discrete else actions.canonical(stored)
        metric = StepMetric(model.group)
        search = Sampling(model, metric, jnp.asarray(canonical), self.horizon)
        return LatentPolicy(search, jnp.asarray(stored))


@flax.struct.dataclass
class Sampling(Search):
    """A plan is a sequence of rows of `actions`, made of stretches that repeat one of them."""

    model: WorldModel
    metric: StepMetric
    actions: jax.Array  # canonical: every discrete action, or a sample of continuous ones
    horizon: int = flax.struct.field(pytree_node=False)

    def choose(self, key: jax.Array, z: Latent, goal: Target) -> tuple[Target, jax.Array]:
        """The first step of the best plan."""
        distance, time = self.metric, jnp.arange(self.horizon)[:, None]
        start = jax.tree.map(lambda leaf: leaf[None], z)
        after = successors(self.model, start, self.actions)
        # Actions that do nothing here, such as those of absent objects, are seldom worth a try.
        effect = distance(after, z)[:, 0]
        effect = jnp.minimum(effect, 0.1 * effect.max())
        odds = effect + 0.01 * effect.max() + 1e-12

        def draw(key: jax.Array) -> jax.Array:
            return jax.random.choice(key, len(odds), (_PLANS,), p=odds / odds.sum())

        def cost(plans: jax.Array) -> jax.Array:
            def advance(z: Latent, rows: jax.Array) -> tuple[Latent, jax.Array]:
                z = self.model.call("predict", z, self.actions[rows])
                return z, goal.distance(distance, z)

            many = jax.tree.map(lambda leaf: jnp.repeat(leaf, _PLANS, axis=0), start)
            # The nearest so far: what follows the closest approach is free, and sooner is better.
            nearest = jax.lax.cummin(jax.lax.scan(advance, many, plans)[1])
            return nearest[-1] + 0.25 * nearest.mean(axis=0)

        def overwrite(key: jax.Array, plans: jax.Array) -> jax.Array:
            """Gives one stretch of each plan a new action. Short and early ones are likelier."""
            what, where = jax.random.split(key)
            first, length = (self.horizon * jax.random.uniform(where, (2, _PLANS)) ** 2).astype(int)
            is_new = (first <= time) & (time <= first + length)
            return jnp.where(is_new, draw(what), plans)

        def improve(plans: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
            elites = plans[:, jnp.argsort(cost(plans))[:_ELITES]]
            children = overwrite(key, jnp.tile(elites, _PLANS // _ELITES))
            return children.at[:, :_ELITES].set(elites), elites[0, 0]

        def greedy(z: Latent, _: None) -> tuple[Latent, jax.Array]:
            after = successors(self.model, z, self.actions)
            best = jnp.argmin(goal.distance(distance, after)[:, 0])
            return jax.tree.map(lambda leaf: leaf[best], after), best

        first, *others = jax.random.split(key, 5)
        plans = jnp.tile(draw(first), (self.horizon, 1))
        for each in others[:-1]:
            plans = overwrite(each, plans)
        # Random plans seldom end exactly at a goal that is near, and a greedy one does.
        plans = plans.at[:, 0].set(jax.lax.scan(greedy, start, length=self.horizon)[1])
        return goal, jax.lax.scan(improve, plans, jax.random.split(others[-1], _ROUNDS))[1][-1]
