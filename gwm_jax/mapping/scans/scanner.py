"""Ranges as surfaces in the plane. Points and directions are complex numbers."""

import math
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

Array: TypeAlias = Any  # NumPy's or JAX's

MOST_BEAMS = 192  # a denser scan is thinned
_BEAMS_A_SPAN = 64  # a surface is fitted through one more beam on each side, for every so many
_GRAZING = math.radians(12)  # two points in a flatter line with a beam lie on separate surfaces
_FLAT = 0.7  # of a patch: its variance along a line less that across, over their sum
_DEVIATIONS_IN_MEDIAN = 0.675


class Surfaces(NamedTuple):
    """What S scans of B beams hit, in the scanner's frame and in `Scanner.unit`s."""

    point: Array  # (S, B) 0 where a beam has no return
    normal: Array  # (S, B) of unit length, or 0 where no surface is plain


class Scanner(NamedTuple):
    """Evenly spaced beams."""

    first: float  # the first beam's bearing from straight ahead, in radians
    spacing: float  # radians, anticlockwise
    longest: float  # a range of this or more is no return
    unit: float  # the median range, by which every tolerance scales
    noise: float  # a range's deviation, as a share of it

    @classmethod
    def of(cls, ranges: np.ndarray) -> Self:
        """What ranges (S, B) alone show. The bearings are still to be found."""
        is_range = np.isfinite(ranges) & (ranges > 0)
        longest = ranges[is_range].max()
        logs = np.log(np.where(is_range & (ranges < longest), ranges, np.nan))
        bend = np.nanmedian(np.abs(np.diff(logs, 2, axis=1)))
        noise = bend / _DEVIATIONS_IN_MEDIAN / math.sqrt(6)
        return cls(0.0, 0.0, float(longest), math.exp(np.nanmedian(logs)), float(noise))

    def returns(self, ranges: Array) -> Array:
        """Ranges (..., B) in `unit`s, with 0 for no return."""
        is_return = (ranges > 0) & (ranges < self.longest)
        return ranges.__array_namespace__().where(is_return, ranges / self.unit, 0)

    def points(self, ranges: Array) -> Array:
        xp = ranges.__array_namespace__()
        bearing = self.first + self.spacing * xp.arange(ranges.shape[-1])
        return self.returns(ranges) * xp.exp(1j * bearing).astype(np.complex64)

    def surfaces(self, ranges: Array) -> Surfaces:
        """Each normal is that of the line through a point and its neighbours on one surface."""
        xp, point = ranges.__array_namespace__(), self.points(ranges.astype(np.float32))
        before = xp.roll(point, 1, axis=-1)
        along = point - before
        is_joined = xp.abs(xp.sin(xp.angle(along * before.conj()))) > math.sin(_GRAZING)
        is_joined |= xp.abs(along) < 4 * self.noise * xp.abs(before)
        is_joined &= (before != 0) & (point != 0)
        surface, beam = xp.cumsum(~is_joined, axis=-1), np.arange(point.shape[-1])
        span = math.ceil(point.shape[-1] / _BEAMS_A_SPAN)
        count, total, squares, size = (xp.zeros_like(point) for _ in range(4))
        for shift in range(-span, span + 1):
            is_same = xp.roll(surface, shift, axis=-1) == surface
            is_same &= np.roll(beam, shift) == beam - shift
            offset = (xp.roll(point, shift, axis=-1) - point) * is_same
            count, total = count + is_same, total + offset
            squares, size = squares + offset**2, size + xp.abs(offset) ** 2
        direction = squares - total**2 / count  # its angle is twice that of the line
        is_flat = xp.abs(direction) > _FLAT * (size - xp.abs(total) ** 2 / count).real
        normal = 1j * xp.exp(0.5j * xp.angle(direction))
        normal = xp.where((normal * point.conj()).real > 0, -normal, normal)
        return Surfaces(point, (normal * is_flat * (point != 0)).astype(np.complex64))


def thinning(beams: int) -> slice:
    """The beams that are used."""
    return slice(None, None, math.ceil(beams / MOST_BEAMS))
