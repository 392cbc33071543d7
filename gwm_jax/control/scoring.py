"""Scoring any policy on any task, in the real environment."""

import contextlib
from collections.abc import Callable, Container, Generator, Sequence
from typing import NamedTuple

import numpy as np

from gwm_jax.control.batches import Batch
from gwm_jax.control.goals import Goal, Observation
from gwm_jax.control.policy import Policy
from gwm_jax.envs.task import Env, Task, Trial
from gwm_jax.envs.workers import exit_on_sigterm
from gwm_jax.errors import InputError
from gwm_jax.evaluation.trained import Metrics


class Result(NamedTuple):
    success: bool
    total_reward: float
    steps: int
    frames: list[np.ndarray]  # all of them only if the trial is recorded
    states: list[np.ndarray]


class Shown(NamedTuple):
    """A trial for the report, as an agent and the random policy played it."""

    trial: Trial
    own: Result
    random: Result


class _View(NamedTuple):
    obs: np.ndarray
    state: np.ndarray  # the true one, if the environment gives it
    is_over: bool = False


_Act = Callable[[Sequence[_View]], Sequence[object]]
# From a batch of environments and their trials, the function that acts in them.
Actor = Callable[[Sequence[Env], Sequence[Trial]], _Act]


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
    own, random = (play(task, trials, each) for each in (Acting(policy, seed), at_random(seed)))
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


class Acting:
    """`policy` as an `Actor`, with a random action in place of a share `noise` of its own."""

    def __init__(self, policy: Policy, seed: int, noise: float = 0.0) -> None:
        self._policy, self._noise = policy, noise
        self._batch, self._rng = Batch(policy, seed), np.random.default_rng(seed)
        self.expected: list[float] = []  # its steps to go at the start of each trial

    def __call__(self, envs: Sequence[Env], trials: Sequence[Trial]) -> _Act:
        self._batch.aim([goal_of(trial, self._policy) for trial in trials])
        known = len(self.expected)

        def act(views: Sequence[_View]) -> Sequence[object]:
            observations = [view.obs for view in views]
            if len(self.expected) == known:
                self.expected += self._batch.steps_to_go(observations).tolist()
            chosen = self._batch.act(observations, [view.is_over for view in views])
            if not self._noise:
                return list(chosen)
            random = np.array(_random_actions(envs, self._rng))
            return list(np.where(self._rng.random(len(views)) < self._noise, random, chosen))

        return act


def goal_of(trial: Trial, policy: Policy) -> Observation | Goal:
    """All that a trial says of its goal, if the policy can take it."""
    if not policy.takes_sets:
        return trial.goal_obs
    frames = trial.goal_obs if trial.goal_set is None else trial.goal_set
    return Goal(frames, trial.ignore, trial.is_rewarded)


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


def play(
    task: Task, trials: Sequence[Trial], actor: Actor, record: Container[int] = ()
) -> list[Result]:
    """The result of each trial, with frames if it is in `record`. All batches have one size."""
    results: list[Result] = []
    width = min(task.width, len(trials))
    with exit_on_sigterm(), contextlib.ExitStack() as stack:
        envs = [stack.enter_context(contextlib.closing(task.make())) for _ in range(width)]
        for first in range(0, len(trials), width):
            own = trials[first : first + width]
            episodes = [
                _episode(task, env, trial, first + n in record)
                for n, (env, trial) in enumerate(zip(envs, own, strict=False))
            ]
            padded = [*own, *[own[0]] * (width - len(own))]
            results += _in_lockstep(episodes, actor(envs, padded), width)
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
        success = bool(task.is_solved(trial, obs, terminated, {"reward": reward, **info}))
        total, steps = total + task.reward(trial, reward), steps + 1
        views = [*views * is_recorded, _View(obs, info.get("state", obs))]
        is_over = success or terminated or truncated
    return Result(success, total, steps, [v.obs for v in views], [v.state for v in views])


def _in_lockstep(
    episodes: list[Generator[_View, object, Result]],
    act: _Act,
    width: int,
) -> list[Result]:
    results: dict[int, Result] = {}
    views = [next(episode) for episode in episodes]
    views += [views[0]._replace(is_over=True)] * (width - len(views))
    while len(results) < len(episodes):
        actions = act(views)
        for number, episode in enumerate(episodes):
            if number not in results:
                try:
                    views[number] = episode.send(actions[number])
                except StopIteration as end:
                    results[number], views[number] = end.value, views[number]._replace(is_over=True)
    return [results[number] for number in range(len(episodes))]
