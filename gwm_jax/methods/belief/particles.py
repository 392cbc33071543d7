"""A belief as particles, each a Gaussian over poses and its last step.

A particle carries its own uncertainty, so one is enough for each place where the body may be, and
nothing is drawn at random. docs/memory.md has the method.
"""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.methods.belief.filter import Filter
from gwm_jax.methods.belief.mixtures import MODES, Chart, Mixture, Motion, Sensor, moments
from gwm_jax.models.belief import Belief

_PARTICLES = 32
_EARLY = 0.6  # the weight of new particles is this to the power of the steps, at first
_KIDNAP_RATE = 1e-20  # and then this. A misleading view may be seen for many steps on end.
_OUTLIER_RATE = 0.1  # the chance that a view says nothing of the pose
_LIKELY = 0.05  # a mode's weight, beyond which more only shows where the log dwelt
# Particles that explain a view within this factor of the best count as equal. The sensor's slight
# bias between two like rooms would otherwise add up to certainty.
_ALIKE = 500.0
_SLIDE = 0.6  # steps
# A velocity is a difference of poses, and as unsure as they are.
_COASTING = 3.0  # by which a step then multiplies a pose's variance
_OF_VELOCITY = 1.2  # the covariance of that landing with its step, over the pose's variance
_SAME = 2.0  # deviations within which two particles become one
_NEAR = 0.6  # radians, or deviations of the map: the reach of one hypothesis
_SPAN = 3.5  # the length of a line, in those deviations
_TINY = 1e-30


class _Cloud(NamedTuple):
    weight: jax.Array  # (P,)
    mean: jax.Array  # (P, D)
    variance: jax.Array  # (P, D)
    last: jax.Array  # (P, D) the step, in the body's frame


