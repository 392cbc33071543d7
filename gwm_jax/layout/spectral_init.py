"""Spectral initialisation: the circles that the data shows, laid onto a latent space."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.optimize

from gwm_jax.data.dataset import Dataset
from gwm_jax.discovery import circles, rings
from gwm_jax.discovery.modes import Mode
from gwm_jax.groups import SE2, Circle, Cyclic, Dihedral, LatentGroup
from gwm_jax.groups.product import factors_of
from gwm_jax.layout import dihedral
from gwm_jax.layout.position import find_position

# What it costs to match a circle to a cyclic factor of another order, and out of turn. A clash
# with the moves that the user allows costs 1.
_MISFIT, _OUT_OF_ORDER = 0.5, 1e-3


class Layout(NamedTuple):
    """One seed's poses and steps. A step has S coordinates, and an embedded point E."""

    steps: np.ndarray  # (A, S) each action's step
    moves: np.ndarray  # (A, S) whether the action may move the coordinate
    is_found: np.ndarray  # (S,) whether a circle was found for the coordinate
    residual: np.ndarray  # (S,) that circle's residual, else infinity
    place: np.ndarray  # (F, S) the step from the identity to each frame, on those coordinates
    is_placed: np.ndarray  # (F,) whether that is known
    is_fitted: np.ndarray  # (E,) the coordinates of a point that `place` decides
    readout: np.ndarray  # (D + 1, raw) an affine map from a vector to the raw form of its rings


class _Socket(NamedTuple):
    """A place in the group that a circle can fill."""

    factor: LatentGroup
    step: int  # its coordinate in a step
    point: slice  # its coordinates in an embedded point
    raw: slice  # and in that point's raw form


def circle_steps(group: LatentGroup) -> list[int]:
    """Each circle's coordinate in a step."""
    return [socket.step for socket in _sockets(group)]


def blank(group: LatentGroup, table: Dataset, moves: np.ndarray) -> Layout:
    """The layout of a seed for which nothing is found. `moves` (A, S) is what the user allows."""
    space, width = group.embedded(), table.frames.shape[-1]
    return Layout(
        steps=np.zeros(moves.shape, np.float32),
        moves=moves.copy(),
        is_found=np.zeros(group.step_size, bool),
        residual=np.full(group.step_size, np.inf),
        place=np.zeros((table.frames.shape[0], group.step_size), np.float32),
        is_placed=np.ones(table.frames.shape[0], bool),
        is_fitted=np.zeros(space.size, bool),
        readout=np.zeros((width + 1, space.raw_size)),
    )


def find(
    group: LatentGroup,
    table: Dataset,
    rows: np.ndarray,
    moves: np.ndarray,
    reads_rings: bool,
) -> Layout:
    """Gives each of the group's circles one that these rows show, while they last."""
    layout, graph = blank(group, table, moves), circles.graph_of(table, rows)
    sockets = [s for s in _sockets(group) if not isinstance(s.factor, Dihedral)]
    modes = circles.find_circles(graph, len(sockets)) if sockets else []
    pairs = list(_matched(modes, sockets, moves))
    if halves := [s for s in _sockets(group) if isinstance(s.factor, Dihedral)][:2]:
        found = dihedral.find_turn_and_flip(graph, halves[0].factor.order)  # type: ignore[attr-defined]
        pairs += zip(found, halves, strict=False)
    for mode, socket in pairs:
        _fill(layout, socket, graph.on_frames(mode))
        is_pose = isinstance(socket.factor, SE2)
        if is_pose and (position := find_position(graph, mode)) is not None:
            _fill_position(layout, socket, np.append(position, 0)[graph.state])
    if reads_rings and (empty := [s for s in sockets if not layout.is_found[s.step]]):
        frames = table.frames[table.states(rows)]
        for ring, socket in zip(rings.new_rings(frames, graph, modes), empty, strict=False):
            layout.readout[:, socket.raw] = ring
    return layout


def _matched(
    modes: list[Mode], sockets: list[_Socket], moves: np.ndarray
) -> Iterator[tuple[Mode, _Socket]]:
    # Ordered by action, circles come out alike for every seed.
    modes = sorted(modes, key=lambda mode: tuple(mode.turns == 0))
    clashes, cost = np.zeros((2, len(modes), len(sockets)))
    for row, column in np.ndindex(cost.shape):
        mode, socket = modes[row], sockets[column]
        clashes[row, column] = np.sum((mode.turns != 0) & ~moves[:, socket.step])
        is_misfit = isinstance(socket.factor, Cyclic) and socket.factor.order != round(mode.period)
        cost[row, column] = _MISFIT * is_misfit + _OUT_OF_ORDER * (row - column) ** 2
    for row, column in zip(*scipy.optimize.linear_sum_assignment(clashes + cost), strict=True):
        if not clashes[row, column]:
            yield modes[row], sockets[column]


def _fill(layout: Layout, socket: _Socket, mode: Mode) -> None:
    factor, at, is_placed = socket.factor, socket.step, mode.values != 0
    phase = np.angle(mode.values)
    if isinstance(factor, Cyclic):
        phase[is_placed] = dihedral.on_lattice(phase[is_placed], factor.order)
    unit = factor.period / math.tau if isinstance(factor, Circle) else 1
    layout.steps[:, at], layout.place[:, at] = mode.turns * unit, phase * unit
    layout.is_placed[~is_placed] = False
    layout.is_found[at], layout.residual[at], layout.is_fitted[socket.point] = (
        True,
        mode.residual,
        True,
    )
    if layout.moves[:, at].all():
        layout.moves[:, at] = mode.turns != 0


def _fill_position(layout: Layout, heading: _Socket, position: np.ndarray) -> None:
    """A step follows an arc as it turns, so the one that reaches a pose is not its position."""
    angle = layout.place[:, heading.step]
    step = position * np.exp(-0.5j * angle) / np.sinc(angle / math.tau)
    layout.place[:, heading.step - 2 : heading.step] = np.column_stack([step.real, step.imag])
    layout.is_fitted[heading.point.start - 2 : heading.point.start] = True


def _sockets(group: LatentGroup) -> Iterator[_Socket]:
    step = point = raw = 0
    for factor in factors_of(group):
        # Each one's coordinate in the factor's step, and the span of its embedded coordinates.
        spans = {SE2: [(2, 2, 4)], Dihedral: [(0, 0, 2), (1, 2, 3)]}.get(type(factor), [])
        for at, first, last in [(0, 0, 2)] if isinstance(factor, Circle) else spans:
            in_point, in_raw = (slice(offset + first, offset + last) for offset in (point, raw))
            yield _Socket(factor, step + at, in_point, in_raw)
        space = factor.embedded()
        step, point, raw = step + space.step_size, point + space.size, raw + space.raw_size
