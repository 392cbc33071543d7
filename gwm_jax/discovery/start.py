"""The spectral start: the circles that the data shows, laid onto a latent space."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.optimize

from gwm_jax.data.formats import ActionFormat
from gwm_jax.data.table import Table
from gwm_jax.discovery import circles, dihedral, rings, steering
from gwm_jax.discovery.modes import Mode
from gwm_jax.groups import SE2, Circle, Cyclic, Dihedral, LatentGroup
from gwm_jax.groups.product import factors_of


class Start(NamedTuple):
    """One seed's starting point. A step has S coordinates, and an embedded point E."""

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


def blank(group: LatentGroup, table: Table, moves: np.ndarray) -> Start:
    """The start of a seed for which nothing is found. `moves` (A, S) is what the user allows."""
    space, width = group.embedded(), table.frames.shape[-1]
    return Start(
        steps=np.zeros(moves.shape, np.float32),
        moves=moves.copy(),
        is_found=np.zeros(group.step_size, bool),
        residual=np.full(group.step_size, np.inf),
        place=np.zeros((len(table.frames), group.step_size), np.float32),
        is_placed=np.ones(len(table.frames), bool),
        is_fitted=np.zeros(space.size, bool),
        readout=np.zeros((width + 1, space.raw_size)),
    )


def find(
    group: LatentGroup,
    table: Table,
    rows: np.ndarray,
    actions: ActionFormat,
    moves: np.ndarray,
    reads_rings: bool,
) -> Start:
    """Gives each of the group's circles one that these rows show, while they last."""
    start, graph = blank(group, table, moves), circles.graph_of(table, rows, actions)
    sockets = [s for s in _sockets(group) if not isinstance(s.factor, Dihedral)]
    modes = circles.find_circles(graph, len(sockets)) if sockets else []
    pairs = list(_matched(modes, sockets, moves))
    if halves := [s for s in _sockets(group) if isinstance(s.factor, Dihedral)][:2]:
        found = dihedral.find_turn_and_flip(graph, halves[0].factor.order)  # type: ignore[attr-defined]
        pairs += zip(found, halves, strict=False)
    for mode, socket in pairs:
        _fill(start, socket, graph.on_frames(mode))
        is_pose = isinstance(socket.factor, SE2)
        if is_pose and (position := steering.find_position(graph, mode)) is not None:
            _fill_position(start, socket, np.append(position, 0)[graph.state])
    if reads_rings and (empty := [s for s in sockets if not start.is_found[s.step]]):
        frames = table.frames[table.states(rows)]
        for ring, socket in zip(new_rings(frames, graph, modes), empty, strict=False):
            start.readout[:, socket.raw] = ring
    return start


def new_rings(frames: np.ndarray, graph: circles.Graph, known: list[Mode]) -> list[np.ndarray]:
    """The rings that `frames` trace, but for those that follow a circle already `known`."""

    def is_known(ring: np.ndarray) -> bool:
        values = (graph.features[:, : len(ring) - 1] @ ring[:-1] + ring[-1]) @ [1, 1j]
        phasors = (np.exp(1j * np.angle(mode.values)) for mode in known)
        return any(
            abs(np.mean(values * f)) > 0.8 or abs(np.mean(values / f)) > 0.8 for f in phasors
        )

    is_plain = frames.ndim == 2 and graph.features.shape[1] >= frames.shape[1]
    return [ring for ring in rings.find_rings(frames) if is_plain and not is_known(ring)]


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
        cost[row, column] = 0.5 * is_misfit + 1e-3 * (row - column) ** 2
    for row, column in zip(*scipy.optimize.linear_sum_assignment(clashes + cost), strict=True):
        if not clashes[row, column]:
            yield modes[row], sockets[column]


def _fill(start: Start, socket: _Socket, mode: Mode) -> None:
    factor, at, is_placed = socket.factor, socket.step, mode.values != 0
    phase = np.angle(mode.values)
    if isinstance(factor, Cyclic):
        phase[is_placed] = dihedral.on_lattice(phase[is_placed], factor.order)
    unit = factor.period / math.tau if isinstance(factor, Circle) else 1
    start.steps[:, at], start.place[:, at] = mode.turns * unit, phase * unit
    start.is_placed[~is_placed] = False
    start.is_found[at], start.residual[at], start.is_fitted[socket.point] = (
        True,
        mode.residual,
        True,
    )
    if start.moves[:, at].all():
        start.moves[:, at] = mode.turns != 0


def _fill_position(start: Start, heading: _Socket, position: np.ndarray) -> None:
    """A step follows an arc as it turns, so the one that reaches a pose is not its position."""
    angle = start.place[:, heading.step]
    step = position * np.exp(-0.5j * angle) / np.sinc(angle / math.tau)
    start.place[:, heading.step - 2 : heading.step] = np.column_stack([step.real, step.imag])
    start.is_fitted[heading.point.start - 2 : heading.point.start] = True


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