class Particles(Filter):
    """Learned motion, and a learned likelihood of each view.

    Attributes:
        encoder: rescaled observations to features.
        precision: the type in which it computes.
        width: of the motion's layers.
        has_velocity: the last step is part of a state.
    """

    encoder: nn.Module
    precision: str
    width: int
    has_velocity: bool

    @property
    def velocity_size(self) -> int:  # type: ignore[override]
        return self.poses.size * self.has_velocity

    @property
    def chart(self) -> Chart:
        return Chart(self.poses)

    def setup(self) -> None:
        super().setup()
        size = self.poses.size
        self.sensor = Sensor(self.chart, self.encoder, self.precision)
        self.motion = Motion(size, self.width)
        self.stride = self.variable("constants", "stride", jnp.ones, size)  # a step's usual length
        self.has_body = self.variable("constants", "has_body", jnp.zeros, ())
        # Errors persist from one view to the next, so each counts only to this power.
        self.power = self.variable("calibration", "power", jnp.ones, ())
        # And a particle is so many times as wide as the filter's own sums say.
        self.width_factor = self.variable("calibration", "width_factor", jnp.ones, ())

    def evidence(self, obs: jax.Array) -> Mixture:
        return self.sense(self.preprocess(obs))

    def sense(self, preprocessed: jax.Array) -> Mixture:
        return self.sensor(preprocessed)

    def likeliest(self, evidence: Mixture) -> jax.Array:  # type: ignore[override]
        return _picked(evidence.mean, evidence.log_weight.argmax(axis=-1))

    def predict(self, z: jax.Array, action: jax.Array) -> jax.Array:
        pose, last = jnp.split(z, [self.poses.size], axis=1)
        steps = self.steps(pose, last if last.size else 0 * pose, bool(last.size), action)
        step = _picked(steps.mean, steps.log_weight.argmax(axis=-1))
        landing = self.chart.wrapped(pose + self.chart.turned(step, pose, self.has_body.value))
        return jnp.hstack([landing, step / self.duration(action)])[:, : z.shape[1]]

    def steps(
        self, pose: jax.Array, last: jax.Array, is_timed: jax.Array | bool, action: jax.Array
    ) -> Mixture:
        """In the body's frame, from poses (B, D) and any `last` steps of the median duration."""
        place = self.state_vector(pose)[:, : self.poses.feature_size]
        past = jnp.pad(last / self.stride.value, ((0, 0), (0, 1)), constant_values=1)
        steps = self.motion(
            place, past * jnp.reshape(is_timed, (-1, 1)), self.action_vector(action)
        )
        unit = (self.stride.value * self.duration(action))[..., None, :]
        return Mixture(steps.log_weight, steps.mean * unit, steps.deviation * unit)

    def sensor_loss(self, preprocessed: jax.Array, pose: jax.Array, blur: jax.Array) -> jax.Array:
        return self.sensor.loss(preprocessed, pose, blur)

    def first_belief(self, evidence: Mixture) -> Belief:
        born, spare = self._born(evidence, 1.0), _PARTICLES - MODES
        unused = _Cloud(*(jnp.repeat(x[:1], spare, axis=0) for x in born))
        cloud = _joined(born, unused._replace(weight=jnp.zeros(spare)))
        return self._belief(cloud, jnp.zeros(()), jnp.zeros((), jnp.int32))

    def _moved(self, belief: Belief, action: jax.Array) -> tuple[jax.Array, ...]:
        """(P, D) each: the landing and its variance, the step, and the covariance of the two."""
        chart, body, pose = self.chart, self.has_body.value, belief.points
        actions = jnp.broadcast_to(action, (_PARTICLES, *action.shape))
        is_timed = belief.velocities.any(axis=1) if self.has_velocity else belief.steps > 0
        steps = self.steps(pose, belief.velocities, is_timed, actions)
        step, noise = moments(jnp.exp(steps.log_weight), steps.mean, steps.deviation**2)
        noise = chart.turned_variance(noise, pose, body)
        landing = pose + chart.turned(step, pose, body)
        # Beyond the map's extent, wider says no more. It would overflow, and never narrow again.
        widest = self.sensor.extent.value
        before = jnp.square(jnp.minimum(belief.deviations / self.width_factor.value, widest))
        if self.has_velocity:
            variance, noise = noise + _COASTING * before, noise + _OF_VELOCITY * before
        else:  # a map's steps are smoother than the true ones, which slide
            slide = _SLIDE**2 * jnp.max(self.stride.value**2 * ~chart.wraps) * ~chart.wraps
            variance = noise + before + slide
        return landing, variance, step, noise

    def coasted(self, belief: Belief, action: jax.Array) -> Belief:
        landing, variance, step, _ = self._moved(belief, action)
        last = step / self.duration(action[None])
        cloud = _Cloud(belief.weights, self.chart.wrapped(landing), variance, last)
        return self._belief(cloud, jnp.zeros(()), belief.steps + 1)

    def next_belief(self, belief: Belief, action: jax.Array, evidence: Mixture) -> Belief:
        chart, body, pose = self.chart, self.has_body.value, belief.points
        landing, variance, step, noise = self._moved(belief, action)
        likelihood, change, left = self._corrected(landing, variance, evidence)
        # Some of the correction is of the pose before, and only the rest is of this step.
        last = step + chart.turned(change * noise / variance, pose, -body)
        last /= self.duration(action[None])
        surprise = -jnp.log(belief.weights @ likelihood) / self.power.value
        if not self.has_velocity:  # with it, views do not recur, and this would slow a recovery
            likelihood = jnp.minimum(likelihood * _ALIKE**self.power.value, likelihood.max())
        moved = _Cloud(belief.weights * likelihood, chart.wrapped(landing + change), left, last)
        # A belief that is lost has the wrong velocity too, so a new particle has none.
        inherited = 0.0 if self.has_velocity else belief.weights @ last
        born = self._born(
            evidence, jnp.maximum(_EARLY ** (belief.steps + 4), _KIDNAP_RATE), inherited
        )
        return self._belief(self._merged(_joined(moved, born)), surprise, belief.steps + 1)

    def hypothesis(self, belief: Belief, pose: jax.Array) -> tuple[jax.Array, jax.Array]:
        gap, weights = self._near(belief, pose)
        mean = weights @ jnp.hstack([gap, belief.velocities]) / (weights.sum() + _TINY)
        own = self.chart.wrapped(pose + mean[: len(pose)])
        return jnp.append(own, mean[len(pose) :][: self.velocity_size]), weights.sum()

    def _corrected(
        self, landing: jax.Array, variance: jax.Array, view: Mixture
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """For Gaussians (P, D): a view's likelihood (P,), the change of mean, and the variance."""
        power, extent = self.power.value, self.sensor.extent.value
        volume = jnp.prod(extent * np.where(self.chart.wraps, math.tau, _SPAN))
        weight = jnp.exp(view.log_weight)
        view = view._replace(
            log_weight=jnp.log(weight / (weight + _LIKELY) * (1 / MODES + _LIKELY) + _TINY)
        )
        peak = jnp.exp(power * (view.log_densities(0 * view.mean) + jnp.log(volume)))
        width, variance = jnp.square(view.deviation) / power, variance[:, None]
        gap, total = self.chart.wrapped(view.mean - landing[:, None]), width + variance
        overlap = jnp.exp(-jnp.sum(jnp.square(gap) / total, axis=-1) / 2)
        shares = peak * jnp.sqrt(jnp.prod(width / total, axis=-1)) * overlap
        # In one more case, the view is not heeded.
        shares = jnp.pad(shares, ((0, 0), (0, 1)), constant_values=_OUTLIER_RATE**power)
        gap, gain = (jnp.pad(x, ((0, 0), (0, 1), (0, 0))) for x in (gap, variance / total))
        likelihood = shares.sum(axis=1)
        return likelihood, *moments(shares / likelihood[:, None], gain * gap, variance * (1 - gain))

    def _born(
        self, view: Mixture, weight: jax.Array | float, last: jax.Array | float = 0.0
    ) -> _Cloud:
        shares = jax.nn.softmax(self.power.value * view.log_weight)
        return _Cloud(weight * shares, view.mean, view.deviation**2, last + 0 * view.mean)

    def _merged(self, cloud: _Cloud) -> _Cloud:
        """Each particle joins the heaviest that it is hard to tell from. The heaviest then stay."""
        gap = self.chart.wrapped(cloud.mean - cloud.mean[:, None])
        narrower = jnp.minimum(cloud.variance, cloud.variance[:, None])
        is_same = jnp.sum(jnp.square(gap) / narrower, axis=-1) < _SAME**2
        representative = jnp.argmax(jnp.where(is_same, cloud.weight, -1), axis=1)
        shares = (representative == jnp.arange(len(representative))[:, None]) * cloud.weight
        weight, kept = jax.lax.top_k(shares.sum(axis=1), _PARTICLES)
        # One that is left with nothing keeps its own shape, so that no variance is 0.
        shares = shares[kept] + _TINY * jax.nn.one_hot(kept, len(representative))
        shares /= shares.sum(axis=1, keepdims=True)
        change, variance = moments(shares, gap[kept], cloud.variance)
        mean = self.chart.wrapped(cloud.mean[kept] + change)
        return _Cloud(weight, mean, variance, shares @ cloud.last)

    def _belief(self, cloud: _Cloud, surprise: jax.Array, steps: jax.Array) -> Belief:
        weights, deviations = cloud.weight / cloud.weight.sum(), jnp.sqrt(cloud.variance)
        parts = cloud.mean, weights, deviations * self.width_factor.value, cloud.last
        belief = Belief(None, *parts, surprise, surprise, surprise, steps)
        near = self._near(belief, cloud.mean[:, None])[1].sum(axis=1)
        return self.summarised(belief, cloud.mean[near.argmax()])

    def _near(self, belief: Belief, pose: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The particles as seen from a pose, and their weights if they lie near it."""
        gap = self.chart.wrapped(belief.points - pose)
        squares = (gap**2 + belief.deviations**2 / 4) / jnp.square(_NEAR * self.sensor.extent.value)
        return gap, belief.weights / (1 + squares.sum(axis=-1) ** 4)

    def duration(self, action: jax.Array) -> jax.Array | float:
        """(B, 1) over the median one."""
        return 1.0 if self.actions.dt is None else jnp.maximum(action[:, -1:], 1e-6)


def _picked(values: jax.Array, number: jax.Array) -> jax.Array:
    """(B, D) of `values` (B, M, D)."""
    return jnp.asarray(values)[jnp.arange(len(values)), number]


def _joined(a: _Cloud, b: _Cloud) -> _Cloud:
    return _Cloud(*map(jnp.concatenate, zip(a, b, strict=True)))
