"""Training on users' data, in the forms in which they store it."""

import jax
import numpy as np
import pytest

import gwm_jax as gwm


def latents(arrays):
    run = gwm.train(gwm.Transitions(**arrays), "S1", steps=20, config={"spectral_steps": 20})
    model = run.model()
    return model.group.features(model.predict(model.encode(arrays["obs"]), arrays["action"]))


def changed(arrays, obs=lambda x: x, action=lambda a: a):
    return {name: (action if name == "action" else obs)(array) for name, array in arrays.items()}


@pytest.fixture(scope="module")
def ring(lattice):
    arrays = lattice([6], [[1], [-1]])
    return arrays, latents(arrays)


@pytest.mark.parametrize(
    "change",
    [
        {"obs": lambda x: x.astype(bool)},
        {"obs": lambda x: x * 10.0 ** np.arange(-2, 4) + 5},
        {"obs": lambda x: 7 * x.astype(np.int64), "action": lambda a: a[:, None] + 1.0},
        {"action": lambda a: np.eye(2)[a]},
        {"action": lambda a: 5 * a + 2},
    ],
)
def test_types_units_and_action_codes_do_not_matter(ring, change):
    np.testing.assert_allclose(latents(changed(ring[0], **change)), ring[1], atol=0.02)


def test_image_layout_and_range_do_not_matter(ring):
    pictures = np.random.default_rng(0).integers(256, size=(6, 9, 11), dtype=np.uint8)
    grey = changed(ring[0], lambda x: pictures[x.argmax(axis=1)])
    first = changed(grey, lambda x: x[:, None] / 255)
    np.testing.assert_allclose(latents(first), latents(grey), atol=0.02)


def test_an_image_comes_with_a_vector(lattice, tmp_path):
    pictures = np.random.default_rng(0).integers(256, size=(5, 12, 12, 3), dtype=np.uint8)
    arrays = changed(
        lattice([5, 4]), lambda x: {"view": pictures[x[:, :5].argmax(axis=1)], "dial": x[:, 5:]}
    )
    data = gwm.Transitions(**arrays)
    run = gwm.train(data, "T2", steps=200, out=tmp_path)
    assert run.metrics["test"]["hits_at_1"] == [100]
    model = gwm.load(tmp_path)
    np.testing.assert_array_equal(model.encode(arrays["obs"]), model.encode(data.obs))


def test_auto_chooses_on_training_data_and_shows_its_evidence(lattice, tmp_path):
    data = gwm.Transitions(**lattice([6, 4], [[1, 0], [0, 1], [0, -1]], walls=[1]))
    run = gwm.train(data, "auto", seeds=2, steps=300, out=tmp_path)
    assert run.config["latent"] == "S1xR1"
    assert run.metrics["discovery"]["candidates"] == []  # the loops decide
    page = (tmp_path / "report.html").read_text()
    assert "period 6.00" in page
    assert "Loop closure" in page


def test_encode_exports_a_row_for_each_transition(torus_run, tmp_path, gwm_command):
    data = gwm.World("torus").collect()
    gwm.save_data(data, tmp_path / "in.npz")
    line = "encode", f"--run={torus_run.path}", "--data=in.npz", "--seed=1", "--out=z.npz"
    gwm_command(*line, cwd=tmp_path)
    with np.load(tmp_path / "z.npz") as file:
        np.testing.assert_allclose(file["z"], torus_run.model(1).encode(data.obs), atol=1e-5)
        assert torus_run.model().group.distance(file["predicted"], file["next_z"]).max() < 0.3
    assert "already exists" in gwm_command(*line, cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"action": lambda a: a + 1}, "'action' is 2 in row 1"),
        ({"obs": lambda x: x[:, 1:]}, r"'obs' has shape \(9,\)"),
    ],
)
def test_other_actions_and_shapes_are_refused(torus_run, lattice, change, message):
    for call in (gwm.evaluate, gwm.encode):
        with pytest.raises(gwm.InputError, match=message):
            call(torus_run.path, gwm.Transitions(**changed(lattice([5, 5]), **change)))


def test_a_dihedral_latent_predicts_a_polygons_unseen_moves():
    run = gwm.train(gwm.World("polygon"), seeds=2, steps=300)
    assert run.metrics["test"]["hits_at_1"] == [100, 100]


def test_a_rotation_is_learned_and_planned_with_continuous_actions():
    world = gwm.World("gimbal", transitions=5000)
    data = world.collect()
    run = gwm.train(data, "SO3", steps=800, config={"batch_size": 240})
    assert run.metrics["test"]["hits_at_1"][0] > 90
    policy, env = gwm.planner(run.model(), data), world.make()
    (goal_obs, goal), (obs, start) = env.reset(seed=1), env.reset(seed=2)
    for key in jax.random.split(jax.random.key(0), 20):
        obs, *_, end = env.step(np.asarray(policy(key, obs, goal_obs)))
    before, after = (np.linalg.norm(info["state"] - goal["state"]) for info in (start, end))
    assert after < 0.4 < 1.5 < before
