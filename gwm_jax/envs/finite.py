"""The base of worlds whose states can be listed."""

import abc
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from gwm_jax.errors import InputError

MAX_STATES = 20_000


class FiniteEnv(gymnasium.Env[np.ndarray, Any], abc.ABC):
    """A state is a few integers, each shown as a one-hot vector; `info["state"]` holds it.

    `reset(options={"state": ...})` starts anywhere. With a `goal`, which gives a state's first
    coordinates, each step costs 1 and reaching it ends the episode. Without one, rewards are 0.
    """

    def __init__(self, sizes: Sequence[int], actions: int, goal: Sequence[int] | None) -> None:
        if not all(isinstance(size, int | np.integer) and size >= 2 for size in sizes):
            raise InputError(f"Sizes must be whole numbers of at least 2, not {tuple(sizes)}.")
        if np.prod(sizes, dtype=float) > MAX_STATES:
            raise InputError(f"Sizes {tuple(sizes)} pass the limit of {MAX_STATES} states.")
        self.sizes = tuple(sizes)
        self.goal = None if goal is None else self._checked("goal", goal)
        self.observation_space = gymnasium.spaces.Box(0, 1, (sum(sizes),), np.float32)
        self.action_space = gymnasium.spaces.Discrete(actions)
        self._state = np.zeros(len(sizes), np.int64)

    @abc.abstractmethod
    def _next_state(self, state: np.ndarray, action: int) -> np.ndarray: ...

    def states(self) -> np.ndarray:
        """Every state, (S, coordinates)."""
        return np.array(list(np.ndindex(self.sizes)))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if options and "state" in options:
            self._state = self._checked("state", options["state"])
        else:
            self._state = self.np_random.integers(self.sizes)
            while self._is_at_goal():
                self._state = self.np_random.integers(self.sizes)
        return self._observation(), {"state": self._state.copy()}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise InputError(f"The action {action!r} is not in {self.action_space}.")
        self._state = self._next_state(self._state, int(action))
        reward = 0.0 if self.goal is None else -1.0
        return self._observation(), reward, self._is_at_goal(), False, {"state": self._state.copy()}

    def _checked(self, name: str, coordinates: Any) -> np.ndarray:
        state = np.atleast_1d(coordinates)
        limits = self.sizes[: len(state)]
        if state.dtype.kind != "i" or len(limits) < len(state) or (state % limits != state).any():
            raise InputError(f"The {name} {coordinates} is not a cell of a {self.sizes} world.")
        return state

    def _is_at_goal(self) -> bool:
        return self.goal is not None and np.array_equal(self._state[: len(self.goal)], self.goal)

    def _observation(self) -> np.ndarray:
        observation = np.zeros(sum(self.sizes), np.float32)
        observation[np.cumsum((0, *self.sizes[:-1])) + self._state] = 1
        return observation
