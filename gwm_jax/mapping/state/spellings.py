"""Angles and rotations from the columns that spell them, and back. For NumPy and JAX alike."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gwm_jax.mapping.state.columns import DEGREE, Part

_PERIOD = 0.05  # how far a range may be from a period, as a share of it
_JUMP = 0.75  # of the range: a longer step has wrapped round


def angle(part: Part, x: Any) -> Any:
    """(...,) in radians, from vectors (..., D)."""
    own = part.of(x)
    if len(part.columns) == 1:
        return part.unit * own[..., 0]
    return part.unit * x.__array_namespace__().atan2(own[..., 1], own[..., 0])


def rotation(part: Part, x: Any) -> Any:
    """Matrices (..., K, K) from the body's frame to the world's. K is 2 for a heading, else 3."""
    xp, own = x.__array_namespace__(), part.of(x)
    if part.role == "matrix":
        return own.reshape(*own.shape[:-1], 3, 3)
    if part.role == "heading":
        cos, sin = xp.cos(angle(part, x)), xp.sin(angle(part, x))
        rows = [[cos, -sin], [sin, cos]]
    elif part.role == "euler":
        (cr, cp, cy), (sr, sp, sy) = (
            xp.moveaxis(f(part.unit * own), -1, 0) for f in (xp.cos, xp.sin)
        )
        rows = [
            [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr],
            [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr],
            [-sp, cp * sr, cp * cr],
        ]
    else:
        length = xp.sqrt(xp.sum(own**2, axis=-1, keepdims=True) + 1e-30)
        w, i, j, k = xp.moveaxis(own / length, -1, 0)
        w = w * part.unit
        rows = [
            [1 - 2 * (j * j + k * k), 2 * (i * j - k * w), 2 * (i * k + j * w)],
            [2 * (i * j + k * w), 1 - 2 * (i * i + k * k), 2 * (j * k - i * w)],
            [2 * (i * k - j * w), 2 * (j * k + i * w), 1 - 2 * (i * i + j * j)],
        ]
    return xp.stack([xp.stack(row, axis=-1) for row in rows], axis=-2)


def euler_angles(matrix: Any) -> Any:
    """Roll, pitch and yaw (..., 3) in radians, of matrices (..., 3, 3)."""
    xp = matrix.__array_namespace__()
    roll = xp.atan2(matrix[..., 2, 1], matrix[..., 2, 2])
    pitch = xp.atan2(-matrix[..., 2, 0], xp.hypot(matrix[..., 2, 1], matrix[..., 2, 2]))
    return xp.stack([roll, pitch, xp.atan2(matrix[..., 1, 0], matrix[..., 0, 0])], axis=-1)


def wrapping(
    before: np.ndarray, after: np.ndarray, orders: Sequence[int] = (1,)
) -> tuple[int, float] | None:
    """If a column wraps round: how often in a turn, of these `orders`, and its unit in radians."""
    extent = np.ptp(np.append(before, after))
    jumps = np.abs(after - before) / (extent or 1)
    if (
        not (jumps > _JUMP).any()
        or np.mean(np.abs(jumps - 0.5) < 0.15) > np.mean(jumps > _JUMP) / 2
    ):
        return None
    options = ((order, unit) for order in orders for unit in (1.0, DEGREE))
    return next(((n, u) for n, u in options if abs(extent * u * n / math.tau - 1) < _PERIOD), None)
