import jax
import jax.test_util
import numpy as np
import pytest

from gwm_jax.nets.layers import dense


@pytest.mark.parametrize("width", [3, 9])
def test_a_dense_layer_has_the_right_derivatives_in_both_modes(width):
    layer, x = dense(width), np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    variables = layer.init(jax.random.key(0), x)
    np.testing.assert_allclose(layer.apply(variables, x), x @ variables["params"]["kernel"], 1e-5)
    jax.test_util.check_grads(layer.apply, (variables, x), order=1, eps=0.1)
