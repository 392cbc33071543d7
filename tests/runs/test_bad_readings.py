"""One bad reading must not spoil a belief or a plan, and far coordinates keep their steps."""

from pathlib import Path

import jax
import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.data.formats import ObservationFormat

STORED = Path(__file__).parents[1] / "fixtures" / "v2"
UTM = np.array([500_000, 5_400_000])


def walk(count=600):
    action = np.random.default_rng(0).uniform(-1, 1, (count, 2))
    obs = np.random.default_rng(1).uniform(0, 4, (count, 2))
    return obs, action, obs + 0.2 * action


@pytest.fixture(scope="module")
def far():
    obs, action, after = walk()
    data = gwm.Transitions(obs=obs + UTM, action=action, next_obs=after + UTM)
    return gwm.train(data, "R2", steps=300), data


@pytest.mark.parametrize("name", ["histogram", "velocity", "particles", "walls"])
def test_a_filter_coasts_over_a_bad_view_and_recovers(name):
    model = gwm.load(STORED / name)
    with np.load(STORED / f"{name}.npz") as stored:
        obs, action, whole = stored["obs"].astype(float), stored["action"], stored["filtered"]
    obs.reshape(len(obs), -1)[[0, 4], 0] = np.nan
    z, without = model.filter(obs, action), model.filter(obs[1:4], action[1:3])
    assert np.isnan(z[0]).all() and np.isfinite(z[1:]).all()
    np.testing.assert_allclose(z[1:4], without, atol=1e-4)
    size, expected = model.group.size, model.predict(z[3], action[3])
    usual = model.group.distance(whole[1:, :size], whole[:-1, :size]).max()
    assert model.group.distance(z[4, :size], expected[:size]) < usual / 2
    assert np.isnan(model.encode(obs[4])).all()


@pytest.mark.parametrize("name", ["velocity", "particles", "histogram", "tabletop"])
def test_filters_work_in_64_bits(name):
    with np.load(STORED / f"{name}.npz") as stored, jax.enable_x64(True):
        obs, action = stored["obs"][:4], stored["action"][:3]
        wide = gwm.load(STORED / name).filter(obs if obs.ndim > 2 else obs.astype(float), action)
        first = stored["pose" if name == "tabletop" else "filtered"]
    wide = wide.pose if name == "tabletop" else wide
    assert np.isfinite(wide).all()
    if name != "tabletop":
        np.testing.assert_allclose(wide, first[:4], atol=1e-2)


@pytest.mark.slow
def test_rigid_bodies_train_and_plan_in_64_bits():
    data = gwm.World("tabletop", transitions=600, pixels=False).collect()
    with jax.enable_x64(True):
        policy = gwm.planner(gwm.train(data, model="rigid", steps=20).model(), data)
        action = policy.step(policy.init(data.obs[99]), jax.random.key(0), data.obs[0])[1]
    assert np.abs(action).max() <= 1


def test_a_planner_goes_on_by_its_prediction(far):
    run, data = far
    policy, place = gwm.planner(run.model(), data), UTM + 1.0
    carry = policy.init(UTM + 3.0)
    for step in range(25):
        seen = place * np.nan if step in (0, 3, 4) or step > 21 else place
        carry, action = policy.step(carry, jax.random.key(step), seen)
        place = place + 0.2 * np.asarray(action)
        assert step or np.abs(action).max() < 0.5
    assert np.linalg.norm(place - UTM - 3) < 0.25
    with pytest.raises(gwm.InputError, match="goal has NaN"):
        policy.init(UTM * np.nan)


def test_far_coordinates_keep_their_steps_after_a_long_rest():
    moving = walk()[0] + UTM
    frames = np.vstack([np.tile(moving[0], (2100, 1)), moving])
    data = gwm.Transitions(obs=frames[:-1], action=np.zeros(2699), next_obs=frames[1:])
    centred = ObservationFormat.infer(data).canonical(frames)
    np.testing.assert_allclose(centred, frames - moving[0], atol=1e-6)


def test_far_coordinates_that_were_rounded_are_refused(far):
    run, data = far
    with pytest.raises(gwm.InputError, match="float32, which cannot hold"):
        jax.jit(run.model().encode)(data.obs)
    with jax.enable_x64(True):
        z = jax.jit(run.model().encode)(data.obs)
    np.testing.assert_allclose(z, run.model().encode(data.obs), atol=1e-4)
    with pytest.raises(gwm.InputError, match="moves were rounded away"):
        steps = np.cumsum(0.2 * walk()[1], axis=0) + UTM
        rounded = steps.astype(np.float32)
        gwm.train(gwm.Transitions(obs=rounded[:-1], action=walk()[1][1:], next_obs=rounded[1:]))


def test_slips_of_the_hand_are_named_or_work(far):
    run, data = far
    for slip in (
        lambda: gwm.planner(run, data),
        lambda: gwm.planner(run.model(), "log.csv"),
        lambda: gwm.discover("log.csv"),
        lambda: gwm.evaluate(run, data),
    ):
        with pytest.raises(gwm.InputError, match="; pass "):
            slip()
    z = run.model().encode(data.obs[:0])
    assert run.model().predict(z, data.action[:0]).shape == z.shape == (0, 2)
