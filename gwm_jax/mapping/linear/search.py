"""Candidates where loops are too few to decide: linear functions of the features, by action."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from gwm_jax.groups import Dihedral
from gwm_jax.mapping import features
from gwm_jax.mapping.candidate import Candidate
from gwm_jax.mapping.linear import circles, dihedral
from gwm_jax.mapping.linear.circles import Graph
from gwm_jax.mapping.linear.winding import Edges
from gwm_jax.mapping.modes import HALF_TURN, Mode
from gwm_jax.mapping.open_axis import open_axis

_MOST_HARMONICS = 12
# The least share of a line's steps that must be a function of the state. A position measured along
# a heading half passes for a line.
_LINE = 0.03
_BODY_LINE = 0.25
_BUSY = 0.8  # an idle action's change, over the least of the others'


def propose(graph: Graph, frames: np.ndarray) -> Iterator[Candidate]:
    """Over these rows (S,) of the table's frames."""
    modes, state = circles.find_circles(graph, None), graph.state[frames]
    place, steps, doubt = _lines(graph, modes)
    turning = [(np.angle(mode.values[state]), mode.turns) for mode in modes]
    if modes or place.size:
        found = Candidate.of_parts("eigenfunctions", turning, (place[state], steps))
        yield dataclasses.replace(found, is_placed=state >= 0, doubt=doubt, is_partial=bool(doubt))
    # A flip reverses the turns, so that only their parity is a circle of its own.
    order = len(graph.features) // 2
    has_parity = modes and order > 2 and all(mode.period < HALF_TURN for mode in modes)
    if has_parity and (halves := dihedral.find_turn_and_flip(graph, order)):
        poses = np.column_stack([np.angle(mode.values[state]) for mode in halves])
        gains = np.column_stack([mode.turns for mode in halves])
        yield Candidate("eigenfunctions", Dihedral(order), poses, gains, state >= 0)


def _lines(graph: Graph, modes: list[Mode]) -> tuple[np.ndarray, np.ndarray, str]:
    """Free values (S, F), their steps (A, F), and why they cannot be trusted, if they cannot."""
    vectors = graph.vectors
    white = features.whitened(graph.features, np.append(graph.source, graph.target))
    edges, phases = Edges(white, graph.source, graph.target), [np.angle(m.values) for m in modes]
    known = [vectors @ mode.turns for mode in modes] + [np.zeros(len(vectors))]
    for phase, mode in zip(phases, modes, strict=True):
        orders = range(1, min(round(mode.period / 2), _MOST_HARMONICS) + 1)
        known += [edges.change(wave(k * phase)) for k in orders for wave in (np.cos, np.sin)]
    lines = edges.lines(vectors, np.column_stack(known), _LINE)
    place, steps, doubt = lines.place, np.zeros((vectors.shape[1], len(lines.shares))), ""
    if place.size:
        steps, is_blocked = edges.strides(lines, graph.action)
        doubt = open_axis(steps, is_blocked, graph.actions)
    # The other actions may move a position in the direction that a circle points.
    is_spare = ~steps.any(axis=1)
    waves = [wave(phase[graph.source]) for phase in phases for wave in (np.cos, np.sin)]
    if waves and is_spare.any():
        along_heading = np.hstack([vectors[:, is_spare] * wave[:, None] for wave in waves])
        known += [*edges.change(place).T]
        more = edges.lines(along_heading, np.column_stack(known), _BODY_LINE).place
        if more.size:
            return np.hstack([place, more]), np.pad(steps, ((0, 0), (0, more.shape[1]))), doubt
    is_idle = is_spare & ~np.any([mode.turns != 0 for mode in modes], axis=0)
    return place, steps, doubt or _unexplained(graph, is_idle)


def _unexplained(graph: Graph, is_idle: np.ndarray) -> str:
    """Doubts the answer if an action that it leaves idle changes the observations as others do."""
    if not is_idle.any() or is_idle.all():
        return ""
    lengths = np.sum((graph.features[graph.target] - graph.features[graph.source]) ** 2.0, axis=1)
    mean = lengths @ graph.vectors / np.maximum(graph.vectors.sum(axis=0), 1)
    is_busy = is_idle & (mean > _BUSY * mean[~is_idle].min())
    if not is_busy.any():
        return ""
    busy = graph.actions.numbers(np.flatnonzero(is_busy))
    return f"Actions {busy} change the observations, but along no circle or line that was found."
