"""The symmetries of a regular polygon.

Rounding has no gradient, so each group trains in a smooth form whose points are drawn towards its
elements. Users see exact elements.
"""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from gwm_jax.groups.base import LatentGroup
from gwm_jax.groups.circle import Circle, PlanarCircle
from gwm_jax.groups.numerics import towards_unit, wrap


@dataclasses.dataclass(frozen=True, init=False)
class Cyclic(Circle):
    """C_order. A point is an angle, a whole multiple of 2π / order. Steps are rounded to those."""

    order: int = 2

    def __init__(self, order: int) -> None:
        if order < 2:
            raise ValueError(f"A polygon needs an order of at least 2, not {order}.")
        object.__setattr__(self, "order", order)

    def __str__(self) -> str:
        return f"C{self.order}"

    def compose(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return self.exp(a + b)

    def inverse(self, a: jax.Array) -> jax.Array:
        return self.exp(-a)

    def sample(self, key: jax.Array, shape: Sequence[int] = ()) -> jax.Array:
        return self.exp(super().sample(key, shape))

    def from_raw(self, raw: jax.Array, projection: jax.Array | float = 1.0) -> jax.Array:
        return self.exp(raw)

    def exp(self, step: jax.Array) -> jax.Array:
        cell, back = math.tau / self.order, (self.order - 1) // 2
        return cell * ((jnp.round(step / cell) + back) % self.order - back)

    def embedded(self) -> LatentGroup:
        return SmoothCyclic(self)


@dataclasses.dataclass(frozen=True)
class SmoothCyclic(PlanarCircle):
    """A planar circle with a smooth staircase, which is level at each element."""

    circle: Cyclic

    def from_raw(self, raw: jax.Array, projection: jax.Array | float = 1.0) -> jax.Array:
        point, order = towards_unit(raw, projection), self.circle.order
        return self.move(point, -projection * jnp.sin(order * super().coordinates(point)) / order)

    def coordinates(self, point: jax.Array) -> jax.Array:
        return self.circle.exp(super().coordinates(point))


@dataclasses.dataclass(frozen=True)
class Dihedral(LatentGroup):
    """D_order, with 2·order elements. A point or a step is (turn, flip).

    The turn is as in `Cyclic` and the flip is 0 or π. After a flip, turns go the other way.
    """

    order: int

    def __post_init__(self) -> None:
        Cyclic(self.order)

    def __str__(self) -> str:
        return f"D{self.order}"

    @property
    def size(self) -> int:
        return 2

    @property
    def feature_size(self) -> int:
        return 3

    @property
    def periods(self) -> tuple[float | None, ...]:
        return (math.tau, math.tau)

    def identity(self) -> jax.Array:
        return jnp.zeros(2)

    def compose(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return self.exp(a + b * jnp.cos(a[..., 1:]))

    def inverse(self, a: jax.Array) -> jax.Array:
        return self.exp(-a * jnp.cos(a[..., 1:]))

    def sample(self, key: jax.Array, shape: Sequence[int] = ()) -> jax.Array:
        return self.exp(math.tau * jax.random.uniform(key, (*shape, 2)))

    def from_raw(self, raw: jax.Array, projection: jax.Array | float = 1.0) -> jax.Array:
        return self.exp(raw)

    def exp(self, step: jax.Array) -> jax.Array:
        return jnp.stack([Cyclic(self.order).exp(step[..., 0]), Cyclic(2).exp(step[..., 1])], -1)

    def log(self, element: jax.Array) -> jax.Array:
        return wrap(element)

    def difference(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return wrap(a - b)

    def features(self, point: jax.Array) -> jax.Array:
        return jnp.concatenate([Circle().features(point[..., :1]), jnp.cos(point[..., 1:])], -1)

    def embedded(self) -> LatentGroup:
        return SmoothDihedral(self)


@dataclasses.dataclass(frozen=True)
class SmoothDihedral(LatentGroup):
    """A `SmoothCyclic` point, and a factor that a flip multiplies by −1."""

    group: Dihedral

    @property
    def size(self) -> int:
        return 3

    @property
    def step_size(self) -> int:
        return 2

    def identity(self) -> jax.Array:
        return jnp.array([1.0, 0.0, 1.0])

    def compose(self, a: jax.Array, b: jax.Array) -> jax.Array:
        turn = jnp.where(a[..., 2:] < 0, self._turns.inverse(b[..., :2]), b[..., :2])
        return jnp.concatenate([self._turns.compose(a[..., :2], turn), a[..., 2:] * b[..., 2:]], -1)

    def inverse(self, a: jax.Array) -> jax.Array:
        turn = jnp.where(a[..., 2:] < 0, a[..., :2], self._turns.inverse(a[..., :2]))
        return jnp.concatenate([turn, 1 / a[..., 2:]], axis=-1)

    def sample(self, key: jax.Array, shape: Sequence[int] = ()) -> jax.Array:
        return self.group.features(self.group.sample(key, shape))

    def from_raw(self, raw: jax.Array, projection: jax.Array | float = 1.0) -> jax.Array:
        turn = self._turns.from_raw(raw[..., :2], projection)
        # Exactly ±1 would have no gradient to hold a state on its side.
        side = raw[..., 2:] + projection * (jnp.tanh(2 * raw[..., 2:]) - raw[..., 2:])
        return jnp.concatenate([turn, side], axis=-1)

    def exp(self, step: jax.Array) -> jax.Array:
        return self.group.features(step.at[..., 1].set(Cyclic(2).exp(step[..., 1])))

    def log(self, element: jax.Array) -> jax.Array:
        flip = math.pi * (element[..., 2:] < 0)
        return jnp.concatenate([self._turns.log(element[..., :2]), flip], axis=-1)

    def coordinates(self, point: jax.Array) -> jax.Array:
        flip = math.pi * (point[..., 2:] < 0)
        return jnp.concatenate([self._turns.coordinates(point[..., :2]), flip], axis=-1)

    @property
    def _turns(self) -> LatentGroup:
        return Cyclic(self.group.order).embedded()
