"""An angle for each state, by angular synchronisation (Singer 2011)."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from gwm_jax.mapping import least_squares, pose_graph
from gwm_jax.mapping.algebra import wrapped
from gwm_jax.mapping.pose_graph import Forest, PoseGraph, segments

_LADDER = (1000, 200, 40)  # the steps of a segment
_VOTES = 3  # solves on each rung
_SHARPNESS = 16  # a pair's weight is cos(error / 2) to this power
_CUT_WEIGHT = 30  # a transition between segments is never false, as many pairs are
# A closure's ends lie apart, and a step sideways can look like a turn. That would twist the map,
# so the last solve has short segments, and pairs whose weight falls with their rank.
_LAST_SEGMENT = 10  # steps
_LAST_WEIGHT = 0.3
_LAST_DECAY = 4
_REFINING_WEIGHT = 0.03  # of a pair
_DENSE = 200  # segments, up to which the eigenproblem is solved whole
_TOLERANCE = 1e-6
_TINY = 1e-9


class Angles(NamedTuple):
    values: np.ndarray  # (S,)
    turns: np.ndarray  # (A,)
    trust: np.ndarray  # (E,) from 1 for an edge that agrees, to 0


def synchronise(graph: PoseGraph, turns: np.ndarray) -> Angles:
    """Turns each segment, which is rigid by dead reckoning, to agree with the others.

    Long segments come first. They drift, but span several rooms, and so outvote false closures.
    They also pin down the `turns` (A,), which need only be near.
    """
    travel = Forest.of(graph, ~graph.is_pair).integrate(graph.action)[0]
    loops = graph.action - graph.change(travel)
    angle, trust = travel @ turns, np.ones(len(loops))
    if np.allclose(np.exp(1j * (loops @ turns)), 1):
        return Angles(angle, turns, trust)
    rank = np.cumsum(graph.is_pair) / max(graph.is_pair.sum(), 1)
    rungs: list[tuple[int, int, np.ndarray | int]] = [(length, _VOTES, 1) for length in _LADDER]
    rungs.append((_LAST_SEGMENT, 1, _LAST_WEIGHT * np.exp(-_LAST_DECAY * rank)))
    for length, votes, prior in rungs[: 1 if graph.is_lattice else None]:
        segment = segments(graph, length)
        ends = segment[graph.target], segment[graph.source]
        for _ in range(votes):
            weight = np.where(graph.is_pair, prior * trust, _CUT_WEIGHT)
            offset = _top_phases(*ends, np.exp(1j * (loops @ turns)), weight, segment.max() + 1)
            angle = travel @ turns + offset[segment]
            error = wrapped(graph.action @ turns - graph.change(angle))
            trust = np.cos(error / 2) ** _SHARPNESS
            if length == _LADDER[0] and not graph.is_lattice:
                turns = turns - _excess(*ends, loops, error, weight * trust)
    return Angles(angle, turns, trust)


def refined(graph: PoseGraph, rough: Angles) -> Angles:
    """With each state free to turn, from angles that are near and pairs that are true."""
    error = wrapped(graph.action @ rough.turns - graph.change(rough.values))
    trust = np.cos(error / 2) ** _SHARPNESS
    weights = np.where(graph.is_pair, _REFINING_WEIGHT * trust, 1)
    angle = rough.values + pose_graph.integrate(graph, error[:, None], weights)[:, 0]
    return Angles(angle, rough.turns, trust)


def _top_phases(
    i: np.ndarray, j: np.ndarray, ties: np.ndarray, weight: np.ndarray, count: int
) -> np.ndarray:
    """Phases (count,) with u_i ≈ tie · u_j: those of the degree-normalised top eigenvector."""
    weight = weight * (i != j)
    gain = np.maximum(np.bincount(np.append(i, j), np.tile(weight, 2), count), _TINY) ** -0.5
    matrix = scipy.sparse.csr_array((weight * ties * gain[i] * gain[j], (i, j)), (count, count))
    matrix = matrix + matrix.conj().T
    if count <= _DENSE:
        return np.angle(np.linalg.eigh(matrix.toarray())[1][:, -1])
    vectors = scipy.sparse.linalg.eigsh(matrix, 1, which="LA", v0=1 / gain + 0j, tol=_TOLERANCE)[1]
    return np.angle(vectors[:, 0])


def _excess(
    i: np.ndarray, j: np.ndarray, loops: np.ndarray, error: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """The part (A,) of the turns that makes the `error` (E,), if each segment may turn too."""
    count, one = max(i.max(), j.max()) + 1, np.ones((len(i), 1, 1))
    given = loops[:, None], error[:, None, None], weight, np.zeros(count, int)
    return least_squares.solve(count, (i, j), (one, -one), *given)[1][:, 0]
