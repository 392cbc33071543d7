import jax
import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.mapping.algebra import Algebra


def laps(group, count=240, lap=40):
    """The true poses of a spiral, those by noisy odometry, and its edges: loops join the laps."""
    rng, algebra, width = np.random.default_rng(0), Algebra(group), group.step_size
    steps = np.tile(np.eye(width)[0] + np.eye(width)[-1] * 2 * np.pi / lap, (count, 1))
    steps[:, 0] += np.arange(count) / count

    def reckoned(moves):
        return np.asarray(jax.lax.associative_scan(group.compose, moves), float)

    true = reckoned(algebra.exp(steps))
    source, target = np.r_[: count - 1, : count - lap], np.r_[1:count, lap:count]
    noise = rng.normal(0, 0.01, (len(source), width))
    measured = algebra.move(algebra.between(true[source], true[target]), noise)
    whitening = np.tile(100 * np.eye(width), (len(source), 1, 1))
    edges = gwm.mapping.Edges(source, target, measured, whitening, target - source == 1)
    return true, reckoned(np.vstack([true[:1], measured[: count - 1]])), edges


@pytest.mark.parametrize("spec", ["SE2", pytest.param("SE3", marks=pytest.mark.slow)])
def test_as_many_false_loops_as_true_ones_leave_the_poses_where_they_were(spec):
    group = gwm.groups.parse(spec)
    true, start, edges = laps(group)
    false = gwm.mapping.Edges(*(column[~edges.is_sure] for column in edges))
    source, target = np.random.default_rng(1).integers(len(true), size=(2, len(false.source)))
    both = map(
        np.concatenate, zip(edges, false._replace(source=source, target=target), strict=True)
    )
    clean, despite = (gwm.mapping.solve(group, e, start) for e in (edges, gwm.mapping.Edges(*both)))
    assert group.distance(clean, true).mean() < group.distance(start, true).mean() / 2
    assert group.distance(despite, clean).max() < 0.01
    np.testing.assert_allclose(clean[0], start[0], atol=1e-5)


def test_edges_of_the_wrong_shape_or_to_no_pose_are_refused():
    _, start, edges = laps(group := gwm.groups.SE2())
    with pytest.raises(gwm.InputError, match="whitening must be finite, of shape"):
        gwm.mapping.solve(group, edges._replace(whitening=edges.whitening[:, 0]), start)
    with pytest.raises(gwm.InputError, match="outside 0 to 99"):
        gwm.mapping.solve(group, edges, start[:100])
