"""From a log of a flat with inner walls to a model, with nothing but latent="auto"."""

import flax.linen as nn
import numpy as np

import gwm_jax as gwm
from tests.mapping import floors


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


def test_a_cell_in_which_the_log_only_turned_is_still_free():
    """A walled room with two turns and forward, of whose state-action pairs a third is withheld."""
    ahead, states = [(1, 0), (0, 1), (-1, 0), (0, -1)], list(np.ndindex(7, 5, 4))

    def after(x, y, heading, action):
        dx, dy = ahead[heading] if action == 2 else (0, 0)
        return min(max(x + dx, 0), 6), min(max(y + dy, 0), 4), (heading + [1, -1, 0][action]) % 4

    def seen(rows):
        return np.hstack([np.eye(n)[own] for n, own in zip((7, 5, 4), rows.T, strict=True)])

    start, action = np.repeat(states, 3, axis=0), np.tile(np.arange(3), len(states))
    end = np.array([after(*state, each) for state, each in zip(start, action, strict=True)])
    is_kept = np.random.default_rng(0).random(len(action)) < 2 / 3
    # No forward move leaves or enters this cell, but the log turns there.
    is_kept &= (action < 2) | ~((start[:, :2] == 3).all(axis=1) | (end[:, :2] == 3).all(axis=1))
    is_kept |= (action == 2) & (start == (2, 3, 0)).all(axis=1)
    log = gwm.Transitions(
        obs=seen(start[is_kept]), next_obs=seen(end[is_kept]), action=action[is_kept]
    )
    model = gwm.train(log, "auto", holdout=0, steps=500).model()
    z, is_free = model.encode(seen(start)), (start != end).any(axis=1)
    moved = model.group.distance(model.predict(z, action), z) > 0.1
    assert moved[is_free].all()
