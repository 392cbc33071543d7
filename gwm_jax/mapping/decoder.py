"""Refining a rough map of a smooth sensor, with no pairs.

A small decoder is fitted from poses to observations. Each observation then measures its own pose,
as well as the decoder's slopes allow, and the solver joins that with the steps. So a sensor that
says nothing of the heading is no special case, and nothing pulls the map to shrink.
"""

import dataclasses

import numpy as np
import scipy.spatial

from gwm_jax.mapping import solver
from gwm_jax.mapping.algebra import Algebra, wrapped
from gwm_jax.mapping.candidate import Candidate
from gwm_jax.mapping.features import farthest_points
from gwm_jax.mapping.pose_graph import PoseGraph
from gwm_jax.mapping.score import Scorer
from gwm_jax.mapping.solver import Edges

_WARP = 0.01  # the least variance of a warp that is free, over the largest
_TRIED = 10_000  # steps, on which the stiffness is chosen
_SLIPS = 0.4 ** np.arange(1, 7)  # the deviations of a step that are tried, as shares of its length
_ROUNDS = 2  # at each of them
_CENTRES = 8  # radial functions, and twice as many for each dimension
_MOST_CENTRES = 256
_STATES_A_CENTRE = 8
_HELD_OUT = 5  # one stretch in so many
_CAUCHY = 10.0  # the kernel's width, in mean errors
_HARMONICS = 2  # of the angle, in the length of a step
_SLOWEST = 0.2  # the least such length, over the mean
_RIDGE = 1e-6
_NUDGE = 1e-5


def refined(scorer: Scorer, rough: Candidate) -> Candidate:
    """With steps as stiff as best foresees held-out stretches. Poses are circles or a body's."""
    graph, horizon, metric = scorer.graph, scorer.horizon, scorer.score(rough).metric
    is_tried = np.argsort(np.argsort(graph.time)) < _TRIED
    part, found = graph.among(is_tried), rough.among(is_tried)
    is_held = part.time // horizon % _HELD_OUT == 0
    steps = Algebra(rough.group).step(found.poses[part.source], found.poses[part.target])
    stride, tried = np.sqrt(np.mean(steps[part.is_move] ** 2)) or 1, []
    for deviation in stride * _SLIPS:
        for _ in range(_ROUNDS):
            found = _improved(part, found, metric, ~is_held, deviation)
        tried.append(
            (_Decoder.fit(part, found, metric, ~is_held).missed(is_held), deviation, found)
        )
    _, deviation, found = min(tried, key=lambda each: each[0])
    # The rest of the log starts from where like observations now lie.
    is_like = scipy.spatial.KDTree(rough.poses[is_tried]).query(rough.poses)[1]
    found = dataclasses.replace(rough, poses=found.poses[is_like], gains=found.gains)
    for _ in range(_ROUNDS):
        found = _improved(graph, found, metric, found.is_placed, deviation)
    return found if _has_actions(graph) else _with_even_steps(graph, found)


def _has_actions(graph: PoseGraph) -> bool:
    return bool(np.ptp(graph.action[graph.is_move], axis=0).any())


def _with_even_steps(graph: PoseGraph, ring: Candidate) -> Candidate:
    """With no action to measure a circle by, take the angle whose steps are as long all round."""
    angle, grid = ring.poses[:, 0], np.linspace(-np.pi, np.pi, 361)

    def waves(x: np.ndarray) -> np.ndarray:
        return np.exp(1j * x[:, None] * np.arange(_HARMONICS + 1)).view(float)

    for _ in range(_ROUNDS):
        turn = wrapped(graph.change(angle))[graph.is_move]
        middle, sizes = angle[graph.source[graph.is_move]] + turn / 2, np.abs(turn)
        usual = waves(grid) @ np.linalg.lstsq(waves(middle), sizes)[0]
        way = np.cumsum(1 / np.maximum(usual, _SLOWEST * sizes.mean() + 1e-30))
        angle = np.interp(angle, grid, 2 * np.pi * way / way[-1] - np.pi)
    return dataclasses.replace(ring, poses=angle[:, None])


