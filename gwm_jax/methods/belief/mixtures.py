"""Mixtures of Gaussians over poses: where a view was had, and where an action leads."""

import dataclasses
import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.groups import SE2, LatentGroup
from gwm_jax.nets import own_encoders
from gwm_jax.nets.layers import MLP, Rescale, dense

MODES = 8  # places that one view can stand for
_OUTCOMES = 2  # of a move, as when it may be blocked
# A mode's deviation, in radians or in the map's own deviations.
_NARROWEST = 0.003
_WIDEST = 2.0
_SUREST = 0.02  # a step's deviation, over its usual length


class Mixture(NamedTuple):
    """M Gaussians with independent coordinates."""

    log_weight: jax.Array  # (..., M)
    mean: jax.Array  # (..., M, D)
    deviation: jax.Array  # (..., M, D)

    def log_densities(self, gap: jax.Array) -> jax.Array:
        """(..., M) each one's share of the density, at `gap` (..., M, D) from its mean."""
        terms = jnp.square(gap / self.deviation) / 2 + jnp.log(math.sqrt(math.tau) * self.deviation)
        return self.log_weight - terms.sum(axis=-1)


def moments(shares: jax.Array, mean: jax.Array, variance: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The mean and variance (B, D) of mixtures with these `shares` (B, M) of parts (B, M, D)."""
    whole = jnp.sum(shares[..., None] * mean, axis=1)
    return whole, jnp.sum(shares[..., None] * (variance + (mean - whole[:, None]) ** 2), axis=1)


@dataclasses.dataclass(frozen=True)
class Chart:
    """The coordinates of a group of circles, lines and SE(2), as numbers that add and wrap."""

    group: LatentGroup

    @property
    def wraps(self) -> np.ndarray:
        return np.array([period is not None for period in self.group.periods])

    @property
    def periods(self) -> np.ndarray:
        return np.array([period or math.tau for period in self.group.periods], np.float32)

    def wrapped(self, x: jax.Array) -> jax.Array:
        return x - self.wraps * self.periods * jnp.round(x / self.periods)

    def turned(self, step: jax.Array, pose: jax.Array, way: jax.Array) -> jax.Array:
        """A step from a body's frame to the world's (`way` 1), back (−1), or as it is (0)."""
        if (plane := self._plane(pose, way)) is None:
            return step
        x, y, heading = plane
        along, across = SE2.rotate(heading, step[..., x], step[..., y])
        return step.at[..., x].set(along).at[..., y].set(across)

    def turned_variance(self, variance: jax.Array, pose: jax.Array, way: jax.Array) -> jax.Array:
        """The diagonal of a diagonal covariance, likewise."""
        if (plane := self._plane(pose, way)) is None:
            return variance
        x, y, heading = plane
        moved = jnp.square(jnp.sin(heading)) * (variance[..., y] - variance[..., x])
        return variance.at[..., x].add(moved).at[..., y].add(-moved)

    def _plane(self, pose: jax.Array, way: jax.Array) -> tuple[int, int, jax.Array] | None:
        """The coordinates that a body moves in, and its heading."""
        circles, lines = np.flatnonzero(self.wraps), np.flatnonzero(~self.wraps)
        if not len(circles) or len(lines) < 2:
            return None
        return lines[0], lines[1], way * pose[..., circles[0]] * math.tau / self.periods[circles[0]]


class Sensor(nn.Module):
    """q(pose | view). Over the map's own density, that is the likelihood of the view."""

    chart: Chart
    encoder: nn.Module
    precision: str

    def setup(self) -> None:
        size = self.chart.group.size
        self.rescale = Rescale()
        self.to_modes = dense(MODES * (1 + 3 * size), 0.3)
        self.extent = self.variable("constants", "extent", jnp.ones, size)  # 1 radian on a circle

    def __call__(self, preprocessed: jax.Array) -> Mixture:
        log_weight, first, second, deviation = self._modes(preprocessed, False)
        mean = jnp.where(self.chart.wraps, jnp.arctan2(second, first), first)
        return Mixture(log_weight, mean * self.extent.value, deviation * self.extent.value)

    def loss(self, preprocessed: jax.Array, pose: jax.Array, blur: jax.Array) -> jax.Array:
        """(B,) −log q, with every deviation widened by `blur`. An angle is a point of a plane."""
        log_weight, first, second, deviation = self._modes(preprocessed, True)
        wraps, x, deviation = (
            self.chart.wraps,
            (pose / self.extent.value)[:, None],
            deviation + blur,
        )
        on_circle = jnp.square(first - jnp.cos(x)) + jnp.square(second - jnp.sin(x))
        squares = jnp.where(wraps, on_circle, jnp.square(first - x))
        terms = squares / (2 * jnp.square(deviation)) + jnp.log(deviation)
        return -jax.nn.logsumexp(log_weight - terms.sum(axis=-1), axis=-1)

    def _modes(self, preprocessed: jax.Array, train: bool) -> tuple[jax.Array, ...]:
        x = self.rescale(preprocessed).astype(self.precision)
        features = own_encoders.features(self.encoder, x, train).astype(jnp.float32)
        raw = self.to_modes(features.reshape(len(x), -1)).reshape(len(x), MODES, -1)
        first, second, width = jnp.split(raw[..., 1:], 3, axis=-1)
        deviation = _NARROWEST + _WIDEST * jax.nn.sigmoid(width - 1)
        return jax.nn.log_softmax(raw[..., 0]), first, second, deviation


class Motion(nn.Module):
    """p(step | pose, last step, action), with steps in units of their usual length."""

    size: int
    width: int

    @nn.compact
    def __call__(self, place: jax.Array, last: jax.Array, action: jax.Array) -> Mixture:
        """`last` (B, D + 1) ends in 1, or is all 0 where the last step is not known."""
        known = jnp.hstack([last, action])
        network = MLP((self.width,) * 2, _OUTCOMES * (1 + 2 * self.size), 0.1, 1.4, nn.silu)
        raw = network(jnp.hstack([place, known])).reshape(len(last), _OUTCOMES, -1)
        change, width = jnp.split(raw[..., 1:], 2, axis=-1)
        # Momentum and the action's push are linear, so they hold beyond the speeds of the log.
        mean = dense(self.size, 0.1)(known)[:, None] + change
        return Mixture(jax.nn.log_softmax(raw[..., 0]), mean, _SUREST + jax.nn.softplus(width))
