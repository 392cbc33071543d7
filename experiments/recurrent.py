"""The usual way to give a model memory: a GRU, trained to predict the observations to come."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import gwm_jax as gwm
from gwm_jax.data.dataset import index
from gwm_jax.data.formats import ActionFormat
from gwm_jax.mapping import features

_WIDTH, _LENGTH, _RUNS = 128, 32, 4  # so an update reads 128 frames, as one of our sensor's does
_SIDE = 16  # the cells that pictures are pooled to


class _Predictor(nn.Module):
    @nn.compact
    def __call__(self, state: jax.Array, x: jax.Array, action: jax.Array) -> tuple[jax.Array, ...]:
        """The states (B, T, H) after each observation, and the next ones as they predict them.

        `action` (B, T + 1, A) has the one before each observation, and then the last one's.
        """
        seen = nn.gelu(nn.Dense(_WIDTH)(jnp.concatenate([x, action[:, :-1]], axis=-1)))
        states: Any = nn.RNN(nn.GRUCell(_WIDTH))(seen, initial_carry=state)
        hidden = nn.gelu(nn.Dense(_WIDTH)(jnp.concatenate([states, action[:, 1:]], axis=-1)))
        return states, nn.Dense(x.shape[-1])(hidden)


def trained(log: gwm.Transitions, steps: int, seed: int) -> Callable[[gwm.Transitions], np.ndarray]:
    """A function that gives the state (N, H) at the start of each of a log's transitions.

    The log is read as a few long streams, whose state carries on from one update to the next.
    """
    actions = ActionFormat.infer(log)
    network: Any = _Predictor()
    sample = _observations(log.frames[log.obs_index[:: 1 + len(log) // 4000]])
    centre, scale = sample.mean(axis=0), sample.std(axis=0) + sample.std(axis=0).mean()

    def inputs(log: gwm.Transitions) -> tuple[np.ndarray, ...]:
        data = index(log, actions)
        action = (
            np.eye(actions.width, dtype="f")[data.action] if actions.is_discrete else data.action
        )
        x = (_observations(log.frames[:]) - centre) / scale
        begins = np.append(True, ~data.continues[:-1])
        # A stream runs across episodes, so each one's first step is marked.
        before = np.column_stack([np.roll(action, 1, axis=0) * ~begins[:, None], begins])
        return x[log.obs_index], before.astype("f"), data.continues

    def loss(
        params: dict, state: jax.Array, x: jax.Array, action: jax.Array, goes_on: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        states, predicted = network.apply(params, state, x[:, :-1], action)
        errors = jnp.square(predicted - x[:, 1:]).mean(axis=-1)
        return jnp.mean(errors * goes_on[:, :-1]), states[:, -1]

    optimizer = optax.chain(
        optax.clip_by_global_norm(1.0), optax.adamw(optax.cosine_decay_schedule(2e-3, steps))
    )

    @jax.jit
    def fit(key: jax.Array, data: tuple[jax.Array, ...]) -> dict:
        def update(carry: tuple, step: jax.Array) -> tuple[tuple, None]:
            params, moments, state = carry
            rows = (starts[:, None] + step * _LENGTH + np.arange(_LENGTH + 1)) % len(log)
            gradient, state = jax.grad(loss, has_aux=True)(params, state, *(x[rows] for x in data))
            change, moments = optimizer.update(gradient, moments, params)
            return (optax.apply_updates(params, change), moments, state), None

        starts, state = jnp.arange(_RUNS) * (len(log) // _RUNS), jnp.zeros((_RUNS, _WIDTH))
        params = network.init(key, state[:1], data[0][None, :1], data[1][None, :2])
        carry: tuple = params, optimizer.init(params), state
        return jax.lax.scan(update, carry, jnp.arange(steps))[0][0]

    params = fit(jax.random.key(seed), inputs(log))

    def states(fresh: gwm.Transitions) -> np.ndarray:
        x, action, _ = inputs(fresh)
        given = jnp.zeros((1, _WIDTH)), x[None], np.pad(action, ((0, 1), (0, 0)))[None]
        return np.asarray(jax.jit(network.apply)(params, *given)[0][0])

    return states


def _observations(frames: np.ndarray) -> np.ndarray:
    return np.asarray(features.coarse(frames, _SIDE), np.float32)
