"""Direct products."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from gwm_jax.groups.base import LatentGroup


@dataclasses.dataclass(frozen=True, init=False)
class Product(LatentGroup):
    """Factors side by side on the last axis, each acting on its own coordinates."""

    factors: tuple[LatentGroup, ...]

    def __init__(self, *factors: LatentGroup) -> None:
        if not factors:
            raise ValueError("A product needs at least one factor.")
        flat = tuple(itertools.chain.from_iterable(map(factors_of, factors)))
        object.__setattr__(self, "factors", flat)

    def __str__(self) -> str:
        return "x".join(map(str, self.factors))

    @property
    def size(self) -> int:
        return sum(factor.size for factor in self.factors)

    @property
    def raw_size(self) -> int:
        return sum(factor.raw_size for factor in self.factors)

    @property
    def step_size(self) -> int:
        return sum(factor.step_size for factor in self.factors)

    @property
    def feature_size(self) -> int:
        return sum(factor.feature_size for factor in self.factors)

    @property
    def periods(self) -> tuple[float | None, ...]:
        return tuple(period for factor in self.factors for period in factor.periods)

    @property
    def is_angular(self) -> tuple[bool, ...]:
        return tuple(each for factor in self.factors for each in factor.is_angular)

    @property
    def is_flat(self) -> bool:
        return all(factor.is_flat for factor in self.factors)

    def identity(self) -> jax.Array:
        return jnp.concatenate([factor.identity() for factor in self.factors])

    def compose(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return self._each(lambda f, x, y: f.compose(x, y), self._split(a), self._split(b))

    def inverse(self, a: jax.Array) -> jax.Array:
        return self._each(lambda f, x: f.inverse(x), self._split(a))

    def sample(self, key: jax.Array, shape: Sequence[int] = ()) -> jax.Array:
        keys = list(jax.random.split(key, len(self.factors)))
        return self._each(lambda f, k: f.sample(k, shape), keys)

    def from_raw(self, raw: jax.Array, projection: jax.Array | float = 1.0) -> jax.Array:
        return self._each(lambda f, x: f.from_raw(x, projection), self._split(raw, "raw_size"))

    def exp(self, step: jax.Array) -> jax.Array:
        return self._each(lambda f, x: f.exp(x), self._split(step, "step_size"))

    def log(self, element: jax.Array) -> jax.Array:
        return self._each(lambda f, x: f.log(x), self._split(element))

    def move(self, point: jax.Array, step: jax.Array) -> jax.Array:
        steps = self._split(step, "step_size")
        return self._each(lambda f, x, s: f.move(x, s), self._split(point), steps)

    def difference(self, a: jax.Array, b: jax.Array) -> jax.Array:
        if self.is_flat:
            return a - b
        return self._each(lambda f, x, y: f.difference(x, y), self._split(a), self._split(b))

    def features(self, point: jax.Array) -> jax.Array:
        return self._each(lambda f, x: f.features(x), self._split(point))

    def embedded(self) -> LatentGroup:
        return Product(*(factor.embedded() for factor in self.factors))

    def coordinates(self, point: jax.Array) -> jax.Array:
        return self._each(lambda f, x: f.coordinates(x), self._split(point))

    def _split(self, array: jax.Array, size: str = "size") -> list[jax.Array]:
        """Cuts the last axis by the factors' attribute named `size`."""
        widths = [getattr(factor, size) for factor in self.factors]
        if array.shape[-1:] != (sum(widths),):
            raise ValueError(f"{self} has {size} {sum(widths)}, but got shape {array.shape}.")
        return list(jax.lax.split(jnp.asarray(array), widths, axis=array.ndim - 1))

    def _each(self, apply: Callable[..., jax.Array], *parts: list[jax.Array]) -> jax.Array:
        results = [apply(*arguments) for arguments in zip(self.factors, *parts, strict=True)]
        return jnp.concatenate(results, axis=-1)


def factors_of(group: LatentGroup) -> tuple[LatentGroup, ...]:
    """A product's factors, or the group alone."""
    return group.factors if isinstance(group, Product) else (group,)
