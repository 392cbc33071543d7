"""Placed scans as a grid: where the walls are and where it is free.

Lengths are in median ranges.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.ndimage

from gwm_jax.mapping.features import farthest_points
from gwm_jax.mapping.scans.registration import deviation_of
from gwm_jax.mapping.scans.survey import ScanSurvey

MOST_SIDE = 512  # cells. A larger building gets coarser ones.
SURFACES_A_SIDE = 32  # the most cells with a wall in them, over the side
PLACES = 1024  # from which a scan is drawn, to recognise them by
BEARINGS = 120  # of such a scan
_CELL = 0.04
_MARGIN = 3.0  # round the path
_MOST_SCANS = 4000
_SOLID = 0.2  # the least share of the beams that reach a cell which must end in it
_DEVIATIONS = np.linspace(-4, 4, 17)  # of a range, at which its wall is sought
_SURVEYED = 3  # beams that must have crossed a cell, for it to be known as free
_OFF_PATH = 0.4  # how far from the path the places reach
_FARTHEST = 5.0  # that a beam is followed


class FloorPlan(NamedTuple):
    """As a network's constants hold it. A cell's row is along x, and its column along y."""

    corner: np.ndarray  # (3,) where the first cell's corner lies, and a cell's side
    surface: np.ndarray  # (M, 4) a point on each piece of wall, and its normal
    nearest: np.ndarray  # (side, side) rows of `surface`
    clearance: np.ndarray  # (side, side) the distance to that; 0 where no beam has been
    place: np.ndarray  # (PLACES, 2)
    view: np.ndarray  # (PLACES, BEARINGS) the root of each range from there, or 0 if it is unknown


def side_of(survey: ScanSurvey) -> int:
    return min(math.ceil(_bounds(survey)[1] / _CELL), MOST_SIDE)


def of(survey: ScanSurvey, side: int) -> FloorPlan:
    (low, width), unit, found = _bounds(survey), survey.scanner.unit, survey.candidate
    cell, states = width / side, np.flatnonzero(found.is_placed)
    path = found.poses[states, :2] @ [1, 1j] / unit

    def cell_of(place: np.ndarray) -> np.ndarray:
        """Cells by one number. Whatever lies outside falls in the rim."""
        x, y = (
            (part / cell).astype(int).clip(0, side - 1)
            for part in ((place - low).real, (place - low).imag)
        )
        return x * side + y

    def counted(place: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(cell_of(place), weights, side**2)

    some = slice(None, None, 1 + len(states) // _MOST_SCANS)
    point, normal = survey.scanner.surfaces(survey.ranges[states[some]])
    turn = np.exp(1j * found.poses[states[some], 2:])
    origin = np.broadcast_to(path[some, None], point.shape)[point != 0]
    beam, normal = (point * turn)[point != 0], (normal * turn)[point != 0]
    hit, reach = origin + beam, np.abs(beam)
    # Range noise scatters hits behind a wall, where no beam passes to clear them. Walls would then
    # thicken with the number of scans, and the best mapped room would fit any scan best. So each
    # hit counts for the fullest cell that its noise could have come from.
    precision = np.asarray(deviation_of(survey.scanner, beam), float) ** -2
    sources = np.stack([cell_of(hit + n * survey.scanner.noise * beam) for n in _DEVIATIONS])
    fullest = counted(hit, precision)[sources].argmax(axis=0)
    ended = np.bincount(sources[fullest, np.arange(len(hit))], minlength=side**2)
    passed = _SURVEYED * counted(path)
    for along in np.arange(cell, _FARTHEST, cell):
        goes_on = reach * (1 - 3 * survey.scanner.noise) > along + 2 * cell
        passed += counted((origin + beam * along / reach)[goes_on])
    # People and open doors are hit now and then, but more often seen through.
    is_wall = (ended > _SOLID * (ended + passed)) & (counted(path) == 0)
    is_wall = np.pad(is_wall.reshape(side, side)[1:-1, 1:-1], 1).ravel()
    walls = np.sort(
        np.argsort(-ended * is_wall, stable=True)[: min(is_wall.sum(), SURFACES_A_SIDE * side)]
    )
    is_wall = np.isin(np.arange(side**2), walls).reshape(side, side)

    def summed(values: np.ndarray) -> np.ndarray:
        """Over each wall's cell and those beside it, which evens out the ranges' noise."""
        values = values * precision
        grid = (counted(hit, values.real) + 1j * counted(hit, values.imag)).reshape(side, side)
        return scipy.ndimage.gaussian_filter(grid, 0.7).ravel()[walls]

    # The two faces of a thin wall have opposite normals, so their squares are averaged.
    middle, facing = (
        summed(hit) / summed(0 * hit + 1).real,
        np.exp(0.5j * np.angle(summed(normal**2))),
    )
    surface = np.column_stack([middle.real, middle.imag, facing.real, facing.imag])
    apart, (row, column) = scipy.ndimage.distance_transform_edt(~is_wall, return_indices=True)
    is_seen = scipy.ndimage.binary_closing(passed.reshape(side, side) >= _SURVEYED)
    # Beams were followed to a little short of their ends.
    is_seen = scipy.ndimage.binary_dilation(is_seen, iterations=3, mask=(apart > 0) & (apart < 4))
    clearance = cell * apart * is_seen

    is_near = (
        scipy.ndimage.distance_transform_edt(counted(path).reshape(side, side) == 0) * cell
        < _OFF_PATH
    )
    free = (np.argwhere(is_near & (clearance > cell)) + 1 / 2) * cell + [low.real, low.imag]
    place = np.resize(free[farthest_points(free, PLACES)[0]], (PLACES, 2))
    rays, view = np.exp(2j * np.pi * np.arange(BEARINGS) / BEARINGS), np.zeros((PLACES, BEARINGS))
    is_open = np.ones(view.shape, bool)
    for along in np.arange(cell, _FARTHEST, cell / 2):
        at = cell_of(place @ [[1], [1j]] + along * rays)
        is_end = is_open & (apart.ravel()[at] <= 1)
        view[is_end], is_open = math.sqrt(along + cell), is_open & ~is_end & is_seen.ravel()[at]
    surface = np.pad(surface, ((0, SURFACES_A_SIDE * side - len(walls)), (0, 0)))
    nearest = np.searchsorted(walls, row * side + column)
    return FloorPlan(np.array([low.real, low.imag, cell]), surface, nearest, clearance, place, view)


def _bounds(survey: ScanSurvey) -> tuple[complex, float]:
    """The corner and the side of a square round the path."""
    path = survey.candidate.poses[survey.candidate.is_placed, :2] / survey.scanner.unit
    return complex(*path.min(axis=0) - _MARGIN), float(np.ptp(path, axis=0).max() + 2 * _MARGIN)
