"""K rigid bodies in the plane. SE(2) moves the whole scene, and Σ_K swaps bodies that are alike."""

import dataclasses
import functools
import itertools
import json
import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.groups import SE2
from gwm_jax.groups.base import Metric
from gwm_jax.groups.numerics import safe_sqrt, wrap

DISC = 0  # the order of a body that looks the same at every angle
CLEAR = 0.6  # with this share of a body in view, its pose is measured well


class Body(NamedTuple):
    """What never changes about a body. Lengths are in the units of its pose."""

    kind: int = 0  # bodies of one kind look and behave alike
    order: int = 1  # of its rotational symmetry, or DISC
    radius: float = 1.0  # a turn counts as an arc of this radius
    pace: float = 1.0  # its mean step in the log, turn included
    drive: str = "none"  # the frame in which the action moves it: "world" or "own"
    yields: bool = True  # other bodies and the scenery can move or stop it
    extent: int = 0  # in frames, the half side of its sprite
    columns: tuple[int, ...] = ()  # in vectors: x, y, and then an angle or its cosine and sine
    unit: float = 1.0  # radians in one unit of that angle


class Poses(NamedTuple):
    """The latent of a scene. Rows are (x, y, angle), and all are in the world's frame."""

    pose: jax.Array  # (..., K, 3)
    step: jax.Array  # (..., K, 3) how each moved last; 0 from a single observation
    push: jax.Array  # (..., K, 3) the part of that step which the action asked for
    seen: jax.Array  # (..., K) the share of it that was in view; at 0, its pose is a guess

    @classmethod
    def at_rest(cls, pose: jax.Array, seen: jax.Array) -> Self:
        return cls(pose, jnp.zeros_like(pose), jnp.zeros_like(pose), seen.astype(pose.dtype))


@dataclasses.dataclass(frozen=True)
class Bodies:
    """Compares scenes in mean steps, so that a body that is hard to move counts for more."""

    each: tuple[Body, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        each = (Body(**fields) for fields in json.loads(text))
        return cls(tuple(body._replace(columns=tuple(body.columns)) for body in each))

    def __str__(self) -> str:
        return json.dumps([body._asdict() for body in self.each])

    def __len__(self) -> int:
        return len(self.each)

    @property
    def kinds(self) -> int:
        return 1 + max(body.kind for body in self.each)

    @property
    def periods(self) -> tuple[float | None, ...]:
        """Of the poses' 3K coordinates."""
        return tuple(p for b in self.each for p in (None, None, math.tau / (b.order or 1)))

    @property
    def is_angular(self) -> tuple[bool, ...]:
        return SE2().is_angular * len(self)

    @property
    def levers(self) -> np.ndarray:
        """(K, 3): what makes a length of each coordinate."""
        return np.array([(1, 1, b.radius * (b.order != DISC)) for b in self.each], np.float32)

    @property
    def paces(self) -> np.ndarray:
        return np.array([body.pace for body in self.each], np.float32)

    @property
    def is_driven(self) -> np.ndarray:
        return np.array([body.drive != "none" for body in self.each])

    @property
    def is_yielding(self) -> np.ndarray:
        return np.array([body.yields for body in self.each])

    @functools.cached_property
    def swaps(self) -> np.ndarray:
        """(P, K): the permutations that keep every kind in its place, the identity first."""
        kinds = np.array([body.kind for body in self.each])
        orders = np.array(list(itertools.permutations(range(len(self)))))
        return orders[(kinds[orders] == kinds).all(axis=1)]

    def difference(self, a: jax.Array, b: jax.Array) -> jax.Array:
        """The least steps (..., K, 3) from the poses `b` to `a`, body by body."""
        gap = a - b
        turn = wrap(gap[..., 2], np.array(self.periods[2::3], np.float32))  # type: ignore[arg-type]
        return jnp.stack([gap[..., 0], gap[..., 1], turn * (self.levers[:, 2] > 0)], axis=-1)

    def squares(self, steps: jax.Array) -> jax.Array:
        """The squared lengths (..., K) of steps (..., K, 3), in paces."""
        scaled = steps * (self.levers / self.paces[:, None])
        return scaled[..., 0] ** 2 + scaled[..., 1] ** 2 + scaled[..., 2] ** 2

    def matched(self, z: Poses, like: jax.Array) -> Poses:
        """`z` (B, ...), with bodies that are alike ordered to lie nearest to the poses `like`."""
        if len(self.swaps) == 1:
            return z
        squares = self.squares(self.difference(z.pose[:, self.swaps], like[:, None]))
        best = jnp.argmin(jnp.sum(squares * z.seen[:, self.swaps], axis=-1), axis=1)
        order = jnp.asarray(self.swaps)[best]
        return jax.tree.map(lambda leaf: leaf[jnp.arange(len(order))[:, None], order], z)

    def distance(self, a: Poses, b: Poses, metric: Metric = "l2") -> jax.Array:
        """Between the poses, under the best swap. "l1" adds up the bodies' distances."""

        def under(swap: np.ndarray) -> jax.Array:
            squares = self.squares(self.difference(a.pose[..., swap, :], b.pose))
            return jnp.sum(safe_sqrt(squares) if metric == "l1" else squares, axis=-1)

        least = functools.reduce(jnp.minimum, map(under, self.swaps))
        return safe_sqrt(least) if metric == "l2" else least

    def pairwise_distance(self, a: Poses, b: Poses, metric: Metric = "l2") -> jax.Array:
        return jax.vmap(lambda one: self.distance(one, b, metric))(a)

    def lift(self, z: Poses) -> jax.Array:
        """Where each body is, (..., K, 2)."""
        return z.pose[..., :2]
