"""Any environment in Gymnasium's registry, in the form that the collectors take."""

import importlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from gwm_jax.data import parts
from gwm_jax.errors import InputError


def make(name: str, options: Mapping[str, Any], others: Sequence[str]) -> gymnasium.Env[Any, Any]:
    """The environment with this id. `options` go to it, but for `keys`. `others` are our worlds."""
    if name.startswith(("MiniGrid-", "BabyAI-")):
        importlib.import_module("minigrid")  # which registers them
    try:
        env = gymnasium.make(name, **{k: v for k, v in options.items() if k != "keys"})
    except (gymnasium.error.Error, ModuleNotFoundError, TypeError) as error:
        raise InputError(
            f"Cannot make the world {name!r}: {error} Choose from {', '.join(others)}, or give a "
            "Gymnasium id, as MODULE:ID if a module registers it."
        ) from error
    if isinstance(env.action_space, spaces.Dict | spaces.Tuple):
        env.close()
        raise InputError(f"The actions of {name!r} are {env.action_space}. Wrap it to take arrays.")
    return _AsArrays(env, options.get("keys"))


class _AsArrays(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Discrete observations become one-hot, and dictionaries one record with a field a key."""

    def __init__(self, env: gymnasium.Env[Any, Any], keys: Sequence[str] | None) -> None:
        super().__init__(env)
        self._keys = keys

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        obs, _ = self.env.reset(**options)
        return self._observation(obs), self._info()

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, _ = self.env.step(action)
        return self._observation(obs), reward, terminated, truncated, self._info()

    def _observation(self, obs: Any) -> np.ndarray:
        return parts.gather("obs", dict(_leaves(self.observation_space, obs)), self._keys)[0, ...]

    def _info(self) -> dict[str, Any]:
        """Gymnasium's classic control worlds keep their true state in an attribute."""
        state = np.array(getattr(self.unwrapped, "state", None))
        return {"state": state.astype(float)} if state.dtype.kind in "iuf" else {}


def _leaves(space: Any, value: Any, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, value[key], f"{name}/{key}".lstrip("/"))
    elif isinstance(space, spaces.Discrete):
        yield name, np.array([spaces.flatten(space, value)], np.uint8)
    else:
        yield name, np.array([value])
