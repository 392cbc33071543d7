"""Σ_K, and the latent of K slots on which it acts."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import optax

from gwm_jax.groups.base import Group, LatentGroup, Metric
from gwm_jax.groups.numerics import safe_sqrt


@dataclasses.dataclass(frozen=True)
class Permutations(Group):
    """Σ_count. An element p is `count` integers, and sends slot i to place p[i]."""

    count: int

    def __post_init__(self) -> None:
        if self.count < 1:
            raise ValueError(f"Permutations needs at least one slot, not {self.count}.")

    @property
    def size(self) -> int:
        return self.count

    def identity(self) -> jax.Array:
        return jnp.arange(self.count)

    def compose(self, a: jax.Array, b: jax.Array) -> jax.Array:
        a, b = jnp.broadcast_arrays(a, b)
        return jnp.take_along_axis(a, b, axis=-1)

    def inverse(self, a: jax.Array) -> jax.Array:
        return jnp.argsort(a, axis=-1)

    def sample(self, key: jax.Array, shape: Sequence[int] = ()) -> jax.Array:
        return jnp.argsort(jax.random.uniform(key, (*shape, self.count)), axis=-1)

    def act(self, permutation: jax.Array, slots: jax.Array) -> jax.Array:
        """`slots` (..., count, D), reordered."""
        return jnp.vectorize(lambda p, x: x[self.inverse(p)], signature="(k),(k,d)->(k,d)")(
            permutation, slots
        )


@dataclasses.dataclass(frozen=True)
class Slots:
    """`count` points of `slot`, (..., count, slot.size), whose order does not matter."""

    slot: LatentGroup
    count: int

    @property
    def symmetry(self) -> Permutations:
        """Internal: the group that reorders the slots."""
        return Permutations(self.count)

    def match(self, a: jax.Array, b: jax.Array, metric: Metric = "l2") -> jax.Array:
        """Internal: the permutation (..., count) that brings `a` nearest to `b`."""

        def one(a: jax.Array, b: jax.Array) -> jax.Array:
            cost = self.slot.pairwise_distance(a, b, _additive(metric))
            # The solver's loops never end on NaN.
            rows, columns = optax.assignment.hungarian_algorithm(jnp.nan_to_num(cost, posinf=0))
            return self.symmetry.identity().at[rows].set(columns)

        a, b = jax.lax.stop_gradient((a, b))
        return jnp.vectorize(one, signature="(k,d),(k,d)->(k)")(a, b)

    def distance(self, a: jax.Array, b: jax.Array, metric: Metric = "l2") -> jax.Array:
        """The distance (...,) under the best matching."""
        matched = self.symmetry.act(self.match(a, b, metric), a)
        total = jnp.sum(self.slot.distance(matched, b, _additive(metric)), axis=-1)
        return safe_sqrt(total) if metric == "l2" else total

    def pairwise_distance(self, a: jax.Array, b: jax.Array, metric: Metric = "l2") -> jax.Array:
        """The distances (M, N) between each of `a` (M, count, size) and each of `b`."""
        return jax.lax.map(lambda one: self.distance(one, b, metric), a)


def _additive(metric: Metric) -> Metric:
    """The form of `metric` that adds up over slots."""
    return "squared" if metric == "l2" else metric
