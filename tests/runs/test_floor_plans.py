"""From a log of a flat with inner walls to a model, with nothing but latent="auto"."""

import flax.linen as nn
import numpy as np

import gwm_jax as gwm
from tests.layout import floors


def test_a_symbolic_grid_gives_a_map_and_its_walls(tmp_path):
    log = floors.walk()
    run = gwm.train(gwm.Transitions(**log), "auto", steps=700, out=tmp_path)
    assert (run.config["latent"], run.config["encoder"]) == ("SE2", "tiles")
    assert run.metrics["verdict"] == ["good"]
    assert run.metrics["test"]["hits_at_1"][0] >= 90
    model = gwm.load(tmp_path)
    z = np.asarray(model.encode(log["obs"][:2000]))
    degrees, missed = floors.errors(z[:, 2], z[:, :2], log["state"][:2000])
    assert degrees < 2
    assert missed < 0.01
    moved = model.group.distance(model.predict(z, log["action"][:2000]), z) > 0.1
    assert np.mean(moved == (log["state"] != log["next_state"]).any(axis=1)[:2000]) > 0.99


def test_a_dictionary_of_a_grid_and_a_lamp():
    log = floors.walk(30_000, has_lamp=True)
    for name, state in (("obs", log["state"]), ("next_obs", log["next_state"])):
        log[name] = {"grid": floors.seen(state * [1, 1, 1, 0]), "lamp": state[:, 3:].astype(float)}
    run = gwm.train(gwm.Transitions(**log), "auto", steps=1000)
    assert (run.config["latent"], run.config["encoder"]) == ("SE2xR1", "tiles")
    assert run.metrics["test"]["hits_at_1"][0] >= 85


def test_a_named_latent_keeps_its_shape_with_a_users_encoder():
    class Flat(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.tanh(nn.Dense(64)(x.reshape(len(x), -1)))

    log = floors.walk(30_000, has_lamp=True)
    options = {"encoder": Flat(), "steps": 100, "config": {"spectral_steps": 4000}}
    model = gwm.train(gwm.Transitions(**log), "S1xR2", **options).model()
    z = np.asarray(model.encode(log["obs"][:2000]))
    assert z.shape == (2000, 3)
    assert floors.errors(z[:, 0], z[:, 1:], log["state"][:2000])[0] < 10
