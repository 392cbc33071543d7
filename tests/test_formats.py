"""Files of each released format version still open. Never change or remake these fixtures."""

from pathlib import Path

import numpy as np
import pytest

import gwm_jax as gwm

VERSION_1 = Path(__file__).parent / "fixtures" / "v1"


@pytest.mark.parametrize("name", ["ring", "objects"])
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
