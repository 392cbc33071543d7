"""Spectral initialisation: the poses that the data shows, laid onto a latent space."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.optimize

from gwm_jax.data.dataset import Dataset
from gwm_jax.groups import SE2, Circle, Cyclic, Dihedral, Euclidean, LatentGroup
from gwm_jax.groups.product import factors_of
from gwm_jax.mapping import rings
from gwm_jax.mapping.algebra import Algebra
from gwm_jax.mapping.candidate import Candidate, is_planar
from gwm_jax.mapping.choice import Mapped
from gwm_jax.mapping.linear import circles, dihedral
from gwm_jax.mapping.loops import positions
from gwm_jax.mapping.modes import Mode
from gwm_jax.mapping.pose_graph import PoseGraph
from gwm_jax.mapping.pose_kind import LATTICE_STRIDE, gain_of

# Costs of matching a circle to a factor. A clash with the moves that the user allows costs 1.
_MISFIT = 0.5  # to a cyclic factor of another order
_OUT_OF_ORDER = 1e-3
_NO_STEP = 1e-6


class Attempts(NamedTuple):
    """N distinct moves between cells, as embedded points."""

    start: np.ndarray  # (N, E)
    end: np.ndarray  # (N, E) where each would land
    is_open: np.ndarray  # (N,) whether it mostly did
    is_mover: np.ndarray  # (A,) the actions that make them


class Initialisation(NamedTuple):
    """One seed's poses and steps. A step has S coordinates, and an embedded point E."""

    steps: np.ndarray  # (A, S) each action's step
    moves: np.ndarray  # (A, S) whether the action may move the coordinate
    is_found: np.ndarray  # (S,) whether a circle was found for the coordinate
    residual: np.ndarray  # (S,) that of the coordinate's steps, else infinity
    place: np.ndarray  # (F, S) the step from the identity to each frame, on those coordinates
    is_placed: np.ndarray  # (F,) whether that is known
    is_fitted: np.ndarray  # (E,) the coordinates of a point that `place` decides
    readout: np.ndarray  # (D + 1, raw) an affine map from a vector to the raw form of its rings
    is_position: np.ndarray  # (E,)
    is_extra: np.ndarray  # (E,) it holds state that is no pose
    is_closed: bool = False  # by loop closure
    is_exact: bool = False  # and on states that recur
    can_shear: bool = False  # an angle plus some of a line would predict just as well
    radius: float = 1.0  # the deviation of a position
    attempts: Attempts | None = None  # if it is exact, and has walls


class _CircleSlot(NamedTuple):
    """A place in the group that a circle can fill."""

    factor: LatentGroup
    step: int  # its coordinate in a step
    point: slice  # its coordinates in an embedded point
    raw: slice  # and in that point's raw form


def circle_steps(group: LatentGroup) -> list[int]:
    """Each circle's coordinate in a step."""
    return [slot.step for slot in _circle_slots(group)]


def blank(group: LatentGroup, table: Dataset, moves: np.ndarray) -> Initialisation:
    """That of a seed for which nothing is found. `moves` (A, S) is what the user allows."""
    space, width = group.embedded(), table.frames.shape[-1]
    return Initialisation(
        steps=np.zeros(moves.shape, np.float32),
        moves=moves.copy(),
        is_found=np.zeros(group.step_size, bool),
        residual=np.full(group.step_size, np.inf),
        place=np.zeros((table.frames.shape[0], group.step_size), np.float32),
        is_placed=np.ones(table.frames.shape[0], bool),
        is_fitted=np.zeros(space.size, bool),
        readout=np.zeros((width + 1, space.raw_size)),
        is_position=np.zeros(space.size, bool),
        is_extra=np.zeros(space.size, bool),
    )


def by_map(
    mapped: Mapped,
    group: LatentGroup,
    rows: np.ndarray,
    moves: np.ndarray,
    reads_rings: bool,
    unrolls: bool,
) -> Initialisation | None:
    """From the best candidate in that group, or with as many circles. None if there is none.

    With `unrolls`, plain coordinates take each circle's cosine and sine, or if they are too few
    for that, its angle, torn at a half turn.
    """
    slots, initial = list(_circle_slots(group)), blank(group, mapped.table, moves)

    def suits(each: Candidate) -> bool:
        if each.proposer == "eigenfunctions":  # which `by_linear_search` refines for the latent
            return False
        if is_planar(group):
            has_room = unrolls or len(each.circles) == len(slots)
            return each.is_planar and has_room and not (unrolls and each.doubt)
        return each.group == group and not each.doubt

    if (chosen := mapped.best_of(suits)) is None:
        return None
    graph, found = mapped.placed(chosen)
    initial.is_placed[:] = np.isin(np.arange(len(initial.place)), graph.frame)
    if not found.is_planar:
        initial.place[graph.frame], initial.steps[:] = Algebra(group).log(found.poses), found.gains
        initial.is_fitted[:] = True
    elif not _fill_planar(initial, graph, found, group, reads_rings, unrolls):
        return None
    initial = initial._replace(
        place=initial.place[mapped.representative],
        is_placed=initial.is_placed[mapped.representative],
        is_closed=True,
        is_exact=graph.is_lattice,
        can_shear=found.is_planar and bool(len(found.circles) and len(found.lines)),
    )
    if not initial.is_position.any():
        return initial
    radius = found.poses[:, found.positions].std() * gain_of(graph, found)
    has_map = graph.is_lattice and initial.is_position.sum() == len(found.positions)
    attempts = _attempts(graph, found, initial, mapped.table, rows) if has_map else None
    return initial._replace(radius=float(radius), attempts=attempts)


