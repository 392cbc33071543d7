"""Two like rooms that loop closure laid onto one, and where the second belongs.

The folded map is right but for tears, where a run goes through the second room's door. Dead
reckoning has no tear, so it measures the rooms' offset there. All places are complex numbers.
"""

from typing import NamedTuple

import numpy as np
import scipy.ndimage
import scipy.spatial

FEWEST_TEARS = 3
_WINDOW, _BRIEF = 40, 6  # steps: over which dead reckoning is trusted; over which a tear shows
_TORN, _STRAINED = 0.8, 0.2  # reaches of drift within each
_ANCHORS = 16  # steps of a piece that are tried in their folded places
_COVERS, _NEIGHBOURS = 0.1, 8  # reaches within which so many steps make a place taken
_CLASHES = 0.02  # the share of a piece whose clashing costs as much as moving all of it
_FEWEST = 50  # steps that show the second room
_AGREE = 0.25  # how far the jumps may differ, over their length
_ROOM = 0.05  # the least share of the log that it has


class Overlay(NamedTuple):
    shift: np.ndarray  # (S,) from each step's place to its twin, or 0
    is_torn: np.ndarray  # (S,) the map has the step in neither


def tears(drift: np.ndarray, piece: np.ndarray, reach: float) -> np.ndarray:
    """The steps at which the `drift` (S,) of dead reckoning from the map jumps."""
    from scipy.signal import find_peaks  # which takes half a second

    jump = np.abs(_change(drift, piece, _WINDOW))
    return find_peaks(jump, _TORN * reach, distance=_WINDOW)[0]


def around(steps: np.ndarray, size: int) -> np.ndarray:
    """(size,) whether a step lies within the window of one of these."""
    return scipy.ndimage.binary_dilation(np.isin(np.arange(size), steps), iterations=_WINDOW // 2)


def find(drift: np.ndarray, folded: np.ndarray, piece: np.ndarray, reach: float) -> Overlay | None:
    """None if the map is not folded.

    Args:
        drift: (S,) places by dead reckoning, which are right within each piece, less `folded`.
        folded: (S,) places on the map.
        piece: (S,) ascending numbers.
        reach: the distance from which two places are plainly different.
    """
    torn = tears(drift, piece, reach)
    is_whole = ~np.isin(piece, piece[torn])
    if len(torn) < FEWEST_TEARS or not is_whole.any():
        return None
    whole = _tree(folded[is_whole])

    def is_taken(places: np.ndarray, by: scipy.spatial.KDTree = whole) -> np.ndarray:
        return _distance(by, places) < _COVERS * reach

    # Only one way of laying a torn piece gives no place two views.
    offset = np.zeros_like(folded)
    for own in (np.flatnonzero(piece == n) for n in np.unique(piece[~is_whole])):
        options = drift[own] - drift[own[:: 1 + len(own) // _ANCHORS], None]
        clashes = np.mean(is_taken(folded[own] + options) & (np.abs(options) > reach), axis=1)
        moved = np.abs(options).clip(max=reach).mean(axis=1) / reach
        offset[own] = options[np.argmin(clashes + _CLASHES * moved)]
    # A run that turns back in the doorway makes only a part of the jump.
    jumps = _change(drift, piece, _WINDOW)[torn]
    jumps, axis = jumps[np.abs(jumps) >= np.median(np.abs(jumps))], np.sqrt(np.sum(jumps**2))
    jumps = jumps * np.sign((jumps * axis.conjugate()).real)
    shift = np.median(jumps.real) + 1j * np.median(jumps.imag)
    if np.median(np.abs(jumps - shift)) > _AGREE * abs(shift):
        return None
    # What still pulls on the map only shortens a jump.
    shift *= np.max((jumps / shift).real, where=np.abs(jumps / shift - 1) < _AGREE, initial=1)
    shift = max((shift, -shift), key=lambda way: np.sum(np.abs(offset - way) < reach))
    shows = np.abs(offset - shift) < reach
    if shows.sum() < _FEWEST:
        return None
    # The room reaches as far as its steps are nearer than those that stayed where they were.
    inside = _distance(_tree(folded[shows]), folded)
    is_free = ~is_taken(folded + shift)
    stays = ~is_whole & (np.abs(offset) < reach / 2) & is_free & (inside > reach)
    is_inside = inside < _distance(_tree(folded[stays]), folded)
    # Rooms that share a wall may overlap a little, so only the rest of the map is in the way.
    is_twin = is_inside & ~is_taken(
        folded + shift, _tree(folded[is_whole & ~(is_inside & is_free)])
    )
    is_strained = np.abs(_change(drift, piece, _BRIEF)) > _STRAINED * reach
    is_torn = scipy.ndimage.binary_dilation(is_strained, iterations=_BRIEF // 2)
    return Overlay(shift * is_twin, is_torn) if is_twin.mean() > _ROOM else None


def _change(values: np.ndarray, piece: np.ndarray, steps: int) -> np.ndarray:
    """(S,) over so many steps round each one, or 0 where they leave its piece."""
    change = (values[steps:] - values[:-steps]) * (piece[steps:] == piece[:-steps])
    return np.pad(change, steps // 2)


def _distance(tree: scipy.spatial.KDTree, places: np.ndarray) -> np.ndarray:
    return tree.query(_pairs(places), [_NEIGHBOURS])[0][..., 0]


def _tree(places: np.ndarray) -> scipy.spatial.KDTree:
    return scipy.spatial.KDTree(_pairs(places))


def _pairs(places: np.ndarray) -> np.ndarray:
    return np.stack([places.real, places.imag], axis=-1)
