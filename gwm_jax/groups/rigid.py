"""Rotations and rigid motions. Steps are taken in the body's own frame."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from gwm_jax.groups.base import LatentGroup
from gwm_jax.groups.circle import Circle, PlanarCircle
from gwm_jax.groups.numerics import exp_coefficients, towards_unit, wrap

_ANGLE = Circle()
_HEADING = PlanarCircle(_ANGLE)
# Below these, two terms of a series are more accurate in float32 than a quotient.
_SMALL_SINE = 0.01
_SMALL_TURN = 0.2


@dataclasses.dataclass(frozen=True)
class SE2(LatentGroup):
    """Poses in the plane. A point is (x, y, heading), and a step (forward, leftward, turn)."""

    def __str__(self) -> str:
        return "SE2"

    @property
    def size(self) -> int:
        return 3

    @property
    def feature_size(self) -> int:
        return 4

    @property
    def periods(self) -> tuple[float | None, ...]:
        return (None, None, math.tau)

    def identity(self) -> jax.Array:
        return jnp.zeros(3)

    @staticmethod
    def rotate(heading: ArrayLike, x: ArrayLike, y: ArrayLike) -> tuple[jax.Array, jax.Array]:
        """Internal: a vector in the frame of a body with this heading, as the world sees it.

        The components come apart, so that large batches need no short last axis.
        """
        cos, sin = jnp.cos(heading), jnp.sin(heading)
        return cos * x - sin * y, sin * x + cos * y

    def compose(self, a: jax.Array, b: jax.Array) -> jax.Array:
        place = a[..., :2] + jnp.stack(self.rotate(a[..., 2], b[..., 0], b[..., 1]), axis=-1)
        return _join(place, wrap(a[..., 2:] + b[..., 2:]))

    def inverse(self, a: jax.Array) -> jax.Array:
        return -jnp.stack([*self.rotate(-a[..., 2], a[..., 0], a[..., 1]), a[..., 2]], axis=-1)

    def sample(self, key: jax.Array, shape: Sequence[int] = ()) -> jax.Array:
        place, heading = jax.random.split(key)
        return _join(jax.random.normal(place, (*shape, 2)), _ANGLE.sample(heading, shape))

    def from_raw(self, raw: jax.Array, projection: jax.Array | float = 1.0) -> jax.Array:
        return _join(raw[..., :2], wrap(raw[..., 2:]))

    def exp(self, step: jax.Array) -> jax.Array:
        turn = step[..., 2:]
        sine, versine, _ = exp_coefficients(turn**2)
        return _join(_HEADING.compose(_join(sine, turn * versine), step[..., :2]), wrap(turn))

    def log(self, element: jax.Array) -> jax.Array:
        turn = wrap(element[..., 2:])
        sine, versine, _ = exp_coefficients(turn**2)
        unbend = _join(sine / (2 * versine), -turn / 2)
        return _join(_HEADING.compose(unbend, element[..., :2]), turn)

    def difference(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return self.from_raw(a - b)

    def features(self, point: jax.Array) -> jax.Array:
        return _join(point[..., :2], _ANGLE.features(point[..., 2:]))

    def embedded(self) -> LatentGroup:
        return PlanarSE2()


@dataclasses.dataclass(frozen=True)
class PlanarSE2(LatentGroup):
    """SE(2) stored as (x, y, cos, sin), for the reason given in `PlanarCircle`."""

    @property
    def size(self) -> int:
        return 4

    @property
    def step_size(self) -> int:
        return 3

    def identity(self) -> jax.Array:
        return jnp.array([0.0, 0.0, 1.0, 0.0])

    def compose(self, a: jax.Array, b: jax.Array) -> jax.Array:
        place, heading = (_HEADING.compose(a[..., 2:], part) for part in (b[..., :2], b[..., 2:]))
        return _join(a[..., :2] + place, heading)

    def inverse(self, a: jax.Array) -> jax.Array:
        back = _HEADING.inverse(a[..., 2:])
        return _join(-_HEADING.compose(back, a[..., :2]), back)

    def sample(self, key: jax.Array, shape: Sequence[int] = ()) -> jax.Array:
        return SE2().features(SE2().sample(key, shape))

    def from_raw(self, raw: jax.Array, projection: jax.Array | float = 1.0) -> jax.Array:
        return _join(raw[..., :2], _HEADING.from_raw(raw[..., 2:], projection))

    def exp(self, step: jax.Array) -> jax.Array:
        return SE2().features(SE2().exp(step))

    def log(self, element: jax.Array) -> jax.Array:
        return SE2().log(self.coordinates(element))

    def coordinates(self, point: jax.Array) -> jax.Array:
        return _join(point[..., :2], _HEADING.coordinates(point[..., 2:]))


@dataclasses.dataclass(frozen=True)
class SO3(LatentGroup):
    """Rotations in space. A point is a matrix, row by row, and a step is an axis times an angle.

    The distance between rotations θ apart is the chord 2√2·sin(θ / 2).
    """

    def __str__(self) -> str:
        return "SO3"

    @property
    def is_angular(self) -> tuple[bool, ...]:
        return (True,) * 9

    @property
    def size(self) -> int:
        return 9

    @property
    def raw_size(self) -> int:
        return 6

    @property
    def step_size(self) -> int:
        return 3

    def identity(self) -> jax.Array:
        return jnp.eye(3).ravel()

    def compose(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return _entries(jnp.sum(_matrix(a)[..., None] * _matrix(b)[..., None, :, :], axis=-2))

    def inverse(self, a: jax.Array) -> jax.Array:
        return _entries(_matrix(a).mT)

    def sample(self, key: jax.Array, shape: Sequence[int] = ()) -> jax.Array:
        return self.from_raw(jax.random.normal(key, (*shape, 6)))

    def from_raw(self, raw: jax.Array, projection: jax.Array | float = 1.0) -> jax.Array:
        """Two rows, made orthonormal, and their cross product.

        No continuous map leads from rotations to quaternions, so an encoder cannot output those.
        """
        first, second = towards_unit(raw[..., :3], projection), raw[..., 3:]
        along = towards_unit(first)
        second -= projection * along * jnp.sum(along * second, axis=-1, keepdims=True)
        second = towards_unit(second, projection)
        return _join(first, second, jnp.cross(first, second))

    def exp(self, step: jax.Array) -> jax.Array:
        """Rodrigues' formula."""
        sine, versine, _ = exp_coefficients(jnp.sum(step**2, axis=-1, keepdims=True))
        spin, axes = step[..., None, :], jnp.eye(3, dtype=step.dtype)
        once = jnp.cross(spin, axes)
        columns = axes + sine[..., None] * once + versine[..., None] * jnp.cross(spin, once)
        return _entries(columns.mT)

    def log(self, element: jax.Array) -> jax.Array:
        """Through a quaternion, which stays accurate at a half turn."""
        cosine, axis = jnp.split(quaternion(element), [1], axis=-1)
        square = jnp.sum(axis**2, axis=-1, keepdims=True)
        is_small = square < _SMALL_SINE**2
        sine = jnp.sqrt(jnp.where(is_small, 1.0, square))
        return 2 * axis * jnp.where(is_small, 1 + square / 6, jnp.arctan2(sine, cosine) / sine)


