import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import gwm_jax as gwm
from gwm_jax.envs.lidar import floor_plan


def test_it_follows_the_gymnasium_interface():
    with gwm.World("lidar").make() as env:
        check_env(env, skip_render_check=True)


def test_ranges_and_moves_in_one_room():
    with gwm.World("lidar", rooms=1, beams=4, noise=0, slip=0).make() as env:
        obs, _ = env.reset(options={"state": (2, 3, np.pi)})
        np.testing.assert_allclose(obs[:2], [2, 3], atol=1e-5)  # ahead, and then to the left
        for _ in range(20):
            obs, *_, info = env.step(np.array([1.0, 0.0]))
        # Seven steps of 0.25 m, and the next would hit the wall.
        np.testing.assert_allclose([obs[0], info["state"][0], info["time"]], [0.25, 0.25, 5], 1e-5)


def test_a_plan_depends_on_its_seed_alone():
    a, b, c = (gwm.World("lidar", plan=n, transitions=20).collect().obs for n in (3, 3, 4))
    assert a.tobytes() == b.tobytes() != c.tobytes()


def test_too_many_rooms():
    with pytest.raises(gwm.InputError, match="1 to 6 rooms"):
        gwm.World("lidar", rooms=7).make()


def test_every_seed_gives_a_flat_of_six_rooms():
    # The outline, and then two walls for each door and four for each cupboard.
    assert {len(floor_plan(seed, 6)) for seed in range(200)} == {4 + 2 * 5 + 4 * 6}
