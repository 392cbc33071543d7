"""PRAE's published planner."""

import dataclasses

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.control.goals import Target
from gwm_jax.control.policy import (
    Carry,
    LatentPolicy,
    Planner,
    Policy,
    Search,
    successors,
)
from gwm_jax.control.value_iteration import prototypes
from gwm_jax.data.dataset import Dataset
from gwm_jax.models.world_model import WorldModel

_PROTOTYPES = 1024
_TEMPERATURE = 0.01
_DISCOUNT = 0.9
_SWEEPS = 150  # published: 500, but the rest would move Q by under a hundredth of a tie
_TIE = 1.4e-4


@dataclasses.dataclass(frozen=True)
class SoftValueIteration(Planner):
    """The planner of van der Pol et al. 2020: soft transitions, and a reward of 1 at the goal."""

    def policy(self, model: WorldModel, data: Dataset) -> Policy:
        points = np.random.default_rng(0).permutation(prototypes(model, data))[:_PROTOTYPES]
        return LatentPolicy(
            _SoftMdp(model, jnp.asarray(points)), jnp.asarray(model.actions.stored())
        )


@flax.struct.dataclass
class _SoftMdp(Search):
    model: WorldModel
    points: jax.Array  # (P, D)
    takes_sets = False

    def aim(self, target: Target) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The prototypes with the goal, which of them are in use, and their Q (A, P + 1)."""
        goal = target.latents[0]

        def logits(latents: jax.Array, targets: jax.Array) -> jax.Array:
            """Of each action taking each of the latents to each target, (A, latents, targets)."""
            after = successors(self.model, latents, jnp.arange(self.model.actions.width))
            squared = jax.vmap(lambda a: group.pairwise_distance(a, targets, "squared"))(after)
            return -squared / (2 * _TEMPERATURE)

        group = self.model.group
        # The goal is one more prototype, unless it repeats one. Its row and column are kept apart
        # from the rest, so that a batch of goals shares one matrix.
        is_goal = group.distance(self.points, goal, "squared") <= 2e-8
        points = jnp.vstack([self.points, goal])
        reward = jnp.append(is_goal, ~is_goal.any()).astype(goal.dtype)
        is_used = jnp.append(jnp.ones_like(is_goal), ~is_goal.any())
        among = logits(self.points, self.points)
        odds = logits(self.points, goal[None])[..., 0] - jax.nn.logsumexp(among, axis=-1)
        into_goal = is_used[-1] * jax.nn.sigmoid(odds)
        from_goal = jax.nn.softmax(logits(goal[None], points), where=is_used)
        among = jax.nn.softmax(among)

        def sweep(_: int, q: jax.Array) -> jax.Array:
            value = q.max(axis=0)
            expected = (1 - into_goal) * (among @ value[:-1]) + into_goal * value[-1]
            return reward + _DISCOUNT * jnp.hstack([expected, from_goal @ value])

        q = jax.lax.fori_loop(0, _SWEEPS, sweep, jnp.zeros((len(among), len(points))))
        return points, is_used, q

    def choose(self, key: jax.Array, z: jax.Array, aim: Carry) -> tuple[Carry, jax.Array]:
        points, is_used, q = aim
        q = q[:, jnp.where(is_used, self.model.group.distance(points, z), jnp.inf).argmin()]
        is_best = q >= q.max() - _TIE
        return aim, jnp.argmax(is_best + 0.5 * jax.random.uniform(key, q.shape))