def _fill_planar(
    initial: Initialisation,
    graph: PoseGraph,
    found: Candidate,
    group: LatentGroup,
    reads_rings: bool,
    unrolls: bool,
) -> bool:
    """Whether each of the group's circles got one that the user's `moves` allow."""
    slots, free, modes = list(_circle_slots(group)), _Free.of(graph, found), []
    for angle, turns in zip(
        found.poses.T[found.circles], found.gains.T[found.circles], strict=True
    ):
        error = (graph.change(angle) - graph.action @ turns)[graph.is_move]
        modes.append(Mode(turns, float(np.mean(1 - np.cos(error))), np.exp(1j * angle)))
    pairs = list(_matched(modes, slots, initial.moves))
    for mode, slot in pairs:
        if found.proposer == "traced" and reads_rings:
            inputs = np.column_stack([graph.features, np.ones(graph.size)])
            ring = np.column_stack([mode.values.real, mode.values.imag])
            initial.readout[:, slot.raw] = np.linalg.lstsq(inputs, ring)[0]
        values = np.zeros(len(initial.place), complex)
        values[graph.frame] = mode.values
        _fill(initial, slot, Mode(mode.turns, mode.residual, values))
        if isinstance(slot.factor, SE2) and found.has_body and mode is modes[0]:
            _fill_plane(initial, slot, graph.frame, free[:2], graph.is_lattice)
            free = free[2:]
        elif mode is modes[0] and found.has_body:  # a step depends on the heading, so Δ learns it
            free[:2] = [each._replace(steps=None) for each in free[:2]]
    if unrolls:
        has_room = group.step_size >= 2 * len(modes) + len(free)
        readings = (np.real, np.imag) if has_room else (np.angle,)
        every = np.ones(len(initial.moves), bool)
        angles = [_Free(read(m.values), None, every, "angle") for m in modes for read in readings]
        free = angles + [f._replace(steps=None) if found.has_body else f for f in free]
    for each, (step, point) in zip(free, _plain_coordinates(group), strict=False):
        initial.place[graph.frame, step] = each.values
        _fill_free(initial, step, point, each, graph.is_lattice)
    return len(pairs) == len(slots)


def _attempts(
    graph: PoseGraph, found: Candidate, initial: Initialisation, table: Dataset, rows: np.ndarray
) -> Attempts | None:
    """None if no move was blocked."""
    free = _Free.of(graph, found)
    rows = rows[initial.is_placed[table.source[rows]]]
    state, action = np.searchsorted(graph.frame, table.source[rows]), table.action[rows]
    is_mover, poses = free[0].movers, found.poses[state]
    kept = np.append(np.flatnonzero(initial.is_position), np.flatnonzero(initial.is_extra))
    points = np.zeros((graph.size, len(initial.is_position)))
    points[:, kept] = np.column_stack([each.values for each in free[: len(kept)]])
    travel = (Algebra(found.group).move(poses, found.gains[action]) - poses)[:, found.positions]
    start, end = points[state], points[state]
    end[:, initial.is_position] += travel * gain_of(graph, found)
    goes = (table.source[rows] != table.target[rows]) | ~is_mover[action]
    # A turn on the spot is a record too: it shows that its cell is free.
    _, first, number = np.unique(np.hstack([start, end]).round(2) + 0.0, True, True, axis=0)
    is_open = np.bincount(number, np.where(goes, 1, -1)) > 0
    return None if is_open.all() else Attempts(start[first], end[first], is_open, is_mover)


def by_linear_search(
    group: LatentGroup, table: Dataset, rows: np.ndarray, moves: np.ndarray, reads_rings: bool
) -> Initialisation:
    """Gives each of the group's circles one that these rows show, while they last."""
    initial, slots = blank(group, table, moves), list(_circle_slots(group))
    halves = [slot for slot in slots if isinstance(slot.factor, Dihedral)]
    slots = [slot for slot in slots if slot not in halves]
    traced = rings.find_rings(table.frames[table.states(rows)]) if reads_rings else []
    for ring, slot in zip(traced, slots, strict=False):
        initial.readout[:, slot.raw] = ring
    if table.actions.is_discrete:
        graph, slots = circles.graph_of(table, rows), slots[len(traced) :]
        modes = circles.find_circles(graph, len(slots)) if slots else []
        pairs = list(_matched(modes, slots, moves))
        if halves:
            found = dihedral.find_turn_and_flip(graph, halves[0].factor.order)  # type: ignore[attr-defined]
            pairs += zip(found, halves, strict=False)
        for mode, slot in pairs:
            _fill(initial, slot, graph.on_frames(mode))
    return initial


