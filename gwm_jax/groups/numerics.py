"""Numerical guards shared by the whole package."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

_MAX_UNROLLED = 16


def safe_sqrt(square: jax.Array) -> jax.Array:
    """A square root whose gradient at 0 is 0. NaN stays NaN."""
    is_zero = square == 0
    return jnp.where(is_zero, 0.0, jnp.sqrt(jnp.where(is_zero, 1.0, square)))


def wrap(angle: jax.Array, period: float = math.tau) -> jax.Array:
    """The equivalent value in [-period / 2, period / 2]. Exact for values already there."""
    return angle - period * jnp.round(angle / period)


def towards_unit(vector: jax.Array, share: jax.Array | float = 1.0) -> jax.Array:
    """vector / |vector|^share, along a short last axis."""
    square = sum(map(jnp.square, jnp.split(vector, vector.shape[-1], axis=-1)), 1e-12)
    if isinstance(share, float) and share == 1.0:
        return vector * jax.lax.rsqrt(square)
    return vector * jnp.exp(-0.5 * share * jnp.log(square))


@jax.custom_jvp
def pairwise_squares(a: jax.Array, b: jax.Array) -> jax.Array:
    """|a_i − b_j|², (M, N), for vectors (M, K) and (N, K)."""
    if a.shape[1] > _MAX_UNROLLED:
        a, b = a - b[0], b - b[0]  # small norms lose less to cancellation
        inner = jnp.inner(a, b, precision="highest")
        return jnp.maximum(jnp.sum(a * a, 1)[:, None] + jnp.sum(b * b, 1) - 2 * inner, 0)
    # A sum over a short last axis does not vectorise; K whole matrices do.
    return sum(jnp.square(x[:, None] - y) for x, y in zip(a.T, b.T, strict=True))  # type: ignore[return-value]


@pairwise_squares.defjvp
def _pairwise_squares_jvp(points: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """As two matrix products, so that the gradient never builds an (M, N, K) array."""

    def moving(x: jax.Array, dx: jax.Array) -> jax.Array:
        return 2 * jnp.column_stack([dx, jnp.sum(x * dx, axis=1)])

    def fixed(y: jax.Array) -> jax.Array:
        return jnp.column_stack([-y, jnp.ones(len(y), y.dtype)])

    (a, b), (da, db) = points, tangents
    dot = functools.partial(jnp.inner, precision="highest")
    return pairwise_squares(a, b), dot(moving(a, da), fixed(b)) + dot(fixed(a), moving(b, db))
