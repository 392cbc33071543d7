"""Of the many sets of circles that describe one torus, the one that reads best."""

import dataclasses
import itertools
import math
from collections.abc import Callable

import numpy as np

from gwm_jax.mapping.algebra import wrapped
from gwm_jax.mapping.modes import EXACT, Mode, clean_turns, is_harmonic, oriented

_LONGER = 1.05  # a combination's period may pass its parts' by this factor
_MOST_MULTIPLES = 64
_MOST_HARMONICS = 32
_TRIED_SUMS = 3
_NO_TURN = 1e-3  # radians, up to which a combined turn is none
_NO_TURN_SHARE = 0.1  # plus this share of the fit's own error
_PERIOD_SLACK = 0.1  # so that a period of 7.98 has its fourth harmonic
_HARMONIC_GAP = 0.15  # radians, within which a harmonic lies of its place
_HARMONIC_SHARE = 0.4  # and this share of the fundamental's turn


def simplest(modes: list[Mode], is_copy: Callable[[Mode, list[Mode]], bool]) -> list[Mode]:
    """Circles of which all `modes` are combinations, each moved by as few actions as can be.

    `is_copy(mode, circles)` rules out a mode that is no harmonic, yet adds nothing to them.
    """
    circles: list[Mode] = []
    for mode in sorted(modes, key=_complexity):
        if not (circles and (is_harmonic(mode, circles) or is_copy(mode, circles))):
            circles.append(_sharpened(oriented(mode), modes))
    for circle in circles[:-1]:
        if len(circles) > 1 and is_harmonic(circle, [c for c in circles if c is not circle]):
            circles.remove(circle)
    for i, j in itertools.permutations(range(len(circles)), 2):
        longest = _LONGER * max(circles[i].period, circles[j].period)
        options = _combinations(circles[i], circles[j])
        options = [c for c in options if c.turns.any() and c.period < longest]
        sparser = [c for c in options if _complexity(c)[0] < _complexity(circles[i])[0]]
        circles[i] = min(sparser, key=_complexity, default=circles[i])
    return sorted(circles, key=lambda circle: tuple(circle.turns == 0))


def merged(circles: list[Mode]) -> list[Mode]:
    """Makes one circle of two that always turn together, if their periods share no factor."""
    for a, b in itertools.combinations(circles, 2):
        if ((a.turns == 0) == (b.turns == 0)).all():
            sums = [c for k in _multiples(a) for c in _combinations(_combined(a, a, k - 1), b)]
            for both in sorted((c for c in sums if c.turns.any()), key=_complexity)[:_TRIED_SUMS]:
                if is_harmonic(a, [both]) and is_harmonic(b, [both]):
                    return merged([both if c is a else c for c in circles if c is not b])
    return circles


def _complexity(mode: Mode) -> tuple[int, float]:
    return int(np.count_nonzero(mode.turns)), round(float(np.linalg.norm(mode.turns)), 6)


def _multiples(circle: Mode) -> range:
    return range(1, min(round(circle.period), _MOST_MULTIPLES))


def _combined(a: Mode, b: Mode, times: int) -> Mode:
    residual = max(a.residual, b.residual)
    turns = wrapped(a.turns + times * b.turns)
    turns = np.where(np.abs(turns) > _NO_TURN + _NO_TURN_SHARE * math.sqrt(residual), turns, 0.0)
    return oriented(Mode(turns, residual, a.values * np.exp(1j * times * np.angle(b.values))))


def _combinations(a: Mode, b: Mode) -> list[Mode]:
    return [_combined(a, b, times) for times in _multiples(b)]


def _sharpened(circle: Mode, modes: list[Mode]) -> Mode:
    """The k-th harmonic measures the turns k times as finely."""
    if circle.residual < EXACT:
        return circle
    turns, weight = circle.turns, 1 / circle.residual
    for k in range(2, min(int(circle.period / 2 + _PERIOD_SLACK), _MOST_HARMONICS) + 1):
        gaps = [(wrapped(sign * m.turns - k * turns), m) for m in modes for sign in (1, -1)]
        gap, mode = min(gaps, key=lambda pair: np.abs(pair[0]).max())
        if np.abs(gap).max() < min(_HARMONIC_GAP, _HARMONIC_SHARE * math.tau / circle.period):
            more = k * k / max(mode.residual, EXACT)
            weight += more
            turns = turns + (turns != 0) * gap / k * more / weight
    return dataclasses.replace(circle, turns=clean_turns(turns, circle.residual))
