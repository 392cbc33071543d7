"""JAX environments and buffers, with the real packages where they are light."""

import types
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gwm_jax as gwm


def test_gymnax_keeps_each_last_observation_and_tells_a_fall_from_a_time_limit():
    import gymnax

    env, params = gymnax.make("CartPole-v1")
    data = gwm.jax_envs.collect(env, params.replace(max_steps_in_episode=20), transitions=900)
    # A cart moves by its speed in every step, so no step spans a reset.
    np.testing.assert_allclose(data.next_obs[:, 0], data.obs[:, :2] @ [1, 0.02], atol=1e-6)
    np.testing.assert_array_equal(data.terminal, np.abs(data.next_obs[:, 2]) > np.radians(12))
    lengths = np.bincount(data.episode)
    assert len(data) == 900 and lengths.max() == 20 and 5 < data.terminal.sum() < len(lengths) - 5


def test_xminigrid_ends_only_at_its_goal():
    import xminigrid
    from xminigrid.wrappers import GymAutoResetWrapper

    env, params = xminigrid.make("MiniGrid-Empty-5x5")
    data = gwm.jax_envs.collect(env, params, transitions=2000)
    assert data.terminal.any() and set(data.action) == set(range(6))
    np.testing.assert_array_equal(data.terminal, data.reward > 0)
    assert np.bincount(data.episode).max() == params.max_steps
    goes_on = np.diff(data.episode) == 0
    np.testing.assert_array_equal(data.next_obs[:-1][goes_on], data.obs[1:][goes_on])
    with pytest.raises(gwm.InputError, match="last observation"):
        gwm.jax_envs.collect(GymAutoResetWrapper(env), params)


class Timestep(NamedTuple):
    """As navix's, which brings too much with it to install."""

    observation: jax.Array
    reward: float = 0.0

    def is_termination(self):
        return self.observation[0] == 3

    is_done = is_termination


def test_the_step_by_which_navix_resets_is_never_taken():
    def step(_, now, action):
        return Timestep(jnp.where(now.is_done(), 0, now.observation + action))

    members = {"reset": lambda *_: Timestep(jnp.zeros(1)), "step": step, "action_set": (0, 1)}
    env = type("Environment", (), {"__module__": "navix.environments", **members})()
    data = gwm.jax_envs.collect(env, transitions=100)
    np.testing.assert_array_equal(data.next_obs[:, 0], data.obs[:, 0] + data.action)
    with pytest.raises(gwm.InputError, match="pass one of gymnax"):
        gwm.jax_envs.collect(types.SimpleNamespace())


@pytest.mark.parametrize("added", [45, 130])
def test_a_flashbax_buffer_is_read_oldest_first_with_no_step_across_a_reset(added):
    import flashbax

    rng = np.random.default_rng(0)
    action, done = rng.normal(size=(4, added, 2)), np.tile(np.arange(added) % 20 == 19, (4, 1))
    obs = np.cumsum(action + 30 * done[..., None], axis=1) - action - 30 * done[..., None]
    steps = {"obs": obs, "action": action, "done": done}
    buffer = flashbax.make_trajectory_buffer(4, 8, 2, 1, 2, max_length_time_axis=100)
    state = buffer.init(jax.tree.map(lambda x: jnp.asarray(x[0, 0]), steps))
    for part in np.split(np.arange(added), 5):
        state = buffer.add(state, jax.tree.map(lambda x, at=part: jnp.asarray(x[:, at]), steps))
    data = gwm.jax_envs.from_flashbax(state)
    moved = ~data.terminal if data.terminal is not None else slice(None)
    np.testing.assert_allclose((data.next_obs - data.obs)[moved], data.action[moved], atol=1e-3)
    assert len(data) >= 0.9 * 4 * min(added, 100) and np.abs(data.next_obs - data.obs).max() < 9
