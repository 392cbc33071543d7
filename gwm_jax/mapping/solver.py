"""The poses that a graph of relative measurements implies, on any group.

It minimises Σ ρ(‖R · log((x_i · m · exp(a W))⁻¹ · x_j)‖) by Gauss-Newton, over the poses x and any
gains W. For an edge that may be false, ρ levels off beyond a width that narrows with the errors.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.groups import LatentGroup
from gwm_jax.mapping import least_squares
from gwm_jax.mapping.algebra import Algebra, in_float64

ORIGIN = -1  # as an edge's source: the measurement is of the pose itself
WIDTH = 5.0  # of ρ, in median errors
_EXACT = 1e-3  # deviations, below which an error is rounding
_HALVINGS = 6  # of a step that raises the cost


class Edges(NamedTuple):
    """E measurements of one pose, as seen from another. K is the size of the group's step.

    Attributes:
        source: (E,) the number of the pose that each is seen from.
        target: (E,) that of the pose that is seen.
        measured: (E, size) the group's element that should lead from the one to the other.
        whitening: (E, K, K) a matrix R that brings an error to deviations. RᵀR is the information.
        is_sure: (E,) true of odometry, and false of a loop closure, which may be wrong.
    """

    source: np.ndarray
    target: np.ndarray
    measured: np.ndarray
    whitening: np.ndarray
    is_sure: np.ndarray

    def _among(self, rows: np.ndarray) -> "Edges":
        return Edges(*(column[rows] for column in self))


class Gains(NamedTuple):
    """The unknown part of E measurements: each is followed by exp(action · W)."""

    action: np.ndarray  # (E, A)
    values: np.ndarray  # (A, K) W
    free: np.ndarray  # (A·K, G) the directions in which W may change

    @classmethod
    def none(cls, group: LatentGroup, count: int) -> "Gains":
        return cls(np.zeros((count, 0)), np.zeros((0, group.step_size)), np.zeros((0, 0)))

    def changed(self, change: np.ndarray) -> "Gains":
        return self._replace(values=self.values + (self.free @ change).reshape(self.values.shape))


class Solution(NamedTuple):
    poses: np.ndarray  # (S, size)
    gains: np.ndarray  # (A, K)
    trust: np.ndarray  # (E,) from 1 for an edge that agrees with the poses, to 0


def joined(*parts: Edges) -> Edges:
    return Edges(*map(np.concatenate, zip(*parts, strict=True)))


def refine(
    group: LatentGroup,
    poses: np.ndarray,
    edges: Edges,
    gains: Gains | None = None,
    rounds: int = 30,
    tolerance: float = 1e-2,
) -> Solution:
    """From `poses` (S, size) with the right winding.

    It stops after so many `rounds`, or when one removes less than `tolerance` of the cost.
    """
    problem, gains = Problem(group, edges), gains or Gains.none(group, len(edges.source))
    error = problem.error(poses, gains)
    for _ in range(rounds):
        trust = trust_in(error, edges.is_sure)
        cost = trust @ np.sum(error**2, axis=1)
        slopes = problem.slopes(poses, gains)
        step, change = least_squares.solve(len(poses), edges[:2], *slopes, -error[..., None], trust)
        for share in 0.5 ** np.arange(_HALVINGS):
            tried = Algebra(group).move(poses, share * step[..., 0]), gains.changed(share * change)
            left = problem.error(*tried)
            if (saved := cost - trust @ np.sum(left**2, axis=1)) >= 0:
                (poses, gains), error = tried, left
                break
        if not saved > tolerance * cost:
            break
    return Solution(poses, gains.values, trust_in(error, edges.is_sure))


def draw(
    group: LatentGroup, poses: np.ndarray, edges: Edges, noise: np.ndarray
) -> list[np.ndarray]:
    """R maps, had each measurement erred by this `noise` (E, K, R), in deviations.

    They vary most where no loop holds them.
    """
    problem, gains = Problem(group, edges), Gains.none(group, len(noise))
    trust, slopes = (
        trust_in(problem.error(poses, gains), edges.is_sure),
        problem.slopes(poses, gains),
    )
    steps = least_squares.solve(len(poses), edges[:2], *slopes, noise, trust)[0]
    return [Algebra(group).move(poses, step) for step in np.moveaxis(steps, 2, 0)]


def errors(group: LatentGroup, poses: np.ndarray, edges: Edges) -> np.ndarray:
    """(E,) how far each edge is from the poses, in its own deviations."""
    error = Problem(group, edges).error(poses, Gains.none(group, len(edges.source)))
    return np.linalg.norm(error, axis=1)


def trust_in(error: np.ndarray, is_sure: np.ndarray, medians: float = WIDTH) -> np.ndarray:
    """ρ′(r) / r for errors (E, K). It falls as r⁻⁴, since a false loop can be any way off."""
    size = np.linalg.norm(error, axis=1)
    if is_sure.all():
        return np.ones(len(size))
    width = medians * max(float(np.median(size[~is_sure])), _EXACT)
    return np.where(is_sure, 1.0, 1 / (1 + (size / width) ** 4))


@dataclasses.dataclass(frozen=True)
class Problem:
    group: LatentGroup
    edges: Edges

    def error(self, poses: np.ndarray, gains: Gains) -> np.ndarray:
        """(E, K) in deviations."""
        ((error, _),) = self._along(np.zeros((1, 3, self.group.step_size)), poses, gains)
        return np.einsum("eij,ej->ei", self.edges.whitening, error)

    def slopes(
        self, poses: np.ndarray, gains: Gains
    ) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
        """The error's, by a step of each end (E, K, K), and by a change of the gains (E, K, G)."""
        width, (action, _, free) = self.group.step_size, gains
        directions = np.eye(3 * width).reshape(-1, 3, width)[: (3 if free.size else 2) * width]
        slopes = np.stack([slope for _, slope in self._along(directions, poses, gains)], axis=2)
        by_source, by_target, by_step = np.split(
            self.edges.whitening @ slopes, [width, 2 * width], 2
        )
        if not free.size:
            return (by_source, by_target), by_step
        of_step = action @ free.reshape(action.shape[1], -1)
        return (by_source, by_target), by_step @ of_step.reshape(len(action), width, -1)

    def _along(self, directions: np.ndarray, poses: np.ndarray, gains: Gains) -> list[Any]:
        poses, edges = np.vstack([poses, Algebra(self.group).identity(1)]), self.edges
        rows = poses[edges.source], poses[edges.target], edges.measured, gains.action @ gains.values

        def of_block(*block: np.ndarray) -> list[Any]:
            block = jax.device_put(block)
            return [_linearised(self.group, each, *block) for each in directions]

        return in_float64(of_block, *rows)


# One direction at a time: a whole Jacobian takes three times as long to compile, and to run.
@functools.partial(jax.jit, static_argnums=0)
def _linearised(
    group: LatentGroup,
    direction: jax.Array,
    source: jax.Array,
    target: jax.Array,
    measured: jax.Array,
    step: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """The errors (E, K), and their slopes as the source, target and step go this way (3, K)."""

    def error(nudge: jax.Array) -> jax.Array:
        slight = jnp.broadcast_to(group.exp(nudge[:2])[:, None], (2, *source.shape))
        start, end = group.compose(source, slight[0]), group.compose(target, slight[1])
        expected = group.move(group.compose(start, measured), step + nudge[2])
        return group.log(group.compose(group.inverse(expected), end))

    return jax.jvp(error, (jnp.zeros_like(direction),), (direction,))
