"""The graph's edges: how far two bodies are from touching, and which motions would close the gap.

Poses and steps are (3, K, B): x, y and angle, in the scenery's frame and in contact distances.
"""

import functools
import itertools
import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.groups import SE2
from gwm_jax.methods.rigid.bodies import DISC, Bodies

POSTS = 3
# Shapes start too large: a contact predicted in error has a gradient, and a missed one has none.
_FIRST_GAP = 2.0
_FIRST_OUTLINE = 1.5
_REACH = 2.5  # past this, a gap grows faster than the network can close it
_ROUNDING = 0.1  # of the activation's corner, so that a gap's slope varies smoothly
_OUTLINE_POINTS = 12
_SHARPNESS = 20.0  # of the softmax over them
_OWN_SHIFT = 0.3  # how readily one wall moves, against all four


class Edges(NamedTuple):
    """E possible contacts in each of B scenes."""

    gap: jax.Array  # (E, B), below 0 where the two overlap
    normal: jax.Array  # (3, E, K, B), the gap's gradient by the poses
    tangent: jax.Array | None = None  # the same for the sliding of one on the other
    friction: jax.Array | float = 0.0  # (E, 1)
    share: np.ndarray | float = 1.0  # (E, 1), a half where two edges are one contact
    strength: jax.Array | float = 1.0  # (E, 1, 1), how much of its message arrives


