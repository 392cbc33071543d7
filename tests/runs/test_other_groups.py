"""Groups that are more than circles and lines: trained, probed, judged and aimed at."""

import jax
import numpy as np
import pytest

import gwm_jax as gwm

QUICK = {"steps": 500, "config": {"batch_size": 240, "queries": 1000}}


@pytest.fixture(scope="module")
def drone():
    data = gwm.World("drone", transitions=8000).collect()
    return gwm.train(data, "SE3", **QUICK), data


def test_a_drone_is_learned_and_its_rotation_is_told_from_its_place(drone):
    metrics = drone[0].metrics
    assert metrics["test"]["hits_at_1"][0] > 90 > metrics["no_change"]["hits_at_1"][0]
    assert metrics["probes"]["rotation_r2"][0] > 0.9 and metrics["probes"]["position_r2"][0] > 0.9
    assert metrics["evidence"][0]["irregular_rotation"] < 0.5


def test_a_goal_can_leave_the_rotation_open(drone):
    run, data = drone
    model, policy = run.model(), gwm.planner(run.model(), data, horizon=2)
    z, key = np.asarray(model.encode(data.obs)), jax.random.key(0)
    # The same rotation elsewhere, and another rotation in the same place.
    near, turned = (np.linalg.norm((z - z[0])[:, part], axis=1) for part in (np.s_[:3], np.s_[3:]))
    goal = data.obs[np.argmax(turned - 10 * near)]
    whole, place = (
        policy(key, data.obs[0], each) for each in (goal, gwm.control.Goal(goal, "angles"))
    )
    assert not np.allclose(whole, place)
    assert gwm.control.goals.ignored(model, "angles").tolist() == [False] * 3 + [True] * 9


def test_a_viewport_that_pans_and_zooms_is_learned():
    metrics = gwm.train(gwm.World("viewport", transitions=8000), **QUICK).metrics
    assert metrics["test"]["hits_at_1"][0] > metrics["no_change"]["hits_at_1"][0] + 40


def test_a_plain_latent_is_a_fair_baseline_where_steps_depend_on_the_state():
    """A step network that is blind to the state at first, as a group's is, would reach only 40."""
    run = gwm.train(gwm.World("Pendulum-v1"), "R2", model="flat")
    assert run.metrics["test"]["hits_at_1"][0] > 60
