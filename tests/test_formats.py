"""Files of each released format version still open. Never change or remake these fixtures."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import gwm_jax as gwm

VERSION_1 = Path(__file__).parent / "fixtures" / "v1"
VERSION_2 = VERSION_1.with_name("v2")


@pytest.mark.parametrize("name", ["ring", pytest.param("objects", marks=pytest.mark.slow)])
def test_a_stored_run_scores_its_stored_data_as_it_did(name):
    stored = gwm.evaluate(VERSION_1 / name)
    again = gwm.evaluate(VERSION_1 / name, gwm.load_data(VERSION_1 / f"{name}.npz"))
    for part in ("train", "test", "no_change"):
        for score, values in stored[part].items():
            np.testing.assert_allclose(again[part][score], values, atol=1e-3)


def test_a_stored_model_keeps_its_turn():
    model = gwm.load(VERSION_1 / "ring")
    z = model.encode(np.eye(7))
    np.testing.assert_allclose(model.group.distance(model.predict(z, 1), z), 2 * np.pi / 7, 1e-4)


def test_a_stored_model_predicts_as_it_did():
    model = gwm.load(VERSION_1 / "ring")
    with np.load(VERSION_1 / "predictions.npz") as stored:
        np.testing.assert_allclose(
            model.predict(model.encode(np.eye(7)), 1), stored["ring"], atol=1e-5
        )


def test_an_earlier_releases_unfinished_run_is_left_alone_and_its_checkpoint_opens(
    tmp_path, caplog
):
    folder = shutil.copytree(VERSION_1 / "unfinished", tmp_path / "run[1]*")

    def contents():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    before, data = contents(), gwm.load_data(VERSION_1 / "ring.npz")
    with pytest.raises(gwm.InputError, match="earlier release"):
        gwm.train(data, "S1", steps=8, out=folder)
    model = gwm.load(folder)
    z = model.encode(np.eye(7))
    np.testing.assert_allclose(model.group.distance(model.predict(z, 1), z), 2 * np.pi / 7, 1e-4)
    assert "checkpoint after 7 updates" in caplog.text and contents() == before


def test_damage_to_the_second_format_is_named(tmp_path):
    folder = shutil.copytree(VERSION_2 / "rover", tmp_path / "run")
    (weights,) = (folder / "model").iterdir()
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(gwm.InputError, match=r"msgpack is damaged"):
        gwm.load(folder)


def test_a_filter_of_the_second_format_still_tells_of_its_belief():
    assert gwm.evaluate(VERSION_2 / "velocity")["notes"][0].startswith("Memory is on.")


def test_damage_to_the_first_format_is_named(tmp_path):
    folder = shutil.copytree(VERSION_1 / "ring", tmp_path / "run")
    (folder / "model" / "manifest.ocdbt").write_bytes(b"cut")
    with pytest.raises(gwm.InputError, match=r"run/model is damaged.*manifest"):
        gwm.load(folder)


def test_the_second_format_keeps_an_offset_categories_and_times():
    data, model = gwm.load_data(VERSION_2 / "rover.npz"), gwm.load(VERSION_2 / "rover")
    predicted = model.predict(model.encode(data.obs), data.action, data.dt)
    np.testing.assert_allclose(predicted, np.load(VERSION_2 / "predictions.npy"), atol=1e-4)


@pytest.mark.slow
def test_a_stored_rigid_model_keeps_its_contacts():
    model = gwm.load(VERSION_2 / "tabletop")
    with np.load(VERSION_2 / "tabletop.npz") as stored:
        predicted = model.predict(model.encode(stored["obs"]), stored["action"])
        np.testing.assert_allclose(predicted.pose, stored["pose"], atol=1e-3)


@pytest.mark.parametrize(
    "name",
    [
        *(
            f"v2/{x}"
            for x in ("histogram", "velocity", "particles", "slips", "walls", "scan", "fan")
        ),
        *(f"v3/{x}" for x in ("torus", "scans", "body")),
    ],
)
def test_each_kind_of_stored_model_follows_and_predicts_as_it_did(name):
    model = gwm.load(VERSION_1.parent / name)
    with np.load(VERSION_1.parent / f"{name}.npz") as stored:
        z, action = stored["filtered"], stored["action"]
        points, chances = model.outcomes(z[:-1], action)
        np.testing.assert_allclose(model.filter(stored["obs"], action), z, atol=1e-3)
        np.testing.assert_allclose(model.predict(z[:-1], action), stored["predicted"], atol=1e-4)
        np.testing.assert_allclose(points, stored["outcomes"], atol=1e-4)
        np.testing.assert_allclose(chances, stored["chances"], atol=1e-5)


@pytest.mark.parametrize("name", ["tiles", "pixels"])
def test_a_stored_scene_model_predicts_as_it_did(name):
    model = gwm.load(VERSION_1.with_name("v3") / name)
    with np.load(VERSION_1.with_name("v3") / f"{name}.npz") as stored:
        predicted = model.predict(model.encode(stored["obs"]), stored["action"])
        np.testing.assert_allclose(predicted.pose, stored["pose"], atol=1e-3)
        np.testing.assert_allclose(predicted.cells, stored["cells"], atol=1e-3)
