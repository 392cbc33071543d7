"""From a log of range scans to their poses."""

import numpy as np

from gwm_jax.data import scans
from gwm_jax.groups import SE2
from gwm_jax.mapping.algebra import Algebra
from gwm_jax.mapping.candidate import Candidate
from gwm_jax.mapping.pose_graph import Forest, PoseGraph
from gwm_jax.mapping.scans import calibration, closing
from gwm_jax.mapping.scans.scanner import Scanner, thinning
from gwm_jax.mapping.scans.survey import ScanSurvey, bounded

_SE2 = Algebra(SE2())
_FEWEST_MOVES = 30
_CALIBRATING = 600  # stretches
_STRETCH = 0.05  # the median change of a log range over one, at least
_MOST_DOUBLINGS = 6  # of its steps
_IS_SCAN = 0.5  # the least mean `Fit.merit` of those stretches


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
    logs = np.log(bounded(Scanner.of(ranges[ends]).returns(ranges)))
    for doublings in range(_MOST_DOUBLINGS + 1):
        action, start = forest.integrate(graph.action, doublings)
        if np.median(np.abs(logs[ends] - logs[start[ends]])) > _STRETCH:
            break
    return ranges[start[ends]], ranges[ends], action[ends]
