"""Poses from a frame, by drawing each body's sprite where it explains the pixels best."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft

from gwm_jax.methods.rigid.bodies import DISC, Body
from gwm_jax.methods.rigid.sprites import OVERSAMPLING

_CELLS = 6  # of the coarse search, in a sprite's half side
_ANGLES = 24  # of the coarse search, in a whole turn
_BEYOND = 2  # pixels past the frame's edge at which a centre is sought
_STEPS = 5  # of Gauss-Newton
_SLACK = 1  # pixels round a sprite that those read
_STRIDE = 2  # the most pixels that one of them moves it
_DAMPING = 1e-3
_OUTLIER = 0.5  # of a sprite's contrast: a pixel that far off shows something else
_STRAY = 0.15  # of the same: how far a pixel's hue may be from the sprite's in the coarse search
_IN_VIEW = 0.002  # the share of a body's contrast that must be in view, for it to be seen
_FOUND = 0.3  # and the share of that which must be found there


class _Window(NamedTuple):
    """The P pixels round a body."""

    x: jax.Array  # (P,)
    y: jax.Array
    frame: jax.Array  # (C, P)
    behind: jax.Array  # (C, P)
    is_inside: jax.Array  # (P,) the frame


def localise(
    frame: jax.Array, background: jax.Array, sprites: Sequence[jax.Array], bodies: Sequence[Body]
) -> tuple[jax.Array, jax.Array]:
    """The poses (K, 3) in a frame (H, W, C), as column, row and angle, and the shares (K,) in view.

    Each body that is found joins the background of the next, so no pixel is explained twice.
    """
    margin = max(body.extent for body in bodies) + _SLACK + _BEYOND

    def padded(image: jax.Array) -> jax.Array:
        return jnp.pad(image.transpose(2, 0, 1), ((0, 0), (margin, margin), (margin, margin)))

    whole, behind = padded(frame), padded(background)
    inside, poses, seen = padded(jnp.ones_like(frame[..., :1])), [], []
    crop = np.s_[:, margin:-margin, margin:-margin]
    for body in bodies:
        sprite, half = sprites[body.kind], body.extent + _SLACK
        pose = _coarse(whole[crop], behind[crop], sprite, body)
        corner = jnp.round(pose[:2]).astype(int) - half
        start, side = (0, corner[1] + margin, corner[0] + margin), 2 * half + 1
        y, x = np.divmod(np.arange(side**2, dtype=np.float32), side)
        own, under, is_inside = (
            jax.lax.dynamic_slice(image, start, (len(image), side, side)).reshape(len(image), -1)
            for image in (whole, behind, inside)
        )
        window = _Window(corner[0] + x, corner[1] + y, own, under, is_inside[0])
        contrast = jnp.square(sprite[..., :-1] - sprite[..., -1:] * background.mean(axis=(0, 1)))
        pose = _refined(window, sprite, pose, body, contrast.sum(axis=-1).max())
        layer = _lookup(sprite, pose, window.x, window.y)[0]
        drawn = _over(layer, under)
        expected, before, after = (
            jnp.sum(jnp.square(a - b) * is_inside)
            for a, b in ((drawn, under), (own, under), (own, drawn))
        )
        in_view = expected / (contrast.sum() / OVERSAMPLING**2)
        is_seen = (in_view > _IN_VIEW) & (before - after > _FOUND * expected)
        patch = jnp.where(is_seen, drawn, under).reshape(-1, side, side)
        behind = jax.lax.dynamic_update_slice(behind, patch, start)
        poses.append(pose)
        opacity = jnp.sum(layer[-1] * window.is_inside) * OVERSAMPLING**2 / sprite[..., -1].sum()
        seen.append(is_seen * jnp.clip(opacity, _IN_VIEW, 1))
    return jnp.stack(poses), jnp.stack(seen)


def draw(
    background: jax.Array, sprites: Sequence[jax.Array], bodies: Sequence[Body], poses: jax.Array
) -> jax.Array:
    """The frame (H, W, C) that these poses (K, 3) make."""
    y, x = np.indices(background.shape[:2], np.float32).reshape(2, -1)
    frame = background.reshape(len(x), -1).T
    for body, pose in zip(bodies, poses, strict=True):
        frame = _over(_lookup(sprites[body.kind], pose, x, y)[0], frame)
    return frame.T.reshape(background.shape)


def _over(layer: jax.Array, behind: jax.Array) -> jax.Array:
    return layer[:-1] + (1 - layer[-1]) * behind


def _lookup(
    sprite: jax.Array, pose: jax.Array, x: jax.Array | np.ndarray, y: jax.Array | np.ndarray
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """A posed sprite at P pixels, (C + 1, P), and its slopes along the world's x and y."""
    cos, sin, last = jnp.cos(pose[2]), jnp.sin(pose[2]), len(sprite) - 1
    dx, dy = OVERSAMPLING * (x - pose[0]), OVERSAMPLING * (y - pose[1])
    u, v = (jnp.clip(w + last / 2, 0, last) for w in (cos * dx + sin * dy, cos * dy - sin * dx))
    column, row = (jnp.minimum(w.astype(int), last - 1) for w in (u, v))
    # One gather brings all four corners.
    corners = jnp.stack([sprite[:-1, :-1], sprite[:-1, 1:], sprite[1:, :-1], sprite[1:, 1:]], 2)
    a, b, c, d = (
        corners.reshape(last**2, 4, -1).at[row * last + column].get(mode="clip").transpose(1, 2, 0)
    )
    u, v = u - column, v - row
    upper, lower = a + u * (b - a), c + u * (d - c)
    along, across = OVERSAMPLING * (b - a + v * (d - c - b + a)), OVERSAMPLING * (lower - upper)
    return upper + v * (lower - upper), cos * along - sin * across, sin * along + cos * across


