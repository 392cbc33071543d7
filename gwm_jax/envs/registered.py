"""Any environment in Gymnasium's registry, in the form that the collectors take."""

import functools
import importlib
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from gwm_jax.data import parts, spaces
from gwm_jax.envs.episodes import GOAL_KEYS
from gwm_jax.errors import InputError


def make(name: str, options: Mapping[str, Any], others: Sequence[str]) -> gymnasium.Env[Any, Any]:
    """The environment with this id. `others` are our worlds.

    `options` go to it, but for `keys`, and for MiniGrid's `view`.
    """
    own = {"keys"}
    if name.startswith(("MiniGrid-", "BabyAI-")):
        importlib.import_module("minigrid")  # which registers them
        own.add("view")
    try:
        env = gymnasium.make(name, **{k: v for k, v in options.items() if k not in own})
    except Exception as error:  # an environment answers a wrong option as it likes
        raise InputError(
            f"Cannot make the world {name!r} ({error!r}). Choose from {', '.join(others)}, or give "
            "a Gymnasium id, as MODULE:ID if a module registers it."
        ) from error
    try:
        if "view" in own & options.keys():
            from gwm_jax.envs.from_above import FromAbove

            env = FromAbove(env, options["view"])
        return _AsArrays(env, options.get("keys"))
    except BaseException:
        env.close()
        raise


class _AsArrays(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Discrete observations become one-hot, and dictionaries one record with a field a key.

    `step` takes an action as the environment does, or as a data set stores it.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], keys: Sequence[str] | None) -> None:
        super().__init__(env)
        if any(space.shape is None for _, space in spaces.leaves(env.action_space)):
            raise InputError(f"The actions are {env.action_space}. Wrap it to take numbers.")
        keys = keys.split(",") if isinstance(keys, str) else keys
        self._keys, self._actions = keys, spaces.Actions(env.action_space)
        self._parts = dict(spaces.leaves(env.observation_space))

    @property
    def numeric_keys(self) -> list[str]:
        """Of the environment's observations, whichever of them are chosen."""
        return [name for name, space in self._parts.items() if space.shape is not None]

    @functools.cached_property
    def categories(self) -> dict[str, Any]:
        as_stored = {
            name: gymnasium.spaces.flatten_space(space) if _is_discrete(space) else space
            for name, space in self._parts.items()
        }
        return {
            "obs_categories": spaces.observation_categories(as_stored, self._keys),
            "action_categories": self._actions.categories,
        }

    def stored_action(self, action: Any) -> np.ndarray:
        return self._actions.stored({n: [x] for n, x in spaces.values(self.action_space, action)})[
            0
        ]

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**options)
        return self._observation(obs), self._info(obs, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        is_box = isinstance(self.action_space, gymnasium.spaces.Box)
        if (is_box or not self._actions.is_plain) and not isinstance(action, Mapping | tuple):
            action = self._actions.native(np.ravel(action))
        obs, reward, terminated, truncated, info = self.env.step(action)
        return self._observation(obs), reward, terminated, truncated, self._info(obs, info)

    def _observation(self, obs: Any) -> np.ndarray:
        rows = {}
        for name, value in spaces.values(self.observation_space, obs):
            space = self._parts[name]
            is_one_hot = _is_discrete(space)
            rows[name] = np.array(
                [gymnasium.spaces.flatten(space, value) if is_one_hot else value],
                np.uint8 if is_one_hot else None,
            )
        return parts.gather("obs", rows, self._keys)[0, ...]

    def _info(self, obs: Any, info: Mapping[str, Any]) -> dict[str, Any]:
        """What a task needs. The classic control worlds keep their true state in an attribute."""
        success = info.get("success", info.get("is_success"))
        own: dict[str, Any] = {} if success is None else {"success": bool(success)}
        if isinstance(obs, Mapping):
            own |= {key: np.array(obs[key], float) for key in GOAL_KEYS if key in obs}
        try:
            state = np.array(getattr(self.unwrapped, "state", None))
        except ValueError:  # it is ragged
            return own
        return own | ({"state": state.astype(float)} if state.dtype.kind in "iuf" else {})


def _is_discrete(space: Any) -> bool:
    return isinstance(space, gymnasium.spaces.Discrete)
