"""Loop closure: a pose for each state, from the pose graph. docs/latents.md has the method."""

import math
from typing import NamedTuple

import numpy as np
import scipy.spatial
import threadpoolctl

from gwm_jax.data import scans
from gwm_jax.data.dataset import Dataset
from gwm_jax.layout import angles, extras, gains, holes, pose_graph, positions, rings, scan_matching
from gwm_jax.layout.angles import Angles
from gwm_jax.layout.linear import circles as linear
from gwm_jax.layout.pose_graph import PoseGraph
from gwm_jax.layout.positions import Positions

_FEWEST_EDGES, _FEWEST_UNLESS_EXACT = 3, 500
_SHORTEST_RUN = 3  # steps. Loops of little but look-alikes add up their errors.
_CONNECTED = 0.5  # the share of states that the map must hold
_PEER = 0.5  # a separate part of at least this share of the largest is laid over it
_LOOPS_DECIDE = 0.1  # the misfit of random steps
_MOST_CIRCLES, _TRIED = 6, 6  # of gains that are not exact
_AGREES = 0.7  # the mean trust in the pairs
_TURNED_BY_ACTIONS = 0.3  # the share of an angle's travel that the actions may miss
_SAME_POSE = 0.3  # steps
_TELLS_APART = 0.1  # the share of states at one pose whose angles must differ
_DISTINCT = 0.9  # the share of a lattice's states that must get a point of their own
_SLIGHT = 0.03  # an action's turn, over the largest


