"""A circle that the data shows, and how to tell a new one from a harmonic of the others."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gwm_jax.mapping.algebra import wrapped

# Below this, a residual is rounding error and the mode is exact.
EXACT = 1e-5
HALF_TURN = 2.1  # a period below this is 2
ON_CIRCLE = 0.5  # the modulus above which a frame's phase means something
_PEER = 3  # modes within this factor of the best residual fit as well
_NO_TURN = 1e-3  # radians, below which a turn is none
_SHARE_OF_LARGEST = 0.1  # or if it is below this share of the largest
_SHARE_OF_ERROR = 0.3  # and this share of the error
_HARMONIC_GAP = 0.02  # radians, beside that share of the error
_MIXED_CIRCLES = 3
_MIXED_REACH = 32
_LONE_REACH = 512


@dataclasses.dataclass(frozen=True, eq=False)
class Mode:
    """One circle of the world."""

    turns: np.ndarray  # (A,) radians by action; exactly 0 where an action leaves it alone
    residual: float  # half the mean of |f(s') − exp(iθ_a) f(s)|², where |f|² has mean 1
    values: np.ndarray  # (F,) f at each frame; 0 where it is unknown

    @property
    def period(self) -> float:
        """2π over the smallest non-zero turn."""
        return math.tau / np.abs(self.turns[self.turns != 0]).min()


def independent(
    modes: list[Mode], limit: int, refine: Callable[[Mode], Mode], known: Sequence[Mode] = ()
) -> list[Mode]:
    """`known`, filled up to `limit` with `modes` (put through `refine`) that combine no others."""
    circles = list(known)
    modes = [m for m in modes if not (circles and is_harmonic(m, circles))]
    while modes and len(circles) < limit:
        best = min(m.residual for m in modes)
        peers = [m for m in modes if m.residual <= _PEER * best + EXACT]
        # A harmonic fits as well as its fundamental, but turns further.
        slowest = min(peers, key=lambda m: round(float(np.linalg.norm(m.turns)), 6))
        circles.append(oriented(refine(slowest)))
        modes = [m for m in modes if m is not slowest and not is_harmonic(m, circles)]
    return [circle for circle in circles if circle.turns.any()]


def clean_turns(turns: np.ndarray, residual: float) -> np.ndarray:
    """Sets to 0 the turns that are too small to tell from the fit's own error."""
    size = np.abs(turns)
    floor = max(
        _NO_TURN, min(_SHARE_OF_LARGEST * size.max(), _SHARE_OF_ERROR * math.sqrt(residual))
    )
    return np.where(size > floor, turns, 0.0)


def oriented(mode: Mode) -> Mode:
    """The mode or its mirror image: the one that the first action to move it turns forwards."""
    if mode.turns[np.argmax(mode.turns != 0)] >= 0:
        return mode
    return Mode(-mode.turns + 0.0, mode.residual, mode.values.conj())


def anchored(mode: Mode, frames: np.ndarray) -> Mode:
    """The mode, turned so that the first of `frames` to lie on its circle has the angle 0.

    An eigenvector's phase is arbitrary, and flips with the last bits of the data.
    """
    values = mode.values[frames]
    angle = np.angle(values[np.argmax(np.abs(values) > ON_CIRCLE)])
    return dataclasses.replace(mode, values=mode.values * np.exp(-1j * angle))


def is_harmonic(mode: Mode, circles: list[Mode]) -> bool:
    """Whether the mode's turns are whole multiples of the circles' turns, added up."""
    tolerance = _HARMONIC_GAP + _SHARE_OF_ERROR * math.sqrt(mode.residual)
    return any((np.abs(gap).max(1) < tolerance).any() for gap in gaps(mode, circles))


def gaps(mode: Mode, circles: list[Mode]) -> Iterator[np.ndarray]:
    """Tables (n, A) of how far the mode's turns are from each combination of the circles'."""
    basis = np.stack([circle.turns for circle in circles])
    return (wrapped(k @ basis - mode.turns) for k in _multiples(circles))


def _multiples(circles: list[Mode]) -> Iterator[np.ndarray]:
    """Tables of integer combinations (n, circles), mixing up to three circles at a time."""
    reach = [
        min(math.ceil(c.period / 2), _MIXED_REACH if len(circles) > 1 else _LONE_REACH)
        if c.turns.any()
        else 0
        for c in circles
    ]
    for mixed in itertools.combinations(range(len(circles)), min(_MIXED_CIRCLES, len(circles))):
        ranges = [np.arange(-r, r + 1) if i in mixed else [0] for i, r in enumerate(reach)]
        yield np.stack(np.meshgrid(*ranges), axis=-1).reshape(-1, len(circles))
