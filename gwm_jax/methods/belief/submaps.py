"""One map of a grid from many stretches of a log, each of which is rigid by dead reckoning.

A piece goes where it contradicts nothing, and those that share most landmarks with the map go
first. A landmark is a view around which no two pieces disagree.
"""

from typing import NamedTuple

import numpy as np

from gwm_jax.methods.belief.reckoning import QUARTERS

REACH = 256  # cells from the middle of the map
_ANCHORS = 4  # views of a piece that propose places for it
_MOST_PLACES = 128
_SURVEYED = 1000  # pieces in which landmarks are sought
_WITNESSES = 4  # pieces that must show each
_ALIASED = 0.01  # the evidence of a view that is no landmark
_SOON = 0.5  # the share of the best evidence with which a piece goes in the same round
_FEWEST_SHARED = 4  # poses that must coincide, for the map to repeat itself
_SHARED = 0.2  # and their least share
_UNKNOWN = -1


class Poses(NamedTuple):
    """Any number of them, each with the number of its view."""

    heading: np.ndarray  # quarter turns
    place: np.ndarray  # complex
    view: np.ndarray

    def at(self, index: object) -> "Poses":
        return Poses._make(array[index] for array in self)  # type: ignore[call-overload]

    def moved(self, turn: np.ndarray, shift: np.ndarray) -> "Poses":
        return Poses((self.heading + turn) % 4, self.place * QUARTERS[turn] + shift, self.view)

    @property
    def slot(self) -> np.ndarray:
        """A whole number for each pose. Those beyond the reach share the edge's."""
        x, y = (np.clip(v, -REACH, REACH - 1) + REACH for v in (self.place.real, self.place.imag))
        return (4 * (2 * REACH * x + y) + self.heading).astype(np.int64)


def assemble(steps: Poses, piece: np.ndarray) -> tuple[Poses, np.ndarray]:
    """The poses (S,) in one frame, and whether each found a place. `piece` (S,) ascends from 0."""
    starts = np.searchsorted(piece, np.arange(piece[-1] + 1))
    steps = steps._replace(place=steps.place - steps.place[starts][piece])
    pieces = {}
    for number, own in enumerate(np.split(np.arange(len(piece)), starts[1:])):
        _, first, back = np.unique(steps.at(own).slot, return_index=True, return_inverse=True)
        if np.array_equal(steps.view[own][first][back], steps.view[own]):
            pieces[number] = steps.at(own[first])
    turn, shift = np.zeros(len(starts), int), np.zeros(len(starts), complex)
    is_placed = np.zeros(len(starts), bool)
    if pieces:
        board = _Board(_evidence(list(pieces.values())[:_SURVEYED], steps.view.max() + 1))
        seed = max(pieces, key=lambda number: board.evidence[pieces[number].view].sum())
        is_placed[seed] = board.add(pieces.pop(seed))
    while pieces and (fits := {n: fit for n, own in pieces.items() if (fit := board.fit(own))}):
        least = _SOON * max(fit[0] for fit in fits.values())
        for number in sorted(fits, key=lambda number: -fits[number][0]):
            evidence, turn[number], shift[number] = fits[number]
            if evidence >= least:
                is_placed[number] = board.add(pieces[number].moved(turn[number], shift[number]))
        pieces = {number: own for number, own in pieces.items() if not is_placed[number]}
    return steps.moved(turn[piece], shift[piece]), is_placed[piece]


def period(cells: Poses, axis: complex) -> int:
    """The least shift along an axis under which distinct poses repeat their views, or else 0."""
    board = np.full(16 * REACH**2, _UNKNOWN)
    board[cells.slot] = cells.view
    for length in range(2, int(np.ptp((cells.place / axis).real))):
        there = board[cells._replace(place=cells.place + length * axis).slot]
        shared = there != _UNKNOWN
        is_enough = shared.sum() >= max(_FEWEST_SHARED, _SHARED * len(shared))
        if is_enough and np.array_equal(there[shared], cells.view[shared]):
            return length
    return 0


def _evidence(pieces: list[Poses], views: int) -> np.ndarray:
    """(views,) what it says for a place that it has this view there."""
    sights = []
    for own in pieces:
        back = -own.heading[:, None] % 4
        around = own.moved(back, -own.place[:, None] * QUARTERS[back]).slot
        sights.append(((own.view[:, None] * 16 * REACH**2 + around) * views + own.view).ravel())
    where = np.unique(np.concatenate(sights)) // views
    witnesses = np.bincount(np.concatenate([np.unique(p.view) for p in pieces]), minlength=views)
    evidence = np.clip((witnesses - 1) / _WITNESSES, _ALIASED, 1)
    evidence[where[1:][np.diff(where) == 0] // (16 * REACH**2)] = _ALIASED
    return evidence


class _Board:
    """The map so far."""

    def __init__(self, evidence: np.ndarray) -> None:
        self.evidence = evidence
        self._views = np.full(16 * REACH**2, _UNKNOWN)
        self._cells = Poses(np.zeros(0, int), np.zeros(0, complex), np.zeros(0, int))
        self._counts = np.zeros(len(evidence), int)

    def add(self, piece: Poses) -> bool:
        """Whether it still fits."""
        there = self._views[piece.slot]
        if np.any((there != _UNKNOWN) & (there != piece.view)):
            return False
        new = piece.at(there == _UNKNOWN)
        self._views[new.slot] = new.view
        self._cells = Poses._make(map(np.append, self._cells, new))
        np.add.at(self._counts, new.view, 1)
        return True

    def fit(self, piece: Poses) -> tuple[float, int, complex] | None:
        """The evidence, turn and shift of its best place, if it has any."""
        known = np.flatnonzero(self._counts[piece.view])
        rarity = self._counts[piece.view[known]] / self.evidence[piece.view[known]]
        anchors = piece.at(known[np.argsort(rarity, stable=True)[:_ANCHORS]])
        own, other = (
            x[:_MOST_PLACES] for x in np.nonzero(anchors.view[:, None] == self._cells.view)
        )
        turn = (self._cells.heading[other] - anchors.heading[own]) % 4
        shift = self._cells.place[other] - anchors.place[own] * QUARTERS[turn]
        there = self._views[piece.moved(turn[:, None], shift[:, None]).slot]
        fits = np.all((there == _UNKNOWN) | (there == piece.view), axis=1)
        if not fits.any():
            return None
        evidence = fits * ((there == piece.view) @ self.evidence[piece.view])
        best = evidence.argmax()
        return evidence[best], turn[best], shift[best]
