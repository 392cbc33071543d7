"""A wheeled robot with a range scanner, in a flat whose floor plan is drawn from a seed."""

import math
from typing import Any

import gymnasium
import numpy as np

from gwm_jax.errors import InputError

_RADIUS, _DOOR, _NARROWEST = 0.2, 1.1, 2.2  # metres
_SPEEDS = np.array([[-0.3, -2.0], [1.0, 2.0]], np.float32)  # least and most, in m/s and rad/s
_STEP_SECONDS = 0.25


def floor_plan(seed: int, rooms: int) -> np.ndarray:
    """Walls (W, 2) by their ends, as complex metres. Each room has a door and a cupboard."""
    rng = np.random.default_rng(seed)
    boxes = [np.array([[0, 0], [rng.uniform(8, 11), rng.uniform(6, 8)]])]
    walls, doors = _outline(boxes[0]), list[np.ndarray]()
    while len(boxes) < rooms:
        box = boxes.pop(int(np.argmax([np.ptp(each, axis=0).prod() for each in boxes])))
        axis = int(np.argmax(box[1] - box[0]))
        cuts = _within(rng, box[0, axis], box[1, axis], _NARROWEST, 32)
        # A new wall must not end in a doorway.
        cut = max(cuts, key=lambda at: min([_DOOR, *(abs(at - door[axis]) for door in doors)]))
        ends, low, high = box.copy(), box.copy(), box.copy()
        ends[:, axis] = low[1, axis] = high[0, axis] = cut
        along = np.eye(2)[1 - axis]
        doors.append(ends[0] + along * _within(rng, 0, np.ptp(ends[:, 1 - axis]), _DOOR, 1))
        walls += [
            (ends[0], doors[-1] - along * _DOOR / 2),
            (doors[-1] + along * _DOOR / 2, ends[1]),
        ]
        boxes += [low, high]
    return np.array(walls + [wall for box in boxes for wall in _cupboard(box, rng)]) @ [1, 1j]


def twin_plan(seed: int) -> np.ndarray:
    """The same for a hall, and two rooms beside it that are alike in every wall."""
    rng = np.random.default_rng(seed)
    width, hall, depth = rng.uniform([4, 2.5, 3.2], [5.5, 3.5, 4.5])
    room, door = np.array([[0, hall], [width, hall + depth]]), rng.uniform(0.7, width - 1.8)
    front = [[[0, hall], [door, hall]], [[door + _DOOR, hall], [width, hall]]]
    each = np.array([*front, *_cupboard(room, rng)]) @ [1, 1j]
    shared = [*_outline(room * [[0, 0], [2, 1]]), (room[[1, 0], [0, 1]], room[1])]
    shared += _cupboard(np.array([[0, 0], [2 * width, hall]]), rng)
    return np.vstack([np.array(shared) @ [1, 1j], each, each + width])


def _within(
    rng: np.random.Generator, low: float, high: float, margin: float, count: int
) -> np.ndarray:
    """Uniform draws that keep a `margin` from both ends, or the middle if there is no room."""
    middle = (low + high) / 2
    return rng.uniform(min(low + margin, middle), max(high - margin, middle), count)


def _cupboard(box: np.ndarray, rng: np.random.Generator) -> list[tuple[np.ndarray, np.ndarray]]:
    corner = rng.integers(2, size=2)
    at = box[corner, [0, 1]]
    return _outline(np.array([at, at + (1 - 2 * corner) * rng.uniform(0.3, 0.55, 2)]))


def _outline(box: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    corners = box[[[0, 0], [1, 0], [1, 1], [0, 1]], [0, 1]]
    return list(zip(corners, np.roll(corners, 1, axis=0), strict=True))


class Lidar(gymnasium.Env[np.ndarray, np.ndarray]):
    """An action is a forward speed and a rate of turn. Against a wall the robot only turns.

    There is no reward. `info` has the `state` (x, y, heading), and the `time` in seconds.

    Args:
        plan: the seed of the floor plan.
        rooms: from 1 to 6.
        beams: evenly spaced all round, anticlockwise from the heading.
        noise: the deviation of a range, as a share of it.
        slip: the deviation of each speed, as a share of the commanded one.
        jitter: the most by which a step's duration varies, as a share of the usual quarter second.
        twins: a hall and two identical rooms, in place of `rooms`.
    """

    def __init__(
        self,
        plan: int = 0,
        rooms: int = 4,
        beams: int = 36,
        noise: float = 0.02,
        slip: float = 0.05,
        jitter: float = 0.0,
        twins: bool = False,
    ) -> None:
        if not 1 <= rooms <= 6 or beams < 1:
            raise InputError(f"Give 1 to 6 rooms and some beams, not {rooms} and {beams}.")
        self.walls = twin_plan(plan) if twins else floor_plan(plan, rooms)
        self.observation_space = gymnasium.spaces.Box(0, np.inf, (beams,), np.float32)
        self.action_space = gymnasium.spaces.Box(*_SPEEDS)
        self._beams = np.exp(2j * math.pi * np.arange(beams) / beams)[:, None]
        self._noise, self._slip, self._jitter = noise, slip, jitter
        self._place, self._heading, self._time = 0j, 0.0, 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        state = (options or {}).get("state")
        while state is None:
            x, y = self.np_random.uniform(0, [self.walls.real.max(), self.walls.imag.max()])
            # A place inside a cupboard has no long range.
            if self._is_clear(x + 1j * y) and self._ranges(x + 1j * y, 0).max() > _DOOR:
                state = x, y, self.np_random.uniform(-math.pi, math.pi)
        self._place, self._heading, self._time = complex(*state[:2]), state[2], 0.0
        return self._look()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if np.shape(action) != (2,):
            raise InputError(f"The action {action!r} is not in {self.action_space}.")
        seconds = _STEP_SECONDS * (1 + self.np_random.uniform(-self._jitter, self._jitter))
        way, turn = np.clip(action, *_SPEEDS) * seconds * self.np_random.normal(1, self._slip, 2)
        stride = way * np.exp(1j * (self._heading + turn / 2))
        if self._is_clear(self._place + stride) and self._is_clear(self._place + stride / 2):
            self._place += stride
        self._heading = math.remainder(self._heading + turn, math.tau)
        self._time += seconds
        obs, info = self._look()
        return obs, 0.0, False, False, info

    def _look(self) -> tuple[np.ndarray, dict[str, Any]]:
        ranges = self._ranges(self._place, self._heading)
        ranges *= np.abs(self.np_random.normal(1, self._noise, len(ranges)))
        state = np.array([self._place.real, self._place.imag, self._heading])
        return ranges.astype(np.float32), {"state": state, "time": self._time}

    def _is_clear(self, place: complex) -> bool:
        start, span = self.walls[:, 0], self.walls[:, 1] - self.walls[:, 0]
        nearest = start + span * ((place - start) / span).real.clip(0, 1)
        return bool(np.abs(place - nearest).min() > _RADIUS)

    def _ranges(self, place: complex, heading: float) -> np.ndarray:
        # In a beam's own frame, it meets a wall where that crosses the positive real axis.
        a, b = ((end - place) / (self._beams * np.exp(1j * heading)) for end in self.walls.T)
        crosses = (a.imag > 0) != (b.imag > 0)
        at = (b.real * a.imag - a.real * b.imag) / np.where(crosses, a.imag - b.imag, 1)
        return np.where(crosses & (at > 0), at, np.inf).min(axis=1)
