"""Tasks for a world that we know nothing about, such as any of Gymnasium's."""

import functools
from typing import Any

import numpy as np

from gwm_jax.data import Transitions, parts, rewards
from gwm_jax.envs import episodes
from gwm_jax.envs import world as worlds
from gwm_jax.envs.episodes import GOAL_KEYS
from gwm_jax.envs.task import Env, InWorld, Trial
from gwm_jax.envs.world import World
from gwm_jax.errors import InputError

_TRIALS, _DRAWS = 100, 2000
_LOG_SEED = 10**6  # of the walks that supply goals, which no model is trained on
_WALK = 50  # steps
_GOAL_SET = 8
_ACHIEVED, _DESIRED = GOAL_KEYS


class Episodes(InWorld):
    """The world's own episodes. One succeeds if `info` says so, or it earns the best rewards."""

    width = 20

    @property
    def limit(self) -> int:  # type: ignore[override]
        return worlds.episode_length(self.world)

    def _draw(self, env: Env, rng: np.random.Generator) -> list[Trial]:
        unread = env.reset(seed=0)[0]  # a learner is told no goal
        return [Trial(unread, seed) for seed in range(_TRIALS)]

    @functools.cached_property
    def _log(self) -> Transitions:
        return self.world.replace(seed=self.world.seed + _LOG_SEED).collect()

    @functools.cached_property
    def _bar(self) -> tuple[float, bool]:
        """The least reward that counts, and whether the episode must end with it."""
        log, rows = self._log, rewards.best_rows(self._log)
        if log.reward is None or not len(rows):
            return np.inf, False
        if log.terminal is None or not log.terminal[rows].all():
            return float(log.reward[rows].min()), False
        # A late arrival may earn less than any in the log did.
        return float(log.reward[rows].min() + np.median(log.reward)) / 2, True

    def is_solved(
        self, trial: Trial, obs: np.ndarray, terminated: bool, info: dict[str, Any]
    ) -> bool:
        if "success" in info:
            return info["success"]
        least, must_end = self._bar
        return info["reward"] >= least and (terminated or not must_end)


class Rewards(Episodes):
    """The same, with the best-rewarded observations as the goal."""

    def _draw(self, env: Env, rng: np.random.Generator) -> list[Trial]:
        goals = rewards.goal_observations(self._log)
        return [
            Trial(goals[0, ...], seed, goal_set=goals, is_rewarded=True) for seed in range(_TRIALS)
        ]


class Walks(Episodes):
    """The goal is where a random walk from the same start ended, at −1 a step.

    To arrive is to be nearer to it than a usual step goes, or half that if observations are whole
    numbers. No trial starts so near.
    """

    def _draw(self, env: Env, rng: np.random.Generator) -> list[Trial]:
        trials = []
        for seed in range(_DRAWS):
            env.action_space.seed(seed)
            stored = getattr(env, "stored_action", lambda action: action)
            actions = [stored(env.action_space.sample()) for _ in range(rng.integers(_WALK) + 1)]
            walk = episodes.play(env, actions, seed=seed)
            trial = Trial(walk.frames[-1 - walk.terminal[-1], ...], seed)
            if not self.is_solved(trial, walk.frames[0, ...], False, {}):
                trials.append(trial)
            if len(trials) == _TRIALS:
                break
        if not trials:
            raise InputError(f"Random walks in {self.world.name!r} go nowhere, so it has no goals.")
        return trials

    @functools.cached_property
    def _scale(self) -> tuple[np.ndarray, float]:
        """Each entry's range, and the distance within which a goal is reached."""
        with self.make() as env:
            walks = [episodes.random_episode(env, _LOG_SEED, n, _WALK).frames for n in range(20)]
        flat = [np.array([_flat(frame) for frame in walk]) for walk in walks]
        ranges = np.maximum(np.ptp(np.vstack(flat), axis=0), 1e-12)
        steps = np.linalg.norm(np.vstack([np.diff(x, axis=0) for x in flat]) / ranges, axis=1)
        is_whole = not np.any(np.vstack(flat) % 1)
        return ranges, np.median(steps[steps > 0]) / (1 + is_whole) if steps.any() else np.inf

    def is_solved(
        self, trial: Trial, obs: np.ndarray, terminated: bool, info: dict[str, Any]
    ) -> bool:
        ranges, within = self._scale
        return bool(np.linalg.norm((_flat(obs) - _flat(trial.goal_obs)) / ranges) < within)

    def reward(self, trial: Trial, reward: float) -> float:
        return -1.0


class DesiredGoals(Episodes):
    """The world's own `desired_goal`, as the observations whose `achieved_goal` is nearest.

    Where a column of the observations is one of the achieved goal's, it gets the desired value.
    """

    def _draw(self, env: Env, rng: np.random.Generator) -> list[Trial]:
        frames, achieved = list[np.ndarray](), []
        env.action_space.seed(_LOG_SEED)
        while len(frames) < (self.world.transitions or 0):
            env.reset(seed=int(rng.integers(2**31)))
            for _ in range(self.limit):
                obs, _, terminated, truncated, info = env.step(env.action_space.sample())
                frames.append(obs)
                achieved.append(info[_ACHIEVED].ravel())
                if terminated or truncated:
                    break
        trials, places = [], np.array(achieved)
        flat = np.array([_flat(frame) for frame in frames])
        is_copy = np.array([np.isclose(flat, x[:, None]).all(axis=0) for x in places.T])
        for seed in range(_TRIALS):
            desired = env.reset(seed=seed)[1][_DESIRED].ravel()
            apart = np.linalg.norm(places - desired, axis=1)
            # The same frame again, where there are few, is better than a far one.
            rows = np.argsort(apart)[:_GOAL_SET]
            rows = np.where(apart[rows] <= 2 * apart[rows[0]], rows, rows[0])
            goals, first = np.stack([frames[row] for row in rows]), 0
            for part in parts.fields(goals).values():
                for entry in np.ndindex(part.shape[1:]):
                    if is_copy[:, first].any():
                        part[(slice(None), *entry)] = desired[is_copy[:, first].argmax()]
                    first += 1
            trials.append(Trial(goals[0, ...], seed, goal_set=goals))
        return trials

    def is_solved(
        self, trial: Trial, obs: np.ndarray, terminated: bool, info: dict[str, Any]
    ) -> bool:
        return info.get("success", terminated)


def has_goals(world: World) -> bool:
    """Whether its observations are dictionaries with an `achieved_goal` and a `desired_goal`."""
    return set(GOAL_KEYS) <= set(_keys(world))


def without_goal(world: World) -> World:
    """`world` as a model should see it: what is desired is no part of the state."""
    if "keys" in world.options or not has_goals(world):
        return world
    return world.replace(keys=",".join(key for key in _keys(world) if key != _DESIRED))


def _keys(world: World) -> list[str]:
    with world.make() as env:
        return list(getattr(env, "numeric_keys", ()))


def _flat(obs: np.ndarray) -> np.ndarray:
    return np.concatenate(
        [np.ravel(x) for x in parts.fields(np.asarray(obs)).values()], dtype=float
    )
