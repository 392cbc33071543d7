"""The start for a dihedral group, whose flips reverse the direction of its turns."""

import itertools
import math

import numpy as np

from gwm_jax.mapping.linear.circles import Graph, find_circles
from gwm_jax.mapping.modes import HALF_TURN, Mode

_TRIED_TURNS = 3
_STEADY = 0.98  # the length of the mean of an action's unit turns


def find_turn_and_flip(graph: Graph, order: int) -> list[Mode]:
    """The two coordinates, with their turns in the body's frame; or nothing."""
    if not graph.actions.is_discrete:
        return []
    count = graph.actions.width
    halves = [m for m in find_circles(graph, None) if m.period < HALF_TURN]
    products = [
        Mode((a.turns + b.turns) % math.tau, a.residual, a.values * b.values)
        for a, b in itertools.combinations(halves, 2)
    ]
    for flip in halves + products:
        # Once each state's side is known, an action on each side is an ordinary turn.
        side = (flip.values * flip.values[graph.source[0]].conj()).real < 0
        # The sides could be turned against each other at will, so one flip is said not to turn.
        is_anchor = graph.action == np.argmin(np.cos(flip.turns))
        by_side = graph._replace(
            features=np.hstack([graph.features * on[:, None] for on in (side, ~side)]),
            action=graph.action + count * (side[graph.source] & ~is_anchor),
            actions=type(graph.actions)((), tuple((a,) for a in range(2 * count))),
        )
        for turn in find_circles(by_side, _TRIED_TURNS):
            phase = np.angle(turn.values)
            for on in (side, ~side):
                phase[on] = on_lattice(phase[on], order)
            change = (phase[graph.target] - phase[graph.source]) * (1 - 2 * side[graph.source])
            mean = np.exp(1j * change) @ graph.vectors / np.maximum(graph.vectors.sum(axis=0), 1)
            cells = np.round(np.angle(mean) * order / math.tau)
            if (
                np.abs(mean).min() > _STEADY
                and len(np.unique(np.round(phase * order / math.tau) % order)) == order
            ):
                flips = math.pi * (np.cos(flip.turns) < 0)
                return [
                    Mode(cells * math.tau / order, turn.residual, np.exp(1j * phase)),
                    Mode(flips, 0.0, np.where(side, -1, 1 + 0j)),
                ]
    return []


def on_lattice(phase: np.ndarray, order: int) -> np.ndarray:
    """Phases, all shifted alike to lie as near as they can to multiples of 2π / order."""
    return phase - np.angle(np.exp(1j * order * phase).sum()) / order
