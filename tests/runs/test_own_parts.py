"""Users' own encoders, losses and methods: they train, they load, and a change is noticed."""

import dataclasses
import functools
import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from tensorboardX.proto.event_pb2 import Event

import gwm_jax as gwm
from gwm_jax.runs.fingerprint import fingerprint
from gwm_jax.runs.setup import prepare

RING = gwm.World("passage").collect()
MIX = np.random.default_rng(0).normal(size=(7, 12)).astype(np.float32)


class WithFlag(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.9)(nn.Dense(32)(x))
        return nn.Dropout(0.1, deterministic=not train)(jnp.tanh(x))


class InNNX(nnx.Module):
    def __init__(self, seed=0):
        rngs = nnx.Rngs(seed)
        self.linear, self.drop = nnx.Linear(7, 32, rngs=rngs), nnx.Dropout(0.1, rngs=rngs)
        self.norm = nnx.BatchNorm(32, momentum=0.9, rngs=rngs)

    def __call__(self, x):
        return self.drop(jnp.tanh(self.norm(self.linear(x))))


def without_flag():
    layers = (
        nn.Dense(32),
        nn.BatchNorm(momentum=0.9),
        jnp.tanh,
        nn.Dropout(0.1, deterministic=False),
    )
    return nn.Sequential(layers)


@pytest.mark.parametrize("make", [WithFlag, without_flag, InNNX])
def test_an_encoder_trains_with_dropout_and_batch_norm_and_is_used_without(tmp_path, make):
    first = []
    run = gwm.train(RING, "S1", encoder=make(), steps=100, out=tmp_path, callback=first.append)
    assert run.metrics["test"]["hits_at_1"] == [100]
    model, early = gwm.load(tmp_path, encoder=make()), first[0].models()[0]
    for kind in ("params", "batch_stats"):
        pairs = zip(
            *(jax.tree.leaves(m.variables[kind]["encoder"]) for m in (model, early)), strict=True
        )
        assert all((a != b).any() for a, b in pairs)
    z = model.encode(RING.obs)
    np.testing.assert_allclose(z, run.model().encode(RING.obs), atol=1e-6)
    np.testing.assert_allclose(model.encode(RING.obs[3]), z[3], atol=1e-5)
    train = functools.partial(model.network.training_points, model.variables, RING.obs, 1.0)
    assert (train(jax.random.key(0))[0] != train(jax.random.key(1))[0]).any()


def test_a_frozen_function_sees_the_observations_as_they_are_stored(tmp_path):
    # Any rescaling would leave it nothing to see.
    encoder = gwm.methods.Frozen(lambda obs: (obs == 1) @ MIX)
    run = gwm.train(RING, "S1", encoder=encoder, steps=100, out=tmp_path)
    assert run.metrics["test"]["hits_at_1"] == [100]
    assert gwm.evaluate(tmp_path, RING, encoder=encoder) == run.metrics


def scaled(factor):
    return lambda group, x: factor * x.z**2


def test_a_changed_term_is_refused_by_name(tmp_path):
    def train(function):
        return gwm.train(
            RING, "R1", losses={"pull": gwm.losses.Term(function)}, steps=2, out=tmp_path
        )

    assert train(scaled(1)).metrics == train(scaled(1)).metrics
    with pytest.raises(gwm.InputError, match="your own loss pull has other code or values"):
        train(scaled(2))


def defined(source):
    scope = {"__name__": "__main__", "jnp": jnp, "nn": nn, "gwm": gwm, "jax": jax}
    exec(source, scope)
    return scope["part"]


@pytest.mark.parametrize(
    ("source", "old", "new"),
    [
        ("part = lambda g, x: x + 1", "+", "-"),
        ("part = lambda g, x: x + 1", "1", "2"),
        ("part = lambda g, x: jnp.sin(x)", "sin", "cos"),
        ("SCALE = 1\npart = lambda g, x: SCALE * x", "1", "2"),
        ("W = jnp.ones(5000).at[2500].set(1)\npart = lambda x: W * x", "(1)", "(2)"),
        ("def inner(x): return x + 1\npart = lambda x: [inner(y) for y in x]", "1", "2"),
        ("def part(x, power=1): return x**power", "1", "2"),
        ("part = jax.jit(lambda x: x + 1)", "1", "2"),
        ("part = gwm.methods.Frozen(lambda x: x + 1)", "1", "2"),
        ("part = nn.Sequential([nn.Dense(3), nn.relu])", "relu", "gelu"),
        (
            "class M(nn.Module):\n @nn.compact\n def __call__(s, x): return x + 1\npart = M()",
            "1",
            "2",
        ),
        ("class G(gwm.groups.Euclidean):\n def exp(s, x): return 3 * x\npart = G(1)", "3", "2"),
    ],
)
def test_a_fingerprint_follows_code_and_values_but_not_lines(source, old, new):
    same, moved, changed = (
        fingerprint(defined(each))
        for each in (source, f"\n# moved\n{source}", source.replace(old, new))
    )
    assert same == moved != changed


