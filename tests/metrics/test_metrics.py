import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gwm_jax import metrics
from gwm_jax.groups import Euclidean


@pytest.mark.parametrize(
    ("distances", "expected"),
    [
        ([1, 2, 3], 1),
        ([2, 1, 3], 2),
        ([1, 1, 3], 2),
        ([0, 0, 0], 3),
        ([np.nan, 2, 3], 3),
        ([np.inf, np.inf, 3], 3),
        ([1, np.nan, 3], 2),
    ],
)
def test_ties_and_non_finite_values_count_against_the_model(distances, expected):
    assert metrics.rank(jnp.array([distances], float), jnp.array([0])) == expected


def test_scores():
    expected = {"hits_at_1": 25, "hits_at_5": 75, "mrr": 45}
    assert metrics.ranking_scores([1, 2, 5, 10]) == pytest.approx(expected)


def test_angle_error_forgives_sign_and_offset_only():
    true = np.linspace(0, 2 * np.pi, 100, endpoint=False)
    wobble = np.radians(4) * (-1) ** np.arange(100)
    assert metrics.angle_error(2 - true + wobble, true) == pytest.approx(4)
    assert metrics.angle_error(2 * true, true) == pytest.approx(90, abs=2)


def test_r_squared():
    true = np.array([[0.0, 0], [1, 0], [0, 1], [1, 1]])
    assert metrics.r_squared(true @ [[1, 2], [3, 4]] + 5, true) == pytest.approx(1)
    assert metrics.r_squared(true[:, :1], true) == pytest.approx(0.5)
    assert np.isnan(metrics.r_squared(true * np.nan, true))


def test_a_fused_distance_never_beats_itself():
    candidates = jax.random.normal(jax.random.key(0), (256, 3))
    predicted = candidates + 1e-3 * jax.random.normal(jax.random.key(1), (256, 3))

    @jax.jit
    def ranks(a, b):
        return metrics.rank(Euclidean(3).pairwise_distance(1.4 * a, 1.4 * b), np.arange(256))

    assert (ranks(predicted, candidates) == 1).all()
