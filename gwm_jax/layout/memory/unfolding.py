"""A body's poses where different places look alike, and no state recurs exactly.

Loop closure then either folds the map, or finds no heading. In both cases it trusted look-alikes
that were false. A folded room gets its twin back, and a heading is sought in another way.
"""

import numpy as np
import scipy.linalg
import threadpoolctl

from gwm_jax.data.dataset import Dataset
from gwm_jax.data.timeline import Timeline
from gwm_jax.layout import least_squares, pose_graph, positions, spectral_init
from gwm_jax.layout.closure import Closure
from gwm_jax.layout.memory import headings, overlays
from gwm_jax.layout.memory.frame import Frame, Path, efforts, principal
from gwm_jax.layout.pose_graph import PoseGraph

_FEWEST = 5000  # steps
_UNHINDERED = 0.6  # the share of its step from which a move counts as made
_REACH = 0.7  # deviations of the map, from which two places are plainly different
_TURNED = 0.2  # the least share of look-alikes that face another way
_KEPT, _SAME_HEADING = 0.9, 0.35  # of the look-alikes; radians
_CLOSES = 0.3  # the misfit of the best step, over that of random ones
_PAIR_WEIGHTS, _LEAST = (0.005, 0.01, 0.01, 0.02, 0.02), 1e-7
_LOOSE = 0.01  # the weight of a step near a tear
_STRIDE, _TINY = 0.15, 1e-12
_BODY = Frame(1, 2, has_body=True)


@threadpoolctl.threadpool_limits.wrap(1, "blas")  # as for `closure.close`
def path(table: Dataset, line: Timeline, closed: Closure | None) -> tuple[Path, str] | None:
    """And a sentence that says what was found. None unless much of the log is ambiguous."""
    if line.size < _FEWEST:
        return None
    if closed is None:
        return _from_headings(table, line)
    is_plain = len(closed.circles) == 1 and not closed.lines.steps.size and not closed.extras.size
    is_picture = len(table.frames.shape) > 2
    # A teleport tears the map too, but no copy of a room would mend that.
    if not (closed.plane and is_plain) or pose_graph.without_jumps(closed.graph, is_picture):
        return None
    return _from_fold(table, line, closed)


def _from_fold(table: Dataset, line: Timeline, closed: Closure) -> tuple[Path, str] | None:
    assert closed.plane is not None
    own, effort, gain = (
        Path.of_closure(closed, line),
        efforts(table, line),
        spectral_init.gain_of(closed),
    )
    heading, folded = own.pose[:, 0], own.pose[:, 1:] @ [1, 1j]
    meant = positions.chord(heading[line.before], effort @ closed.circles[0].turns)
    meant *= gain * effort @ closed.plane.steps[:, 0]
    steps = meant * (np.abs(line.change(folded)) > _UNHINDERED * np.abs(meant))
    known, reckoned = own.is_placed, line.integrate(steps)
    piece = line.pieces(headings.PIECE) + np.cumsum(np.diff(known, prepend=True) | ~known)
    reach = _REACH * folded[known].std()
    if len(torn := overlays.tears(reckoned - folded, piece, reach)) < overlays.FEWEST_TEARS:
        return None
    # The tears pulled the room and the hall out of true, and are now let go.
    step_of, is_near = np.zeros(table.frames.shape[0], int), overlays.around(torn, line.size)
    step_of[line.frame] = np.arange(line.size)
    pairs = closed.graph.frame[[closed.graph.source, closed.graph.target]][:, closed.graph.is_pair]
    graph = pose_graph.with_pairs(_graph(line, effort), *step_of[pairs])
    steps, stride = np.pad(steps, (0, pairs.shape[1])), np.abs(meant).mean()
    firm = np.where(is_near[graph.source], _LOOSE, 1)
    for _ in _PAIR_WEIGHTS:
        strain = (np.abs(graph.change(folded) - steps) / stride) ** 2
        of_pairs = _PAIR_WEIGHTS[-1] / (1 + strain / 4) ** 2
        folded = _solved(
            graph, steps, np.where(graph.is_pair, of_pairs, firm / (1 + strain)), folded
        )
    if (overlay := overlays.find(reckoned - folded, folded, piece, reach)) is None:
        return None
    pose, twin = (_poses(heading, place) for place in (folded, folded + overlay.shift))
    reason = f"{np.mean(overlay.shift != 0):.0%} of the steps were in one of two like rooms."
    return Path(_BODY, pose, known & ~overlay.is_torn, twin), reason


def _from_headings(table: Dataset, line: Timeline) -> tuple[Path, str] | None:
    x, effort = principal(table, line.frame).astype(np.float32), efforts(table, line)
    if (heading := headings.find(line, x, effort, table.actions.is_discrete)) is None:
        return None
    graph, turn = _graph(line, effort), np.angle(np.exp(1j * line.change(heading)))
    i, j = pose_graph.look_alikes(graph, x, _KEPT)
    agrees = np.cos(heading[i] - heading[j]) > np.cos(_SAME_HEADING)
    # A step in proportion to the turn closes every loop: it circles a point fixed to the body.
    others = effort @ scipy.linalg.null_space(np.linalg.lstsq(effort, turn)[0][None])
    if not _TURNED < np.mean(~agrees) < 1 - _TURNED or not others.size:
        return None
    graph = pose_graph.with_pairs(graph, i[agrees], j[agrees])
    flows = positions.chord(heading[line.before], turn)[:, None] * others
    flows = np.pad(flows, ((0, agrees.sum()), (0, 0)))
    misfit, mixes, values = positions.closing(graph, flows, np.ones(len(flows)))
    if misfit.min(initial=1) > _CLOSES * positions.chance_misfit(graph):
        return None
    # Forwards is where the body mostly goes.
    forwards = np.mean(others @ mixes[:, 0]) or 1
    mix = (
        mixes[:, 0]
        * np.exp(-1j * np.angle(forwards))
        * _STRIDE
        / np.abs(others @ mixes[:, 0]).mean()
    )
    place = values @ mix
    for weight in _PAIR_WEIGHTS:
        apart = np.abs(graph.change(place))
        trust = (1 + (apart / (2 * np.median(apart[graph.is_pair]) + _TINY)) ** 2) ** -2
        place = _solved(graph, flows @ mix, np.where(graph.is_pair, weight * trust, 1), place)
    part = graph.components()
    is_placed = part == np.bincount(part).argmax()
    place -= place[is_placed].mean()
    reason = f"{np.mean(~agrees):.0%} of the views that look alike were had facing different ways."
    return Path(_BODY, _poses(heading, place), is_placed), reason


def _graph(line: Timeline, effort: np.ndarray) -> PoseGraph:
    """With a state for each step."""
    none, ends = np.zeros(len(effort), bool), (line.before, line.before + 1)
    return PoseGraph(line.frame, np.zeros((line.size, 0)), *ends, effort, none, none, False, False)


def _solved(
    graph: PoseGraph, steps: np.ndarray, weights: np.ndarray, place: np.ndarray
) -> np.ndarray:
    return least_squares.solve(graph, steps[:, None], weights + _LEAST, place[:, None])[:, 0]


def _poses(heading: np.ndarray, place: np.ndarray) -> np.ndarray:
    return np.column_stack([heading, place.real, place.imag])
