"""Scoring any policy on any task, in the real environment."""

import contextlib
import dataclasses
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from gwm_jax.control.policy import Carry, Observation, Policy
from gwm_jax.data import parts
from gwm_jax.envs.tasks import Env, Task, Trial
from gwm_jax.envs.workers import exit_on_sigterm
from gwm_jax.errors import InputError
from gwm_jax.evaluation.trained import Metrics


class Result(NamedTuple):
    success: bool
    total_reward: float
    steps: int
    frames: list[np.ndarray]  # kept for one trial only
    states: list[np.ndarray]


class _View(NamedTuple):
    obs: np.ndarray
    state: np.ndarray  # the true one, if the environment gives it


# From a batch of environments and their goals, the function that acts in them.
Actor = Callable[
    [Sequence[Env], Sequence[Observation]], Callable[[Sequence[_View]], Sequence[object]]
]


def score(policy: Policy, task: Task, seed: int = 0) -> Metrics:
    """Plays each of the task's trials, with the policy and with random actions.

    Args:
        policy: a `Policy`, or a JAX function `policy(key, obs, goal_obs)`.
        task: such as `task_of(world)`.
        seed: of the policy's keys.

    Returns:
        `success` in percent, the mean `return` and `steps`, `steps_over_shortest` if the trials
        know their shortest, the count of `trials`, and the same scores under `random`.

    Example:
        >>> import gwm_jax as gwm
        >>> world = gwm.World("passage")
        >>> policy = gwm.planner(gwm.train(world, steps=50).model(), world.collect())
        >>> gwm.control.score(policy, gwm.control.task_of(world))["success"]
        100.0
    """
    trials = trials_of(task)
    own, random = (play(task, trials, each) for each in (acting(policy, seed), at_random(seed)))
    return {**summary(trials, own), "trials": len(trials), "random": summary(trials, random)}


def trials_of(task: Task) -> list[Trial]:
    if not isinstance(task, Task) or not (trials := list(task.trials())):
        raise InputError(f"The task is {task!r}; give a gwm.control.Task that has some trials.")
    return trials


def summary(trials: Sequence[Trial], results: Sequence[Result]) -> dict[str, float]:
    success, total, steps = np.array([result[:3] for result in results], float).T
    values = {"success": 100 * success.mean(), "return": total.mean(), "steps": steps.mean()}
    if 0 < (shortest := np.mean([trial.shortest for trial in trials])) < np.inf:
        values["steps_over_shortest"] = steps.mean() / shortest
    return {name: float(value) for name, value in values.items()}


def acting(policy: Policy, seed: int, noise: float = 0.0) -> Actor:
    """`policy` on batches, with a random action in place of a share `noise` of its own."""
    policy = policy if hasattr(policy, "step") else _Memoryless(policy)
    # One that is no pytree is compiled in as it is.
    traced = _Constant(policy) if jax.tree_util.all_leaves([policy]) else policy
    rng, calls = np.random.default_rng(seed), iter(range(2**31))

    def begin(
        envs: Sequence[Env], goals: Sequence[Observation]
    ) -> Callable[[Sequence[_View]], Sequence[object]]:
        carry = _init(traced, _stacked(goals))

        def act(views: Sequence[_View]) -> Sequence[object]:
            nonlocal carry
            carry, chosen = _step(
                traced, carry, seed, next(calls), _stacked([v.obs for v in views])
            )
            if not noise:
                return list(np.asarray(chosen))
            random = np.array(_random_actions(envs, rng))
            return list(np.where(rng.random(len(views)) < noise, random, chosen))

        return act

    return begin


def at_random(seed: int) -> Actor:
    rng = np.random.default_rng(seed)
    return lambda envs, _: lambda _: _random_actions(envs, rng)


def by_oracle(oracle: Callable[[Env, np.ndarray], object]) -> Actor:
    """A task's own policy, which reads the true state."""
    return lambda envs, _: lambda views: list(map(oracle, envs, (view.state for view in views)))


