"""One policy in many episodes at once, called from the host."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.control.goals import Goal, Observation
from gwm_jax.control.policy import Carry, Policy
from gwm_jax.data import parts
from gwm_jax.errors import InputError


class Batch:
    """Keeps the carries and the keys."""

    def __init__(self, policy: Policy, seed: int) -> None:
        if not isinstance(policy, Policy):
            raise InputError(f"policy is a {type(policy).__name__}; pass a gwm.control.Policy.")
        # One that is no pytree is compiled in as it is.
        self._policy = _Constant(policy) if jax.tree_util.all_leaves([policy]) else policy
        self._seed, self._calls, self._carry = seed, 0, None

    def aim(self, goals: Sequence[Observation | Goal]) -> None:
        self._carry = _init(self._policy, stacked(goals))

    def act(self, observations: Sequence[Observation], is_over: Sequence[bool]) -> np.ndarray:
        """An action for each episode, or 0 for one that is over."""
        self._carry, actions = _step(
            self._policy,
            self._carry,
            self._seed,
            self._calls,
            stacked(observations),
            np.array(is_over),
        )
        self._calls += 1
        return np.array(actions)

    def steps_to_go(self, observations: Sequence[Observation]) -> np.ndarray:
        return np.array(_steps_to_go(self._policy, self._carry, stacked(observations)))


class StableWorldModelPolicy:
    """A policy as stable-worldmodel's `World.set_policy` and `World.evaluate` take one.

    Args:
        policy: from `gwm.planner`. The world's frames must have the size that it was trained on.
        seed: of its keys.
        obs: the entry of the world's `infos` that it sees.
        goal: the entry that is its goal. When any goal changes, it plans all of them again.

    Example:
        >>> import gwm_jax as gwm
        >>> data = gwm.World("passage").collect()
        >>> policy = gwm.planner(gwm.train(data, "S1", steps=50).model(), data)
        >>> infos = {"pixels": data.obs[:2, None], "goal": data.next_obs[:2, None]}
        >>> gwm.control.StableWorldModelPolicy(policy).get_action(infos).tolist()
        [0, 1]
    """

    def __init__(
        self, policy: Policy, seed: int = 0, obs: str = "pixels", goal: str = "goal"
    ) -> None:
        self._batch, self._keys, self._goals = Batch(policy, seed), (obs, goal), np.zeros(0)

    def set_env(self, envs: object) -> None:
        """Forgets the last episodes."""
        self._goals = np.zeros(0)

    def get_action(self, infos: Mapping[str, Any]) -> np.ndarray:
        """Actions (n, ...), from histories (n, T, ...) of which it reads the last."""
        obs, goals = (np.array(infos[key])[:, -1] for key in self._keys)
        if not np.array_equal(goals, self._goals):
            self._goals = goals
            self._batch.aim(list(goals))
        # `World.evaluate` goes on asking for an episode that has ended.
        ended = (
            np.array(infos["terminated"])[:, -1] if "terminated" in infos else np.zeros(len(obs))
        )
        return self._batch.act(list(obs), list(ended == 1))


def as_parts(obs: Any) -> Any:
    """Observations that come as records, as the dictionaries that a policy takes."""
    return parts.fields(obs) if isinstance(obs, np.ndarray) and obs.dtype.names else obs


def stacked(each: Sequence[Observation | Goal]) -> Any:
    """One batch, with any records as dictionaries."""
    return jax.tree.map(lambda *leaves: as_parts(np.stack(leaves)), *each)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class _Constant(Policy):
    policy: Policy

    def init(self, goal_obs: Observation) -> Carry:
        return self.policy.init(goal_obs)

    def step(self, carry: Carry, key: jax.Array, obs: Observation) -> tuple[Carry, jax.Array]:
        return self.policy.step(carry, key, obs)

    def steps_to_go(self, carry: Carry, obs: Observation) -> jax.Array:
        return self.policy.steps_to_go(carry, obs)


# Under vmap, every episode would pay for the branches and sweeps that any one of them needs.
@jax.jit
def _init(policy: Policy, goal_obs: Observation) -> Carry:
    return jax.lax.map(policy.init, goal_obs)


@jax.jit
def _step(
    policy: Policy, carry: Carry, seed: int, call: int, obs: Observation, is_over: np.ndarray
) -> tuple[Carry, jax.Array]:
    def one(own: tuple[Any, ...]) -> tuple[Carry, jax.Array]:
        skips, *inputs = own
        shapes = jax.eval_shape(policy.step, *inputs)
        zeros = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), shapes)
        return jax.lax.cond(skips, lambda: zeros, lambda: policy.step(*inputs))

    keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), call), len(is_over))
    return jax.lax.map(one, (is_over, carry, keys, obs))


@jax.jit
def _steps_to_go(policy: Policy, carry: Carry, obs: Observation) -> jax.Array:
    return jax.vmap(policy.steps_to_go)(carry, obs)
