"""λ_K = C(N, K)·λ_L, by enumeration, for N = 4 objects, K = 2 slots and two cells.

A full state is an ordered choice of K objects with a cell for each. We store it by ascending id, so
a library permutation renames the scene and reorders the slots. Actions name a slot. The relation
needs more than a homomorphism onto the slot model:

1. λ is a uniform mean over all (g, s, a, s'), even where s' is in another scene.
2. The full model's errors have one sign across the scenes of each slot state, as they do when it
   keeps the scene or spreads evenly over scenes. Otherwise only λ_K ≤ C(N, K)·λ_L holds.
"""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest

from gwm_jax import metrics

SCENES = list(itertools.combinations(range(4), 2))
CELLS = list(itertools.product(range(2), repeat=2))
SLOT_MODEL = np.random.default_rng(0).dirichlet(np.ones(4), (4, 2))


def slot_error(table):
    swapped = [CELLS.index(cells[::-1]) for cells in CELLS]
    return metrics.table_equivariance_error(table, [range(4), swapped], [[0, 1], [1, 0]])


def full_error(table):
    """`table` is (scene, cells, slot acted on, scene', cells')."""
    errors = []
    for g, (number, scene) in itertools.product(
        itertools.permutations(range(4)), enumerate(SCENES)
    ):
        renamed = [SCENES.index(tuple(sorted(g[i] for i in other))) for other in SCENES]
        # The slots of s, and so of s', swap if g reverses the order of s's objects.
        order = -1 if g[scene[0]] > g[scene[1]] else 1
        cells = [CELLS.index(each[::order]) for each in CELLS]
        image = table[renamed[number]][np.ix_(cells, [0, 1][::order], renamed, cells)]
        errors.append(np.abs(table[number] - image).mean())
    return np.mean(errors)


@pytest.mark.parametrize("scenes", [np.eye(6), np.full((6, 6), 1 / 6)], ids=["keeps", "spreads"])
def test_the_slot_error_is_the_full_error_times_the_number_of_scenes(scenes):
    full = np.einsum("ij,sat->isajt", scenes, SLOT_MODEL)
    assert slot_error(SLOT_MODEL) > 0.01
    assert slot_error(SLOT_MODEL) == pytest.approx(len(SCENES) * full_error(full))


def test_a_homomorphism_alone_gives_only_a_bound():
    shares = np.random.default_rng(1).dirichlet(np.ones(6), (6, 4, 2, 4)).swapaxes(3, 4)
    full = shares * SLOT_MODEL[:, :, None]
    np.testing.assert_allclose(full.sum(axis=3), np.broadcast_to(SLOT_MODEL, (6, 4, 2, 4)))
    assert slot_error(SLOT_MODEL) < 0.9 * len(SCENES) * full_error(full)


def test_the_deterministic_error():
    def error(step):
        return metrics.equivariance_error(
            lambda z, a: z + step * a,
            jnp.array([[1.0, 5.0]]),
            jnp.array([[1.0, 0.0]]),
            on_state=jnp.fliplr,
            on_action=jnp.fliplr,
            distance=lambda a, b: jnp.abs(a - b).sum(-1),
        )

    assert error(jnp.array([2.0, 2.0])) == 0
    assert error(jnp.array([2.0, 5.0])) == 3
