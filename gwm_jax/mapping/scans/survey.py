"""Range scans with their poses, and the views that they imply from other poses."""

import dataclasses

import numpy as np

from gwm_jax.mapping.candidate import Candidate
from gwm_jax.mapping.scans.scanner import Scanner

_HORIZON = 5.0  # median ranges, beyond which all look alike


@dataclasses.dataclass(frozen=True, eq=False)
class ScanSurvey:
    """Over a graph's S states, in the scanner's own units of length."""

    scanner: Scanner  # of the beams that `thinning` keeps
    ranges: np.ndarray  # (S, B)
    candidate: Candidate
    loops: np.ndarray  # (2, P) the scans that were registered across passes

    @property
    def features(self) -> np.ndarray:
        """(S, B) the ranges, in a form that a beam with no return does not swamp."""
        return bounded(self.scanner.returns(self.ranges))

    def points(self, states: np.ndarray) -> np.ndarray:
        """(..., B) what these states' beams hit, as complex places on the map, or NaN."""
        own, pose = self.scanner.points(self.ranges[states]), self.candidate.poses[states, None]
        placed = self.scanner.unit * own * np.exp(1j * pose[..., 2]) + pose[..., :2] @ [1, 1j]
        return np.where(own == 0, np.nan, placed)

    def views(self, poses: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
        """The `features` (Q, B) that poses (Q, 3) would see of the scans `neighbours` (Q, n)."""
        scanner, beams, pose = self.scanner, self.ranges.shape[1], poses[:, None, None]
        seen = (self.points(neighbours) - pose[..., :2] @ [1, 1j]) / np.exp(1j * pose[..., 2])
        at = np.nonzero(np.isfinite(seen))
        beam = np.round((np.angle(seen[at]) - scanner.first) / scanner.spacing).astype(int)
        beam %= round(2 * np.pi / abs(scanner.spacing))
        nearest = np.full((*neighbours.shape, beams + 1), np.inf)
        np.minimum.at(nearest, (*at[:2], beam.clip(max=beams)), np.abs(seen[at]) / scanner.unit)
        # One scan may miss the near wall on a beam, so take the lower middle of those that hit.
        nearest, hits = np.sort(nearest, axis=1), np.isfinite(nearest).sum(axis=1, keepdims=True)
        middle = np.take_along_axis(nearest, hits // 3, axis=1)[:, 0, :beams]
        return np.where(np.isfinite(middle), bounded(middle), np.nan)

    def among(self, is_kept: np.ndarray) -> "ScanSurvey":
        loops = (np.cumsum(is_kept) - 1)[self.loops[:, is_kept[self.loops].all(axis=0)]]
        return ScanSurvey(self.scanner, self.ranges[is_kept], self.candidate.among(is_kept), loops)


def bounded(ranges: np.ndarray) -> np.ndarray:
    return np.where(ranges > 0, np.minimum(ranges, _HORIZON), _HORIZON)