@dataclasses.dataclass(frozen=True)
class SE3(LatentGroup):
    """Poses in space. A point is a position and then an `SO3`, and a step is ordered alike."""

    def __str__(self) -> str:
        return "SE3"

    @property
    def is_angular(self) -> tuple[bool, ...]:
        return (False,) * 3 + (True,) * 9

    @property
    def size(self) -> int:
        return 12

    @property
    def raw_size(self) -> int:
        return 9

    @property
    def step_size(self) -> int:
        return 6

    def identity(self) -> jax.Array:
        return _join(jnp.zeros(3), SO3().identity())

    def compose(self, a: jax.Array, b: jax.Array) -> jax.Array:
        place = a[..., :3] + _rotated(a[..., 3:], b[..., :3])
        return _join(place, SO3().compose(a[..., 3:], b[..., 3:]))

    def inverse(self, a: jax.Array) -> jax.Array:
        back = SO3().inverse(a[..., 3:])
        return _join(-_rotated(back, a[..., :3]), back)

    def sample(self, key: jax.Array, shape: Sequence[int] = ()) -> jax.Array:
        return self.from_raw(jax.random.normal(key, (*shape, 9)))

    def from_raw(self, raw: jax.Array, projection: jax.Array | float = 1.0) -> jax.Array:
        return _join(raw[..., :3], SO3().from_raw(raw[..., 3:], projection))

    def exp(self, step: jax.Array) -> jax.Array:
        speed, spin = step[..., :3], step[..., 3:]
        _, versine, rest = exp_coefficients(jnp.sum(spin**2, axis=-1, keepdims=True))
        once = jnp.cross(spin, speed)
        return _join(speed + versine * once + rest * jnp.cross(spin, once), SO3().exp(spin))

    def log(self, element: jax.Array) -> jax.Array:
        place, spin = element[..., :3], SO3().log(element[..., 3:])
        square = jnp.sum(spin**2, axis=-1, keepdims=True)
        sine, versine, _ = exp_coefficients(square)
        is_small = square < _SMALL_TURN**2
        exact = (1 - sine / (2 * versine)) / jnp.where(is_small, 1.0, square)
        once, rest = jnp.cross(spin, place), jnp.where(is_small, 1 / 12 + square / 720, exact)
        return _join(place - once / 2 + rest * jnp.cross(spin, once), spin)


def _join(*parts: jax.Array) -> jax.Array:
    return jnp.concatenate(parts, axis=-1)


def _matrix(entries: jax.Array) -> jax.Array:
    return entries.reshape(*entries.shape[:-1], 3, 3)


def _entries(matrix: jax.Array) -> jax.Array:
    return matrix.reshape(*matrix.shape[:-2], 9)


def quaternion(entries: jax.Array) -> jax.Array:
    """The unit quaternion (..., 4) of a rotation, with its real part first and not negative."""
    xx, xy, xz, yx, yy, yz, zx, zy, zz = jnp.split(entries, 9, axis=-1)
    # Each row is the quaternion times four times one of its entries. The longest is the surest.
    rows = [
        _join(1 + xx + yy + zz, zy - yz, xz - zx, yx - xy),
        _join(zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx),
        _join(xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy),
        _join(yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz),
    ]
    best, largest = rows[0], rows[0][..., :1]
    for n, row in enumerate(rows[1:], 1):
        best = jnp.where(row[..., n, None] > largest, row, best)
        largest = jnp.maximum(row[..., n, None], largest)
    return towards_unit(jnp.where(best[..., :1] < 0, -best, best))


def _rotated(rotation: jax.Array, vector: jax.Array) -> jax.Array:
    return jnp.sum(_matrix(rotation) * vector[..., None, :], axis=-1)
