"""The pose of one scan as seen from another, by point-to-line ICP (Chen and Medioni 1992).

Lengths are in median ranges. A pose is a point of SE2.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.blocks import in_blocks
from gwm_jax.mapping.scans.scanner import Scanner, Surfaces

_ROUNDS = 12
_WIDEST = 0.25  # the kernel's width in the first round
_ROUGHNESS = 0.012  # of a wall, and of all else that makes two scans of it differ
_REACH = 0.1  # along a surface, beyond the gap between two beams
_PRIOR = np.array([0.3, 0.3, 0.3], np.float32)  # deviations of the start, which hold in a corridor
_MOST_POINTS = 96  # of the scan that is moved
_SAME_SIDE = 0.5  # the least cosine between the normals of matched points
FITS = 0.4  # the least `Fit.merit` of two scans of one place
_FAR = 1e3
_INDEX_BITS = 255  # enough for `MOST_BEAMS`


class Fit(NamedTuple):
    pose: np.ndarray  # (N, 3)
    information: np.ndarray  # (N, 3, 3) about a step from that pose
    overlap: np.ndarray  # (N,) the share of the points that lie on a surface of the other scan
    conflict: np.ndarray  # (N,) and the share that lie where the other saw empty space

    @property
    def merit(self) -> np.ndarray:
        return self.overlap - 2 * self.conflict


def register(
    scanner: Scanner, scans: Surfaces, source: np.ndarray, target: np.ndarray, start: np.ndarray
) -> Fit:
    """Each `target` scan (N,) as seen from its `source`, from the best of `start` (N, T, 3)."""
    count, tries = start.shape[:2]
    if not count:
        return Fit(np.zeros((0, 3)), np.zeros((0, 3, 3)), np.zeros(0), np.zeros(0))

    def block(rows: np.ndarray) -> Fit:
        fixed, moved = (
            Surfaces(*(x[ends[rows // tries]] for x in scans)) for ends in (source, target)
        )
        return _registered(scanner, fixed, moved, start.reshape(-1, 3)[rows].astype(np.float32))

    fits = in_blocks(block, np.arange(count * tries), size=128)
    best = tries * np.arange(count) + fits.merit.reshape(count, tries).argmax(axis=1)
    return Fit(*(column[best].astype(float) for column in fits))


def conflicts(
    scanner: Scanner, scans: Surfaces, source: np.ndarray, target: np.ndarray, pose: np.ndarray
) -> np.ndarray:
    """(N,) `Fit.conflict`, if each `target` scan was taken at a `pose` (N, 3) from its source."""

    def block(rows: np.ndarray) -> jax.Array:
        fixed, moved = scans.point[source[rows]], scans.point[target[rows]]
        return _conflicts(scanner, fixed, moved, pose[rows].astype(np.float32))

    return in_blocks(block, np.arange(len(pose)), size=512)


def settle(
    nearest: Callable[[jax.Array, jax.Array], tuple[jax.Array, jax.Array]],
    point: jax.Array,
    deviation: jax.Array,
    start: jax.Array,
    prior: jax.Array,
    rounds: int = _ROUNDS,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Moves one scan's points (P,) onto some surfaces, under a kernel that narrows.

    Args:
        nearest: from the moved points and their turn, to a point on a surface near each and its
            normal, or a normal of 0 if there is none.
        point: 0 for no return.
        deviation: (P,) of each point's distance from its surface.
        start: (3,) a pose.
        prior: (3, 3) the information about it, in the surfaces' frame.
        rounds: of Gauss-Newton.

    Returns:
        The pose, the information (3, 3) in that frame, and each point's weight (P,) from 0 to 1.
    """

    def advance(pose: jax.Array, width: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
        turn = jnp.exp(1j * pose[2])
        arm = point * turn
        moved = arm + jax.lax.complex(pose[0], pose[1])
        surface, normal = nearest(moved, turn)
        error = (normal.conj() * (moved - surface)).real
        weight = (normal != 0) * (point != 0) / (1 + error**2 / (width**2 + 4 * deviation**2)) ** 2
        slope = jnp.stack([normal.real, normal.imag, (normal * arm.conj()).imag])
        weighted = slope * weight / (deviation**2 + width**2 / 4)
        information = weighted @ slope.T + prior
        change = _solved(information, weighted @ error + prior @ (pose - start))
        return pose - change, (information, weight)

    pose, each = jax.lax.scan(advance, start, _WIDEST * jnp.linspace(1, 0, rounds) ** 3)
    return pose, each[0][-1], each[1][-1]


def deviation_of(scanner: Scanner, point: jax.Array) -> jax.Array:
    return jnp.hypot(_ROUGHNESS, scanner.noise * jnp.abs(point))


def between(scanner: Scanner, fixed: Surfaces, whole: Surfaces, start: jax.Array) -> Fit:
    """`register`, of one scan to another."""
    moved = Surfaces(*(x[:: -(-len(x) // _MOST_POINTS)] for x in whole))
    anchors = jnp.where(fixed.normal != 0, fixed.point, _FAR)
    reach = _REACH + jnp.abs(fixed.point * scanner.spacing)

    def nearest(point: jax.Array, turn: jax.Array) -> tuple[jax.Array, jax.Array]:
        gap = point[:, None] - anchors
        # Positive floats sort as integers do, and a minimum is far quicker than an argmin.
        bits = jax.lax.bitcast_convert_type(gap.real**2 + gap.imag**2, jnp.int32)
        at = jnp.min(bits & ~_INDEX_BITS | jnp.arange(len(anchors)), axis=1) & _INDEX_BITS
        surface, normal = anchors[at], fixed.normal[at]
        is_beside = jnp.abs((normal.conj() * (point - surface)).imag) < reach[at]
        is_alike = ((normal.conj() * moved.normal * turn).real > _SAME_SIDE) | (moved.normal == 0)
        return surface, normal * is_beside * is_alike

    deviation = np.sqrt(2, dtype=np.float32) * deviation_of(scanner, moved.point)
    pose, information, weight = settle(nearest, moved.point, deviation, start, jnp.diag(_PRIOR**-2))
    turn, conflict = jnp.exp(1j * pose[2]), _conflict(scanner, fixed.point, whole.point, pose)
    own = jnp.array([[turn.real, -turn.imag, 0], [turn.imag, turn.real, 0], [0, 0, 1]])
    overlap = weight.sum() / jnp.maximum(jnp.sum(moved.point != 0), 1)
    return Fit(pose, own.T @ information @ own, overlap, conflict)  # type: ignore[arg-type]


def _conflict(scanner: Scanner, fixed: jax.Array, whole: jax.Array, pose: jax.Array) -> jax.Array:
    """`Fit.conflict`, of two scans' points (B,)."""
    place, turn = jax.lax.complex(pose[0], pose[1]), jnp.exp(1j * pose[2])
    moved = whole[:: -(-len(whole) // _MOST_POINTS)]
    there = _seen_through(scanner, fixed, moved * turn + place, moved != 0)
    return (there + _seen_through(scanner, whole, (fixed - place) / turn, fixed != 0)) / 2


_registered = jax.jit(jax.vmap(between, (None, 0, 0, 0)))
_conflicts = jax.jit(jax.vmap(_conflict, (None, 0, 0, 0)))


def _seen_through(
    scanner: Scanner, scan: jax.Array, point: jax.Array, is_return: jax.Array
) -> jax.Array:
    """The share of points (P,) that the beams of a scan (B,) passed on both sides."""
    beam = (
        (jnp.angle(point) - scanner.first) / scanner.spacing % jnp.abs(2 * np.pi / scanner.spacing)
    )
    sides = jnp.abs(scan).at[beam.astype(int) + np.c_[:2]].get(mode="fill", fill_value=0)
    is_passed = sides.min(axis=0) > jnp.abs(point) + _REACH + 3 * deviation_of(scanner, point)
    return jnp.sum(is_passed & is_return) / jnp.maximum(is_return.sum(), 1)


def _solved(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """Cramer's rule for a symmetric (3, 3) matrix. A call to LAPACK for each would be slower."""
    adjugate = jnp.cross(jnp.roll(matrix, -1, axis=0), jnp.roll(matrix, -2, axis=0))
    return adjugate @ vector / (adjugate[0] @ matrix[0])
