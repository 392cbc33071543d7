import gymnasium
import jax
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


class Strict(gymnasium.Env):
    """Its last frame is blank, its `state` is ragged, and it takes only its space's own type."""

    observation_space = gymnasium.spaces.Box(0, 255, (8, 8), np.uint8)
    state = ([0.0, 1.0], 2.0)

    def __init__(self, dtype="int8"):
        self.action_space = gymnasium.spaces.Box(-2, 2, (2,), np.dtype(dtype))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.uniform(60, 190, 2), 0
        return np.uint8(np.tile(self.place, (8, 4))), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.place, self.steps = self.place + action, self.steps + 1
        is_over = self.steps == 10
        frame = np.uint8(np.tile(self.place, (8, 4)) * (not is_over))
        return frame, float(is_over), is_over, False, {}


gymnasium.register("Strict-v0", Strict)


def test_collected_data_is_checked_too():
    data = gwm.World("Strict-v0", transitions=200).collect()
    assert len(data) == 180 and data.next_obs.min() > 0
    assert data.terminal.sum() == data.reward.sum() == 20


@pytest.mark.parametrize("dtype", ["int8", "int64", "float16"])
def test_a_policy_acts_in_the_spaces_own_type(dtype):
    world = gwm.World("Strict-v0", transitions=200, dtype=dtype)
    data = world.collect()
    model = gwm.train(data, "R2", steps=2, memory="off", config={"spectral_steps": 0}).model()
    policy = gwm.planner(model, data, horizon=2)
    action = policy(jax.random.key(0), data.obs[0], data.obs[50])
    assert world.make().action_space.contains(np.asarray(action))
