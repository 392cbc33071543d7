"""One textured room on the ViZDoom engine, seen in the first person."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import vizdoom

from gwm_jax.envs.doom_engine import Commands, Engine
from gwm_jax.envs.doom_map import room_wad
from gwm_jax.errors import InputError

WALLS = ("BRICK1", "STARTAN2", "COMPBLUE", "MARBLE1", "WOOD1", "REDWALL", "GSTONE1", "SILVER1")
FORWARD, NOTHING, LEFT, RIGHT = range(4)
_TICS = 4
_AHEAD = 25  # steps
_MARGIN = 48
_GOAL_RADIUS = 0.1
_GAME = Path(vizdoom.__file__).with_name("freedoom2.wad")
_Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


class DoomRoom(gymnasium.Env[np.ndarray, Any]):
    """Actions are forward, nothing, left and right. `info["state"]` is (x, y, heading in radians).

    The reward is −(distance to the goal) / (the largest such distance in the room). Below 0.1 it is
    +10 instead, and the episode ends. `reset(options={"state": ...})` starts at a given pose.

    Args:
        size: the room's side in map units, 192 to 4096.
        turn: the exact degrees of one turn.
        walls: Freedoom texture names, a multiple of four, clockwise.
        floor: a Freedoom flat.
        ceiling: another.
        any_heading: start at any heading, rather than at a multiple of `turn`.
        goal: its place, as shares of the side.
        resolution: the side of a frame in pixels, 8 to 120.
        max_steps: where an episode is cut.
    """

    def __init__(
        self,
        size: int = 768,
        turn: float = 36.0,
        walls: Sequence[str] = WALLS,
        floor: str = "FLOOR4_8",
        ceiling: str = "CEIL3_5",
        any_heading: bool = True,
        goal: Sequence[float] = (0.75, 0.75),
        resolution: int = 64,
        max_steps: int = 2500,
    ) -> None:
        walls = walls.split(",") if isinstance(walls, str) else walls
        _check_options(size, turn, walls, (floor, ceiling), goal, resolution)
        self.size, self.turn, self.any_heading, self.max_steps = size, turn, any_heading, max_steps
        self.goal = size * np.asarray(goal, float)
        self.observation_space = gymnasium.spaces.Box(0, 255, (resolution, resolution, 3), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(4)
        self._wad = room_wad(size, walls, floor, ceiling)
        self._resolution = resolution
        self._engine: Engine | None = None
        self._heading, self._steps = 0.0, 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        x, y, heading = options["state"] if options and "state" in options else self._random_pose()
        self._heading, self._steps = math.degrees(heading), 0
        start: Commands = [
            ("start_at", round(x), round(y)),
            ("move", 0, 2),
            ("face", self._heading),
        ]
        return self._look([start])[0]

    def step(self, action: int) -> _Step:
        return next(self._take_all([action]))

    def _take_all(self, actions: Sequence[int]) -> Iterator[_Step]:
        """Steps that the engine takes some at a time, which is quicker. Reset after them."""
        for first in range(0, len(actions), _AHEAD):
            for frame, info in self._look(
                list(map(self._commands, actions[first : first + _AHEAD]))
            ):
                self._steps += 1
                distance = self._distance(info["state"][:2])
                has_arrived = distance < _GOAL_RADIUS
                reward = 10.0 if has_arrived else -distance
                yield frame, reward, has_arrived, self._steps >= self.max_steps, info

    def _commands(self, action: int) -> Commands:
        if not self.action_space.contains(action):
            raise InputError(f"The action {action!r} is not in {self.action_space}.")
        if action not in (LEFT, RIGHT):
            return [("move", int(action == FORWARD), _TICS)]
        self._heading += self.turn if action == LEFT else -self.turn
        return [("face", self._heading), ("move", 0, _TICS - 1)]

    def close(self) -> None:
        if self._engine:
            self._engine.close()
        self._engine = None

    def tour(self) -> tuple[np.ndarray, list[int]]:
        """The paper's trajectory, from a corner: 30 forward, 30 idle, and once round rightwards."""
        start = np.array([_MARGIN, _MARGIN, math.radians(20)])
        return start, [FORWARD] * 30 + [NOTHING] * 30 + [RIGHT] * round(360 / self.turn)

    def towards_goal(self, state: np.ndarray) -> int:
        """The action of a policy that reads the true pose: face the goal, then go forward."""
        x, y = self.goal - state[:2]
        offset = (math.degrees(math.atan2(y, x) - state[2]) + 180) % 360 - 180
        return FORWARD if abs(offset) <= 0.6 * self.turn else LEFT if offset > 0 else RIGHT

    def _random_pose(self) -> tuple[float, float, float]:
        place = self.goal
        while self._distance(place) < _GOAL_RADIUS:
            place = self.np_random.integers(_MARGIN, self.size - _MARGIN, 2, endpoint=True)
        heading = self.np_random.uniform(0, 360)
        heading -= 0 if self.any_heading else heading % self.turn
        return place[0], place[1], math.radians(heading)

    def _distance(self, place: np.ndarray) -> float:
        farthest = np.maximum(self.goal, self.size - self.goal)
        return float(np.linalg.norm(place - self.goal) / np.linalg.norm(farthest))

    def _look(self, steps: list[Commands]) -> list[tuple[np.ndarray, dict[str, Any]]]:
        self._engine = self._engine or Engine(self._wad, _GAME, self._resolution)
        return [
            (frame, {"state": np.array([x, y, math.radians(heading)])})
            for frame, (x, y, heading) in self._engine.run(steps)
        ]


def _check_options(
    size: int,
    turn: float,
    walls: Sequence[str],
    flats: Sequence[str],
    goal: Sequence[float],
    resolution: int,
) -> None:
    limits = {"size": (size, 192, 4096), "turn": (turn, 1, 179), "resolution": (resolution, 8, 120)}
    for name, (value, least, most) in limits.items():
        if not isinstance(value, int | float) or not least <= value <= most:
            raise InputError(f"The room's {name} is {value!r}; choose from {least} to {most}.")
    if np.shape(goal) != (2,) or not all(0 <= share <= 1 for share in goal):
        raise InputError(f"The goal is {goal!r}; give two shares of the side, as in 0.75,0.75.")
    if not walls or len(walls) % 4:
        raise InputError(f"There are {len(walls)} wall textures; give 4, 8 or another multiple.")
    # The engine draws a chequerboard for a name that it lacks, and says nothing.
    game = _GAME.read_bytes()
    for name in (*walls, *flats):
        if (
            not re.fullmatch(r"[\w-]{1,8}", name)
            or name.upper().encode().ljust(8, b"\0") not in game
        ):
            raise InputError(f"Freedoom has no texture {name!r}. Some are: {', '.join(WALLS)}.")
