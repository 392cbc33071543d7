"""A MiniGrid world as a whole, in place of the agent's own view."""

import math
from typing import Any

import gymnasium
import numpy as np
from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX

from gwm_jax.errors import InputError

_TILE = 8  # pixels


class FromAbove(gymnasium.ObservationWrapper[Any, Any, Any]):
    """The `view` "grid" is each cell's type, colour and state, and "pixels" a picture.

    The true state is the agent's heading, column and row.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], view: str) -> None:
        if view not in ("grid", "pixels"):
            raise InputError(f"view is {view!r}; choose from grid, pixels.")
        super().__init__(env.unwrapped)
        room: Any = env.unwrapped
        self._room, self._view, side = room, view, _TILE if view == "pixels" else 1
        # The agent's own view is not wanted, and takes most of a step's time.
        room.gen_obs = dict
        shape = side * room.height, side * room.width, 3
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)

    def observation(self, observation: Any) -> np.ndarray:
        room = self._room
        room.state = np.array([room.agent_dir * math.pi / 2, *room.agent_pos])
        if self._view == "pixels":
            return room.grid.render(_TILE, room.agent_pos, room.agent_dir)
        grid = room.grid.encode()
        grid[tuple(room.agent_pos)] = OBJECT_TO_IDX["agent"], COLOR_TO_IDX["red"], room.agent_dir
        return grid.swapaxes(0, 1)
