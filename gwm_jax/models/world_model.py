"""A trained model, as users hold it."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.errors import InputError
from gwm_jax.models.network import Network


@flax.struct.dataclass
class WorldModel:
    """One seed's model. It is a pytree of float arrays, so it passes through jit, vmap and grad.

    Get one from `gwm.load` or `Run.model`. Methods take observations and actions as the data stored
    them, under any leading axes.
    """

    variables: dict[str, Any]
    network: Network = flax.struct.field(pytree_node=False)
    observations: ObservationFormat = flax.struct.field(pytree_node=False)
    actions: ActionFormat = flax.struct.field(pytree_node=False)

    @property
    def group(self) -> Any:
        """The latent space. `group.distance(a, b)` compares latents."""
        return self.network.group

    def encode(self, obs: ArrayLike | Mapping[str, ArrayLike]) -> Any:
        """The latents (..., D) of observations (..., *shape)."""
        return self.encode_centred(centred(self.observations, obs))

    def encode_centred(self, obs: jax.Array) -> Any:
        """Internal: `encode`, after `centred`."""
        leading = _leading_axes("Observations", obs.shape, self.observations.shape)
        batch = self.observations.arranged(obs.reshape(-1, *self.observations.shape))
        return _with_leading(self.call("encode", batch), leading)

    def predict(self, z: Any, action: ArrayLike, dt: ArrayLike | None = None) -> Any:
        """The latents after `action`, which broadcasts against the leading axes of `z`.

        An action that the data never had is an error or, if it is being traced, gives NaN.
        If the data had times, `dt` is how long the action is held; by default, the median step.
        """
        return self._on_pairs("predict", z, action, dt=dt)

    def reward(self, z: Any, action: ArrayLike) -> jax.Array:
        """The predicted reward (...,), if the model was trained on rewards."""
        return self._on_pairs("outcome", z, action, self._head("reward"))

    def termination(self, z: Any, action: ArrayLike) -> jax.Array:
        """The probability (...,) that the episode ends, if the model was trained on `terminal`."""
        return jax.nn.sigmoid(self._on_pairs("outcome", z, action, self._head("termination")))

    def call(self, method: str, *arrays: Any, options: tuple[Any, ...] = ()) -> Any:
        """Internal: runs a method of the network on one batch in canonical form."""
        return _apply(self.network, method, options, self.variables, *arrays)

    def _head(self, name: str) -> str:
        if name not in getattr(self.network, "heads", ()):
            raise InputError(f"This model has no {name} head. Train on data that records it.")
        return name

    def _on_pairs(
        self, method: str, z: Any, action: ArrayLike, *options: Any, dt: ArrayLike | None = None
    ) -> Any:
        canonical, is_known = self._canonical(action)
        if self.actions.dt is not None:
            share = jnp.asarray(
                1.0 if dt is None else jnp.asarray(dt) / self.actions.dt, jnp.float32
            )
            is_known, share = jnp.broadcast_arrays(is_known, share)
            canonical = jnp.broadcast_to(canonical, (*share.shape, self.actions.width))
            canonical = jnp.concatenate([canonical, share[..., None]], axis=-1)
        elif dt is not None:
            raise InputError("dt is for a model of continuous actions, trained on data with times.")
        z_leading = jax.tree.leaves(z)[0].shape[: -self.network.latent_rank]
        leading = jnp.broadcast_shapes(z_leading, is_known.shape)
        z = jax.tree.map(lambda leaf: _as_batch(leaf, len(z_leading), leading), z)
        canonical, is_known = (_as_batch(x, is_known.ndim, leading) for x in (canonical, is_known))
        result = jax.tree.map(
            lambda leaf: jnp.where(is_known.reshape(-1, *[1] * (leaf.ndim - 1)), leaf, jnp.nan),
            self.call(method, z, canonical, options=options),
        )
        return _with_leading(result, leading)

    def _canonical(self, stored: ArrayLike) -> tuple[jax.Array, jax.Array]:
        """Actions as the network takes them, and whether each is known."""
        action, shape = jnp.asarray(stored), self.actions.shape
        if shape == (1,) and action.shape[-1:] != shape:
            shape = ()
        leading = _leading_axes("Actions", action.shape, shape)
        rows = action.reshape(*leading, math.prod(shape))
        if self.actions.values is None:
            return rows.astype(jnp.float32), jnp.ones(leading, bool)
        matches = jnp.all(rows[..., None, :] == np.array(self.actions.values), axis=-1)
        is_known = jnp.any(matches, axis=-1)
        if not isinstance(is_known, jax.core.Tracer) and not np.all(is_known):
            raise InputError(
                f"The model never saw the action {np.asarray(action)[~np.asarray(is_known)][0]}. "
                f"Its actions are {', '.join(self.actions.labels)}."
            )
        return jnp.argmax(matches, axis=-1), is_known


def centred(observations: ObservationFormat, obs: Any) -> jax.Array:
    """Stored observations on the device, less their offset. Parts are packed as the data's were."""
    is_traced = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(obs))
    xp: Any = jnp if is_traced else np  # NumPy keeps float64 until the offset is gone
    if isinstance(obs, Mapping):
        if not observations.parts or any(name not in obs for name, _ in observations.parts):
            wanted = dict(observations.parts) or f"one array of shape {observations.shape}"
            raise InputError(
                f"The observation has the keys {list(obs)}, but the model takes {wanted}."
            )
        flat = []
        for name, shape in observations.parts:
            part = xp.asarray(obs[name], float if observations.offset else np.float32)
            leading = _leading_axes(repr(name), part.shape, shape)
            flat.append(part.reshape(*leading, math.prod(shape)))
        obs = xp.concatenate(flat, axis=-1)
    obs = xp.asarray(obs)
    _leading_axes("Observations", obs.shape, observations.shape)
    return jnp.asarray(observations.centred(obs))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _apply(network: Network, method: str, options: Any, variables: Any, *arrays: Any) -> Any:
    return network.apply(variables, *arrays, *options, method=method)


def _leading_axes(what: str, shape: tuple[int, ...], one: tuple[int, ...]) -> tuple[int, ...]:
    count = len(shape) - len(one)
    if count < 0 or shape[count:] != one:
        raise InputError(
            f"{what} have shape {shape}, but the model was trained on ones of shape {one}. "
            "Give them as the training data stored them."
        )
    return shape[:count]


def _as_batch(array: jax.Array, rank: int, leading: tuple[int, ...]) -> jax.Array:
    """Broadcasts the first `rank` axes to `leading`, and flattens them."""
    rest = array.shape[rank:]
    return jnp.broadcast_to(array, leading + rest).reshape(math.prod(leading), *rest)


def _with_leading(batch: Any, leading: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(leading + leaf.shape[1:]), batch)
