"""Bodies that move by a Lie group, seen through a fixed random network."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
import scipy.linalg
from scipy.spatial.transform import Rotation

from gwm_jax.errors import InputError

_SENSORS = 32
_SPINS = np.cross(np.eye(3), np.eye(3)[:, None])  # the generators of rotations about x, y and z


def _shift(size: int, axis: int) -> np.ndarray:
    return np.outer(np.eye(size)[axis], np.eye(size)[-1])


class Body(gymnasium.Env[np.ndarray, Any]):
    """The pose is a matrix, which an action multiplies by exp(action · generators) on the right.

    There is no reward. `reset(options={"state": ...})` takes an `info["state"]`.

    Args:
        discrete: each action is one generator, forwards or backwards, instead of a mix of all.
        sensor_seed: chooses the network that turns the pose into 32 numbers.
    """

    generators: ClassVar[np.ndarray]

    def __init__(self, discrete: bool = False, sensor_seed: int = 0) -> None:
        count, self._discrete = len(self.generators), discrete
        self.observation_space = gymnasium.spaces.Box(-1, 1, (_SENSORS,), np.float32)
        self.action_space = (
            gymnasium.spaces.Discrete(2 * count)
            if discrete
            else gymnasium.spaces.Box(-1, 1, (count,))
        )
        self._pose = np.eye(self.generators.shape[1])
        rng, size = np.random.default_rng(sensor_seed), self._pose.size
        self._layers = [rng.normal(0, n**-0.5, (n, m)) for n, m in ((size, 64), (64, _SENSORS))]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        has_state = options and "state" in options
        self._pose = self._pose_of(np.asarray(options["state"] if has_state else self._draw()))  # type: ignore[index]
        return self._look()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if np.shape(action) != self.action_space.shape:
            raise InputError(f"The action {action!r} is not in {self.action_space}.")
        if self._discrete:
            action = np.eye(len(self.generators))[action // 2] * (-1) ** int(action)
        self._pose = self._pose @ scipy.linalg.expm(np.tensordot(action, self.generators, 1))
        obs, info = self._look()
        return obs, 0.0, False, False, info

    def _look(self) -> tuple[np.ndarray, dict[str, Any]]:
        x = self._pose.ravel()
        for weights in self._layers:
            x = np.tanh(x @ weights)
        return x.astype(np.float32), {"state": self._state()}

    def _draw(self) -> np.ndarray:
        """A random state."""
        raise NotImplementedError

    def _state(self) -> np.ndarray:
        return self._pose.ravel()

    def _pose_of(self, state: np.ndarray) -> np.ndarray:
        return state.reshape(self._pose.shape)


class Vehicle(Body):
    """SE(2). The actions are speed and steering, and the state is (x, y, heading)."""

    generators = np.stack([0.3 * _shift(3, 0), 0.6 * _SPINS[2]])

    def _draw(self) -> np.ndarray:
        return self.np_random.uniform(-1, 1, 3) * (1.5, 1.5, np.pi)

    def _state(self) -> np.ndarray:
        return np.append(self._pose[:2, 2], np.arctan2(self._pose[1, 0], self._pose[0, 0]))

    def _pose_of(self, state: np.ndarray) -> np.ndarray:
        pose = scipy.linalg.expm(state[2] * _SPINS[2])
        pose[:2, 2] = state[:2]
        return pose


class Gimbal(Body):
    """SO(3). The actions spin it about its own axes, and the state is its matrix."""

    generators = 0.5 * _SPINS

    def _draw(self) -> np.ndarray:
        return Rotation.from_quat(self.np_random.normal(size=4)).as_matrix()


class Drone(Body):
    """SE(3). The actions are three speeds and three spins, and the state is its 4 × 4 matrix."""

    generators = np.concatenate(
        [
            [0.2 * _shift(4, axis) for axis in range(3)],
            np.pad(0.5 * _SPINS, ((0, 0), (0, 1), (0, 1))),
        ]
    )

    def _draw(self) -> np.ndarray:
        pose = np.eye(4)
        pose[:3, :3] = Rotation.from_quat(self.np_random.normal(size=4)).as_matrix()
        pose[:3, 3] = self.np_random.uniform(-1, 1, 3)
        return pose


class Zoom(Body):
    """Positive scale. The action zooms in or out, and the state is the scale."""

    generators = np.full((1, 1, 1), 0.1)

    def _draw(self) -> np.ndarray:
        return np.exp(self.np_random.uniform(-1, 0.5, 1))


class Viewport(Body):
    """The affine group. The actions zoom, and pan by a share of the view. The state is a matrix."""

    generators = np.stack([np.diag([0.1, 0]), 0.3 * _shift(2, 0)])

    def _draw(self) -> np.ndarray:
        growth, shift = self.np_random.uniform(-1, 1, 2)
        return np.array([[np.exp(0.7 * growth), 1.5 * shift], [0, 1]])
