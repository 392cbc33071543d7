import numpy as np
import pytest

import gwm_jax as gwm


def test_any_gymnasium_id_gives_the_same_data_whatever_the_workers():
    alone, parallel = (
        gwm.World("CartPole-v1", transitions=900, workers=n).collect() for n in (0, 2)
    )
    np.testing.assert_equal(alone.arrays(), parallel.arrays())
    # The cart moves by its speed for 0.02 s, which a step across a reset would not.
    moved = alone.next_obs[:, 0] - alone.obs[:, 0]
    np.testing.assert_allclose(moved, 0.02 * alone.obs[:, 1], atol=1e-5)
    assert alone.terminal.sum() > 10


def test_discrete_observations_are_one_hot():
    data = gwm.World("FrozenLake-v1", transitions=50).collect()
    assert data.obs.shape == (50, 16)
    assert (data.obs.sum(axis=1) == 1).all()


def test_dictionary_observations_keep_their_numbers():
    world = gwm.World("MiniGrid-Empty-5x5-v0", transitions=20)
    assert world.collect().obs.shape == (20, 4 + 7 * 7 * 3)
    assert world.replace(keys=["direction"]).collect().obs.shape == (20, 4)
    with pytest.raises(gwm.InputError, match="no numbers under mission"):
        world.replace(keys=["mission"]).collect()


@pytest.mark.parametrize(("name", "latent"), [("vehicle", "SE2"), ("gimbal", "SO3")])
def test_bodies_move_as_their_group_does(name, latent):
    data = gwm.World(name, transitions=50).collect()
    step = data.action @ ([[0.3, 0, 0], [0, 0, 0.6]] if name == "vehicle" else 0.5 * np.eye(3))
    group = gwm.groups.parse(latent)
    assert group.distance(group.move(data.state, step), data.next_state).max() < 1e-4
