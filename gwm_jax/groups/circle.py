"""The circle, as one wrapped number and as a unit vector in the plane."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from gwm_jax.groups.base import LatentGroup
from gwm_jax.groups.numerics import towards_unit, wrap


@dataclasses.dataclass(frozen=True)
class Circle(LatentGroup):
    """R / period·Z. A point is one number in [-period / 2, period / 2].

    Distance is taken the short way round.
    """

    period: float = math.tau

    def __post_init__(self) -> None:
        if not 0 < self.period < math.inf:
            raise ValueError(f"A circle's period must be positive and finite, not {self.period}.")

    def __str__(self) -> str:
        return "S1" if self.period == math.tau else f"S1({float(self.period)!r})"

    @property
    def size(self) -> int:
        return 1

    @property
    def feature_size(self) -> int:
        return 2

    @property
    def periods(self) -> tuple[float | None, ...]:
        return (self.period,)

    def identity(self) -> jax.Array:
        return jnp.zeros(1)

    def compose(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return wrap(a + b, self.period)

    def inverse(self, a: jax.Array) -> jax.Array:
        return -a

    def sample(self, key: jax.Array, shape: Sequence[int] = ()) -> jax.Array:
        return self.period * (jax.random.uniform(key, (*shape, 1)) - 0.5)

    def from_raw(self, raw: jax.Array, projection: jax.Array | float = 1.0) -> jax.Array:
        return wrap(raw, self.period)

    def exp(self, step: jax.Array) -> jax.Array:
        return wrap(step, self.period)

    def log(self, element: jax.Array) -> jax.Array:
        return wrap(element, self.period)

    def difference(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return wrap(a - b, self.period)

    def features(self, point: jax.Array) -> jax.Array:
        angle = point * (math.tau / self.period)
        return jnp.concatenate([jnp.cos(angle), jnp.sin(angle)], axis=-1)

    def embedded(self) -> LatentGroup:
        return PlanarCircle(self)


@dataclasses.dataclass(frozen=True)
class PlanarCircle(LatentGroup):
    """A circle stored as (cos, sin), with the chord as its distance.

    An encoder that outputs one angle is a continuous map to the line, so it must tear the circle
    somewhere. One that outputs a vector need not.
    """

    circle: Circle

    @property
    def size(self) -> int:
        return 2

    @property
    def step_size(self) -> int:
        return 1

    def identity(self) -> jax.Array:
        return jnp.array([1.0, 0.0])

    def compose(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return a * b[..., :1] + a[..., ::-1] * jnp.array([-1.0, 1.0]) * b[..., 1:]

    def inverse(self, a: jax.Array) -> jax.Array:
        return a * jnp.array([1.0, -1.0])

    def sample(self, key: jax.Array, shape: Sequence[int] = ()) -> jax.Array:
        return self.circle.features(self.circle.sample(key, shape))

    def from_raw(self, raw: jax.Array, projection: jax.Array | float = 1.0) -> jax.Array:
        """raw / |raw|^projection. Below 1, points can cross the origin and so change winding."""
        return towards_unit(raw, projection)

    def exp(self, step: jax.Array) -> jax.Array:
        return self.circle.features(step)

    def log(self, element: jax.Array) -> jax.Array:
        return PlanarCircle.coordinates(self, element)

    def coordinates(self, point: jax.Array) -> jax.Array:
        is_origin = jnp.all(point == 0, axis=-1, keepdims=True)
        angle = jnp.arctan2(point[..., 1:], jnp.where(is_origin, 1.0, point[..., :1]))
        return angle * (self.circle.period / math.tau)
