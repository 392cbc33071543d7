"""A circle that is walked only once or a few times, so that its loops are too few to vote."""

import math
from collections.abc import Iterator

import numpy as np
import scipy.spatial

from gwm_jax.mapping.candidate import Candidate
from gwm_jax.mapping.pose_graph import Forest, PoseGraph

_MOST_STATES = 2000
_CLOSES = 0.6  # the most `excess` of a lap
_LEAST_LAP = 8  # steps


def propose(graph: PoseGraph) -> Iterator[Candidate]:
    """For one run of one action: the lap after which the views are most nearly seen again."""
    runs = graph.components(~graph.is_pair).max() + 1
    if graph.action.shape[1] != 1 or runs > 1 or not 2 * _LEAST_LAP <= graph.size <= _MOST_STATES:
        return
    travel = Forest.of(graph, ~graph.is_pair).integrate(graph.action)[0][:, 0]
    order = np.argsort(travel)
    x, way = graph.standardised(order), travel[order]
    step, apart = np.median(np.abs(graph.action[graph.is_move])), scipy.spatial.distance.cdist(x, x)
    # How much the view changes over one step, at each state.
    later = np.searchsorted(way, way + step * 0.999).clip(max=len(x) - 1)
    earlier = (np.searchsorted(way, way - step * 0.999, "right") - 1).clip(0)
    own = np.arange(len(x))
    pace = np.maximum(apart[own, later], apart[own, earlier]) + 1e-30

    def excess(lap: float) -> float:
        """By how many steps' worth neighbours from different laps differ more than they should."""
        along = (way - way[0] + step / 4) % lap
        i = np.argsort(along, stable=True)
        j = np.roll(i, -1)
        missed = apart[i, j] / np.maximum(pace[i], pace[j]) - (along[j] - along[i]) % lap / step
        return float(np.mean(missed[np.abs(way[i] - way[j]) > lap / 2].clip(0)))

    laps = step * np.arange(_LEAST_LAP, round(np.ptp(way) / step) + 2)
    excesses = np.array([excess(lap) for lap in laps])
    if len(laps) and excesses.min() < _CLOSES:
        turns = math.tau / laps[[excesses.argmin()]]
        free = np.zeros((graph.size, 0)), np.zeros((1, 0))
        yield Candidate.of_parts("cycle", [(travel * turns, turns)], free)
