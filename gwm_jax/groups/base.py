"""The interfaces that every group and every latent space implements."""

import abc
import functools
from collections.abc import Sequence
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp

from gwm_jax.groups.numerics import pairwise_squares, safe_sqrt

Metric = Literal["l1", "l2", "squared"]
_NEWTON_ROUNDS = 24
_NEWTON_TOLERANCE = 1e-3  # of a step's length. The last round squares it.


class Group(abc.ABC):
    """A group whose elements are arrays of shape (..., size).

    Instances hold no arrays and are hashable (use a frozen dataclass), so they can be closed over
    or passed as static arguments. Every method broadcasts over the leading axes.
    """

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """The numbers that store one element."""

    @abc.abstractmethod
    def identity(self) -> jax.Array:
        """The neutral element, (size,)."""

    @abc.abstractmethod
    def compose(self, a: jax.Array, b: jax.Array) -> jax.Array:
        """The product a·b, which need not equal b·a."""

    @abc.abstractmethod
    def inverse(self, a: jax.Array) -> jax.Array:
        """The element that composes with `a` to the identity."""

    @abc.abstractmethod
    def sample(self, key: jax.Array, shape: Sequence[int] = ()) -> jax.Array:
        """Random elements, (*shape, size)."""


class LatentGroup(Group):
    """A group whose elements are the points of a latent space.

    A subclass gives `from_raw` and `exp`. The three sizes below default to `size`;
    override those that differ.
    """

    @property
    def raw_size(self) -> int:
        """The encoder outputs that make one point."""
        return self.size

    @property
    def step_size(self) -> int:
        """The numbers in one step."""
        return self.size

    @property
    def feature_size(self) -> int:
        """The numbers that `features` returns."""
        return self.size

    @property
    def periods(self) -> tuple[float | None, ...]:
        """For each coordinate of a point, its period, or None if it does not wrap."""
        return (None,) * self.size

    @property
    def is_angular(self) -> tuple[bool, ...]:
        """Which of a point's coordinates hold an orientation. By default, those that wrap."""
        return tuple(period is not None for period in self.periods)

    @property
    def is_flat(self) -> bool:
        """Internal: whether distance is the norm of a − b, which has a faster pairwise form."""
        return (
            type(self).difference is LatentGroup.difference
            and type(self).distance is LatentGroup.distance
        )

    @abc.abstractmethod
    def from_raw(self, raw: jax.Array, projection: jax.Array | float = 1.0) -> jax.Array:
        """A point (..., size) from an encoder's output (..., raw_size).

        A group that projects onto a curved set may do so only in part while `projection` is below
        1, which is the lifted start. Others ignore it.
        """

    @abc.abstractmethod
    def exp(self, step: jax.Array) -> jax.Array:
        """The element (..., size) that a step (..., step_size) stands for."""

    def log(self, element: jax.Array) -> jax.Array:
        """The shortest step (..., step_size) whose `exp` is this element (..., size).

        By default Newton's method finds it, from no step. A closed form is quicker.
        """

        def correction(step: jax.Array, wanted: jax.Array) -> jax.Array:
            def miss(step: jax.Array) -> jax.Array:
                return self.difference(self.exp(step), wanted)

            slope = jax.lax.stop_gradient(jax.jacfwd(miss)(step))
            project = functools.partial(jnp.matmul, slope.T, precision="highest")
            return -jnp.linalg.solve(project(slope), project(miss(step)))

        def of_one(wanted: jax.Array) -> jax.Array:
            def advance(state: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
                step, _, rounds = state
                change = correction(step, jax.lax.stop_gradient(wanted))
                size = norm(change, "l2") / (1 + norm(step, "l2"))
                # A full step from far off could leap to another branch.
                return step + change / jnp.maximum(size, 1), size, rounds + 1

            none = jnp.zeros(self.step_size, jnp.result_type(wanted, 0.0))
            step = jax.lax.while_loop(
                lambda state: (state[1] > _NEWTON_TOLERANCE) & (state[2] < _NEWTON_ROUNDS),
                advance,
                (none, none[0] + 1, jnp.array(0)),
            )[0]
            # One more round carries the gradient, which is that of the implicit function.
            return step + correction(step, wanted)

        return jnp.vectorize(of_one, signature="(n)->(k)")(element)

    def difference(self, a: jax.Array, b: jax.Array) -> jax.Array:
        """A vector (..., K) whose norm is the distance between two points."""
        return a - b

    def move(self, point: jax.Array, step: jax.Array) -> jax.Array:
        """point ⊕ step, with the step taken in the point's own frame."""
        return self.compose(point, self.exp(step))

    def features(self, point: jax.Array) -> jax.Array:
        """A smooth description of a point for networks to read, (..., feature_size)."""
        return point

    def distance(self, a: jax.Array, b: jax.Array, metric: Metric = "l2") -> jax.Array:
        """The distance between points, (...,)."""
        return norm(self.difference(a, b), metric)

    def pairwise_distance(self, a: jax.Array, b: jax.Array, metric: Metric = "l2") -> jax.Array:
        """The distances (M, N) between each of `a` (M, size) and each of `b` (N, size)."""
        if self.is_flat and metric in ("l2", "squared"):
            squares = pairwise_squares(a, b)
            return squares if metric == "squared" else safe_sqrt(squares)
        return self.distance(a[:, None], b[None], metric)

    def embedded(self) -> "LatentGroup":
        """The same group with its points stored in a form that is easier to train.

        That form has the same steps and features, and its `coordinates` leads back here.
        """
        return self

    def coordinates(self, point: jax.Array) -> jax.Array:
        """For an embedded form, the same point in the group that it came from."""
        return point


def norm(vector: jax.Array, metric: Metric) -> jax.Array:
    """The ℓ1, ℓ2 or squared ℓ2 norm over the last axis, with finite gradients at 0."""
    if metric not in get_args(Metric):
        raise ValueError(f"Unknown metric {metric!r}; choose from {get_args(Metric)}.")
    if metric == "l1":
        return jnp.sum(jnp.abs(vector), axis=-1)
    square = jnp.sum(jnp.square(vector), axis=-1)
    return square if metric == "squared" else safe_sqrt(square)
