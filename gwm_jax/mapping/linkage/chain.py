"""A chain of rigid links in a picture: each turns about the end of the one before.

The moving pixels of a frame are taken as draws from a mixture: a blob at the base, a blurred line
for each link, and strays. The chain's shape, and its pose in each frame, maximise their likelihood.
"""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

POINTS = 64  # of each frame
_TURNS = 32  # that the search tries for each link, and the points that it reads
_INDEPENDENT = 12  # how many draws a frame's points count as, against the base's prior
_BLUR = 0.4  # pixels: the least width of anything
_SLIGHT = -2.0  # the logit at which the strays and the base begin
_ROUNDS = 4  # of searching and polishing
_STEPS = 60  # of polishing
_RATE = 0.2  # pixels a step
_BLOCK = 64  # frames that are searched at once


class Shape(NamedTuple):
    """A chain of K links, in pixels."""

    log_lengths: Any  # (K,)
    insets: Any  # (K,) how far from its joint each begins to show
    log_widths: Any  # (K + 2,) the base's along x and y, and each link's
    logits: Any  # (K + 2,) the shares of the strays, the base and each link


class Track(NamedTuple):
    """Where the base usually is: a Gaussian, which is a point for an arm and a line for a cart."""

    mean: Any  # (2,)
    covariance: Any  # (2, 2)

    @classmethod
    def of(cls, bases: np.ndarray, weights: np.ndarray | None = None) -> Self:
        covariance = np.cov(bases.T, aweights=weights, bias=True) + _BLUR**2 * np.eye(2)
        return jax.tree.map(np.float32, cls(np.average(bases, 0, weights), covariance))

    def surprise(self, base: jax.Array) -> jax.Array:
        """(...,) nats for each of a frame's points, from places (..., 2)."""
        (xx, xy), (_, yy) = self.covariance
        x, y, area = *jnp.unstack(base - self.mean, axis=-1), xx * yy - xy**2
        return ((yy * x**2 - 2 * xy * x * y + xx * y**2) / area + jnp.log(area)) / 2 / _INDEPENDENT


class Pose(NamedTuple):
    base: Any  # (..., 2)
    angles: Any  # (..., K) each link's, from the picture's x axis


class Linkage(NamedTuple):
    shape: Shape
    track: Track
    area: float  # of the frame, over which strays lie


def fit(points: np.ndarray, track: Track, area: float, links: int) -> tuple[Linkage, float]:
    """The chain for points (N, `POINTS`, 2), from a rough `track`; and a point's mean surprise."""
    spreads = np.sqrt(points.var(axis=1).sum(axis=1))
    length = math.sqrt(12) * np.quantile(spreads, 3 / 4)  # of a straight rod with that spread
    logits = np.append([_SLIGHT, _SLIGHT], np.zeros(links))
    lengths = np.full(links, length / links)
    shape = Shape(np.log(lengths), np.zeros(links), np.zeros(links + 2), logits)
    chain = jax.tree.map(np.float32, Linkage(shape, track, area))
    for _ in range(_ROUNDS):
        shape, poses, surprises = _solved(chain, points, learns=True)
        chain = chain._replace(shape=shape, track=Track.of(np.asarray(poses.base)))
    return chain, float(np.mean(surprises))


def located(chain: Linkage, points: np.ndarray) -> Pose:
    """The pose in each frame, from its points (N, `POINTS`, 2)."""
    return _solved(chain, points, learns=False)[1]


@jax.jit
def _solved(chain: Linkage, points: jax.Array, learns: bool) -> tuple[Shape, Pose, jax.Array]:
    return _polished(chain, _searched(chain, points), points, learns)


def _at_base(chain: Linkage, base: jax.Array, points: jax.Array) -> jax.Array:
    """(..., P) the density of the strays and the base, at places (..., 2), at points (P, 2)."""
    shares, widths = jax.nn.softmax(chain.shape.logits), _widths(chain.shape)[:2]
    apart = jnp.sum(((points - base[..., None, :]) / widths) ** 2, axis=-1)
    return shares[0] / chain.area + shares[1] * jnp.exp(-apart / 2) / (math.tau * widths.prod())


