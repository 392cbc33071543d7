"""Positions: the mixes of the actions whose sums round every loop are zero.

In the world's frame a step is a real mix of the actions. In a body's it is a complex mix, turned by
the heading. Whichever closes the loops tells R^n from SE(2).
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg

from gwm_jax.mapping import pose_graph
from gwm_jax.mapping.loops.angles import Angles
from gwm_jax.mapping.pose_graph import Forest, PoseGraph

# A closure's ends lie apart, so closures shrink the map in proportion to their weight.
_PAIR_WEIGHT = 0.005
_PRECISION = 0.02  # their weight once it is known that they lie a step apart
_TRIED = 0.15  # the largest misfit that is tried, over that of random steps
_CLOSED = 0.015  # the largest product of that and the share of the travel that is missed
_CLOSED_IN_BODY = 0.05  # the same for moves in a body's frame
_DOUBLINGS = 5  # so runs of 32 steps
_ROUNDS = 3
_CAUCHY = 2.0  # the kernel's width, in median errors
_SMALLEST_SCALE = 0.2  # and its least, in steps
_UNHINDERED = 0.5  # the share of its step from which a move counts as whole
_TRIMMED = 0.2  # the share of pairs that may be false
_TINY = 1e-9


class Positions(NamedTuple):
    """K coordinates, real in the world's frame or complex in a body's."""

    values: np.ndarray  # (S, K)
    steps: np.ndarray  # (A, K) for each unit of action


def chance_misfit(graph: PoseGraph) -> float:
    """That of random steps. Where there are too few loops, they close as well as true ones."""
    steps = np.random.default_rng(0).normal(size=(len(graph.source), 1)) * graph.is_move[:, None]
    return float(closing(graph, steps, np.ones(len(steps)))[0].min(initial=1))


def in_world(graph: PoseGraph, trust: np.ndarray, chance: float) -> Positions:
    """As many as close. `trust` (E,) is the weight that the angles left to each edge."""
    misfit, mixes, values = closing(graph, graph.action, trust)
    is_tried = misfit < _TRIED * chance
    found = _refined(graph, graph.action, mixes[:, is_tried], values, trust)
    is_closed = (
        misfit[is_tried] * _missed(graph, found.values, graph.action @ found.steps)
        < _CLOSED * chance
    )
    mixes = found.steps[:, is_closed]
    # Any basis of them would do. In this one, each is moved by one action and not by the others.
    own = np.sort(scipy.linalg.qr(mixes.T.round(6), pivoting=True)[2][: mixes.shape[1]])
    return Positions(*(each[:, is_closed] @ np.linalg.inv(mixes[own]) for each in found))


def in_body(graph: PoseGraph, heading: Angles, lines: Positions, chance: float) -> Positions | None:
    """The plane in which a body with this heading moves, by actions that leave the `lines`."""
    flows = (
        chord(heading.values[graph.source], graph.action @ heading.turns)[:, None] * graph.action
    )
    # A step in proportion to the turn closes every loop: it circles a point fixed to the body.
    basis = scipy.linalg.null_space(np.vstack([heading.turns, lines.steps.T]))
    if not basis.size:
        return None
    misfit, mixes, values = closing(graph, flows @ basis, heading.trust)
    if misfit.min(initial=1) >= _TRIED * chance:
        return None
    mix = basis @ mixes[:, :1]
    found = _refined(graph, flows, mix / mix[np.abs(mix).argmax()], values @ basis.T, heading.trust)
    missed = _missed(graph, found.values, flows @ found.steps)
    return found if misfit[0] * missed[0] < _CLOSED_IN_BODY * chance else None


def chord(heading: np.ndarray, turn: np.ndarray) -> np.ndarray:
    """The complex displacement of a unit step forward, along the arc of a `turn`."""
    return np.exp(1j * (heading + turn / 2)) * np.sinc(turn / math.tau)


def _missed(graph: PoseGraph, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """(K,) the usual share of a run's travel that the values miss.

    Closures agree on any slow drift too, but that does not follow the actions step by step.
    """
    if graph.is_lattice:
        return np.ones(values.shape[1])
    travel, start = Forest.of(graph, ~graph.is_pair).integrate(steps, _DOUBLINGS)
    has_run = start != np.arange(graph.size)
    missed, whole = (np.abs(x[has_run]) for x in (travel - values + values[start], travel))
    return np.median(missed, axis=0) / np.maximum(np.median(whole, axis=0), _TINY)


def closing(
    graph: PoseGraph, flows: np.ndarray, trust: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Misfits (n,), rising; their mixes (K, n) of `flows` (E, K); and each flow's values (S, K).

    Where states recur, a misfit is the share of the steps that the values miss. Elsewhere it is how
    far closures disagree, as a share of how far any two states do.
    """
    values = pose_graph.integrate(graph, flows, _weights(graph, trust))
    missed, whole = flows - graph.change(values), flows
    if not graph.is_lattice:
        missed = missed[graph.is_pair & (trust > 1 / 2)]
        sizes = np.linalg.norm(missed, axis=1)
        missed = missed[np.argsort(sizes)[: math.ceil((1 - _TRIMMED) * len(sizes))]]
        whole = math.sqrt(2) * (values - values.mean(axis=0))
    sizes, axes = np.linalg.eigh(whole.conj().T @ whole / len(whole))
    is_used = sizes > _TINY * max(sizes.max(initial=0), 1)
    to_unit = axes[:, is_used] / np.sqrt(sizes[is_used])
    missed = missed @ to_unit
    misfit, mixes = np.linalg.eigh(missed.conj().T @ missed / max(len(missed), 1))
    return np.maximum(misfit, 0), to_unit @ mixes, values


def _weights(graph: PoseGraph, trust: np.ndarray) -> np.ndarray:
    return np.where(graph.is_pair, _PAIR_WEIGHT * np.maximum(trust, _TINY), 1)


def _refined(
    graph: PoseGraph,
    flows: np.ndarray,
    mixes: np.ndarray,
    values: np.ndarray,
    trust: np.ndarray,
) -> Positions:
    """Shortens the moves that the map shows were blocked, and discounts edges that it misses."""
    wanted, values = flows @ mixes, values @ mixes
    squares = np.sum(np.abs(wanted) ** 2, axis=1, keepdims=True)
    stride = math.sqrt(squares[graph.is_move].mean())
    for _ in range(_ROUNDS if mixes.size else 0):
        change = graph.change(values)
        made = np.sum(change * wanted.conj(), axis=1, keepdims=True).real / (squares + _TINY)
        steps = wanted * np.clip(made / _UNHINDERED, 0, 1)
        error, weights = np.linalg.norm(change - steps, axis=1), _weights(graph, trust)
        # A false pair can be any way off, so its weight falls faster than Cauchy's.
        for kind, power in ((graph.is_pair, 2), (~graph.is_pair, 1)):
            if kind.any():
                scale = max(_SMALLEST_SCALE * stride, _CAUCHY * np.median(error[kind]))
                weights[kind] /= (1 + (error[kind] / scale) ** 2) ** power
        if graph.is_pair.any():
            apart = max(np.median(error[graph.is_pair]) / stride, _SMALLEST_SCALE)
            weights[graph.is_pair] *= max(_PRECISION / apart**2 / _PAIR_WEIGHT, 1)
        values = values + pose_graph.integrate(graph, steps - change, weights)
    return Positions(values, mixes)
