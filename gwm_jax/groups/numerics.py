"""Numerical guards shared by the whole package."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

_MAX_UNROLLED = 16
# Below this, a quotient's gradient loses more to cancellation in float32 than a series leaves out.
_SERIES_BELOW = 0.5
_SERIES_TERMS = 10


def safe_sqrt(square: jax.Array) -> jax.Array:
    """A square root whose gradient at 0 is 0. NaN stays NaN."""
    is_zero = square == 0
    return jnp.where(is_zero, 0.0, jnp.sqrt(jnp.where(is_zero, 1.0, square)))


def wrap(angle: jax.Array, period: float = math.tau) -> jax.Array:
    """The equivalent value in [-period / 2, period / 2]. Exact for values already there."""
    return angle - period * jnp.round(angle / period)


def exp_coefficients(square: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """sin θ / θ, (1 − cos θ) / θ² and (θ − sin θ) / θ³, from θ². Their gradients hold near 0."""
    is_small = square < _SERIES_BELOW**2
    small, angle = jnp.where(is_small, square, 0.0), jnp.sqrt(jnp.where(is_small, 1.0, square))
    sine = jnp.sin(angle) / angle
    exact = sine, (1 - jnp.cos(angle)) / angle**2, (1 - sine) / angle**2
    a, b, c = (jnp.where(is_small, _series(-small, n + 1, 2), x) for n, x in enumerate(exact))
    return a, b, c


def mean_exp(x: jax.Array) -> jax.Array:
    """(eˣ − 1) / x. Its gradient holds near 0."""
    is_small = jnp.abs(x) < _SERIES_BELOW
    large = jnp.where(is_small, 1.0, x)
    return jnp.where(is_small, _series(jnp.where(is_small, x, 0.0), 1, 1), jnp.expm1(large) / large)


def _series(x: jax.Array, first: int, stride: int) -> jax.Array:
    """Σ xᵏ / (first + stride·k)!"""
    total = jnp.zeros_like(x)
    for k in reversed(range(_SERIES_TERMS // stride)):
        total = total * x + 1 / math.factorial(first + stride * k)
    return total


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
        return jax.lax.optimization_barrier(2 * jnp.vstack([dx.T, jnp.sum(x * dx, axis=1)]))

    def fixed(y: jax.Array) -> jax.Array:
        return jnp.vstack([-y.T, jnp.ones(len(y), y.dtype)])

    (a, b), (da, db) = points, tangents
    dot = functools.partial(jnp.tensordot, axes=(0, 0), precision="highest")
    return pairwise_squares(a, b), dot(moving(a, da), fixed(b)) + dot(fixed(a), moving(b, db))
