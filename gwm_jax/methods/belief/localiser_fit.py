"""What a `Localiser` takes from a map of range scans. It is solved for, and not trained."""

import numpy as np

from gwm_jax.mapping.algebra import Algebra
from gwm_jax.mapping.pose_graph import Forest, PoseGraph
from gwm_jax.mapping.regression import robust_fit
from gwm_jax.mapping.scans import floor_plan
from gwm_jax.methods.belief.localiser import motion_inputs

_UNHINDERED = 0.5  # the share of its step from which a move counts as made
_DOUBLINGS = 3  # of one step, to give the stretches on which turns are fitted
_RADII = np.linspace(0, 0.5, 26)  # that are tried, in median ranges


def constants(graph: PoseGraph, side: int) -> dict[str, np.ndarray]:
    """From a graph of placed scans."""
    assert graph.survey is not None
    found, scanner, moves = graph.survey.candidate, graph.survey.scanner, graph.is_move
    algebra, plan = Algebra(found.group), floor_plan.of(graph.survey, side)
    start = found.poses[graph.source[moves]]
    steps = algebra.step(start, found.poses[graph.target[moves]])
    amounts = graph.action[moves] * graph.action_unit
    made, meant = (
        np.linalg.norm(x[:, :2], axis=1) for x in (steps, graph.action[moves] @ found.gains)
    )
    is_free = made >= _UNHINDERED * meant
    # Odometry that lags errs one way in a step and the other way in the next. A fit to single steps
    # would take that for a smaller gain, which a long prediction then compounds.
    each = np.zeros((len(moves), amounts.shape[1] + 1))
    each[moves] = np.column_stack([amounts, steps[:, 2]])
    sums = Forest.of(graph, moves).integrate(each, _DOUBLINGS)[0]
    turns = robust_fit(sums[:, :-1], sums[:, -1:])[:, 0]
    inputs = np.array(motion_inputs(amounts, turns))  # type: ignore[arg-type]
    motion = robust_fit(inputs[is_free], steps[is_free])
    motion[:, 2] = np.append(turns, 0 * turns)
    expected = inputs @ motion

    def clearance(poses: np.ndarray) -> np.ndarray:
        cells = ((poses[:, :2] / scanner.unit - plan.corner[:2]) / plan.corner[2]).astype(int)
        return plan.clearance[*cells.clip(0, side - 1).T]

    room = clearance(algebra.move(start, expected))
    is_blocked = (room < _RADII[:, None]) & (room < clearance(start))
    missed = np.where(is_blocked, made, np.linalg.norm((expected - steps)[:, :2], axis=1))
    own = {"scanner": np.array(scanner), "motion": motion}
    return plan._asdict() | own | {"radius": _RADII[missed.sum(axis=1).argmin()]}
