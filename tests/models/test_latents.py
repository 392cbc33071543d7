import re

import jax
import numpy as np

from gwm_jax.groups import Euclidean
from gwm_jax.methods.objects.latents import AlignedSlots, SlotLatent

SPACE = AlignedSlots(Euclidean(1), scale=1.0, inverts=True)


def test_objects_that_pick_one_slot_share_it_under_the_pseudo_inverse():
    z = SlotLatent(np.float32([[6], [5]]), np.float32([[1, 0], [0, 1], [1, 0]]))
    both = jax.tree.map(lambda part: np.stack([part, np.flip(part, 0)]), z)
    np.testing.assert_allclose(SPACE.lift(both)[..., 0], [[3, 5, 3], [2.5, 6, 2.5]], rtol=1e-5)


def test_the_lift_has_no_batched_svd_to_deadlock_a_cpu():
    z = SlotLatent(np.ones((2, 7, 3, 1), np.float32), np.ones((2, 7, 4, 3), np.float32))
    program = jax.jit(jax.vmap(SPACE.lift)).trace(z).lower(lowering_platforms=("cpu",)).as_text()
    assert set(re.findall(r"gesdd.* : \(tensor<(\w+)>\)", program)) == {"3x4xf32"}
