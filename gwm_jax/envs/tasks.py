"""What an agent is asked to do in each world, and what the best possible result is."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse.csgraph

from gwm_jax.envs import episodes
from gwm_jax.envs.world import World
from gwm_jax.errors import InputError

_NAVIGATION_STARTS = 50
_PUZZLES = 50
_PUZZLE_MOVES = 10
_LOCKSTEP = 128

# A batch of observations, true states and goal observations to a batch of actions.
Actor = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Trial(NamedTuple):
    start: np.ndarray
    goal_obs: np.ndarray
    goal: np.ndarray | None  # a state to reach at −1 a step, or None for the world's own task
    shortest: float  # steps, or a lower bound on them; NaN if unknown


class Task(NamedTuple):
    trials: list[Trial]
    limit: int  # steps in one episode
    width: int  # episodes that are played side by side
    oracle: Actor | None = None  # reads the true state


def require_task(world: World) -> None:
    """Refuses a world in which we would not know what to ask of an agent."""
    with world.make() as env:
        if not any(hasattr(env, name) for name in ("states", "scenes", "steer")):
            raise InputError(
                f"The world {world.name!r} has no built-in task. Train on it, and give "
                "gwm.planner goals of your own."
            )


def with_goal(world: World) -> World:
    """`world` with rewards: a small one that has no goal gets one in its last cell."""
    with world.make() as env:
        if not hasattr(env, "states") or env.goal is not None:
            return world
        return world.replace(goal=tuple(size - 1 for size in env.sizes[:2]))


def task(world: World, scenes: Sequence[int] | None = None) -> Task:
    """The same trials for every agent. An object world's take place in `scenes`, if given."""
    rng = np.random.default_rng(0)
    with world.make() as env:
        if hasattr(env, "states"):
            return _cells(env, rng)
        if hasattr(env, "scenes"):
            return _puzzles(world, env, scenes, rng)
        return _navigation(env, rng)


def _picture(env: Any, state: np.ndarray) -> np.ndarray:
    return env.reset(options={"state": state})[0]


def _cells(env: Any, rng: np.random.Generator) -> Task:
    """Every start state, with the world's goal or else a random one."""
    data, states = episodes.every_pair(env), env.states()
    ends = [np.ravel_multi_index(tuple(s.T), env.sizes) for s in (data.next_state, data.state)]  # type: ignore[union-attr]
    backwards = scipy.sparse.csr_array((np.ones(len(data)), ends), shape=(len(states),) * 2)
    trials = []
    for number, start in enumerate(states):
        if env.goal is None:
            goals = (number + rng.integers(1, len(states), 1)) % len(states)
        else:
            goals = np.flatnonzero((states[:, : len(env.goal)] == env.goal).all(axis=1))
        steps = scipy.sparse.csgraph.dijkstra(
            backwards, indices=goals, unweighted=True, min_only=True
        )
        if steps[number]:
            goal = states[goals[0]]
            trials.append(
                Trial(start, _picture(env, goal), goal if env.goal is None else None, steps[number])
            )
    return Task(trials, 3 * int(max(trial.shortest for trial in trials)), _LOCKSTEP)


def _puzzles(
    world: World, env: Any, scenes: Sequence[int] | None, rng: np.random.Generator
) -> Task:
    """A goal picture some random moves away."""
    trials: list[Trial] = []
    while len(trials) < _PUZZLES:
        scene = {} if scenes is None else {"scenes": int(rng.choice(scenes))}
        with contextlib.closing(world.replace(**scene).make()) as own:
            walk = own.collect(_PUZZLE_MOVES, _PUZZLE_MOVES, int(rng.integers(2**31)))
        start, goal = walk.state[[0, -1]]
        if distance := np.abs(goal - start).sum():
            trials.append(Trial(start, _picture(env, goal), goal, float(distance)))
    return Task(trials, 5 * _PUZZLE_MOVES, 1)


def _navigation(env: Any, rng: np.random.Generator) -> Task:
    """Random starts. The goal picture is the view from the goal, in a random direction."""
    trials = [
        Trial(
            env.reset(seed=int(rng.integers(2**31)))[1]["state"],
            _picture(env, np.append(env.goal, rng.uniform(0, math.tau))),
            None,
            math.nan,
        )
        for _ in range(_NAVIGATION_STARTS)
    ]
    return Task(
        trials, env.max_steps, 1, lambda _, states, __: np.array(list(map(env.steer, states)))
    )
