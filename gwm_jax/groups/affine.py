"""Stretching the line, and stretching and shifting it."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from gwm_jax.groups.base import LatentGroup
from gwm_jax.groups.numerics import mean_exp


@dataclasses.dataclass(frozen=True)
class Scale(LatentGroup):
    """Positive numbers under multiplication. Steps and distances are in logarithms."""

    def __str__(self) -> str:
        return "Scale"

    @property
    def size(self) -> int:
        return 1

    def identity(self) -> jax.Array:
        return jnp.ones(1)

    def compose(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return a * b

    def inverse(self, a: jax.Array) -> jax.Array:
        return 1 / a

    def sample(self, key: jax.Array, shape: Sequence[int] = ()) -> jax.Array:
        return jax.random.lognormal(key, shape=(*shape, 1))

    def from_raw(self, raw: jax.Array, projection: jax.Array | float = 1.0) -> jax.Array:
        return jnp.exp(raw)

    def exp(self, step: jax.Array) -> jax.Array:
        return jnp.exp(step)

    def log(self, element: jax.Array) -> jax.Array:
        return jnp.log(element)

    def difference(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return self.features(a) - self.features(b)

    def features(self, point: jax.Array) -> jax.Array:
        return jnp.log(point)


@dataclasses.dataclass(frozen=True)
class Affine(LatentGroup):
    """The maps x ↦ scale·x + shift. A point is (scale, shift), with a positive scale.

    A step's shift is in units of the current scale. Distance compares (log scale, shift).
    """

    def __str__(self) -> str:
        return "Aff1"

    @property
    def size(self) -> int:
        return 2

    def identity(self) -> jax.Array:
        return jnp.array([1.0, 0.0])

    def compose(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return a[..., :1] * b + a * jnp.array([0.0, 1.0])

    def inverse(self, a: jax.Array) -> jax.Array:
        return jnp.stack([1 / a[..., 0], -a[..., 1] / a[..., 0]], axis=-1)

    def sample(self, key: jax.Array, shape: Sequence[int] = ()) -> jax.Array:
        return self.from_raw(jax.random.normal(key, (*shape, 2)))

    def from_raw(self, raw: jax.Array, projection: jax.Array | float = 1.0) -> jax.Array:
        return jnp.stack([jnp.exp(raw[..., 0]), raw[..., 1]], axis=-1)

    def exp(self, step: jax.Array) -> jax.Array:
        growth, shift = step[..., 0], step[..., 1]
        return jnp.stack([jnp.exp(growth), mean_exp(growth) * shift], axis=-1)

    def log(self, element: jax.Array) -> jax.Array:
        growth = jnp.log(element[..., 0])
        return jnp.stack([growth, element[..., 1] / mean_exp(growth)], axis=-1)

    def difference(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return self.features(a) - self.features(b)

    def features(self, point: jax.Array) -> jax.Array:
        return jnp.stack([jnp.log(point[..., 0]), point[..., 1]], axis=-1)
