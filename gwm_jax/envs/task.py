"""What an agent is asked to do."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from gwm_jax.envs.world import World

Env: TypeAlias = Any  # of Gymnasium, which is an extra


class Trial(NamedTuple):
    """One episode of a task.

    Attributes:
        goal_obs: the observation that the policy is given as its goal.
        seed: for the environment's `reset`.
        options: for the same.
        goal: anything that the task needs to tell success.
        shortest: the fewest steps that it takes, or a lower bound on them, if that is known.
        goal_set: observations (G, ...) of which any will do. The built-in planners get these in
            place of `goal_obs`. Every trial of a task has as many.
        ignore: for the same planners, as in `Goal`. Every trial of a task has the same.
        is_rewarded: likewise.
    """

    goal_obs: np.ndarray
    seed: int | None = None
    options: dict[str, Any] | None = None
    goal: np.ndarray | None = None
    shortest: float = math.nan
    goal_set: np.ndarray | None = None
    ignore: Sequence[int] | Literal["angles"] = ()
    is_rewarded: bool = False


class Task(abc.ABC):
    """Trials in a Gymnasium environment. A subclass gives `make` and `trials`.

    Attributes:
        limit: the most steps in one episode.
        width: the episodes that are played side by side, each in an environment of its own.
        oracle: a function (env, true state) to an action, to compare policies with, or None.
    """

    limit: int = 100
    width: int = 1
    oracle: Callable[[Env, np.ndarray], object] | None = None

    @abc.abstractmethod
    def make(self) -> Env:
        """A new environment."""

    @abc.abstractmethod
    def trials(self) -> Sequence[Trial]:
        """The same ones for every policy."""

    def is_solved(
        self, trial: Trial, obs: np.ndarray, terminated: bool, info: dict[str, Any]
    ) -> bool:
        """Whether the step that gave these reached the goal. By default, if it terminated.

        `info` has the step's `reward` too.
        """
        return terminated

    def reward(self, trial: Trial, reward: float) -> float:
        """What a step counts for. By default, the environment's reward."""
        return reward


@dataclasses.dataclass(frozen=True)
class InWorld(Task):
    """A task in a `World`, whose trials are drawn once."""

    world: World

    def make(self) -> Env:
        return self.world.make()

    def trials(self) -> list[Trial]:
        return self._trials

    @functools.cached_property
    def _trials(self) -> list[Trial]:
        with self.make() as env:
            return self._draw(env, np.random.default_rng(0))

    @abc.abstractmethod
    def _draw(self, env: Env, rng: np.random.Generator) -> list[Trial]: ...