class Closure(NamedTuple):
    """What the loops of a graph with S states show."""

    graph: PoseGraph
    circles: list[Angles]  # one that a speed turns has turns of 0
    plane: Positions | None  # in which a body moves, whose heading is the first circle
    lines: Positions  # in the world's frame
    extras: np.ndarray  # (S, K)
    is_blocked: np.ndarray  # (A,) whether the action was ever seen to change nothing
    is_traced: bool  # the circles are read off the observations

    @property
    def position(self) -> np.ndarray:
        """(S, D) the plane's two coordinates, and then the lines."""
        return _real(self.plane, self.lines, "values")

    @property
    def reckoned(self) -> np.ndarray:
        """The same by dead reckoning."""
        return _real(self.plane, self.lines, "reckoned")

    @property
    def steps(self) -> np.ndarray:
        """(A, D) what each action adds to `position`, at heading 0."""
        return _real(self.plane, self.lines, "steps")

    def nominal(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        """(N, D) what discrete actions (N,) add to the `position` of states (N,), if unblocked."""
        if self.plane is None:
            return self.lines.steps[action]
        heading = self.circles[0]
        move = (
            positions.chord(heading.values[state], heading.turns[action])
            * self.plane.steps[action, 0]
        )
        return np.column_stack([move.real, move.imag, self.lines.steps[action]])

    def residual(self, circle: Angles) -> float:
        """The mean of 1 − cos(error) over the edges, but for pairs that were found false."""
        error = self.graph.change(circle.values) - self.graph.action @ circle.turns
        return float(np.average(1 - np.cos(error), weights=circle.trust))


# The products are too small to share, and idle threads spin.
@threadpoolctl.threadpool_limits.wrap(1, "blas")
def close(table: Dataset, rows: np.ndarray) -> Closure | None:
    """From these rows alone. None if their loops do not decide."""
    if np.sum(table.source[rows] != table.target[rows]) < _FEWEST_EDGES:
        return None
    whole = pose_graph.build(table, rows)
    found = _close_parts(whole, table, rows)
    # A teleport would pull its two ends together. But a logged angle jumps too, where it wraps.
    is_picture = len(table.frames.shape) > 2
    if not (found and found.circles) and (cut := pose_graph.without_jumps(whole, is_picture)):
        found = _close_parts(cut, table, rows) or found
    return None if found and _is_overwound(found, table, rows) else found


def _is_overwound(found: Closure, table: Dataset, rows: np.ndarray) -> bool:
    """Whether a circle turns a whole multiple of one that the observations hold linearly.

    Opposite walls that look alike close loops at half a turn. Those give no position, though.
    """
    turned = [circle.turns for circle in found.circles if circle.turns.any()]
    if not turned or found.position.size or found.is_traced or found.graph.is_lattice:
        return False
    modes = linear.find_circles(linear.graph_of(table, rows), len(turned))
    return any(gains.is_harmonic(turns, mode.turns) for turns in turned for mode in modes)


def _close_parts(whole: PoseGraph, table: Dataset, rows: np.ndarray) -> Closure | None:
    if whole.is_move.sum() < (_FEWEST_EDGES if whole.is_lattice else _FEWEST_UNLESS_EXACT):
        return None
    runs = whole.components(~whole.is_pair).max() + 1
    if not whole.is_lattice and whole.is_move.sum() < _SHORTEST_RUN * runs:
        return None
    part = whole.components()
    sizes = np.bincount(part)
    stays = table.action[rows[table.source[rows] == table.target[rows]]]
    is_blocked = np.isin(np.arange(table.actions.width), stays) & whole.is_discrete
    # Nothing says how far a separate part is turned, so it joins only where there is no circle.
    is_peer = (sizes >= _PEER * sizes.max()) & whole.is_lattice
    for is_kept in [is_peer] * bool(is_peer.sum() > 1) + [np.arange(len(sizes)) == sizes.argmax()]:
        if sizes[is_kept].sum() >= _CONNECTED * whole.size:
            found = _close(
                whole.among(is_kept[part]), is_blocked, scans.kind(table.subset(rows)) == "scan"
            )
            if found and (is_kept.sum() == 1 or not found.circles):
                return found
    return None


def _close(graph: PoseGraph, is_blocked: np.ndarray, is_scan: bool) -> Closure | None:
    chance = positions.chance_misfit(graph)
    if chance <= _LOOPS_DECIDE * graph.is_lattice:
        return None
    lines = positions.in_world(graph, np.ones(len(graph.source)), chance)
    traced = _traced(graph)
    proposed = [] if traced else gains.find(graph, lines.steps)
    is_scan &= bool(proposed) and not graph.is_lattice
    plane: Positions | None
    if is_scan and (scanned := _scan_matched(graph, proposed[0], lines, chance)):
        graph, circles, plane = scanned
    else:
        circles = traced or _turned(graph, proposed, lines)
        circles, plane, lines = _placed(graph, circles, lines, chance, bool(traced))
    lines = lines._replace(values=_centred(graph, lines.values))
    plane = plane and plane._replace(values=plane.values - plane.values.mean(axis=0))
    position = _real(plane, lines, "values")
    if not circles and not position.size:
        return None
    pose = _pose(graph, circles, position)
    closure = Closure(
        graph, circles, plane, lines, extras.find(graph, pose), is_blocked, bool(traced)
    )
    if graph.is_lattice:
        points = np.hstack([pose, closure.extras])
        if np.mean(scipy.spatial.KDTree(points).query(points, 2)[0][:, 1] > _SAME_POSE) < _DISTINCT:
            return None
    return closure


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


def _scan_matched(
    graph: PoseGraph, proposed: np.ndarray, lines: Positions, chance: float
) -> tuple[PoseGraph, list[Angles], Positions] | None:
    """A graph with closer pairs, its heading and its plane. None unless turns roll the scans."""
    if (turns := scan_matching.rolling(graph, proposed)) is None:
        return None
    logged = graph
    graph = scan_matching.matched(graph, scan_matching.own_headings(graph), turns)
    heading = angles.synchronise(graph, turns)
    if not (rough := positions.in_body(graph, heading, lines, chance)):
        return None
    graph = scan_matching.matched(graph, heading.values, heading.turns, rough.values[:, 0])
    heading = _oriented(angles.refined(graph, heading))
    if not (plane := positions.in_body(graph, heading, lines, chance)):
        return None
    # The matched pairs are so close that a tree through them would already be the map.
    reckoned = positions.dead_reckoning(logged, heading.turns, plane.steps)
    return graph, [heading], plane._replace(reckoned=reckoned)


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


def _turned(graph: PoseGraph, proposed: list[np.ndarray], lines: Positions) -> list[Angles]:
    """The circles that the loops go round, none of them a function of the others and `lines`."""
    hole = None if graph.is_lattice else holes.find(graph)
    circles: list[Angles] = []
    for turns in proposed[: None if graph.is_lattice else _TRIED]:
        if len(circles) < _MOST_CIRCLES:
            circle = angles.synchronise(graph, turns)
            if circle.trust[graph.is_pair | graph.is_lattice].mean() > _AGREES:
                circles += _telling(graph, [_oriented(circle)], circles, lines.values)
    if hole is not None:
        circles += _telling(graph, [_oriented(_round(graph, hole, lines))], circles, lines.values)
    return circles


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
            i, j = pose_graph.look_alikes(graph, pose, 1.0)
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