class BodyGaps(nn.Module):
    """One network of relative pose for all pairs, with a first layer for each pair of kinds."""

    bodies: Bodies
    width: int
    relative: bool

    @nn.compact
    def __call__(self, pose: jax.Array) -> Edges:
        each, width = self.bodies.each, self.width
        ends = np.transpose(
            [
                (i, j)
                for i, j in itertools.permutations(range(len(each)), 2)
                # The order of two that are alike means nothing, so such a pair goes both ways.
                if each[i].kind <= each[j].kind and (each[i].yields or each[j].yields)
            ]
        )
        kinds, orders = (np.array([getattr(b, n) for b in each])[ends] for n in ("kind", "order"))
        normal, zeros, pairs = (
            nn.initializers.normal,
            nn.initializers.zeros,
            (self.bodies.kinds,) * 2,
        )
        first = self.param("first", normal(2.0), (*pairs, width, 5 if self.relative else 9))
        second = self.param("second", normal(width**-0.5), (width, width))
        bias, last = self.param("bias", zeros, (width, 1)), self.param("last", zeros, (3, width))
        friction = self.param("friction", nn.initializers.constant(0.1), (*pairs, 1))
        first, friction = (jnp.stack([x[i, j] for i, j in kinds.T]) for x in (first, friction))

        def gap(both: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
            """Of the poses (3, 2, E, B) at the edges' two ends."""
            (x, y), order = both[:2, ::-1] - both[:2], orders[..., None]
            if self.relative:
                # Each one's place in the other's frame. Together they fix the relative pose, and
                # beside a body that has a frame, a disc's view adds nothing.
                counts = (order != DISC) | (order[::-1] == DISC)
                inputs = jnp.concatenate([v * counts for v in _seen_from(order, both[2], x, y)])
            else:
                angle = order * both[2]
                inputs = jnp.concatenate([both[0] / 2, both[1] / 2, jnp.cos(angle), jnp.sin(angle)])
            hidden = first[..., 1:] @ inputs.swapaxes(0, 1) + first[..., :1]
            hidden = second @ jax.nn.squareplus(hidden, _ROUNDING) + bias
            out = (last @ jax.nn.squareplus(hidden, _ROUNDING)).swapaxes(0, 1)
            apart = _length(x[0], y[0])
            value = apart - _FIRST_GAP + out[0] + 4 * nn.relu(apart - _REACH) ** 2
            return value.sum(), (value, out[1:] + 0.5)

        both = jnp.stack([jnp.stack([pose[:, at] for at in end], axis=1) for end in ends], axis=1)
        normals, (value, arms) = jax.grad(gap, has_aux=True)(both)
        tangents = jnp.stack([-normals[1], normals[0], -arms * _length(*normals[:2])])
        is_end = np.eye(len(each), dtype=np.float32)[ends][..., None]
        by_body = (sum(v[:, n, :, None] * is_end[n] for n in (0, 1)) for v in (normals, tangents))
        return Edges(value, *by_body, jnp.abs(friction), np.c_[1 / (1 + (kinds[0] == kinds[1]))])  # type: ignore[call-arg,arg-type]


class SceneryGaps(nn.Module):
    """Four straight walls and some round posts, against each kind's convex outline.

    The walls start at the table's edges, and one that the log contradicts moves out of the way. A
    post starts with no strength, so it stands only where the log shows that something does.
    """

    bodies: Bodies

    @nn.compact
    def __call__(self, pose: jax.Array, halves: jax.Array, posts: jax.Array) -> Edges:
        """From the table's half sides (2,), and the posts' first x, y and radius (POSTS, 3)."""
        each, zeros = self.bodies.each, nn.initializers.zeros
        ring = np.arange(_OUTLINE_POINTS) * math.tau / _OUTLINE_POINTS
        outline = _FIRST_OUTLINE * jnp.array([np.cos(ring), np.sin(ring)])
        outline += self.param("outline", zeros, (self.bodies.kinds, 2, _OUTLINE_POINTS))
        walls = halves[:, None] + self.param("shift", zeros, ())
        walls += _OWN_SHIFT * self.param("own_shift", zeros, (2, 2))
        post_x, post_y, radius = (posts + self.param("posts", zeros, (POSTS, 3))).T[..., None, None]
        strength = jnp.append(jnp.ones(2), jnp.tanh(self.param("strength", zeros, (POSTS,))))

        # (2 + POSTS, bodies that yield, B): the nearer wall along x and along y, then the posts.
        who = [at for at, body in enumerate(each) if body.yields]
        own = jnp.stack([pose[:, at] for at in who], axis=1)
        place, far = own[:2], _length(post_x - own[0], post_y - own[1])
        wall = jnp.where(place > 0, walls[:, :1, None], walls[:, 1:, None])
        distance = jnp.concatenate([wall - jnp.abs(place), far - radius])
        ahead = [
            jnp.concatenate(
                [jnp.where(place > 0, 1.0, -1.0) * axis[:, None, None], (to - at) / far]
            )
            for axis, to, at in zip(np.eye(2), (post_x, post_y), place, strict=True)
        ]
        cos, sin = _seen_from(np.c_[[each[at].order for at in who]], own[2], *ahead)
        farthest = [
            _support(outline[each[at].kind], cos[:, n], sin[:, n]) for n, at in enumerate(who)
        ]
        x, y = jnp.stack(farthest, axis=2)
        is_end = np.eye(len(each), dtype=np.float32)[who][..., None]
        normal = -jnp.stack([*ahead, x * sin - y * cos])[..., None, :] * is_end
        gap = distance - (x * cos + y * sin)
        return Edges(
            # A post may stand in a body's hollow, so what looks like an overlap is not undone.
            gap=jnp.concatenate([gap[:2], nn.relu(gap[2:])]).reshape(-1, pose.shape[-1]),
            normal=normal.reshape(3, -1, *pose.shape[1:]),
            strength=jnp.repeat(strength, len(who))[:, None, None],
        )


def _support(outline: jax.Array, cos: jax.Array, sin: jax.Array) -> jax.Array:
    """The soft farthest point (2, ...) of an outline (2, P) in each direction.

    It is a softmax by matrix products, as a CPU is slow to reduce along so short an axis.
    """
    along = _SHARPNESS * outline.T @ jnp.stack([cos.ravel(), sin.ravel()])
    weight = jnp.exp(along - jax.lax.stop_gradient(functools.reduce(jnp.maximum, along)))
    x, y, total = jnp.pad(outline, ((0, 1), (0, 0)), constant_values=1) @ weight
    return jnp.stack([x / total, y / total]).reshape(2, *cos.shape)


def _seen_from(
    order: np.ndarray, angle: jax.Array, x: jax.Array, y: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """A vector in whichever of the frames that a body's symmetry makes equal faces it best."""
    if (order > 1).any():
        sector = math.tau / np.maximum(order, 1)
        angle += sector * jnp.round(jax.lax.stop_gradient(jnp.arctan2(y, x) - angle) / sector)
    along, across = SE2.rotate(-angle, x, y)
    return jnp.where(order == DISC, _length(x, y), along), across * (order != DISC)


def _length(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.sqrt(x * x + y * y + 1e-9)