def _coarse(frame: jax.Array, behind: jax.Array, sprite: jax.Array, body: Body) -> jax.Array:
    """The best pose on a grid, for images (C, H, W).

    A sprite that changes a pixel by m, where the frame differs by d, lowers the squared error by
    2·d·m − |m|². With the sprite's mean colour in the second term, the sum is one correlation.
    """
    cell = max(1, round(body.extent / _CELLS))
    count = 1 if body.order == DISC else math.ceil(_ANGLES / body.order)
    angles = np.arange(count, dtype=np.float32) * math.tau / (count * (body.order or 1))
    side = cell * (2 * (body.extent // cell) + 1)
    y, x = np.indices((side, side), np.float32).reshape(2, -1) - (side - 1) / 2
    turned = jax.vmap(lambda turn: _lookup(sprite, jnp.array([0, 0, turn]), x, y)[0])(angles)
    colour, opacity = turned[:, :-1], turned[:, -1:]
    kernels = jnp.concatenate([2 * colour, -2 * opacity, -(opacity**2)], axis=1)
    kernels = kernels.reshape(count, -1, side, side)
    mean, variance = _colour(sprite)
    change, whole = frame - behind, mean[:, None, None] - behind
    contrast = sum(whole**2) + 1e-6
    planes = jnp.stack([*change, sum(change * behind), contrast + variance])
    # A pixel that is no mix of the sprite's colours and the background shows some other body.
    stray = sum((change - jnp.clip(sum(change * whole) / contrast, 0, 1) * whole) ** 2)
    planes /= 1 + stray / (4 * variance + _STRAY**2 * contrast)
    beyond = _BEYOND // cell
    planes = jnp.pad(_pooled(planes, cell), ((0, 0), (beyond, beyond), (beyond, beyond)))
    gain = _correlation(planes, _pooled(kernels, cell), beyond)
    row, column = jnp.divmod(jnp.argmax(gain.max(axis=0)), gain.shape[2])
    place = cell * (jnp.array([column, row]) - beyond) + (cell - 1) / 2
    return jnp.append(place, jnp.asarray(angles)[jnp.argmax(gain[:, row, column])])


def _colour(sprite: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Its mean (C,), and the variance about that."""
    colour, opacity = sprite[..., :-1], sprite[..., -1:]
    mean = jnp.sum(colour * opacity, axis=(0, 1)) / jnp.sum(opacity**2)
    return mean, jnp.sum(jnp.square(colour - opacity * mean)) / jnp.sum(opacity**2)


def _correlation(planes: jax.Array, kernels: jax.Array, blank: int) -> jax.Array:
    """(A, H, W) from (C, H, W), with a `blank` border, and (A, C, side, side).

    On a CPU, an FFT takes half the time of a convolution.
    """
    (height, width), half = planes.shape[1:], kernels.shape[-1] // 2
    size = [scipy.fft.next_fast_len(n + half - blank, real=True) for n in (height, width)]
    a, b = jnp.fft.rfft2(planes, size), jnp.fft.rfft2(kernels[..., ::-1, ::-1], size)
    whole = jnp.fft.irfft2(sum(x * y for x, y in zip(a, b.swapaxes(0, 1), strict=True)), size)  # type: ignore[arg-type]
    return jnp.roll(whole, (-half, -half), (1, 2))[:, :height, :width]


def _pooled(x: jax.Array, cell: int) -> jax.Array:
    x = x[..., : x.shape[-2] // cell * cell, : x.shape[-1] // cell * cell]
    return sum(x[..., i::cell, j::cell] for i in range(cell) for j in range(cell))  # type: ignore[return-value]


def _refined(
    window: _Window, sprite: jax.Array, pose: jax.Array, body: Body, contrast: jax.Array
) -> jax.Array:
    """Gauss-Newton on the pixels' errors, with Cauchy weights. `contrast` is a squared colour."""
    lever = np.array([1, 1, (body.order != DISC) / body.extent], np.float32)

    def step(pose: jax.Array, _: None) -> tuple[jax.Array, None]:
        layer, *slopes = _lookup(sprite, pose, window.x, window.y)
        error = window.frame - _over(layer, window.behind)
        by_x, by_y = (slope[-1] * window.behind - slope[:-1] for slope in slopes)
        by_turn = lever[2] * (by_y * (window.x - pose[0]) - by_x * (window.y - pose[1]))
        weight = window.is_inside / (1 + jnp.sum(error**2, axis=0) / (_OUTLIER**2 * contrast))
        # Under vmap, a matrix product would spend far longer on transposing than on multiplying.
        rows = jax.lax.optimization_barrier(jnp.stack([by_x, by_y, by_turn, error]))
        products = jnp.sum(rows[:3, None] * rows * weight, axis=(2, 3))
        move = _solve(products[:, :3] + _DAMPING * contrast * np.eye(3), products[:, 3])
        return pose + lever * jnp.clip(move, -_STRIDE, _STRIDE), None

    return jax.lax.scan(step, pose, length=_STEPS)[0]


def _solve(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """By Cramer's rule, for a symmetric 3 × 3: a batch of LAPACK calls costs far more."""
    adjugate = jnp.cross(jnp.roll(matrix, -1, axis=0), jnp.roll(matrix, -2, axis=0))
    return jnp.sum(adjugate * vector, axis=1) / (jnp.sum(adjugate[0] * matrix[0]) + 1e-30)
