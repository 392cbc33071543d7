"""Saving a model, and training on from it."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gwm_jax as gwm
from experiments.learner import random_log
from experiments.learner_worlds import WORLDS

DIAL = dataclasses.replace(WORLDS["dial"], sensor=20)
CHANGED = dataclasses.replace(DIAL, gains=((0.8,),), drift=1.0)


@pytest.fixture(scope="module")
def dial():
    return gwm.train(random_log(DIAL, 3000, 0), "S1", steps=300, config={"first_seed": 3})


def turn(model, obs):
    z = model.encode(obs)
    return model.group.distance(model.predict(z, np.ones(1)), z).mean()


def test_a_warm_start_follows_a_changed_world_and_keeps_its_frame(dial):
    model = gwm.train(random_log(CHANGED, 1000, 1), start=dial).model()
    pose = DIAL.reset(key := jax.random.key(5), 500)
    before, after = DIAL.observe(key, pose), CHANGED.observe(key, pose)
    assert CHANGED.scores(dial.model().encode(after), pose)["degrees"] > 4
    assert CHANGED.scores(model.encode(after), pose)["degrees"] < 3
    assert turn(model, after) == pytest.approx(0.8, abs=0.02)
    assert model.group.distance(model.encode(after), dial.model().encode(before)).mean() < 0.15


def test_tuning_the_parameters_by_hand_reaches_the_turn(dial):
    model, data = dial.model(), random_log(dataclasses.replace(CHANGED, drift=0), 500, 1)
    optimizer = optax.adam(optax.cosine_decay_schedule(3e-3, 300))

    def with_params(params):
        return model.replace(variables=model.variables | {"params": params})

    def loss(params):
        now = with_params(params)
        predicted = now.predict(now.encode(data.obs), data.action)
        return jnp.mean(model.group.distance(predicted, model.encode(data.next_obs), "squared"))

    def update(carry, _):
        change, state = optimizer.update(jax.grad(loss)(carry[0]), carry[1])
        return (optax.apply_updates(carry[0], change), state), None

    params = model.variables["params"]
    (params, _), _ = jax.lax.scan(update, (params, optimizer.init(params)), length=300)
    assert turn(with_params(params), data.obs) == pytest.approx(0.8, abs=0.03)


def test_what_the_start_was_trained_on_is_never_held_out(dial, tmp_path):
    old, more = random_log(DIAL, 3000, 0), random_log(DIAL, 1000, 1)
    gwm.save(dial.model(), tmp_path / "saved")
    again = gwm.train(old, start=tmp_path / "saved", steps=1, seeds=2)
    assert again.config["first_seed"] == 3 and again.config["shared_split"]
    assert again.config["trained_rows"] == 0 and again.config["split"] == dial.config["split"]
    more = more.arrays() | {"episode": more.episode + 1000}
    grown = gwm.Transitions(**{n: np.concatenate([x, more[n]]) for n, x in old.arrays().items()})
    run = gwm.train(grown, start=dial, steps=1)
    assert run.config["trained_rows"] == 3000 and 0 < run.metrics["test"]["candidates"] < 400


def test_more_steps_leave_an_exact_model_exact(torus_run, tmp_path):
    data = gwm.World("torus").collect()
    run = gwm.train(data, start=torus_run.path, out=tmp_path / "more")
    assert run.metrics["test"]["hits_at_1"] == [100, 100]
    for seed in range(2):
        z = (model := gwm.load(run.path, seed)).encode(data.obs)
        assert model.group.distance(model.rollout(z, np.zeros(500, int))[-1], z).max() < 1e-3
        assert model.group.distance(z, torus_run.model(seed).encode(data.obs)).max() < 0.1
    with pytest.raises(gwm.InputError, match="the start differs"):
        gwm.train(data, start=torus_run.model(1), out=run.path)


def test_a_new_wall_is_learned_and_the_others_are_kept(lattice):
    arrays = lattice((4, 4), [(1, 0), (-1, 0), (0, 1), (0, -1)], walls=(0, 1))
    old = gwm.train(gwm.Transitions(**arrays), "R2", steps=300, holdout=0).model()
    arrays["next_obs"][[20, 37]] = arrays["obs"][[20, 37]]  # between (1, 1) and (2, 1)
    new = gwm.Transitions(**{name: array[8:] for name, array in arrays.items()})
    model = gwm.train(new, start=old, holdout=0).model()
    predicted = model.predict(model.encode(arrays["obs"]), arrays["action"])
    stride = old.group.distance(*old.encode(arrays["obs"][[0, 4]]))
    assert model.group.distance(predicted, model.encode(arrays["next_obs"])).max() < stride / 3


def test_another_family_goes_on_where_it_stopped():
    data = gwm.World("passage").collect()
    first = gwm.train(data, "R2", model="prae", steps=300)
    later = gwm.train(data, start=first, steps=40)
    assert later.config["model"] == "prae"
    assert later.log[0]["total"][0] < 2 * first.log[-1]["total"][0] < first.log[0]["total"][0]


def test_a_saved_model_opens_as_a_run_does_and_is_never_overwritten(torus_run, tmp_path):
    data, path, model = gwm.World("torus").collect(), tmp_path / "a" / "b", torus_run.model(1)
    gwm.save(model, path)
    np.testing.assert_array_equal(gwm.load(path).encode(data.obs), model.encode(data.obs))
    assert gwm.evaluate(path, data)["test"]["mrr"] == torus_run.metrics["test"]["mrr"][1:]
    both = jax.tree.map(lambda *leaves: np.stack(leaves), torus_run.model(0), model)
    for call, message in (
        (lambda: gwm.save(model, path), "exists already"),
        (lambda: gwm.train(data, "S1xS1", out=path), "holds a saved model"),
        (lambda: gwm.evaluate(path), "no scores"),
        (lambda: gwm.save(both, tmp_path / "both"), "one seed at a time"),
        (lambda: gwm.save(torus_run, tmp_path / "run"), "is a Run"),
        (lambda: gwm.train(data, "R2", start=path), "the start's is 'S1xS1'"),
        (lambda: gwm.train(data, start=path, config={"step_width": 9}), "change the start's"),
        (lambda: gwm.train(gwm.World("passage"), start=path), "the start was trained on"),
    ):
        with pytest.raises(gwm.InputError, match=message):
            call()
    assert [each.name for each in tmp_path.iterdir()] == ["a"]