class _Free(NamedTuple):
    """A coordinate that is no circle, in the latent's units."""

    values: np.ndarray  # by state
    steps: np.ndarray | None  # (A,) if they are the same in every state
    movers: np.ndarray  # (A,) the actions that may change it
    kind: str

    @classmethod
    def of(cls, graph: PoseGraph, found: Candidate) -> list["_Free"]:
        position, steps = found.poses[:, found.positions], found.gains[:, found.positions]
        gain = gain_of(graph, found)
        steps = np.where(np.abs(steps) > _NO_STEP, steps * gain, 0)
        movers = events = np.ones(len(steps), bool)
        if graph.is_lattice:
            movers, events = np.abs(steps).sum(axis=1) > 0, graph.action.sum(axis=0) == 0
        extras = found.poses[:, found.free[len(found.positions) :]]
        extras = extras * (LATTICE_STRIDE if graph.is_lattice else 1 / 2)
        return [
            *(
                cls(x * gain, s, movers, "position")
                for x, s in zip(position.T, steps.T, strict=True)
            ),
            *(cls(x, None, events, "extra") for x in extras.T),
        ]


def _fill_free(initial: Initialisation, step: int, point: int, free: _Free, is_exact: bool) -> None:
    initial.is_fitted[point] = True
    initial.is_position[point], initial.is_extra[point] = (
        free.kind == "position",
        free.kind == "extra",
    )
    if free.steps is not None:
        initial.steps[:, step], initial.residual[step] = free.steps, 0 if is_exact else np.inf
    if initial.moves[:, step].all():
        initial.moves[:, step] = free.movers


def _fill_plane(
    initial: Initialisation,
    heading: _CircleSlot,
    frames: np.ndarray,
    plane: list[_Free],
    is_exact: bool,
) -> None:
    """A step follows an arc as it turns, so the one that reaches a pose is not its position."""
    angle = initial.place[frames, heading.step]
    arc = (plane[0].values + 1j * plane[1].values) / positions.chord(0 * angle, angle)
    for back, free, values in zip((2, 1), plane, (arc.real, arc.imag), strict=True):
        initial.place[frames, heading.step - back] = values
        _fill_free(initial, heading.step - back, heading.point.start - back, free, is_exact)


def _plain_coordinates(group: LatentGroup) -> Iterator[tuple[int, int]]:
    """Each one's place in a step, and in an embedded point."""
    step = point = 0
    for factor in factors_of(group):
        if isinstance(factor, Euclidean):
            yield from ((step + n, point + n) for n in range(factor.dim))
        step, point = step + factor.step_size, point + factor.embedded().size


def _matched(
    modes: list[Mode], slots: list[_CircleSlot], moves: np.ndarray
) -> Iterator[tuple[Mode, _CircleSlot]]:
    # Ordered by action, circles come out alike for every seed.
    modes = sorted(modes, key=lambda mode: tuple(mode.turns == 0))
    clashes, cost = np.zeros((2, len(modes), len(slots)))
    for row, column in np.ndindex(cost.shape):
        mode, slot = modes[row], slots[column]
        clashes[row, column] = np.sum((mode.turns != 0) & ~moves[:, slot.step])
        is_misfit = isinstance(slot.factor, Cyclic) and (
            not mode.turns.any() or slot.factor.order != round(mode.period)
        )
        cost[row, column] = _MISFIT * is_misfit + _OUT_OF_ORDER * (row - column) ** 2
    for row, column in zip(*scipy.optimize.linear_sum_assignment(clashes + cost), strict=True):
        if not clashes[row, column]:
            yield modes[row], slots[column]


def _fill(initial: Initialisation, slot: _CircleSlot, mode: Mode) -> None:
    factor, at, is_placed = slot.factor, slot.step, mode.values != 0
    phase = np.angle(mode.values)
    if isinstance(factor, Cyclic):
        phase[is_placed] = dihedral.on_lattice(phase[is_placed], factor.order)
    unit = factor.period / math.tau if isinstance(factor, Circle) else 1
    initial.steps[:, at], initial.place[:, at] = mode.turns * unit, phase * unit
    initial.is_placed[~is_placed] = False
    initial.is_found[at] = initial.is_fitted[slot.point] = True
    if not mode.turns.any():  # a speed turns it
        return
    initial.residual[at] = mode.residual
    if initial.moves[:, at].all():
        initial.moves[:, at] = mode.turns != 0


def _circle_slots(group: LatentGroup) -> Iterator[_CircleSlot]:
    step = point = raw = 0
    for factor in factors_of(group):
        # Each one's coordinate in the factor's step, and the span of its embedded coordinates.
        spans = {SE2: [(2, 2, 4)], Dihedral: [(0, 0, 2), (1, 2, 3)]}.get(type(factor), [])
        for at, first, last in [(0, 0, 2)] if isinstance(factor, Circle) else spans:
            in_point, in_raw = (slice(offset + first, offset + last) for offset in (point, raw))
            yield _CircleSlot(factor, step + at, in_point, in_raw)
        space = factor.embedded()
        step, point, raw = step + space.step_size, point + space.size, raw + space.raw_size
