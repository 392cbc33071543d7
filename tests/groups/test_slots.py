import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gwm_jax import groups


def test_permutations_act_on_slots():
    group, slots = groups.Permutations(3), jnp.array([[10.0], [20.0], [30.0]])
    np.testing.assert_array_equal(group.act(jnp.array([1, 2, 0]), slots), [[30], [10], [20]])
    a, b = group.sample(jax.random.key(0), (2, 10))
    np.testing.assert_array_equal(
        group.act(group.compose(a, b), slots), group.act(a, group.act(b, slots))
    )


@pytest.mark.parametrize("spec", ["R2", "S1xR1"])
@pytest.mark.parametrize("metric", ["l1", "squared"])
def test_the_matching_distance_is_the_least_over_all_orders(spec, metric):
    space = groups.Slots(groups.parse(spec), 4)
    a, b = space.slot.sample(jax.random.key(0), (2, 6, 4))
    every = space.symmetry.act(jnp.array(list(itertools.permutations(range(4))))[:, None], a)
    expected = space.slot.distance(every, b, metric).sum(-1).min(0)
    np.testing.assert_allclose(space.distance(a, b, metric), expected, rtol=1e-5)
    np.testing.assert_allclose(
        space.pairwise_distance(a, b, metric).diagonal(), expected, rtol=1e-5
    )


def test_reordered_slots_are_at_distance_zero_with_a_finite_gradient():
    space = groups.Slots(groups.Circle(), 3)
    a = space.slot.sample(jax.random.key(0), (3,))
    value, gradient = jax.value_and_grad(space.distance)(a, a[::-1])
    assert value == 0
    assert jnp.isfinite(gradient).all()
    assert jnp.isnan(space.distance(a * jnp.nan, a))