def _random_actions(envs: Sequence[Env], rng: np.random.Generator) -> list[object]:
    space = envs[0].action_space
    if hasattr(space, "start") and not space.shape:
        return list(space.start + rng.integers(space.n, size=len(envs)))
    space.seed(int(rng.integers(2**31)))
    return [space.sample() for _ in envs]


def _stacked(observations: Sequence[Observation]) -> Observation:
    """A batch. An observation with parts may come as a dictionary or as a record."""
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *observations)
    return parts.fields(batch) if isinstance(batch, np.ndarray) and batch.dtype.names else batch


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class _Constant:
    policy: Policy

    def init(self, goal_obs: Observation) -> Carry:
        return self.policy.init(goal_obs)

    def step(self, carry: Carry, key: jax.Array, obs: Observation) -> tuple[Carry, jax.Array]:
        return self.policy.step(carry, key, obs)


@dataclasses.dataclass(frozen=True)
class _Memoryless(Policy):
    function: Callable[..., jax.Array]

    def init(self, goal_obs: Observation) -> Carry:
        return goal_obs

    def step(self, carry: Carry, key: jax.Array, obs: Observation) -> tuple[Carry, jax.Array]:
        return carry, self.function(key, obs, carry)


@jax.jit
def _init(policy: Policy, goal_obs: Observation) -> Carry:
    return jax.vmap(policy.init)(goal_obs)


@jax.jit
def _step(
    policy: Policy, carry: Carry, seed: int, call: int, obs: Observation
) -> tuple[Carry, jax.Array]:
    count = len(jax.tree.leaves(obs)[0])
    keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), call), count)
    return jax.vmap(policy.step)(carry, keys, obs)


def play(task: Task, trials: Sequence[Trial], actor: Actor, record: int = -1) -> list[Result]:
    """The result of each trial. The actor always gets batches of one size."""
    results: list[Result] = []
    width = min(task.width, len(trials))
    with exit_on_sigterm(), contextlib.ExitStack() as stack:
        envs = [stack.enter_context(contextlib.closing(task.make())) for _ in range(width)]
        for first in range(0, len(trials), width):
            own = trials[first : first + width]
            episodes = [
                _episode(task, env, trial, first + n == record)
                for n, (env, trial) in enumerate(zip(envs, own, strict=False))
            ]
            goals = [trial.goal_obs for trial in own] + [own[0].goal_obs] * (width - len(own))
            results += _in_lockstep(episodes, actor(envs, goals), width)
    return results


def _episode(
    task: Task, env: Env, trial: Trial, is_recorded: bool
) -> Generator[_View, object, Result]:
    """Yields what an actor sees, and is sent its action."""
    obs, info = env.reset(seed=trial.seed, options=trial.options)
    views, total, steps, success, is_over = (
        [_View(obs, info.get("state", obs))],
        0.0,
        0,
        False,
        False,
    )
    while steps < task.limit and not is_over:
        action = yield views[-1]
        if (shape := env.action_space.shape) is not None:
            action = np.reshape(action, shape).astype(env.action_space.dtype)[()]  # type: ignore[call-overload]
        obs, reward, terminated, truncated, info = env.step(action)
        success = bool(task.is_solved(trial, obs, terminated, info))
        total, steps = total + task.reward(trial, reward), steps + 1
        views = [*views * is_recorded, _View(obs, info.get("state", obs))]
        is_over = success or terminated or truncated
    return Result(success, total, steps, *map(list, zip(*views, strict=True)))


def _in_lockstep(
    episodes: list[Generator[_View, object, Result]],
    act: Callable[[Sequence[_View]], Sequence[object]],
    width: int,
) -> list[Result]:
    results: dict[int, Result] = {}
    views = [next(episode) for episode in episodes]
    views += views[:1] * (width - len(views))
    while len(results) < len(episodes):
        actions = act(views)
        for number, episode in enumerate(episodes):
            if number not in results:
                try:
                    views[number] = episode.send(actions[number])
                except StopIteration as end:
                    results[number] = end.value
    return [results[number] for number in range(len(episodes))]