def _link(
    shape: Shape, number: int, start: jax.Array, angle: jax.Array, points: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """A link's density (..., P) at the points, and its end (..., 2)."""
    length, width = jnp.exp(shape.log_lengths[number]), _widths(shape)[number + 2]
    cos, sin = jnp.cos(angle)[..., None], jnp.sin(angle)[..., None]
    x, y = points[:, 0] - start[..., :1], points[:, 1] - start[..., 1:]
    along, across = cos * x + sin * y, cos * y - sin * x
    inset = jnp.minimum(jnp.abs(shape.insets[number]), length / 2)
    apart = across**2 + (along - along.clip(inset, length)) ** 2
    area = math.sqrt(math.tau) * width * (length - inset) + math.tau * width**2
    density = jax.nn.softmax(shape.logits)[number + 2] * jnp.exp(-apart / (2 * width**2)) / area
    return density, start + length * jnp.concatenate([cos, sin], axis=-1)


def _widths(shape: Shape) -> jax.Array:
    return _BLUR + jnp.exp(shape.log_widths)


def _surprise(chain: Linkage, pose: Pose, points: jax.Array) -> jax.Array:
    density, joint = _at_base(chain, pose.base, points), pose.base
    for number, angle in enumerate(pose.angles):
        own, joint = _link(chain.shape, number, joint, angle, points)
        density += own
    return chain.track.surprise(pose.base) - jnp.log(density).mean()


def _searched(chain: Linkage, points: jax.Array) -> Pose:
    """Link by link, it keeps the best chain so far for each angle of the newest link."""
    shape, (mean, covariance) = chain.shape, chain.track
    turns, links = (
        jnp.arange(_TURNS, dtype=points.dtype) * math.tau / _TURNS,
        len(shape.log_lengths),
    )
    shares, reach = jax.nn.softmax(shape.logits), jnp.exp(shape.log_lengths).sum()
    # Wider by as much as a link's middle may be off the grid of turns.
    shape = shape._replace(log_widths=jnp.logaddexp(shape.log_widths, jnp.log(reach / _TURNS)))
    pull = covariance @ jnp.linalg.inv(covariance + jnp.eye(2, dtype=points.dtype))

    def best(points: jax.Array) -> Pose:
        joint = base = mean + (points - mean) @ pull
        density, angles = _at_base(chain, base, points), base[:, :0]
        for number in range(links):
            later = shares[number + 3 :].sum() / (math.pi * reach**2)
            own = _link(shape, number, joint, turns[:, None], points)[0]
            surprise = chain.track.surprise(base) - jnp.log(density + own + later).mean(axis=-1)
            kept = surprise.argmin(axis=1)
            own, joint = _link(shape, number, joint[kept], turns, points)
            base, density = base[kept], density[kept] + own
            angles = jnp.column_stack([angles[kept], turns])
        winner = surprise.min(axis=1).argmin()
        return Pose(base[winner], angles[winner])

    return jax.lax.map(best, points[:, :: POINTS // _TURNS], batch_size=_BLOCK)


def _polished(
    chain: Linkage, poses: Pose, points: jax.Array, learns: bool
) -> tuple[Shape, Pose, jax.Array]:
    """By gradient descent on the poses, and if it `learns`, on the shape too."""
    optimizer = optax.adam(optax.cosine_decay_schedule(_RATE, _STEPS), 1 / 2)
    lengths = jnp.exp(chain.shape.log_lengths)
    rates = Shape(learns / lengths, 1.0 * learns, learns / 2, learns / 2), Pose(1, 1 / lengths)

    def surprises(both: tuple[Shape, Pose]) -> jax.Array:
        own = chain._replace(shape=both[0])
        return jax.vmap(_surprise, (None, 0, 0))(own, both[1], points)

    def step(carry: tuple, _: None) -> tuple[tuple, None]:
        both, state = carry
        updates, state = optimizer.update(jax.grad(lambda x: surprises(x).sum())(both), state)
        return (optax.apply_updates(both, jax.tree.map(jnp.multiply, updates, rates)), state), None

    both = chain.shape, poses
    (both, _), _ = jax.lax.scan(step, (both, optimizer.init(both)), length=_STEPS)
    return both[0], both[1], surprises(both)
