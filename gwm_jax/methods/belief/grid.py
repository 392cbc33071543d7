"""The cells of a grid world, each with its view, its pose and where each action leads."""

import math
from typing import NamedTuple

import numpy as np

from gwm_jax.data.timeline import Timeline
from gwm_jax.mapping.choice import Mapped
from gwm_jax.mapping.pose_kind import LATTICE_STRIDE, PoseKind, poses_of
from gwm_jax.methods.belief import reckoning, submaps
from gwm_jax.methods.belief.submaps import Poses

MOST_CELLS = 5000
_PIECE = 128  # steps
_PLACED = 0.8  # the share of the log that one map must explain
_SOLID = 0.9  # the share of steps whose cell another piece has been in


class Grid(NamedTuple):
    """C cells, over a timeline of S steps. A heading is part of a cell."""

    kind: PoseKind
    pose: np.ndarray  # (C, K)
    view: np.ndarray  # (C,) rows of the data's frames
    following: np.ndarray  # (A, C)
    cell: np.ndarray  # (S,) or −1


def of_views(line: Timeline, actions: int) -> Grid | None:
    """None unless the log fits one grid, of at most `MOST_CELLS`."""
    views, view = np.unique(line.frame, return_inverse=True)
    if len(views) > MOST_CELLS or (rule := reckoning.find(line, actions)) is None:
        return None
    piece, goes = line.pieces(_PIECE), reckoning.going(line)
    steps, is_placed = submaps.assemble(Poses(*rule.reckoned(line, goes), view), piece)
    if is_placed.mean() < _PLACED:
        return None
    cells = _distinct(steps.at(is_placed))
    periods = submaps.period(cells, 1), submaps.period(cells, 1j)
    steps = _wrapped(steps, periods)
    cells = _distinct(steps.at(is_placed))
    cell = np.where(is_placed, _numbers(cells, steps), -1)
    # If every episode has a floor plan of its own, they fit together too, but only at their edges.
    visitors = np.bincount(np.unique([cell[is_placed], piece[is_placed]], axis=1)[0])
    if len(cells.view) > MOST_CELLS or np.mean(visitors[cell[is_placed]] > 1) < _SOLID:
        return None
    ahead = cells.place + reckoning.QUARTERS[cells.heading] * rule.moves[:, None]
    landing = Poses((cells.heading + rule.turns[:, None]) % 4, ahead, cells.view)
    following = _numbers(cells, _wrapped(landing, periods))
    stays = np.zeros((actions, len(views)), bool)
    stays[line.action, view[line.before]] = ~goes & (rule.turns[line.action] == 0)
    following = np.where(
        (following < 0) | stays[:, cells.view], np.arange(len(cells.view)), following
    )
    return Grid(*_posed(cells, rule, periods), views[cells.view], following, cell)


def of_map(mapped: Mapped, line: Timeline, actions: int) -> Grid:
    """Where each view is a state, and loop closure has placed them."""
    graph, found = mapped.placed(mapped.best)
    frames = graph.frame
    cell = np.where(np.isin(line.frame, frames), np.searchsorted(frames, line.frame), -1)
    start, end = cell[line.before], cell[line.before + 1]
    following, is_known = np.tile(np.arange(len(frames)), (actions, 1)), np.minimum(start, end) >= 0
    following[line.action[is_known], start[is_known]] = end[is_known]
    return Grid(PoseKind.of(found), poses_of(graph, found), frames, following, cell)


def _distinct(poses: Poses) -> Poses:
    return poses.at(np.unique(poses.slot, return_index=True)[1])


def _numbers(cells: Poses, poses: Poses) -> np.ndarray:
    """Which of the sorted `cells` each pose is, or −1."""
    return np.where(np.isin(poses.slot, cells.slot), np.searchsorted(cells.slot, poses.slot), -1)


def _wrapped(poses: Poses, periods: tuple[int, int]) -> Poses:
    axes = zip((poses.place.real, poses.place.imag), periods, strict=True)
    x, y = (values % period if period else values for values, period in axes)
    return poses._replace(place=x + 1j * y)


def _posed(
    cells: Poses, rule: reckoning.Rule, periods: tuple[int, int]
) -> tuple[PoseKind, np.ndarray]:
    circles, lines = [cells.heading * math.pi / 2] * bool(rule.turns.any()), []
    for values, period in zip((cells.place.real, cells.place.imag), periods, strict=True):
        if period:
            circles.append(values * math.tau / period)
        elif np.ptp(values):
            lines.append(LATTICE_STRIDE * (values - (values.min() + values.max()) / 2))
    has_body = bool(rule.turns.any()) and len(lines) == 2
    return PoseKind(len(circles), len(lines), has_body), np.column_stack([*circles, *lines])