def _improved(
    graph: PoseGraph, found: Candidate, metric: np.ndarray, is_seen: np.ndarray, deviation: float
) -> Candidate:
    """One round of Gauss-Newton, with a decoder that is fitted anew."""
    algebra, width, moves = (
        Algebra(found.group),
        found.group.step_size,
        np.flatnonzero(graph.is_move),
    )
    decoder = _Decoder.fit(graph, found, metric, is_seen)
    fixes = decoder.fixes(np.flatnonzero(is_seen))
    whitening = np.tile(np.eye(width) / deviation, (len(moves), 1, 1))
    ends, is_sure = (graph.source[moves], graph.target[moves]), np.ones(len(moves), bool)
    edges = solver.joined(Edges(*ends, algebra.identity(len(moves)), whitening, is_sure), fixes)
    # The next decoder will follow any smooth warp of the map, so the fixes must not resist one.
    # With no actions, though, a warp would only shrink the steps where the log dwells.
    warps = decoder.basis(found.poses[is_seen])
    warps = warps - warps.mean(axis=0)
    sizes, axes = np.linalg.eigh(warps.T @ warps)
    is_free = (sizes > _WARP * sizes[-1]) & _has_actions(graph)
    warps = warps @ (axes / np.sqrt(sizes.clip(1e-30) / len(warps)))[:, is_free]
    count = warps.shape[1]
    free = algebra.ungauged(found.gains) if found.has_body else np.eye(found.gains.size)
    gains = solver.Gains(
        scipy.linalg.block_diag(graph.action[moves], warps),
        np.pad(found.gains, ((0, count), (0, 0))),
        scipy.linalg.block_diag(free, np.eye(count * width)),
    )
    poses, values, _ = solver.refine(found.group, found.poses, edges, gains, rounds=1)
    return dataclasses.replace(found, poses=poses, gains=values[: len(found.gains)])


@dataclasses.dataclass(frozen=True)
class _Decoder:
    """Radial functions of a pose's features, and a linear term."""

    algebra: Algebra
    poses: np.ndarray  # (S, size)
    seen: np.ndarray  # (S, D)
    metric: np.ndarray  # (F,) in the width of a radial function
    centres: np.ndarray  # (C, F)
    weights: np.ndarray  # (C + F + 1, D)

    @classmethod
    def fit(
        cls, graph: PoseGraph, found: Candidate, metric: np.ndarray, is_seen: np.ndarray
    ) -> "_Decoder":
        algebra = Algebra(found.group)
        points = algebra.features(found.poses[is_seen]) * metric
        most = min(_MOST_CENTRES, max(len(points) // _STATES_A_CENTRE, 2))
        centres = points[farthest_points(points, min(_CENTRES * 2**found.group.step_size, most))[0]]
        width = 2 * np.median(scipy.spatial.KDTree(centres).query(centres, 2)[0][:, 1]) or 1
        seen = graph.standardised(np.arange(graph.size))
        seen = seen if seen.shape[1] <= graph.principal.shape[1] else graph.principal
        own = cls(algebra, found.poses, seen, metric / width, centres / width, np.zeros(0))
        basis = own.basis(found.poses[is_seen])
        ridge = _RIDGE * len(basis) * np.eye(basis.shape[1])
        weights = np.linalg.solve(basis.T @ basis + ridge, basis.T @ seen[is_seen])
        return dataclasses.replace(own, weights=weights)

    def missed(self, states: np.ndarray) -> float:
        return float(np.abs(self._decoded(self.poses[states]) - self.seen[states]).mean())

    def fixes(self, states: np.ndarray) -> Edges:
        """The poses at which these states' observations would fit best, to first order."""
        poses, width = self.poses[states], self.algebra.group.step_size
        decoded = self._decoded(poses)
        nudged = (
            self.algebra.move(poses, np.tile(n, (len(poses), 1))) for n in _NUDGE * np.eye(width)
        )
        slopes = np.stack([(self._decoded(each) - decoded) / _NUDGE for each in nudged], axis=1)
        error = self.seen[states] - decoded
        usual = np.abs(error).mean(axis=0) + _RIDGE
        weighted = slopes / (usual**2 + (error / _CAUCHY) ** 2)[:, None]
        # A little information in every direction keeps the step finite where there is none.
        information = weighted @ slopes.mT + 0.1 * np.eye(width)
        step = np.linalg.solve(information, weighted @ error[..., None])[..., 0]
        # The solver reads an error as a step, which must not wrap.
        step /= np.maximum(np.linalg.norm(step, axis=1, keepdims=True) / 2, 1)
        whitening = np.linalg.cholesky(information, upper=True)
        origin, is_sure = np.full(len(poses), solver.ORIGIN), np.ones(len(poses), bool)
        return Edges(origin, states, self.algebra.move(poses, step), whitening, is_sure)

    def _decoded(self, poses: np.ndarray) -> np.ndarray:
        return self.basis(poses) @ self.weights

    def basis(self, poses: np.ndarray) -> np.ndarray:
        points = self.algebra.features(poses) * self.metric
        squares = (
            np.sum(points**2, 1)[:, None] + np.sum(self.centres**2, 1) - 2 * points @ self.centres.T
        )
        return np.column_stack([np.exp(-squares / 2), points, np.ones(len(points))])
