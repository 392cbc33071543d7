import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import gwm_jax as gwm


@pytest.mark.parametrize("name", ["passage", "torus", "minigrid"])
def test_worlds_follow_the_gymnasium_interface(name):
    with gwm.World(name).make() as env:
        check_env(env, skip_render_check=True)


def test_rings_wrap():
    ring, torus = gwm.World("passage").collect(), gwm.World("torus", size=3, columns=4).collect()
    np.testing.assert_array_equal(
        ring.next_state[:, 0], (ring.state[:, 0] + 2 * ring.action - 1) % 7
    )
    np.testing.assert_array_equal(
        torus.next_state, (torus.state + np.eye(2)[torus.action]) % [3, 4]
    )
    assert (ring.obs.shape, torus.obs.shape) == ((14, 7), (24, 7))


def test_minigrid_has_200_pairs_and_20_are_blocked():
    data = gwm.World("minigrid").collect()
    assert data.obs.shape == (200, 14)
    assert (data.obs == data.next_obs).all(axis=1).sum() == 20
    turned = data.action == 1
    np.testing.assert_array_equal(data.next_state[turned, 2], (data.state[turned, 2] + 1) % 4)


def test_random_walks_depend_on_the_seed_alone():
    a, b, c = (gwm.World("torus", transitions=120, seed=s).collect() for s in (3, 3, 4))
    assert len(a) == 120
    assert a.obs.tobytes() == b.obs.tobytes() != c.obs.tobytes()
    goes_on = a.episode[1:] == a.episode[:-1]
    np.testing.assert_array_equal(a.next_obs[:-1][goes_on], a.obs[1:][goes_on])


def test_a_goal_ends_the_episode():
    data = gwm.World("torus", goal=(2, 2)).collect()
    np.testing.assert_array_equal(data.terminal, (data.next_state == 2).all(axis=1))
    assert set(data.reward) == {-1}


@pytest.mark.parametrize(
    ("options", "message"),
    [({"size": 1}, "at least 2"), ({"size": 999}, "limit"), ({"turn": 3}, "no option 'turn'")],
)
def test_bad_options(options, message):
    with pytest.raises(gwm.InputError, match=message):
        gwm.World("torus", **options).collect()
