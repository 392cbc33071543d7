"""Candidates from the loops of the pose graph. docs/maps.md has the method."""

import math
from collections.abc import Iterator

import numpy as np
import scipy.spatial

from gwm_jax.mapping import pose_graph, rings
from gwm_jax.mapping.candidate import Candidate
from gwm_jax.mapping.loops import angles, extras, gains, holes, positions
from gwm_jax.mapping.loops.angles import Angles
from gwm_jax.mapping.loops.positions import Positions
from gwm_jax.mapping.pose_graph import PoseGraph

_FEWEST_EDGES = 3
_FEWEST_UNLESS_EXACT = 500
_SHORTEST_RUN = 3  # steps. Loops of little but closures add up their errors.
_CONNECTED = 0.5  # the share of states that the map must hold
_PEER = 0.5  # a separate part of at least this share of the largest is laid over it
_LOOPS_DECIDE = 0.1  # the misfit of random steps
_MOST_CIRCLES = 6
_TRIED = 6  # gains that are not exact
_DOUBTED = 2  # circles
_AGREES = 0.7  # the mean trust in the pairs
_TURNED_BY_ACTIONS = 0.3  # the share of an angle's travel that the actions may miss
_SAME_POSE = 0.3  # steps
_TELLS_APART = 0.1  # the share of states at one pose whose angles must differ
_DISTINCT = 0.9  # the share of a lattice's states that must get a point of their own
_SLIGHT = 0.03  # an action's turn, over the largest


def propose(graph: PoseGraph) -> Iterator[Candidate]:
    """Nothing if the loops do not decide."""
    found = list(_of_parts(graph))
    # A teleport would pull its two ends together. But a logged angle jumps too, where it wraps,
    # so no cut may cost a circle.
    if cut := pose_graph.without_jumps(graph):
        circles = max((len(each.circles) for each in found), default=0)
        found = [*(each for each in _of_parts(cut) if len(each.circles) >= circles), *found]
    yield from found
    if not found and (traced := _traced(graph)):  # which need no loops
        yield from _completed(graph, traced, _no_lines(graph), 0.0, "traced")


def _of_parts(whole: PoseGraph) -> Iterator[Candidate]:
    if whole.is_move.sum() < (_FEWEST_EDGES if whole.is_lattice else _FEWEST_UNLESS_EXACT):
        return
    runs = whole.components(~whole.is_pair).max() + 1
    if not whole.is_lattice and whole.is_move.sum() < _SHORTEST_RUN * runs:
        return
    part = whole.components()
    sizes = np.bincount(part)
    # Nothing says how far a separate part is turned, so it joins only where there is no circle.
    is_peer = (sizes >= _PEER * sizes.max()) & whole.is_lattice
    for is_kept in [is_peer] * bool(is_peer.sum() > 1) + [np.arange(len(sizes)) == sizes.argmax()]:
        if sizes[is_kept].sum() >= _CONNECTED * whole.size:
            found = _closed(whole.among(is_kept[part]))
            if usable := [each for each in found if is_kept.sum() == 1 or not len(each.circles)]:
                yield from (each.within(is_kept[part]) for each in usable)
                return


def _closed(graph: PoseGraph) -> Iterator[Candidate]:
    chance = positions.chance_misfit(graph)
    if chance <= _LOOPS_DECIDE * graph.is_lattice:
        return
    lines = positions.in_world(graph, np.ones(len(graph.source)), chance)
    proposed = [(traced, "traced")] if (traced := _traced(graph)) else []
    proposed += [(each, "loops") for each in _turned(graph, gains.find(graph, lines.steps), lines)]
    for circles, proposer in proposed:
        yield from (found := list(_completed(graph, circles, lines, chance, proposer)))
        # Over short runs a slow turn, or the travel along it, can pass for a line and hide a body.
        may_hide = circles and lines.steps.size and not graph.is_lattice
        if may_hide and not any(each.has_body for each in found):
            again = _completed(graph, circles, _no_lines(graph), chance, proposer)
            yield from (each for each in again if each.has_body)


def _no_lines(graph: PoseGraph) -> Positions:
    return Positions(np.zeros((graph.size, 0)), np.zeros((graph.action.shape[1], 0)))


def _completed(
    graph: PoseGraph, circles: list[Angles], lines: Positions, chance: float, proposer: str
) -> Iterator[Candidate]:
    """These circles, with the positions and the other state that go with them."""
    circles, plane, lines = _placed(graph, circles, lines, chance, proposer == "traced")
    lines = lines._replace(values=_centred(graph, lines.values))
    plane = plane and plane._replace(values=plane.values - plane.values.mean(axis=0))
    position = _real(plane, lines, "values")
    if not circles and not position.size:
        return
    pose = _pose(graph, circles, position)
    rest = extras.find(graph, pose)
    if graph.is_lattice:
        points = np.hstack([pose, rest])
        if np.mean(scipy.spatial.KDTree(points).query(points, 2)[0][:, 1] > _SAME_POSE) < _DISTINCT:
            return
    steps = np.pad(_real(plane, lines, "steps"), ((0, 0), (0, rest.shape[1])))
    turning, free = [circle[:2] for circle in circles], (np.hstack([position, rest]), steps)
    yield Candidate.of_parts(proposer, turning, free, plane is not None, rest.shape[1])