def test_a_fingerprint_is_the_same_in_another_process_and_follows_weights():
    names = "t.WithFlag(), t.without_flag(), t.InNNX(), t.Additive(), t.scaled(1)"
    script = f"from tests.runs import test_own_parts as t; print([*map(t.fingerprint, ({names}))])"
    there = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert there[0] == there[1]
    assert fingerprint(InNNX(0)) == fingerprint(InNNX(0)) != fingerprint(InNNX(1))


class Table(gwm.methods.Network):
    group: gwm.groups.LatentGroup

    def setup(self):
        self.read, self.step = nn.Dense(self.group.size), nn.Embed(2, self.group.size)

    def encode(self, obs):
        return self.read(obs)

    def predict(self, z, action):
        return z + self.step(action)


@dataclasses.dataclass(frozen=True)
class Additive(gwm.methods.Method):
    width: int = 2
    steps: int = 5

    def network(self, observations, actions):
        return Table(gwm.groups.Euclidean(self.width))

    def training(self, network, problem):
        def loss(variables, batch):
            return jnp.square(network.apply(variables, batch.obs, batch.action))

        phase = problem.phase(loss, optax.sgd(0.1), self.steps)
        return gwm.methods.Training(problem.initial_variables(network), [phase])


def test_an_own_methods_fields_are_settings_that_its_run_keeps(tmp_path, caplog):
    run = gwm.train(RING, model=Additive(), steps=7, config={"width": 3, "lift": 0.1}, out=tmp_path)
    assert (run.config["model"], run.config["width"], run.log[-1]["step"]) == ("Additive", 3, 7)
    assert caplog.messages == ["Nothing in this run of 'Additive' reads lift, so it has no effect."]
    assert gwm.load(tmp_path, model=Additive()).encode(RING.obs).shape == (14, 3)
    with pytest.raises(gwm.InputError, match="your own model, Additive"):
        gwm.load(tmp_path)
    with pytest.raises(gwm.InputError, match="does not take an encoder of your own"):
        gwm.train(RING, model=Additive(), encoder=nn.Dense(3))


def test_a_built_in_method_may_be_given_as_a_changed_object(tmp_path):
    method = dataclasses.replace(gwm.methods.named("flat"), steps=3, step_width=5)
    run = gwm.train(gwm.World("passage"), model=method, out=tmp_path)
    assert [run.config[name] for name in ("model", "steps", "step_width")] == ["flat", 3, 5]
    np.testing.assert_allclose(gwm.load(tmp_path).encode(RING.obs), run.model().encode(RING.obs))


@pytest.mark.parametrize(
    ("world", "options", "unread"),
    [
        ({}, {"config": {"slot_steps": 3, "image_width": 8}}, "slot_steps, image_width"),
        ({}, {"model": "prae", "sweep": {"temperature": [1, 2]}}, "the sweep of temperature"),
        ({}, {"config": {"online_warmup": 3, "entropy_scale": 2}}, "online_warmup, entropy_scale"),
        ({"transitions": 99}, {"config": {"online_rounds": 1}}, "online run reads transitions"),
    ],
)
def test_a_setting_that_nothing_reads_gets_a_warning(caplog, world, options, unread):
    with prepare(gwm.World("passage", **world), options.pop("config", {}) | options):
        assert unread in caplog.text


def test_a_callback_and_tensorboard_get_every_chunk(tmp_path):
    seen = []
    run = gwm.train(
        RING, "R1", seeds=2, steps=3, out=tmp_path, callback=seen.append, tensorboard=True
    )
    assert [now.losses["total"].tolist() for now in seen] == [entry["total"] for entry in run.log]
    (path,), scalars = (tmp_path / "tensorboard").iterdir(), {}
    with path.open("rb") as file:
        while header := file.read(12):  # a record's length, and that length's checksum
            event = Event.FromString(file.read(int.from_bytes(header[:8], "little") + 4)[:-4])
            scalars |= {(each.tag, event.step): each.simple_value for each in event.summary.value}
    assert scalars["main/infonce/seed_1", 3] == pytest.approx(run.log[-1]["infonce"][1])
