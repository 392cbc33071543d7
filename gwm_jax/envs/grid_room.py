"""An empty room on the `minigrid` engine."""

from collections.abc import Sequence

import numpy as np
from minigrid.core.actions import Actions
from minigrid.envs import EmptyEnv

from gwm_jax.envs.finite import FiniteEnv


class GridRoom(FiniteEnv):
    """`size` × `size` free cells. The state is (x, y, heading); actions are forward, turn right."""

    def __init__(self, size: int = 5, goal: Sequence[int] | None = None) -> None:
        super().__init__([size, size, 4], 2, goal)
        self._engine = EmptyEnv(size=size + 2, max_steps=2**62, agent_view_size=3)
        self._engine.reset(seed=0)
        self._engine.grid.set(size, size, None)  # the engine's own goal

    def _next_state(self, state: np.ndarray, action: int) -> np.ndarray:
        # The engine counts the wall as row and column 0.
        self._engine.agent_pos = (int(state[0]) + 1, int(state[1]) + 1)
        self._engine.agent_dir = int(state[2])
        self._engine.step((Actions.forward, Actions.right)[action])
        x, y = self._engine.agent_pos
        return np.array([x - 1, y - 1, self._engine.agent_dir])

    def close(self) -> None:
        self._engine.close()