def _placed(
    graph: PoseGraph, circles: list[Angles], lines: Positions, chance: float, is_traced: bool
) -> tuple[list[Angles], Positions | None, Positions]:
    """The circles that count, any heading first; the plane that it steers in; and the lines."""
    plane = None
    for circle in circles:
        if circle.turns.any() and (plane := positions.in_body(graph, circle, lines, chance)):
            circles = [circle, *(other for other in circles if other is not circle)]
            break
    if plane is None and circles and not is_traced and not graph.is_lattice:
        trust = np.min([circle.trust for circle in circles], axis=0)  # without the false pairs
        lines = positions.in_world(graph, trust, chance)
    # Alternating signs close every loop of a grid, but say nothing that its position does not.
    sure = circles if is_traced else circles[: bool(plane)]
    others = _telling(graph, circles[len(sure) :], sure, _real(plane, lines, "values"))
    return sure + others, plane, lines


def _traced(graph: PoseGraph) -> list[Angles]:
    """The rings that the observations hold, which no solve could better."""
    maps = [] if graph.is_lattice else rings.find_rings(graph.features)
    return [
        _as_circle(graph, np.angle((graph.features @ m[:-1] + m[-1]) @ [1, 1j]), True) for m in maps
    ]


def _as_circle(graph: PoseGraph, angle: np.ndarray, is_exact: bool) -> Angles:
    turns, missed = holes.turns_of(graph, angle)
    is_turned = missed < (_SLIGHT if is_exact else _TURNED_BY_ACTIONS)
    return Angles(angle, _cleaned(turns) * is_turned, np.ones(len(graph.source)))


def _turned(graph: PoseGraph, proposed: list[np.ndarray], lines: Positions) -> list[list[Angles]]:
    """Sets of circles that the loops go round, none a function of the others and of `lines`.

    Where a room looks the same from two sides, many pairs belie its true heading, and agree with
    one that turns twice as fast. So a slower circle is a candidate too, even if it is doubted.
    """
    circles: list[Angles] = []
    doubted: list[Angles] = []
    for turns in proposed[: None if graph.is_lattice else _TRIED]:
        if len(circles) < _MOST_CIRCLES:
            circle = angles.synchronise(graph, turns)
            if circle.trust[graph.is_pair | graph.is_lattice].mean() > _AGREES:
                circles += _telling(graph, [_oriented(circle)], circles, lines.values)
            elif not circles and not graph.is_lattice:
                doubted.append(_oriented(circle))
    if not graph.is_lattice and (hole := holes.find(graph)) is not None:
        circles += _telling(graph, [_oriented(_round(graph, hole, lines))], circles, lines.values)
    return [circles, *([circle] for circle in doubted[:_DOUBTED])]


def _round(graph: PoseGraph, hole: np.ndarray, lines: Positions) -> Angles:
    """The circle round a hole. Its angle is only rough, unless the actions can even it out."""
    circle = _as_circle(graph, hole, False)
    if not circle.turns.any():
        return circle
    circle = angles.refined(graph, circle._replace(turns=holes.turns_of(graph, hole)[0]))
    # Adding some of a line closes the same loops. Take the angle that no line's own action turns.
    added = holes.turns_of(graph, circle.values)[0][np.abs(lines.steps).argmax(axis=0)]
    return _as_circle(graph, circle.values - lines.values @ added, False)


def _telling(
    graph: PoseGraph, circles: list[Angles], known: list[Angles], position: np.ndarray
) -> list[Angles]:
    """The `circles` that tell apart states which `known`, `position` and earlier ones do not."""
    kept: list[Angles] = []
    for circle in circles:
        pose = _pose(graph, known + kept, position)
        if pose.size:
            i, j = pose_graph.loop_candidates(graph, pose, 1.0)
            is_same = np.linalg.norm(pose[i] - pose[j], axis=1) < _SAME_POSE
            is_same &= graph.components()[i] == graph.components()[j]
            turn = np.abs(graph.action @ circle.turns)
            bar = turn[turn > 0].min() / 2 if graph.is_lattice else 1.0
            differs = np.cos(circle.values[i] - circle.values[j])[is_same] < math.cos(bar)
            if differs.sum() <= _TELLS_APART * len(differs):
                continue
        kept.append(circle)
    return kept


def _pose(graph: PoseGraph, circles: list[Angles], position: np.ndarray) -> np.ndarray:
    parts = [np.column_stack([np.cos(c.values), np.sin(c.values)]) for c in circles]
    return np.hstack([part / stride(graph, part) for part in [*parts, position]])


def stride(graph: PoseGraph, values: np.ndarray) -> float:
    """The usual length of a move in `values` (S, K), among the moves that change them."""
    lengths = np.linalg.norm(graph.change(values)[graph.is_move], axis=1)
    lengths = lengths[lengths > lengths.mean() / 2]
    return float(np.median(lengths)) if len(lengths) else 1.0


def _oriented(circle: Angles) -> Angles:
    """With the first state at 0, and turned forwards by the first action to turn it."""
    turns = _cleaned(circle.turns)
    sign = -1 if turns[np.argmax(turns != 0)] < 0 else 1
    return Angles(sign * (circle.values - circle.values[0]), sign * turns + 0.0, circle.trust)


def _cleaned(turns: np.ndarray) -> np.ndarray:
    return np.where(np.abs(turns) > _SLIGHT * np.abs(turns).max(), turns, 0.0)


def _centred(graph: PoseGraph, values: np.ndarray) -> np.ndarray:
    """Each connected part with the middle of its range at 0."""
    part, values = graph.components(), values.copy()
    for number in range(part.max() + 1):
        own = values[part == number]
        values[part == number] -= (own.min(axis=0) + own.max(axis=0)) / 2
    return values


def _real(plane: Positions | None, lines: Positions, field: str) -> np.ndarray:
    flat = [getattr(plane, field).real, getattr(plane, field).imag] if plane else []
    return np.hstack([*flat, getattr(lines, field)])
