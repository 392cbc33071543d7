"""Candidates that are read off the observations' principal components."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.sparse

from gwm_jax.mapping.algebra import wrapped
from gwm_jax.mapping.candidate import Candidate
from gwm_jax.mapping.loops.positions import chord
from gwm_jax.mapping.pose_graph import Forest, PoseGraph
from gwm_jax.mapping.regression import robust_fit

_SAMPLE = 2000  # states on which gains are sought
_FEWEST = 500  # states. Among fewer, a curve that winds twice passes for a ring.
_DRAWS = 2000  # of turn gains
_MOST_TURN = 3.0  # radians over one stretch, for a usual action
_COHERENT = 0.15  # by which a path's bends must agree better with the turns than with none


def plain(graph: PoseGraph, size: int) -> Candidate:
    """What a user would have without a group: so many components, moved in straight lines."""
    x = graph.principal[:, :size].astype(float)
    steps = np.linalg.lstsq(graph.action[graph.is_move], graph.change(x)[graph.is_move])[0]
    return Candidate.of_parts("plain", [], (x, steps))


def ring(graph: PoseGraph) -> Iterator[Candidate]:
    """The angle of the first two components, as of cells that are each tuned to a direction."""
    if graph.principal.shape[1] < 2 or graph.size < _FEWEST:
        return
    angle = np.angle(_smoothed(graph, _plane(graph), 2))
    moves = np.flatnonzero(graph.is_move)[: _SAMPLE * 5]
    turns = robust_fit(graph.action[moves], wrapped(graph.change(angle))[moves, None])
    free = np.zeros((graph.size, 0)), np.zeros((len(turns), 0))
    yield Candidate.of_parts("ring", [(angle, turns[:, 0])], free)


def body(graph: PoseGraph, horizon: int) -> Iterator[Candidate]:
    """The first two components as the place of a body whose heading no observation shows.

    Its path bends as the actions turn it. So the turns are those that best explain the bends
    between stretches of about `horizon` steps.
    """
    if graph.principal.shape[1] < 2 or graph.action.shape[1] < 2:
        return
    forest, place = Forest.of(graph, ~graph.is_pair), _plane(graph)
    doublings = int(math.log2(horizon))
    travel, start = forest.integrate(graph.action)[0], forest.integrate(graph.action, doublings)[1]
    middle = forest.integrate(travel[graph.source] + graph.action / 2, doublings)[0] / 2**doublings
    ends = np.flatnonzero(forest.depth >= 2 * 2**doublings)
    ends, way = ends[:: 1 + len(ends) // _SAMPLE], place - place[start]
    # Squared, so that a body which backs up makes no bend.
    bends = (way[ends] * way[start[ends]].conj()) ** 2
    bends, sums = bends / (np.abs(bends) ** 0.5 + 1e-30), middle[ends] - middle[start[ends]]
    if len(ends) < _FEWEST:
        return

    def coherence(turns: np.ndarray) -> np.ndarray:
        return (np.exp(-2j * turns @ sums.T) @ bends).real / (np.abs(bends).sum() or 1)

    sizes, axes = np.linalg.eigh(sums.T @ sums / len(sums))
    unit = axes.T / np.sqrt(sizes.clip(1e-9 * sizes.max() + 1e-30))[:, None]
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(_DRAWS, len(sizes))) * rng.uniform(0, _MOST_TURN / 2, (_DRAWS, 1))
    first = draws[coherence(draws @ unit).argmax()]
    turns = scipy.optimize.minimize(lambda k: -coherence(k @ unit), first).x @ unit
    if coherence(turns) - max(coherence(0 * turns), 0) < _COHERENT:
        return
    heading = travel @ turns
    flows = chord(heading[graph.source], graph.action @ turns)[:, None] * graph.action
    swept = forest.integrate(flows, doublings)[0]
    # Each stretch has a heading of its own, so only its length and its neighbour's can fit speeds.
    turned = swept[ends] * way[ends, None].conj()
    earlier = swept[start[ends]] * way[start[ends], None].conj()
    agreement = (turned.conj().T @ earlier).real
    size = (swept[ends].conj().T @ swept[ends]).real
    speeds = scipy.linalg.eigh(
        agreement + agreement.T, size + 1e-9 * np.trace(size) * np.eye(len(size))
    )[1][:, -1]
    speeds *= np.sign(speeds @ graph.action.sum(axis=0) or 1)
    speeds *= np.linalg.norm(way[ends]) / np.linalg.norm(swept[ends] @ speeds)
    heading += np.angle(_smoothed(graph, way * (swept @ speeds).conj(), 4**doublings * 4))
    free = np.column_stack([place.real, place.imag]), np.column_stack([speeds, 0 * speeds])
    found = Candidate.of_parts("body", [(heading, turns)], free, has_body=True)
    yield dataclasses.replace(found, needs_past=True)


def _plane(graph: PoseGraph) -> np.ndarray:
    x = graph.principal[:, :2].astype(float)
    return x / np.maximum(x.std(axis=0), 1e-30) @ [1, 1j]


def _smoothed(graph: PoseGraph, values: np.ndarray, rounds: int) -> np.ndarray:
    """(S,) averaged along the runs, over about the root of `rounds` steps."""
    links = graph.lengths(~graph.is_pair)
    links = links + links.T + 2 * scipy.sparse.eye_array(graph.size)
    total = links.sum(axis=1)
    for _ in range(rounds):
        values = links @ values / total
    return values
