"""Translations."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from gwm_jax.groups.base import LatentGroup


@dataclasses.dataclass(frozen=True)
class Euclidean(LatentGroup):
    """R^dim under addition."""

    dim: int

    def __post_init__(self) -> None:
        if self.dim < 1:
            raise ValueError(f"Euclidean needs at least one dimension, not {self.dim}.")

    def __str__(self) -> str:
        return f"R{self.dim}"

    @property
    def size(self) -> int:
        return self.dim

    def identity(self) -> jax.Array:
        return jnp.zeros(self.dim)

    def compose(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return a + b

    def inverse(self, a: jax.Array) -> jax.Array:
        return -a

    def sample(self, key: jax.Array, shape: Sequence[int] = ()) -> jax.Array:
        return jax.random.normal(key, (*shape, self.dim))

    def from_raw(self, raw: jax.Array, projection: jax.Array | float = 1.0) -> jax.Array:
        return raw

    def exp(self, step: jax.Array) -> jax.Array:
        return step

    def log(self, element: jax.Array) -> jax.Array:
        return element
