"""A circle that the pose graph shows by its shape alone.

A torque moves a speed, and the speed moves the angle, so no sum of actions need follow it. But two
of the graph's slowest eigenvectors go round it, and no state lies near their centre.
"""

import itertools

import numpy as np
import scipy.linalg

from gwm_jax.mapping import pose_graph
from gwm_jax.mapping.algebra import wrapped
from gwm_jax.mapping.least_squares import membership
from gwm_jax.mapping.pose_graph import Forest, PoseGraph

_EIGENVECTORS = 10
_ROUNDS = 10
_TRIED = 2
_FEWEST_PATCHES = 30
_INNERMOST = 0.005  # a quantile of the radius
_HOLLOW = 0.55  # its least share of the median
_TORN = 0.02  # the share of edges that may jump
_JUMP = 1.5  # radians
_WIDEST_GAP = 0.5  # radians
_DOUBLINGS = 5  # so runs of 32 steps


def find(graph: PoseGraph) -> np.ndarray | None:
    """The angle (S,) round the plainest hole, if there is one."""
    count = graph.patch.max() + 1
    if count < _FEWEST_PATCHES:
        return None
    across = membership(graph.patch[graph.target], count) - membership(
        graph.patch[graph.source], count
    )
    laplacian, mass = (across.T @ across).toarray(), np.bincount(graph.patch)
    vectors = scipy.linalg.eigh(laplacian, np.diag(mass), subset_by_index=[1, _EIGENVECTORS])[1]
    rings = np.column_stack([x + 1j * y for x, y in itertools.combinations(vectors.T, 2)])
    # Uneven visits mix other eigenvectors in. The constant modulus algorithm takes them out.
    for _ in range(_ROUNDS):
        rings = vectors @ (vectors.T @ (mass[:, None] * np.exp(1j * np.angle(rings))))
    inner, usual = np.quantile(np.abs(rings[graph.patch]), [_INNERMOST, 1 / 2], axis=0)
    for best in np.argsort(-inner / usual)[:_TRIED]:
        angle = np.angle(rings[graph.patch, best])
        if inner[best] > _HOLLOW * usual[best] and (wound := _wound(graph, angle)) is not None:
            return wound
    return None


def _wound(graph: PoseGraph, angle: np.ndarray) -> np.ndarray | None:
    """The smoothest angle (S,) that winds as this one does, if it goes all round."""
    turn = wrapped(graph.change(angle))
    if np.mean(np.abs(turn) > _JUMP) > _TORN:
        return None
    angle = angle - pose_graph.integrate(graph, turn[:, None], np.ones(len(turn)))[:, 0]
    ordered = np.sort(angle % (2 * np.pi))
    return angle if np.diff(ordered, append=ordered[0] + 2 * np.pi).max() < _WIDEST_GAP else None


def turns_of(graph: PoseGraph, angle: np.ndarray) -> tuple[np.ndarray, float]:
    """The turns (A,) that best explain an angle (S,) over runs, and the share that they miss."""
    steps = np.column_stack([wrapped(graph.change(angle)), graph.action])
    sums = Forest.of(graph, ~graph.is_pair).integrate(steps, _DOUBLINGS)[0]
    turns = np.linalg.lstsq(sums[:, 1:], sums[:, 0])[0]
    return turns, float(np.sum((sums @ np.append(-1, turns)) ** 2) / (np.sum(sums[:, 0] ** 2) or 1))
