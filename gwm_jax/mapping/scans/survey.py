"""From a log of range scans to their poses."""

import dataclasses

import numpy as np

from gwm_jax.data import scans
from gwm_jax.groups import SE2
from gwm_jax.mapping.algebra import Algebra
from gwm_jax.mapping.candidate import Candidate
from gwm_jax.mapping.pose_graph import Forest, PoseGraph
from gwm_jax.mapping.scans import calibration, closing
from gwm_jax.mapping.scans.scanner import Scanner, thinning

_SE2 = Algebra(SE2())
_FEWEST_MOVES = 30
_CALIBRATING = 600  # stretches
_STRETCH = 0.05  # the median change of a log range over one, at least
_MOST_DOUBLINGS = 6  # of its steps
_IS_SCAN = 0.5  # the least mean `Fit.merit` of those stretches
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
        return _bounded(self.scanner.returns(self.ranges))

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
        return np.where(np.isfinite(middle), _bounded(middle), np.nan)

    def among(self, is_kept: np.ndarray) -> "ScanSurvey":
        loops = (np.cumsum(is_kept) - 1)[self.loops[:, is_kept[self.loops].all(axis=0)]]
        return ScanSurvey(self.scanner, self.ranges[is_kept], self.candidate.among(is_kept), loops)


def of(graph: PoseGraph) -> ScanSurvey | None:
    """None unless the observations register as scans of one plane."""
    if graph.is_picture or len(graph.source) < _FEWEST_MOVES or not scans.kind_of(graph.features):
        return None
    ranges = graph.features[:, thinning(graph.features.shape[1])].astype(np.float32)
    scanner, gains, merit = calibration.calibrate(*_stretches(graph, ranges))
    if not merit > _IS_SCAN:
        return None
    order, surfaces = np.argsort(graph.time), scanner.surfaces(ranges)
    ends = np.array([graph.source, graph.target])
    moves = closing.chain(scanner, surfaces, ends, _SE2.exp(graph.action @ gains))
    reckoned, place = Forest.of(graph).reckon(_SE2, moves.measured), np.argsort(order)
    run = np.cumsum(np.diff(graph.time[order], prepend=0) > 1)
    moves = moves._replace(source=place[moves.source], target=place[moves.target])
    in_order = type(surfaces)(*(each[order] for each in surfaces))
    poses, is_placed, loops = closing.closed(
        scanner, in_order, run - run[0], reckoned[order], moves
    )
    poses = _SE2.between(np.tile(poses[is_placed.argmax()], (len(poses), 1)), poses)
    units = np.array([scanner.unit, scanner.unit, 1])
    found = Candidate("scans", SE2(), poses[place] * units, gains * units, is_placed[place])
    return ScanSurvey(scanner, ranges, found, order[np.array([loops.source, loops.target])])


def _stretches(graph: PoseGraph, ranges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The scans at both ends of some moves, and the actions. A fast scanner's moves are merged."""
    forest, ends = Forest.of(graph), graph.target[:: 1 + len(graph.target) // _CALIBRATING]
    logs = np.log(_bounded(Scanner.of(ranges[ends]).returns(ranges)))
    for doublings in range(_MOST_DOUBLINGS + 1):
        action, start = forest.integrate(graph.action, doublings)
        if np.median(np.abs(logs[ends] - logs[start[ends]])) > _STRETCH:
            break
    return ranges[start[ends]], ranges[ends], action[ends]


def _bounded(ranges: np.ndarray) -> np.ndarray:
    return np.where(ranges > 0, np.minimum(ranges, _HORIZON), _HORIZON)
