"""Data from environments that are written in JAX, and from a flashbax buffer.

None of those packages is imported here: an environment is known by the package of its class.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.data import Transitions, loading
from gwm_jax.data.limits import MAX_BYTES
from gwm_jax.errors import InputError

__all__ = ["Env", "Step", "adapt", "collect", "from_flashbax"]

_EPISODE_LENGTH = 200  # steps, at most
_SIDE_BY_SIDE = 64  # environments, at most


class Step(NamedTuple):
    """What one action led to. After an episode's last, `obs` is that episode's last observation."""

    obs: Any
    reward: jax.Array
    terminal: jax.Array
    is_last: jax.Array  # terminal, or out of time


class Env(NamedTuple):
    """One environment as three pure functions. Make one to collect from any other package.

    Attributes:
        reset: key to (state, obs).
        step: (key, state, action) to (state, `Step`). No state is stepped after its last step.
        sample: key to a random action.
    """

    reset: Callable[[jax.Array], tuple[Any, Any]]
    step: Callable[[jax.Array, Any, jax.Array], tuple[Any, Step]]
    sample: Callable[[jax.Array], jax.Array]


def adapt(env: Any, params: Any = None) -> Env:
    """An environment of gymnax 1.x, navix or xminigrid, with its `params` or its default ones."""
    if isinstance(env, Env):
        return env
    for kind in type(env).__mro__:
        if adapter := _ADAPTERS.get(kind.__module__.partition(".")[0]):
            return adapter(env, params)
    raise InputError(
        f"env is a {type(env).__name__}; pass one of {', '.join(_ADAPTERS)}, or a jax_envs.Env."
    )


def collect(
    env: Any, params: Any = None, *, transitions: int = 20_000, seed: int = 0
) -> Transitions:
    """A random policy's steps, in episodes of up to 200. `env` and `params` are as for `adapt`.

    Example:
        >>> import jax, jax.numpy as jnp, gwm_jax as gwm
        >>> def step(key, cell, action):
        ...     cell = (cell + 2 * action - 1) % 5
        ...     return cell, gwm.jax_envs.Step(jnp.eye(5)[cell], 0.0, False, False)
        >>> ring = gwm.jax_envs.Env(
        ...     lambda key: (0, jnp.eye(5)[0]), step, lambda key: jax.random.randint(key, (), 0, 2)
        ... )
        >>> gwm.jax_envs.collect(ring, transitions=300)
        Transitions(300 of float32 (5,))
    """
    if transitions < 1:
        raise InputError(f"transitions is {transitions}; it must be at least 1.")
    count = min(_SIDE_BY_SIDE, math.ceil(transitions / _EPISODE_LENGTH))
    play = jax.jit(
        jax.vmap(functools.partial(_play, adapt(env, params), math.ceil(transitions / count)))
    )
    keys = jax.random.split(jax.random.key(seed), count)
    if sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(play.eval_shape(keys))) > MAX_BYTES:
        raise InputError(
            f"{transitions} transitions pass the limit of {MAX_BYTES / 2**30:.0f} GiB for a data "
            "set. Collect fewer."
        )
    obs, action, step, is_first = jax.tree.map(
        lambda x: np.asarray(x).reshape(-1, *x.shape[2:])[:transitions], play(keys)
    )
    has_task = step.reward.any() or step.terminal.any()
    return Transitions(
        obs=obs,
        action=action,
        next_obs=step.obs,
        reward=step.reward if has_task else None,
        terminal=step.terminal if has_task else None,
        episode=np.cumsum(is_first) - 1,
    )


def from_flashbax(
    state: Any,
    *,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    assume: Mapping[str, str | int] | None = None,
) -> Transitions:
    """The filled part of a flashbax buffer's `state`, oldest first.

    The fields of its experience are read and checked as the arrays of a file are, so `columns` and
    `assume` are as for `load_data`.
    """
    if not hasattr(state, "experience") or np.ndim(state.current_index):
        raise InputError(f"state is a {type(state).__name__}; pass the state of one buffer.")
    arrays, position = {}, int(state.current_index)
    for path, leaf in jax.tree.leaves_with_path(state.experience):
        oldest_first = np.roll(leaf, -position, axis=1) if state.is_full else leaf[:, :position]
        arrays[jax.tree_util.keystr(path, simple=True, separator="/")] = np.asarray(oldest_first)
    if not position and not state.is_full:
        raise InputError("The buffer is empty. Add some steps first.")
    return loading.from_arrays(arrays, columns, assume)


def _play(env: Env, length: int, key: jax.Array) -> tuple[Any, jax.Array, Step, jax.Array]:
    def advance(carry: tuple[Any, jax.Array], key: jax.Array) -> tuple[Any, Any]:
        ((state, obs), age), (choice, noise, restart) = carry, jax.random.split(key, 3)
        state, step = env.step(noise, state, action := env.sample(choice))
        is_over = step.is_last | (age + 1 >= _EPISODE_LENGTH)
        later = jax.tree.map(
            lambda new, old, like: jnp.where(is_over, new, old).astype(like.dtype),
            env.reset(restart),
            (state, step.obs),
            carry[0],
        )
        return (later, jnp.where(is_over, 0, age + 1)), (obs, action, step, age == 0)

    first, rest = jax.random.split(key)
    start = jax.tree.map(jnp.asarray, env.reset(first)), jnp.array(0)
    return jax.lax.scan(advance, start, jax.random.split(rest, length))[1]


def _gymnax(env: Any, params: Any) -> Env:
    params = env.default_params if params is None else params

    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Step]:
        if len(result := env.step(key, state, action, params)) == 5:
            raise InputError("This gymnax drops each episode's last observation. Upgrade to 1.x.")
        _, state, reward, terminated, truncated, info = result
        return state, Step(info["final_observation"], reward, terminated, terminated | truncated)

    return Env(lambda key: env.reset(key, params)[::-1], step, env.action_space(params).sample)


def _navix(env: Any, _: Any) -> Env:
    def reset(key: jax.Array) -> tuple[Any, Any]:
        return (now := env.reset(key)), now.observation

    def step(_: jax.Array, now: Any, action: jax.Array) -> tuple[Any, Step]:
        now = env.step(now, action)
        return now, Step(now.observation, now.reward, now.is_termination(), now.is_done())

    return Env(reset, step, lambda key: jax.random.randint(key, (), 0, len(env.action_set)))


def _xminigrid(env: Any, params: Any) -> Env:
    params, inner = env.default_params() if params is None else params, env
    while inner is not None:
        if type(inner).__name__ == "GymAutoResetWrapper":
            raise InputError(
                "GymAutoResetWrapper drops each episode's last observation. Unwrap it."
            )
        inner = getattr(inner, "_env", None)

    def reset(key: jax.Array) -> tuple[Any, Any]:
        return (now := env.reset(params, key)), now.observation

    def step(_: jax.Array, now: Any, action: jax.Array) -> tuple[Any, Step]:
        now = env.step(params, now, action)
        return now, Step(now.observation, now.reward, now.discount == 0, now.last())

    return Env(reset, step, lambda key: jax.random.randint(key, (), 0, env.num_actions(params)))


_ADAPTERS = {"gymnax": _gymnax, "navix": _navix, "xminigrid": _xminigrid}
