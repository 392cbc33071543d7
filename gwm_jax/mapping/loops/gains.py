"""How far each action turns each circle, from the loops of the pose graph.

Round a loop, the actions add up to a vector ℓ, and a circle's turns k to whole revolutions: k·ℓ is
a multiple of 2π. So the circles are the dual lattice of the loops. A few short loops propose a
basis of it, as in RANSAC, and all the others vote.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg

from gwm_jax.mapping.algebra import wrapped
from gwm_jax.mapping.loops import characters
from gwm_jax.mapping.pose_graph import Forest, PoseGraph, segments

_ROOTS = 32  # of the spanning trees that give loops
_LOOPS_A_ROOT = 200
_PASS = 200  # steps, over which dead reckoning is trusted
_SURE = 0.5  # the share of the pairs that loops may pass through
_PROPOSALS = 300  # of RANSAC
_REFINED = 40  # the best of them, which are refined
_ROUNDS = 8  # of that
_INDEPENDENT = 0.3  # the part of a loop that those already in a basis must not explain
_INDEPENDENT_IF_EXACT = 1e-9
_FEWEST_WINDING = 30  # loops
_COHERENT = 0.15  # the mean of cos k·ℓ over loops that wind
_FASTEST = 2.0  # radians in a usual continuous step
_SAME = 0.15  # turns that differ by less than this share
_HALF_TURN = 0.05  # radians from one
_NO_TURN = 1e-6


class Gain(NamedTuple):
    turns: np.ndarray  # (A,) radians for each unit of action
    coherence: float  # of the loops that go round it


def loops(graph: PoseGraph) -> np.ndarray:
    """(L, A) the sums of the actions round some loops, of all lengths but mostly short."""
    rng, found = np.random.default_rng(0), []
    is_sure = np.cumsum(graph.is_pair) <= _SURE * graph.is_pair.sum()
    for root in rng.permutation(graph.size)[:_ROOTS]:
        forest = Forest.of(graph, is_sure, root)
        is_closing = is_sure.copy()
        is_closing[forest.edge[forest.sign != 0]] = False
        reach = forest.depth[graph.source] + forest.depth[graph.target]
        edges = np.flatnonzero(is_closing & np.isfinite(reach))
        if len(edges):
            ranks = np.geomspace(1, len(edges), _LOOPS_A_ROOT).astype(int) - 1
            edges = edges[np.argsort(reach[edges], stable=True)[np.unique(ranks)]]
            travel = forest.integrate(graph.action)[0]
            found.append(
                travel[graph.source[edges]] + graph.action[edges] - travel[graph.target[edges]]
            )
    return np.concatenate([graph.action[:0], *found])


def _between_two_passes(graph: PoseGraph) -> np.ndarray:
    """(L, A) the loops that two closures make with the two stretches that both of them join.

    A tree's loops pass through many closures, whose errors add up where walls look alike.
    """
    pairs = np.random.default_rng(0).permutation(np.flatnonzero(graph.is_pair))
    travel = Forest.of(graph, ~graph.is_pair).integrate(graph.action)[0]
    first, second = np.sort([graph.source[pairs], graph.target[pairs]], axis=0)
    stretch = segments(graph, _PASS)
    joins = stretch[first] * graph.size + stretch[second]
    order = np.argsort(joins, stable=True)
    offsets = (travel[first] - travel[second])[order]
    sums = np.diff(offsets, axis=0)[np.diff(joins[order]) == 0]
    return sums[:: 1 + len(sums) // (_ROOTS * _LOOPS_A_ROOT)]


def find(graph: PoseGraph, lines: np.ndarray) -> list[np.ndarray]:
    """Turns (A,) that close the loops, the simplest first. Some are harmonics or sums of others.

    Any turn along one of the known `lines` (A, K) closes them too, so those are left out.
    """
    if graph.is_lattice:
        sums = _not_zero(loops(graph))
        return characters.simplest(sums, _proposals(sums, True), lines) if len(sums) else []
    across = scipy.linalg.null_space(lines.T)
    sets = (_not_zero(each(graph) @ across @ across.T) for each in (_between_two_passes, loops))
    gains = [gain for sums in sets if len(sums) for gain in _voted(sums, graph.is_discrete)]
    kept: list[Gain] = []
    for gain in sorted(gains, key=lambda gain: -gain.coherence):
        is_new = not any(_is_near(gain.turns, g.turns) for g in kept)
        is_parity = graph.is_discrete and _is_parity(gain.turns)
        if gain.coherence > _COHERENT and is_new and not is_parity:
            kept.append(gain)
    return sorted((gain.turns for gain in kept), key=lambda turns: turns @ turns)


def _not_zero(sums: np.ndarray) -> np.ndarray:
    return sums[np.linalg.norm(sums, axis=1) > _NO_TURN]


def _voted(sums: np.ndarray, is_discrete: bool) -> list[Gain]:
    """The proposals that most of these noisy loops agree with, each refined."""
    proposed = _proposals(sums, False)
    if is_discrete:
        proposed = wrapped(proposed)
    else:
        proposed = proposed[np.linalg.norm(proposed, axis=1) < _FASTEST]
    scored = [_score(sums, turns) for turns in _distinct(proposed)]
    best = sorted(scored, key=lambda gain: -gain.coherence)[:_REFINED]
    return [_score(sums, _refined(sums, gain.turns)) for gain in best]


def _proposals(sums: np.ndarray, is_exact: bool) -> np.ndarray:
    """(P, A) the duals of random bases of loops. No loop bears on a line, so those drop out."""
    rng, found = np.random.default_rng(0), []
    sums = np.unique(sums, axis=0)
    sums = sums[np.argsort(np.linalg.norm(sums, axis=1), stable=True)]
    for attempt in range(_PROPOSALS // (10 if is_exact else 1)):
        # Exact loops must be the shortest to span the rest. Among noisy ones, those are only noise.
        left = sums[np.argsort(np.arange(len(sums)) * rng.random(len(sums)) ** min(attempt, 1))]
        left = left if is_exact else rng.choice(sums, 16 * sums.shape[1])
        given, basis, sizes = left, [], np.linalg.norm(left, axis=1)
        while (
            is_new := np.linalg.norm(left, axis=1)
            > (_INDEPENDENT_IF_EXACT if is_exact else _INDEPENDENT) * sizes
        ).any():
            basis.append(given[at := np.argmax(is_new)])
            left = left - np.outer(left @ left[at], left[at]) / (left[at] @ left[at])
        found.append(math.tau * np.linalg.pinv(basis).T)
        # With one circle, the shortest k that a loop allows is often near enough.
        found.append(math.tau * np.array(basis) / np.sum(np.square(basis), axis=1, keepdims=True))
    return np.concatenate(found)


def _score(sums: np.ndarray, turns: np.ndarray) -> Gain:
    phase = (sums @ turns).astype(np.float32)  # whose cosine is several times quicker
    closes, winds = np.cos(phase), np.abs(phase) > math.pi / 2
    coherence = closes[winds].mean() if winds.sum() >= _FEWEST_WINDING else 0.0
    chance = 2 / math.sqrt(1 + winds.sum())
    return Gain(turns, float(min(coherence, closes.mean()) - chance))


def _refined(sums: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """Least squares on the loops that nearly close."""
    for _ in range(_ROUNDS):
        error = wrapped(sums @ turns)
        root = np.cos(error / 2) ** 2
        turns = turns - np.linalg.lstsq(sums * root[:, None], error * root)[0]
    return turns


def _is_parity(turns: np.ndarray) -> bool:
    """Whether each turn is none or a half. A move and its undoing would then seem to wind."""
    return bool(np.abs(np.sin(turns)).max() < _HALF_TURN and np.cos(turns).min() < 0)


def _distinct(turns: np.ndarray) -> np.ndarray:
    """Rows (P, A) without copies and zeros, each with its first turn forwards."""
    turns = np.where(np.abs(turns) > _NO_TURN, turns, 0)[(np.abs(turns) > _NO_TURN).any(axis=1)]
    turns = turns * np.sign(turns[np.arange(len(turns)), np.argmax(turns != 0, axis=1)])[:, None]
    return turns[np.unique(turns.round(5), axis=0, return_index=True)[1]] + 0.0


def _is_near(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(min(np.linalg.norm(a - b), np.linalg.norm(a + b)) < _SAME * np.linalg.norm(b))
