"""Numerical guards shared by the whole package."""

import math

import jax
import jax.numpy as jnp


def safe_sqrt(square: jax.Array) -> jax.Array:
    """A square root whose gradient at 0 is 0. NaN stays NaN."""
    is_zero = square == 0
    return jnp.where(is_zero, 0.0, jnp.sqrt(jnp.where(is_zero, 1.0, square)))


def wrap(angle: jax.Array, period: float = math.tau) -> jax.Array:
    """The equivalent value in [-period / 2, period / 2]. Exact for values already there."""
    return angle - period * jnp.round(angle / period)
