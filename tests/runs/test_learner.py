"""`gwm.learner`: pure, and able to learn its world with no map."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gwm_jax as gwm
from experiments.learner import in_one_scan
from experiments.learner_worlds import WORLDS

KEY = jax.random.key(0)
CELL, ACTION = np.divmod(np.arange(14), 2)
RING = np.eye(7)[CELL], ACTION, np.eye(7)[(CELL + 2 * ACTION - 1) % 7]


def trained(learner, steps, *batch, state=None, **options):
    state = learner.init(KEY, *batch[:2]) if state is None else state
    return jax.lax.scan(lambda s, _: learner.update(s, KEY, *batch, **options), state, length=steps)


def assert_same(a, b, tolerance=0.0):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=tolerance), a, b)


@pytest.fixture(autouse=True)
def whole_runs(monkeypatch):
    monkeypatch.setattr("experiments.harness.QUICK", type("Flag", (), {"value": False}))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "is_discrete"), [("car", False), ("torus", True)])
def test_it_learns_a_world_inside_one_scan(name, is_discrete):
    world = dataclasses.replace(WORLDS[name], is_discrete=is_discrete, sensor=20)
    row = in_one_scan(None, world, seeds=2)
    assert max(row["degrees"]) < 8 and min(row.get("r2", [1])) > 0.9


def test_a_circle_that_is_wound_twice_has_a_far_higher_loss():
    angle = jnp.linspace(0, 2 * np.pi, 64)
    obs, later = (jnp.stack([jnp.cos(a), jnp.sin(a)], 1) for a in (angle, angle + 0.3))

    def lost(turns):
        def encoder(x):
            phase = turns * jnp.arctan2(x[:, 1], x[:, 0])
            return jnp.stack([jnp.cos(phase), jnp.sin(phase)], 1)

        learner = gwm.learner("S1", steps=300, encoder=encoder)
        return trained(learner, 300, obs, jnp.ones((64, 1)), later)[1]["reconstruction"][-1]

    assert lost(1) < 0.05 and lost(2) > 0.9


def test_it_lowers_the_loss_that_the_trainer_does():
    learner = gwm.learner("S1", actions=2)
    state, _ = trained(learner, 1, *RING)
    seen = []
    term = gwm.losses.Term(lambda _, latents: seen.append(latents) or jnp.zeros(()))
    data = gwm.Transitions(obs=RING[0], action=ACTION, next_obs=RING[2])
    run = gwm.train(data, start=learner.model(state), steps=1, losses={"own": term})
    ours = learner.update(state, KEY, *RING)[1]
    assert set(run.log[0]) - {"phase", "step", "update", "own", "frame"} == set(ours)
    assert run.model().network == learner.model(state).network


def test_masked_rows_have_no_effect_whatever_they_hold():
    learner, mask = gwm.learner("S1"), np.arange(14) % 5 > 0
    spoiled = np.where(mask[:, None], RING[2], np.nan)
    clean, other = (trained(learner, 3, *RING[:2], x, mask=mask) for x in (RING[2], spoiled))
    assert_same(clean, other)
    assert np.isfinite(clean[1]["total"]).all()


@pytest.mark.parametrize(
    "batch",
    [(*RING, np.zeros(14, bool)), (RING[0], ACTION + 2, RING[2]), (RING[0] * np.nan, *RING[1:])],
)
def test_a_batch_that_cannot_be_learned_from_changes_nothing(batch):
    learner = gwm.learner("S1", actions=2)
    state = trained(learner, 2, *RING)[0]
    later, losses = jax.jit(learner.update)(state, KEY, *batch)
    assert_same(later, state)
    assert np.isnan(losses["total"])


def test_hyperparameters_vmap_like_seeds():
    def run(learner, *given):
        return trained(learner, 5, *RING, state=learner.init(KEY, *RING[:2], *given))[0].params

    values = {"learning_rate": jnp.array([0.001, 0.02]), "losses.volume": jnp.array([1.0, 3.0])}
    both = jax.vmap(lambda each: run(gwm.learner("S1", actions=2), each))(values)
    alone = gwm.learner("S1", actions=2, losses={"volume": 3}, config={"learning_rate": 0.02})
    assert_same(jax.tree.map(lambda leaf: leaf[1], both), run(alone), 1e-4)


def test_it_takes_frames_and_an_encoder_a_loss_an_optimiser_and_a_gradient_of_the_users():
    encoder = nn.Sequential([nn.Conv(2, (3, 3)), nn.BatchNorm(), nn.Dropout(0.1)])
    losses = {"small": gwm.losses.Term(lambda _, latents: jnp.abs(latents.step))}
    learner = gwm.learner("SO3", encoder=encoder, losses=losses, optimizer=optax.sgd(0.5))
    frames = np.random.default_rng(0).integers(0, 255, (2, 3, 4, 8, 8, 3), np.uint8)
    batch = frames[0], np.ones((3, 4, 2)), frames[1]
    state, update = learner.init(KEY, frames[0, 0], batch[1][0]), jax.jit(learner.update)
    plain, values = update(state, KEY, *batch, gradient=jax.tree.map(jnp.zeros_like, state.params))
    pushed, _ = update(state, KEY, *batch, gradient=jax.tree.map(jnp.ones_like, state.params))
    assert_same(jax.tree.map(lambda leaf: leaf + 0.5, pushed.params), plain.params, 1e-4)
    assert values["small"] > 0 and learner.model(plain).encode(frames[0]).shape == (3, 4, 9)


def test_its_model_knows_only_the_actions_taken_and_can_be_saved(tmp_path):
    learner = gwm.learner("S1", steps=5)
    state = trained(learner, 5, *RING)[0]
    gwm.save(learner.model(state), tmp_path / "ring")
    model = gwm.load(tmp_path / "ring")
    z = model.encode(RING[0])
    whole = jax.jit(lambda state: learner.model(state).predict(z, ACTION))(state)
    assert_same(model.predict(z, ACTION), whole, 1e-6)
    with pytest.raises(gwm.InputError, match="Its actions are 0, 1\\."):
        model.predict(z, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gwm.learner("auto"), "name one"),
        (lambda: gwm.learner("S1", config={"seeds": 2}), "does not read"),
        (lambda: gwm.learner("S1", losses={"reward": 1}), "no rewards"),
        (lambda: gwm.learner("S1", losses={"infonse": 1}), "Unknown loss"),
        (lambda: gwm.learner("S1").init(KEY, RING[0][0], 0), "Give a batch"),
        (lambda: gwm.learner("S1").init(KEY, *RING[:2], {"lift": 0.1}), "hyperparameter 'lift'"),
        (lambda: trained(gwm.learner("S1"), 1, *RING[:2], RING[2][1:]), "same leading axes"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(gwm.InputError, match=message):
        call()
