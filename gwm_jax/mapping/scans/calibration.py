"""A scanner's field of view and direction, and what the actions do, from the scans alone.

A turn shifts a scan by some beams, whatever their spacing. But only under the true spacing are
walls straight, so that a scan from one place fits a scan from another.
"""

import math
from typing import NamedTuple

import numpy as np

from gwm_jax.groups import SE2
from gwm_jax.mapping.algebra import Algebra
from gwm_jax.mapping.regression import robust_fit
from gwm_jax.mapping.scans.registration import register
from gwm_jax.mapping.scans.scanner import Scanner

_FIELDS = np.radians(np.geomspace(50, 360, 12))  # of view, that are tried
_ROUGH_MOVES = 128  # that try them
_BRACKETS = (0.08, 0.02)  # shares of the best so far, within which a better one is sought
_UNLIKE = 0.2  # a difference of log ranges, beyond which more says nothing
_ALL_ROUND = 0.02  # a field within this share of a whole turn is one
_UNHINDERED = 0.5  # the share of its step from which a move counts as made
_SE2 = Algebra(SE2())


class Calibration(NamedTuple):
    scanner: Scanner
    gains: np.ndarray  # (A, 3) the step for each unit of action, in the scanner's units
    merit: float  # the mean `Fit.merit` of the moves


def calibrate(before: np.ndarray, after: np.ndarray, action: np.ndarray) -> Calibration:
    """From the ranges (N, B) at each end of some moves, and their actions (N, A)."""
    scanner, beams = Scanner.of(before), before.shape[1]
    shifts = robust_fit(action, _beam_shifts(scanner, before, after)[:, None])
    # A mirrored world fits as well. In this one, the action that turns most turns anticlockwise.
    way = math.copysign(1, shifts[np.abs(shifts).argmax(), 0])

    def under(field: float, gains: np.ndarray, rows: np.ndarray) -> Calibration:
        """With the gains that these moves show, once they are registered from the given ones."""
        own = scanner._replace(first=-way * field / 2, spacing=way * field / beams)
        scans, ends = own.surfaces(np.vstack([before[rows], after[rows]])), np.arange(len(rows))
        start = _SE2.exp(action[rows] @ gains)
        fit = register(own, scans, ends, len(rows) + ends, start[:, None])
        return Calibration(own, _gains(action[rows], _SE2.log(fit.pose)), fit.merit.mean())

    def from_turns_alone(field: float) -> Calibration:
        gains, rows = shifts * [0, 0, way * field / beams], every[:: 1 + len(every) // _ROUGH_MOVES]
        return under(field, under(field, gains, rows).gains, rows)

    every = np.arange(len(action))
    best = max(map(from_turns_alone, _FIELDS), key=lambda each: each.merit)
    for bracket in _BRACKETS:
        field, shares = abs(best.scanner.spacing) * beams, 1 + bracket * np.linspace(-1, 1, 5)
        merits = [under(field * each, best.gains * [1, 1, each], every).merit for each in shares]
        fine = np.linspace(shares[0], shares[-1])
        share = fine[np.polyval(np.polyfit(shares, merits, 2), fine).argmax()]
        share = math.tau / field if field * share > (1 - _ALL_ROUND) * math.tau else share
        best = under(field * share, best.gains * [1, 1, share], every)
    return _facing_ahead(best, action)


def _gains(action: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """(A, 3) from the moves that no wall stopped."""
    made, is_free = np.linalg.norm(steps[:, :2], axis=1), np.ones(len(steps), bool)
    for _ in range(2):
        meant = action @ np.linalg.lstsq(action[is_free], steps[is_free, :2])[0]
        is_free = made >= _UNHINDERED * np.linalg.norm(meant, axis=1)
    return robust_fit(action[is_free], steps[is_free])


def _beam_shifts(scanner: Scanner, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """(N,) by how many beams each later scan must be rolled to look most like the earlier one."""
    before, after = (np.log(scanner.returns(each) + 1e-3) for each in (before, after))
    shifts = np.arange(before.shape[1]) - before.shape[1] // 2
    unlike = [np.abs(np.roll(after, n, axis=1) - before).clip(max=_UNLIKE).mean(1) for n in shifts]
    return shifts[np.argmin(unlike, axis=0)].astype(float)


def _facing_ahead(found: Calibration, action: np.ndarray) -> Calibration:
    """With bearings counted from the scanner's side that faces the way it mostly moves."""
    moves = found.gains[:, :2] @ [1, 1j]
    ahead = np.angle(moves[np.argmax(np.abs(moves) * np.abs(action).mean(axis=0))])
    ahead = round(ahead / (math.pi / 2)) * math.pi / 2
    moves = moves * np.exp(-1j * ahead)
    gains = np.column_stack([moves.real, moves.imag, found.gains[:, 2]])
    return Calibration(
        found.scanner._replace(first=found.scanner.first - ahead), gains, found.merit
    )
