"""Closer look-alikes for a scanner that sees all round.

A turn only rolls its beams. So a frame can find its like among all the visits to its place,
whichever way they faced, and that one is near enough to tell similar rooms apart.
"""

import dataclasses
import math

import numpy as np

from gwm_jax.layout import pose_graph
from gwm_jax.layout.pose_graph import PoseGraph

_STEADIER = 0.7  # the change over a step once scans are rolled, over that before
_KEPT = 0.8  # the closer share of the pairs, until places are known
_FAR = 4  # times the usual distance between look-alikes
_SYMMETRIES, _MOVES = (1, 2, 4), 5000
_NEAREST = 0.01  # of the mean range, for a beam that reads 0
_ROUNDS, _CAUCHY, _SAMPLE, _RIDGE = 3, 3.0, 1000, 1e-6


def rolling(graph: PoseGraph, turns: np.ndarray) -> np.ndarray | None:
    """The signed fraction of these `turns` (A,) that rolls each scan into the next, if any does.

    A room looks much the same from two sides, so twice the true turns close its loops better.
    """
    moves = np.flatnonzero(graph.is_move)[:_MOVES]
    before, after = graph.features[graph.source[moves]], graph.features[graph.target[moves]]

    def change(share: float) -> float:
        roll = _beams(graph, share * graph.action[moves] @ turns)
        return np.abs(_rolled(after, -roll) - before).mean()

    best = min((way / n for way in (1, -1) for n in _SYMMETRIES), key=change)
    return turns * best if change(best) < _STEADIER * change(0) else None


def own_headings(graph: PoseGraph) -> np.ndarray:
    """(S,) where each scan's widest side lies. Like places agree on it."""
    return np.angle(np.fft.rfft(graph.features)[:, 1])


def matched(
    graph: PoseGraph, heading: np.ndarray, turns: np.ndarray, place: np.ndarray | None = None
) -> PoseGraph:
    """With the pairs that look alike once rolled back by `heading` (S,), and the turn between them.

    That turn is their action, in the units of `turns` (A,). `place` (S,) rules out distant pairs.
    """
    roll = -_beams(graph, heading)
    scans = _rolled(graph.features, roll)
    x = pose_graph.principal(scans, is_picture=True)
    i, j = pose_graph.look_alikes(graph, x, _KEPT if place is None else 1.0)
    if place is not None:
        apart = np.abs(place[i] - place[j])
        i, j = (ends[apart < _FAR * np.median(apart)] for ends in (i, j))
    turn = (roll[i] - roll[j]) * math.tau / scans.shape[1] + _turn_between(scans[i], scans[j])
    turning = np.outer(np.angle(np.exp(1j * turn)), turns / (turns @ turns))
    action = np.vstack([graph.action[~graph.is_pair], turning])
    return dataclasses.replace(pose_graph.with_pairs(graph, i, j), action=action)


def _beams(graph: PoseGraph, angle: np.ndarray) -> np.ndarray:
    return np.round(angle * graph.features.shape[1] / math.tau).astype(int)


def _rolled(scans: np.ndarray, roll: np.ndarray) -> np.ndarray:
    beams = scans.shape[1]
    return np.take_along_axis(scans, (np.arange(beams) + roll[:, None]) % beams, axis=1)


def _turn_between(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The small turn (N,) towards later beams that takes scans `a` (N, beams) to scans `b`.

    A step sideways looks much like a turn, so both are fitted at once, to first order.
    """
    a, b = (np.log(np.maximum(x, _NEAREST * x.mean()), dtype=np.float32) for x in (a, b))
    middle, change, gap = (a + b) / 2, b - a, math.tau / a.shape[1]
    ahead, behind = np.roll(middle, -1, axis=1) - middle, middle - np.roll(middle, 1, axis=1)
    slope = (ahead + behind) / (2 * gap)
    shift = np.exp(1j * gap * np.arange(a.shape[1], dtype=np.float32) - middle) * (1j * slope - 1)
    design = np.stack([slope, shift.real, shift.imag], axis=1)
    # At a corner or a door frame, neighbouring beams do not show the slope.
    weight = smooth = _cauchy(ahead - behind) ** 2
    for _ in range(_ROUNDS):
        weighted = design * weight[:, None]
        fit = np.linalg.solve(
            weighted @ design.mT + _RIDGE * np.eye(3), weighted @ change[..., None]
        )
        weight = smooth * _cauchy(change - (fit.astype(np.float32) * design).sum(axis=1))
    return fit[:, 0, 0]


def _cauchy(error: np.ndarray) -> np.ndarray:
    scale = _CAUCHY * np.median(np.abs(error[:: 1 + len(error) // _SAMPLE])) + _RIDGE
    return 1 / (1 + (error / scale) ** 2)
