"""Closer look-alikes for a scanner that sees all round.

A turn only rolls its beams. Once headings are roughly known, every scan can be rolled to face one
way, and a frame then finds its like among all the visits to its place, whichever way they faced.
"""

import dataclasses
import math

import numpy as np

from gwm_jax.layout import pose_graph
from gwm_jax.layout.angles import Angles
from gwm_jax.layout.pose_graph import PoseGraph

_STEADIER = 0.7  # the change over a step once scans are rolled, over that before
_FAR = 4  # times the usual distance between look-alikes


def rematched(graph: PoseGraph, heading: Angles, place: np.ndarray) -> PoseGraph | None:
    """With new pairs, whose action is the turn between them. `place` (S,) is complex.

    None unless this heading rolls the features.
    """
    beams = graph.features.shape[1]
    roll = np.round(heading.values * beams / math.tau).astype(int)
    rolled = [
        np.take_along_axis(graph.features, (np.arange(beams) + way * roll[:, None]) % beams, 1)
        for way in (0, 1, -1)
    ]
    changes = [np.abs(graph.change(each)[graph.is_move]).mean() for each in rolled]
    if min(changes) > _STEADIER * changes[0]:
        return None
    x = pose_graph.principal(rolled[int(np.argmin(changes))], is_picture=True)
    i, j = pose_graph.look_alikes(graph, x, 1.0)
    apart = np.abs(place[i] - place[j])
    i, j = (ends[apart < _FAR * np.median(apart)] for ends in (i, j))
    turn = np.angle(np.exp(1j * (roll[j] - roll[i]) * math.tau / beams))
    matched = pose_graph.with_pairs(graph, i, j)
    turning = np.outer(turn, heading.turns / (heading.turns @ heading.turns))
    return dataclasses.replace(matched, action=np.vstack([graph.action[~graph.is_pair], turning]))
