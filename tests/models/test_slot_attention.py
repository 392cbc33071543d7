import flax.linen as nn
import jax
import numpy as np

from gwm_jax.methods.objects.slot_attention import _Attention, _Replacing


def test_the_gru_computes_what_flaxs_does_from_the_same_weights():
    state, x = jax.random.normal(jax.random.key(0), (2, 3, 16))
    (expected, _), variables = nn.GRUCell(16).init_with_output(jax.random.key(1), state, x)
    np.testing.assert_allclose(_Replacing().apply(variables, state, x), expected, atol=1e-6)


def test_untrained_attention_gives_two_kinds_of_token_to_two_slots():
    kinds = jax.nn.standardize(jax.random.normal(jax.random.key(0), (100, 2, 16)))
    noise = jax.random.normal(jax.random.key(1), (100, 2, 16))
    (_, attention), _ = _Attention().init_with_output(jax.random.key(2), kinds.repeat(4, 1), noise)
    owners = np.argmax(attention, axis=1)
    assert np.mean(owners[:, 0] != owners[:, -1]) > 0.95
    assert np.median(np.max(attention, axis=1)) > 0.99
