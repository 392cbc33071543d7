"""Worlds that wrap: Passage and Torus (Delliaux et al. 2025), and a polygon."""

from collections.abc import Sequence

import numpy as np

from gwm_jax.envs.finite import FiniteEnv


class Passage(FiniteEnv):
    """A ring of `size` cells. Action 0 steps left and action 1 steps right."""

    def __init__(self, size: int = 7, goal: Sequence[int] | None = None) -> None:
        super().__init__([size], 2, goal)

    def _next_state(self, state: np.ndarray, action: int) -> np.ndarray:
        return (state + 2 * action - 1) % self.sizes


class Torus(FiniteEnv):
    """A grid whose edges join. Action 0 adds 1 to the row, and action 1 to the column."""

    def __init__(
        self, size: int = 5, columns: int | None = None, goal: Sequence[int] | None = None
    ) -> None:
        super().__init__([size, size if columns is None else columns], 2, goal)

    def _next_state(self, state: np.ndarray, action: int) -> np.ndarray:
        return (state + np.array([1 - action, action])) % self.sizes


class Polygon(FiniteEnv):
    """A tile with `size` corners. Action 0 turns it by one corner and action 1 flips it over.

    The state is (corner, side). Turns are the tile's own, so after a flip they go the other way.
    """

    def __init__(self, size: int = 8, goal: Sequence[int] | None = None) -> None:
        super().__init__([size, 2], 2, goal)

    def _next_state(self, state: np.ndarray, action: int) -> np.ndarray:
        return (state + np.array([(1 - action) * (1 - 2 * state[1]), action])) % self.sizes
