"""Playing a task's trials in the real environment."""

import contextlib
from collections.abc import Generator
from typing import Any, NamedTuple

import numpy as np

from gwm_jax.envs.tasks import Actor, Task, Trial
from gwm_jax.envs.workers import exit_on_sigterm
from gwm_jax.envs.world import World


class Result(NamedTuple):
    success: bool
    total_reward: float
    steps: int
    frames: list[np.ndarray]  # kept for one trial only
    states: list[np.ndarray]


def play(world: World, task: Task, actor: Actor, record: int = -1) -> list[Result]:
    """The result of each trial. `actor` always gets batches of one size."""
    results: list[Result] = []
    width = min(task.width, len(task.trials))
    with exit_on_sigterm(), contextlib.ExitStack() as stack:
        envs = [stack.enter_context(world.make()) for _ in range(width)]
        for first in range(0, len(task.trials), width):
            trials = task.trials[first : first + width]
            episodes = [
                _episode(env, trial, task.limit, first + n == record)
                for n, (env, trial) in enumerate(zip(envs, trials, strict=False))
            ]
            results += _in_lockstep(episodes, actor, width)
    return results


def _episode(env: Any, trial: Trial, limit: int, is_recorded: bool) -> Generator[Any, Any, Result]:
    """Yields what an actor sees, and is sent its action."""
    obs, info = env.reset(options={"state": trial.start})
    frames, states, total, steps, success = [obs], [info["state"]], 0.0, 0, False
    while steps < limit and not success:
        obs, reward, success, _, info = env.step((yield obs, info["state"], trial.goal_obs))
        if trial.goal is not None:
            reward, success = -1.0, np.array_equal(info["state"], trial.goal)
        total, steps = total + reward, steps + 1
        if is_recorded:
            frames.append(obs)
            states.append(info["state"])
    return Result(success, total, steps, frames, states)


def _in_lockstep(
    episodes: list[Generator[Any, Any, Result]], actor: Actor, width: int
) -> list[Result]:
    results: dict[int, Result] = {}
    views = [next(episode) for episode in episodes]
    views += views[:1] * (width - len(views))
    while len(results) < len(episodes):
        actions = np.asarray(actor(*map(np.stack, zip(*views, strict=True))))
        for number, episode in enumerate(episodes):
            if number not in results:
                try:
                    views[number] = episode.send(int(actions[number]))
                except StopIteration as end:
                    results[number] = end.value
    return [results[number] for number in range(len(episodes))]
