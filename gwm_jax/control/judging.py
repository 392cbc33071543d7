"""Scoring policies on a task."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.envs import World, tasks, trials


def actor(policy: Any, seed: int, action_count: int, noise: float = 0.0) -> tasks.Actor:
    """`policy` on batches, with a random action in place of a share `noise` of its own."""
    rng, calls = np.random.default_rng(seed), itertools.count()

    def act(obs: np.ndarray, _: np.ndarray, goal_obs: np.ndarray) -> np.ndarray:
        random = rng.integers(action_count, size=len(obs))
        if policy is None:
            return random
        chosen = _act(policy, seed, next(calls), obs, goal_obs)
        return np.where(rng.random(len(obs)) < noise, random, chosen)

    return act


@jax.jit
def _act(policy: Any, seed: int, call: int, obs: jax.Array, goal_obs: jax.Array) -> jax.Array:
    keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), call), len(obs))
    return jnp.ravel(jax.vmap(policy.__call__)(keys, obs, goal_obs))


def scores(task: tasks.Task, results: Sequence[trials.Result]) -> dict[str, float]:
    """Success in percent, the mean return and steps, and steps over the fewest possible."""
    success, total, steps = np.array([result[:3] for result in results], float).T
    values = {"success": 100 * success.mean(), "return": total.mean(), "steps": steps.mean()}
    if np.isfinite(shortest := np.mean([trial.shortest for trial in task.trials])):
        values["steps_over_shortest"] = steps.mean() / shortest
    return {name: float(value) for name, value in values.items()}


def references(world: World, each: Sequence[tasks.Task], action_count: int) -> dict[str, Any]:
    """What an agent is compared with: the best return, chance, and a policy that knows all."""
    task = each[0]
    result: dict[str, Any] = {
        "random": scores(task, trials.play(world, task, actor(None, 0, action_count)))
    }
    if task.oracle is None:
        shortest = [trial.shortest for own in each for trial in own.trials]
        return {"optimal_return": -float(np.mean(shortest)), **result}
    result["true_pose"] = scores(task, trials.play(world, task, task.oracle))
    return {"optimal_return": result["true_pose"]["return"], **result}
