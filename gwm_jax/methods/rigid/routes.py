"""Routes: random plans that take a driven body round another one, to push it from a new side."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.groups.numerics import wrap

_ORBIT = (1.2, 2.6)  # the range of a route's radius round a body, in contact distances
_AIM = 2.0  # how far from a body's centre a push may aim, likewise
_ARC = 0.7  # radians that it steers ahead, round a body
_ALIGNED = 0.3  # radians within which it is there
_GAIN = 0.7  # of its way to a point, asked for in one step
_SLOWEST = 0.4  # the least speed of the straight part, as a share
_STEPS = (2, 7)  # its least steps, and their range
_NEAR = 1 / 4  # the share of routes that push from where they are
_DONE = 1 / 8  # that only go to the goal
_STAY = 1 / 2  # that never go there


class Routes(NamedTuple):
    """P of them. Each goes round a body to some side, then straight to a point, and then home."""

    pusher: jax.Array  # (P, K) one-hot
    centre: jax.Array  # (P,) complex, as are the other places
    side: jax.Array  # from the centre
    end: jax.Array
    home: jax.Array
    speed: jax.Array  # of the straight part, as a share of the most
    length: jax.Array  # its steps

    @classmethod
    def drawn(
        cls,
        key: jax.Array,
        count: int,
        is_driven: np.ndarray,
        pose: jax.Array,
        goal: jax.Array,
        contact: jax.Array,
    ) -> Self:
        """From the poses (K, 3) now and at the goal, and the distance at which bodies touch."""
        draws = jax.random.uniform(key, (10, count))
        who, whom, bearing, orbit, heading, depth, speed, length, sort, stays = draws
        pusher = _one_of(is_driven, who)
        centre = _points(pose)[_one_of(is_driven if is_driven.all() else ~is_driven, whom)]
        own, home = _points(pose)[pusher], _points(goal)[pusher]
        radius = contact * (_ORBIT[0] + orbit * (_ORBIT[1] - _ORBIT[0]))
        end = centre + contact * _AIM * jnp.sqrt(depth) * jnp.exp(1j * math.tau * heading)
        is_done = sort > 1 - _DONE
        bearing = jnp.where(sort < _NEAR, jnp.angle(own - centre), math.tau * bearing)
        bearing = jnp.where(is_done, jnp.angle(home - centre) + heading - 0.5, bearing)
        end = jnp.where(is_done, home, end)
        return cls(
            pusher=jax.nn.one_hot(pusher, len(is_driven)),
            centre=centre,
            side=radius * jnp.exp(1j * bearing),
            end=end,
            home=jnp.where(stays < _STAY, end, home),
            speed=_SLOWEST + (1 - _SLOWEST) * jnp.sqrt(speed),
            length=_STEPS[0] + length * _STEPS[1],
        )

    def followed(
        self, straight: jax.Array, pose: jax.Array, drift: jax.Array, strongest: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The next `straight`, and pushes (P, K, 3).

        Args:
            straight: (P,) the steps since each pusher reached its side.
            pose: (P, K, 3).
            drift: the steps that inertia alone would make.
            strongest: (K, 3) the greatest push.
        """
        own, drift = (jnp.sum(_points(x) * self.pusher, axis=1) for x in (pose, drift))
        bearing = jnp.angle(own - self.centre)
        left = wrap(jnp.angle(self.side) - bearing)
        straight += (straight > 0) | (jnp.abs(left) < _ALIGNED)
        ahead = jnp.abs(self.side) * jnp.exp(1j * (bearing + jnp.clip(left, -_ARC, _ARC)))
        point = jnp.where(straight > self.length, self.home, self.end)
        wish = _GAIN * (jnp.where(straight > 0, point, self.centre + ahead) - own - drift)
        wish = jnp.stack([wish.real, wish.imag], axis=-1)
        most = self.pusher @ strongest[:, :2] * jnp.where(straight > 0, self.speed, 1)[:, None]
        wish /= jnp.maximum(1, jnp.max(jnp.abs(wish) / (most + 1e-12), axis=1, keepdims=True))
        return straight, self.pusher[..., None] * jnp.pad(wish, ((0, 0), (0, 1)))[:, None]


def _one_of(is_among: np.ndarray, draw: jax.Array) -> jax.Array:
    return jnp.asarray(np.flatnonzero(is_among))[(draw * is_among.sum()).astype(int)]


def _points(rows: jax.Array) -> jax.Array:
    return jax.lax.complex(rows[..., 0], rows[..., 1])
