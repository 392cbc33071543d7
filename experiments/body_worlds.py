"""Logs of simulated bodies, as state vectors. Needs the `bench` extra."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

import gwm_jax as gwm

_PARKING_SCALES = (100, 100, 5, 5, 1, 1)  # by which its observations are divided
_AWAY = 100.0  # metres
_TURN = 2.0  # radians


class Body(NamedTuple):
    make: Callable[[], Any]  # a Gymnasium environment
    place: tuple[int, ...]  # the columns whose error is scored
    metres: tuple[float, ...] = (1.0,)  # in one unit of those
    episode: int = 200  # steps
    moved: Callable[[np.ndarray], np.ndarray] | None = None  # for a free body: turned, and far off


def _gymnasium(name: str, module: str = "gymnasium", **options: Any) -> Callable[[], Any]:
    def make() -> Any:
        importlib.import_module(module)  # which registers it
        return importlib.import_module("gymnasium").make(name, **options)

    return make


def _turned(obs: np.ndarray, *firsts: int) -> np.ndarray:
    """With the pair of columns that begins at each of these turned about the vertical."""
    obs = obs.astype(float)
    for first in firsts:
        vector = (obs[..., first] + 1j * obs[..., first + 1]) * np.exp(1j * _TURN)
        obs[..., first], obs[..., first + 1] = vector.real, vector.imag
    return obs


def _swimmer_moved(obs: np.ndarray) -> np.ndarray:
    return _turned(obs, 0, 5) + np.bincount([0, 2], [_AWAY, _TURN], 10)


def _parking_moved(obs: np.ndarray) -> np.ndarray:
    return _turned(obs, 0, 2, 4) + np.eye(6)[0] * _AWAY / _PARKING_SCALES[0]


def _ant_moved(obs: np.ndarray) -> np.ndarray:
    obs = _turned(obs, 0, 15, *range(29, obs.shape[-1], 3))
    turn, flat = Rotation.from_rotvec([0, 0, _TURN]), obs[..., 3:7].reshape(-1, 4)
    turned = (turn * Rotation.from_quat(flat, scalar_first=True)).as_quat(scalar_first=True)
    obs[..., 0], obs[..., 3:7] = obs[..., 0] + _AWAY, turned.reshape(*obs.shape[:-1], 4)
    return obs


def _cube() -> Any:
    return importlib.import_module("ogbench").make_env_and_datasets(
        "cube-single-play-v0", env_only=True
    )


_WITH_PLACE: dict[str, Any] = {"exclude_current_positions_from_observation": False}
BODIES = {
    "swimmer": Body(_gymnasium("Swimmer-v5", **_WITH_PLACE), (0, 1), moved=_swimmer_moved),
    "lander": Body(_gymnasium("LunarLander-v3"), (0, 1), (10, 20 / 3)),
    "parking": Body(_gymnasium("parking-v0", "highway_env"), (0, 1), (100,), 100, _parking_moved),
    "ant": Body(_gymnasium("Ant-v5", **_WITH_PLACE), (0, 1, 2), moved=_ant_moved),
    "cube": Body(_cube, (12, 13, 14, 19, 20, 21), (0.1,)),  # the gripper's place, and the cube's
}


def random_log(body: Body, steps: int, seed: int) -> gwm.Transitions:
    """A step on which a car crashes is kept, as its user's log would have it."""
    rows: list[tuple[Any, ...]] = []
    env, episode = body.make(), 0

    def vector(obs: Any) -> np.ndarray:
        return np.array(obs["observation"] if isinstance(obs, dict) else obs)

    while len(rows) < steps:
        np.random.seed(10_000 * seed + episode)  # noqa: NPY002, as OGBench draws its task from it
        obs = vector(env.reset(seed=10_000 * seed + episode)[0])
        space = env.action_space  # a reset may make it anew, and OGBench does at every look
        space.seed(10_000 * seed + episode)
        for _ in range(body.episode):
            later, _, ended, timed_out, _ = env.step(action := space.sample())
            rows.append((obs, action, obs := vector(later), episode))
            if ended or timed_out:
                break
        episode += 1
    env.close()
    before, actions, after, episodes = map(np.array, zip(*rows[:steps], strict=True))
    return gwm.Transitions(obs=before, action=actions, next_obs=after, episode=episodes)
