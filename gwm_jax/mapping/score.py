"""The one score by which candidates are compared.

Take a pose from some steps back, and move it by the actions since. Predict what is seen there from
the nearest poses on other passes. The score is the share of the observations' variance that this
explains. A folded map puts unlike views at one pose, and an unclosed one puts the wrong ones near.
"""

import dataclasses
from typing import NamedTuple, Self

import numpy as np
import scipy.optimize
import scipy.spatial

from gwm_jax.mapping.algebra import Algebra
from gwm_jax.mapping.candidate import Candidate
from gwm_jax.mapping.pose_graph import PoseGraph
from gwm_jax.mapping.regression import robust_fit

_QUERIES = 1000
_CHANGED = 0.3  # the share of the variance that "no change" must miss, over the steps that count
_MOST_STEPS = 64
_NEIGHBOURS = (1, 4, 16)  # that are averaged. The best number depends on the sensor's noise.


class Score(NamedTuple):
    explained: float
    metric: np.ndarray  # (F,) the unit in which each of the group's features was compared


@dataclasses.dataclass(frozen=True, eq=False)
class Scorer:
    """Q stretches of a graph, of which each last observation is to be predicted."""

    graph: PoseGraph
    moves: np.ndarray  # (H, Q) edges in order of time, or −1 where a run has not yet begun
    start: np.ndarray  # (Q,)
    end: np.ndarray  # (Q,)

    @classmethod
    def of(cls, graph: PoseGraph) -> Self:
        """Over the fewest steps in which the observation plainly changes."""
        last = np.random.default_rng(0).permutation(np.flatnonzero(graph.is_move))[:_QUERIES]
        moves, start, end = [last], graph.source[last], graph.target[last]
        seen = graph.standardised(end)
        while not graph.is_lattice and len(moves) < _MOST_STEPS:
            earlier = graph.arrival[start]
            if np.mean(earlier < 0) > 1 / 2:
                break
            if _unexplained(graph.standardised(start), seen) > _CHANGED:
                break
            moves.insert(0, earlier)
            start = np.where(earlier < 0, start, graph.source[earlier])
        return cls(graph, np.array(moves), start, end)

    @property
    def horizon(self) -> int:
        return len(self.moves)

    def shuffled(self) -> Self:
        """With each stretch given the actions of another."""
        return dataclasses.replace(self, moves=np.roll(self.moves, 1, axis=1))

    def scored(self, candidate: Candidate) -> Candidate:
        return dataclasses.replace(candidate, score=self.score(candidate).explained)

    def score(self, candidate: Candidate) -> Score:
        algebra, graph = Algebra(candidate.group), self.graph
        landing, placed = self._landing(candidate), np.flatnonzero(candidate.is_placed)
        known, asked = algebra.features(candidate.poses[placed]), algebra.features(landing)
        seen, is_known = graph.standardised(self.end), candidate.is_placed[self.start, None]
        start, end = (algebra.features(candidate.poses[at]) for at in (self.start, self.end))
        metric, scores = 1 / np.maximum(np.sqrt(np.mean((end - start) ** 2, axis=0)), 1e-6), []
        if not np.isfinite(np.vstack([known, asked]) * metric).all():
            return Score(0.0, metric)
        for _ in range(2):
            nearest = self._nearest(known * metric, asked * metric, placed)
            views = graph.standardised(placed[nearest])
            guesses = [views[:, :count].mean(axis=1) for count in _NEIGHBOURS]
            if graph.survey and candidate.proposer == graph.survey.candidate.proposer:
                drawn = np.nan_to_num(graph.in_units(graph.survey.views(landing, placed[nearest])))
                # A mean of neighbours hedges against the odometry's noise. A drawn view must too.
                guesses.append(drawn * np.sum(drawn * seen) / (np.sum(drawn**2) or 1))
            missed = min(_unexplained(np.nan_to_num(guess) * is_known, seen) for guess in guesses)
            scores.append(Score(1 - missed, metric))
            # A sensor may say nothing of some coordinate, and then a neighbour need not share it.
            apart = ((known[nearest] - asked[:, None]) * metric) ** 2
            unlike = np.sum((views - seen[:, None]) ** 2, axis=2).ravel()
            design = np.column_stack([apart.reshape(len(unlike), -1), np.ones(len(unlike))])
            metric = metric * np.sqrt(scipy.optimize.nnls(design, unlike)[0][:-1])
            if not metric.any():
                break
        return max(scores, key=lambda score: score.explained)

    def _landing(self, candidate: Candidate) -> np.ndarray:
        """(Q, size) by the actions, and by coasting where that helps, as under a hidden speed."""
        algebra, graph, poses = Algebra(candidate.group), self.graph, candidate.poses
        landing = poses[self.start]
        for edges in self.moves:
            landing = algebra.move(
                landing, graph.action[edges] @ candidate.gains * (edges >= 0)[:, None]
            )
        if graph.is_lattice:
            return landing
        before = graph.arrival[self.start]
        last = algebra.step(
            poses[np.where(before < 0, self.start, graph.source[before])], poses[self.start]
        )
        missed = algebra.step(landing, poses[self.end])
        if not np.isfinite([last, missed]).all():
            return landing
        return algebra.move(landing, last @ robust_fit(last, missed))

    def _nearest(self, known: np.ndarray, asked: np.ndarray, placed: np.ndarray) -> np.ndarray:
        """(Q, n) rows of `known`, but for any within the horizon of what is predicted."""
        count = min(max(_NEIGHBOURS) + 2 * self.horizon + 1, len(known))
        tree = scipy.spatial.KDTree(known)
        nearest = tree.query(asked, [*range(1, count + 1)], eps=0.5)[1]
        apart = np.abs(self.graph.time[placed[nearest]] - self.graph.time[self.end, None])
        is_own_pass = (apart <= self.horizon) & (not self.graph.is_lattice)
        order = np.argsort(is_own_pass, axis=1, stable=True)[:, : max(_NEIGHBOURS)]
        return np.take_along_axis(
            nearest,
            order[:, : max(count - 2 * self.horizon - 1, 1) + count * self.graph.is_lattice],
            axis=1,
        )


def _unexplained(guess: np.ndarray, seen: np.ndarray) -> float:
    return float(np.sum((guess - seen) ** 2) / (np.sum(seen**2) or 1))
