"""Building blocks."""

from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

_SMALL = 4096  # numbers in a layer's input, up to which a transposed copy pays
_LANES = 8  # a product whose rows do not fill one of a CPU's vectors is slow
_stored = jax.lax.optimization_barrier


def dense(width: int, gain: float = 1.0, name: str | None = None) -> nn.Dense:
    """A linear layer whose weights start with deviation gain / √fan-in."""
    weights = nn.initializers.variance_scaling(gain**2, "fan_in", "uniform")
    return nn.Dense(width, kernel_init=weights, promote_dtype=as_input, dot_general=_dot, name=name)


def _dot(x: jax.Array, weights: jax.Array, *_: Any, **__: Any) -> jax.Array:
    is_small = x.ndim == 2 and x.size <= _SMALL and jax.default_backend() == "cpu"
    return _small_product(x, weights) if is_small else x @ weights


def exact_product(x: jax.Array, weights: jax.Array) -> jax.Array:
    """`x @ weights` with no rounding of the operands, which an accelerator does by default."""
    return jnp.matmul(x, weights, precision="highest")


@jax.custom_jvp
def _small_product(x: jax.Array, weights: jax.Array) -> jax.Array:
    return _flipped(x, weights) if weights.shape[1] < _LANES else x @ weights


@_small_product.defjvp
def _small_product_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """Keeps a real copy of xᵀ, as XLA's CPU kernel for the weights' gradient is slow without."""
    (x, weights), (dx, dweights) = primals, tangents
    if weights.shape[1] < _LANES:
        return _flipped(x, weights), dx @ weights + _flipped(x, dweights)
    return x @ weights, dx @ weights + jnp.tensordot(_stored(x.T), dweights, (0, 0))


def _flipped(x: jax.Array, weights: jax.Array) -> jax.Array:
    """`x @ weights`, computed as its transpose, whose rows are long."""
    return _stored(jnp.inner(_stored(weights.T), x)).T


def as_input(*arrays: Any, dtype: Any = None, inexact: bool = True) -> list[Any]:
    """Casts a layer's weights to its input's type, so that bfloat16 in gives bfloat16 out."""
    kind = jnp.bfloat16 if arrays[0].dtype == jnp.bfloat16 else jnp.float32
    return [None if array is None else array.astype(kind) for array in arrays]


class MLP(nn.Module):
    """Hidden layers of `widths`, then a linear layer if `out` is given."""

    widths: Sequence[int]
    out: int | None = None
    out_gain: float = 1.0
    gain: float = 1.0
    activation: Callable[[jax.Array], jax.Array] = jnp.tanh

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for width in self.widths:
            x = self.activation(dense(width, self.gain)(x))
        return x if self.out is None else dense(self.out, self.out_gain)(x)


class Rescale(nn.Module):
    """(x − centre) · gain along the last axis, with constants taken from the training data."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        centre = self.variable("constants", "centre", jnp.zeros, x.shape[-1:])
        gain = self.variable("constants", "gain", jnp.ones, x.shape[-1:])
        if x.ndim < 4:
            return (x.astype(jnp.float32) - centre.value) * gain.value
        # Whole rows of pixels fill a CPU's vectors, which three channels do not.
        rows = jax.lax.optimization_barrier(
            [jnp.tile(c.value, x.shape[-2]) for c in (centre, gain)]
        )
        flat = x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1]).astype(jnp.float32)
        return ((flat - rows[0]) * rows[1]).reshape(x.shape)

    def inverse(self, x: jax.Array) -> jax.Array:
        """Of vectors. An entry that never changed in training gets the value that it had."""
        own = self.variables["constants"]
        return own["centre"] + x / jnp.where(own["gain"] > 0, own["gain"], jnp.inf)
