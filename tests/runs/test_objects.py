import jax
import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.data.dataset import index
from gwm_jax.methods.objects.slot_choice import broken_prior
from gwm_jax.runs.setup import prepare

SMALL = gwm.World("shapes", library=6, objects=3, transitions=1000)


def test_howm_generalises_to_new_scenes_on_a_texture_off_the_grid(tmp_path):
    world = gwm.World("rush_hour", library=8, transitions=20_000, background="texture", shift=3)
    run = gwm.train(world, out=tmp_path)
    assert run.metrics["test"]["mrr_5_steps"][0] > 99.5 > run.metrics["no_change"]["mrr_5_steps"][0]
    assert run.metrics["equivariance"]["slots"][0] < 1e-4
    assert run.metrics["equivariance"]["library"][0] < 0.3

    data, model = (
        gwm.World("rush_hour", **world.options, transitions=1000, seed=5).collect(),
        gwm.load(tmp_path),
    )
    z, z_next = model.encode(data.obs), model.encode(data.next_obs)
    present = np.sort(np.argsort(z.binding.sum(-1), axis=1)[:, -5:])
    np.testing.assert_array_equal(present, data.state[data.obs_index, :, 0])
    predicted = jax.jit(jax.vmap(model.predict))(z, data.action)
    distances = [np.median(model.group.distance(each, z_next)) for each in (predicted, z)]
    assert distances[0] < 0.3 * distances[1]
    is_blocked = (data.state[data.obs_index] == data.state[data.next_index]).all(axis=(1, 2))
    assert is_blocked.sum() > 20
    np.testing.assert_array_equal(model.group.distance(predicted, z) == 0, is_blocked)
    assert run.config["encoder"] == "pixel_slots"

    # Two cars in a corner must swap places, and each first move takes one farther from its goal.
    env, ids = world.make(), data.state[0, :, :1]
    cells = np.array([[0, 0], [0, 1], [1, 0], [4, 4], [4, 2]])
    start, goal = (np.hstack([ids, each]) for each in (cells, cells[[1, 0, 2, 3, 4]]))
    policy = gwm.planner(model, data)
    carry = policy.init(env.reset(options={"state": goal})[0])
    obs, _ = env.reset(options={"state": start})
    for step in range(20):
        carry, action = policy.step(carry, jax.random.key(step), obs)
        obs, *_, info = env.step(int(action))
        if (info["state"] == goal).all():
            break
    np.testing.assert_array_equal(info["state"], goal)
    page = (tmp_path / "report.html").read_text()
    assert all(title in page for title in ("The slots", "The binding", "A rollout"))


@pytest.mark.parametrize(
    ("background", "chosen", "steps"),
    [
        ("black", {}, 1500),
        ("black", {"collisions": False}, 3000),
        ("changing", {}, 3000),
        ("changing", {"steps": 1500}, 1500),
    ],
)
def test_only_exact_slots_with_collisions_get_fewer_steps(background, chosen, steps):
    with prepare(SMALL.replace(background=background), chosen) as setup:
        assert setup.record.config["steps"] == steps


def test_slots_are_learned_from_motion_where_the_quick_ones_would_fail():
    options = {"library": 4, "objects": 2, "background": "changing", "skins": "textured"}
    config = {"slot_steps": 400, "candidates": 100, "queries": 100}
    run = gwm.train(gwm.World("shapes", transitions=6000, **options), steps=600, config=config)
    assert run.config["encoder"] == "motion_slots"
    data, model = gwm.World("shapes", transitions=200, seed=5, **options).collect(), run.model()
    z, z_next = model.encode(data.obs), model.encode(data.next_obs)
    present = np.sort(np.argsort(z.binding.sum(-1), axis=1)[:, -2:])
    assert np.mean(present == data.state[data.obs_index, :, 0]) > 0.95
    errors = (model.group.distance(x, z_next) for x in (model.predict(z, data.action), z))
    assert np.divide(*map(np.median, errors)) < 0.4


@pytest.mark.parametrize(
    ("world", "reason"),
    [
        (gwm.World("shapes", background="texture"), None),
        (gwm.World("shapes", background="changing"), "the background changes"),
        (gwm.World("shapes", skins="textured"), "an object has several colours"),
        (gwm.World("cubes"), "an object has several colours"),
    ],
)
@pytest.mark.parametrize("noise", [0, 2])
def test_the_quick_slots_priors_are_checked(world, reason, noise):
    data = world.replace(transitions=3000).collect()
    frames = data.frames[:] + np.random.default_rng(0).normal(0, noise, data.frames.shape)
    assert broken_prior(index(data.replace(frames=frames.clip(0, 255).astype(np.uint8)))) == reason


@pytest.mark.parametrize(
    ("options", "slots"),
    [
        ({"model": "howm", "preset": "paper", "latent": "S1xR1"}, 4),
        ({"model": "cswm_n"}, 6),
        ({"model": "cswm_k"}, 3),
        ({"model": "cswm_k_copied"}, 3),
        ({"model": "cwm_n"}, 6),
        ({"model": "monet_bm"}, 6),
    ],
    ids=lambda value: value["model"] if isinstance(value, dict) else "",
)
def test_each_model_learns_and_has_its_symmetry(options, slots):
    config = {"slot_steps": 3, "slot_batch_size": 4, "batch_size": 32, "step_width": 16}
    run = gwm.train(SMALL, steps=40, config=config | {"candidates": 10, "queries": 10}, **options)
    totals = [entry["total"][0] for entry in run.log if entry["phase"] == "main"]
    assert np.mean(totals[-5:]) < np.mean(totals[:2])
    assert run.model().encode(np.zeros((50, 50, 3))).slots.shape[0] == slots
    is_equivariant = run.metrics["equivariance"]["slots"][0] < 1e-3
    assert is_equivariant == (options["model"] != "cwm_n")


def test_object_models_need_pictures():
    with pytest.raises(gwm.InputError, match="needs images"):
        gwm.train(gwm.World("torus"), model="howm")
