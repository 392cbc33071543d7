"""The body model: from a state vector to predictions in its own units, intervals and a policy."""

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import gwm_jax as gwm
from tests.mapping.bodies import car, flyer, log

QUICK = {"steps": 400, "config": {"batch_size": 256, "horizon": 8}}


def predicted(model, obs, action, dt=None):
    z = model.rollout(model.encode(obs[:, 0]), action.swapaxes(0, 1), dt)
    return np.asarray(model.decode(z)).swapaxes(0, 1)


def moved(state, turn=2.0, shift=100.0):
    place, velocity = ((state[..., n] + 1j * state[..., n + 1]) * np.exp(1j * turn) for n in (0, 2))
    return np.stack(
        [place.real + shift, place.imag, velocity.real, velocity.imag, state[..., 4] + turn], -1
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return gwm.train(
        log(*car(40)), "auto", seeds=2, out=tmp_path_factory.mktemp("car") / "run", **QUICK
    )


def test_a_car_is_read_and_predicted_in_metres_better_than_by_the_plain_models(run):
    assert (run.config["model"], run.config["symmetries"]) == ("body", "0 1 heading")
    assert run.metrics["verdict"] == ["good"] * 2
    assert "do not depend on column 0, column 1 or the heading" in run.metrics["notes"][0]
    state, action = car(steps=20, seed=1)
    assert np.abs(predicted(gwm.load(run.path), state, action) - state[:, 1:])[..., :2].mean() < 0.1
    errors = {
        name: np.array(x)[:, 3, 0] for name, x in run.metrics["errors"].items() if np.ndim(x) == 3
    }
    assert all(
        (errors["model"] < errors[name] / 2).all() for name in ("mlp", "linear", "no_change")
    )
    assert "Errors in the log" in (run.path / "report.html").read_text()


def test_the_symmetries_that_it_claims_hold_exactly(run):
    state, action = car(steps=20, seed=1)
    here, there = (predicted(run.model(), each, action) for each in (state, moved(state)))
    np.testing.assert_allclose(there, moved(here), atol=2e-3)


def test_a_wind_breaks_the_symmetry_of_the_heading_but_not_that_of_the_place():
    assert gwm.train(log(*car(40, wind=1.5)), "auto", **QUICK).config["symmetries"] == "0 1"


def test_intervals_hold_nine_tenths_of_fresh_runs_and_widen_away_from_the_log(run):
    ensemble, (state, action) = gwm.ensemble(run, log(*car(40))), car(60, 20, seed=1)
    low, _, high = ensemble.interval(state[:, 0], action.swapaxes(0, 1))
    true = state[:, 1:].swapaxes(0, 1)
    assert 0.83 < np.mean((low <= true) & (true <= high)) < 0.96
    fast = ensemble.interval(state[:, 0] * [1, 1, 8, 8, 1], action.swapaxes(0, 1))
    assert np.mean(fast.high - fast.low) > 3 * np.mean(high - low)
    with pytest.raises(gwm.InputError, match="are calibrated for"):
        ensemble.interval(state[0, 0], np.zeros((70, 2)))


def test_a_policy_trained_in_the_model_drives_to_a_place_and_stops(run):
    model, (state, _) = run.model(), car(16, 1, seed=2)
    policy = gwm.planner(model, log(*car(40)), using=gwm.control.LearnedPolicy(400, 60))
    obs, goals = state[:, 0], state[::-1, 0] * [1, 1, 0, 0, 1]
    carry, step = jax.vmap(policy.init)(goals), jax.jit(jax.vmap(policy.step, (0, None, 0)))
    for _ in range(80):
        carry, action = step(carry, jax.random.key(0), obs)
        x, y, vx, vy, heading = obs.T
        (push, steer), speed = np.asarray(action).T, vx * np.cos(heading) + vy * np.sin(heading)
        for _ in range(10):
            x, y = x + 0.02 * speed * np.cos(heading), y + 0.02 * speed * np.sin(heading)
            heading, speed = heading + 0.02 * speed * steer, speed + 0.02 * (3 * push - 0.3 * speed)
        obs = np.column_stack([x, y, speed * np.cos(heading), speed * np.sin(heading), heading])
    assert np.median(np.linalg.norm((obs - goals)[:, :2], axis=1)) < 0.5
    assert isinstance(model.planner, gwm.control.LearnedPolicy)


def test_uneven_steps_far_from_the_origin():
    dt = np.random.default_rng(0).uniform(0.05, 0.4, (40, 60))
    state, action = car(40, dt=dt)
    state[..., :2] += [5e5, 4e6]
    config = QUICK["config"] | {"symmetries": "0 1 heading", "lag": 0}
    model = gwm.train(log(state, action, dt=dt.ravel()), "auto", steps=400, config=config).model()
    missed = predicted(model, state, action[:, :10], dt[:, :10].T) - state[:, 1:11]
    assert np.abs(missed[..., :2]).mean() < 0.05


@pytest.mark.parametrize(
    "spell", [lambda r: -r.as_quat(), lambda r: r.as_euler("xyz", degrees=True)]
)
def test_a_flyer_decodes_as_it_was_spelt_and_turns_about_the_vertical(spell):
    state, turn, action = flyer()
    obs = np.dstack([state, spell(turn).reshape(*state.shape[:2], -1)])
    config = {"symmetries": "0 1 2 x_axis y_axis", "lag": 4, "horizon": 2}
    model = gwm.train(log(obs, action), "auto", steps=2, config=config).model()
    np.testing.assert_allclose(model.decode(model.encode(obs)), obs, atol=2e-3)
    yaw = Rotation.from_rotvec([0, 0, 2.0])
    first = np.hstack(
        [
            yaw.apply(obs[:, 0, :3]),
            yaw.apply(obs[:, 0, 3:6]),
            obs[:, 0, 6:9],
            spell(yaw * turn[::61]),
        ]
    )
    here, there = (predicted(model, x, action[:, :10])[:, -1, :3] for x in (obs, first[:, None]))
    np.testing.assert_allclose(there, yaw.apply(here.astype(float)), atol=1e-3)
    assert np.abs(here - obs[:, 10, :3]).mean() < 0.02  # by the linear fit alone


def test_what_the_body_model_has_no_use_for_is_refused_or_goes_to_another():
    data, config = log(*car()), {"symmetries": ""}
    for options in ({"losses": {"volume": 2}}, {"sweep": {"temperature": [1, 2]}}):
        with pytest.raises(gwm.InputError, match="--model=group"):
            gwm.train(data, "auto", config=config, **options)
    with pytest.raises(gwm.InputError, match="state vector"):
        gwm.train(gwm.World("lidar", transitions=200).collect(), model="body")
    with pytest.raises(gwm.InputError, match="does not decode"):
        (model := gwm.train(gwm.World("passage"), steps=2).model()).decode(model.encode(np.eye(7)))


def test_each_round_adds_the_planners_own_steps_and_trains_on(tmp_path):
    world, config = (
        gwm.World("Pendulum-v1", transitions=200),
        {"steps": 5, "symmetries": "", "lag": 0},
    )
    task = gwm.control.task_of(world)
    task.trials()[2:] = []
    gwm.run_agent(
        world, gwm.control.LearnedPolicy(3, 5), task=task, rounds=1, config=config, out=tmp_path
    )
    grown = gwm.load_data(tmp_path / "rounds" / "seed_0_round_1.npz", assume={"checks": "off"})
    np.testing.assert_array_equal(grown.obs[:200], world.collect().obs)
    assert len(grown) == 400 and len(np.unique(grown.action[200:])) > 100
    assert gwm.evaluate(tmp_path / "rounds" / "seed_0_round_1")["seeds"] == [0]
