import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from gwm_jax.training import loop
from gwm_jax.training.checkpoints import Checkpoints
from gwm_jax.training.members import Members
from gwm_jax.training.phase import Inputs, Outcome, Phase
from gwm_jax.training.problem import Training


def counting_phase(slopes, steps, name="main", trains=("a",), noise=0.0):
    """Plain gradient descent on slope · (a + b), which also counts its updates."""

    def loss(variables, batch, inputs, done):
        total = (inputs.own + batch) * (variables["params"]["a"] + variables["params"]["b"])
        return Outcome(total, {"done": done}, {"count": variables["count"] + 1})

    return Phase(
        name=name,
        steps=steps,
        trains=trains,
        optimizer=optax.sgd(1.0, momentum=0.5 if noise else None),
        inputs=lambda *_: Inputs((), np.array(slopes, np.float32)),
        sample=lambda key, _: noise * jax.random.normal(key),
        loss=loss,
    )


def fit(phases, members, checkpoints=None):
    zeros = np.zeros(len(members), np.float32)
    variables = {"params": {"a": zeros, "b": zeros}, "count": zeros}
    return loop.fit(Training(variables, phases), members, checkpoints)


@pytest.mark.parametrize("steps", [1, 83])
def test_phases_make_exactly_their_updates_to_their_own_parameters(steps):
    phases = [counting_phase([1, 2, 3], steps), counting_phase([1, 1, 1], 7, "next", ("b",))]
    variables, log = fit(phases, Members(3))
    assert variables["params"]["a"].tolist() == [-steps, -2 * steps, -3 * steps]
    assert variables["params"]["b"].tolist() == [-7] * 3
    assert variables["count"].tolist() == [steps + 7] * 3
    assert (log[-1]["phase"], log[-1]["update"]) == ("next", steps + 7)


def test_a_member_matches_its_solo_run_beside_one_that_diverges():
    solo = fit([counting_phase([1], 50, noise=1)], Members(first_seed=5))[0]["params"]["a"]
    members = Members(2, first_seed=4, restarts=2)
    together, log = fit([counting_phase([jnp.nan, 1, 1, 1], 50, noise=1)], members)
    assert together["params"]["a"][2] == pytest.approx(solo[0], rel=1e-6)
    assert together["params"]["a"][3] != solo[0]
    assert log[-1]["total"][0] is None


def test_inputs_are_refreshed_on_time():
    def inputs(variables, step):
        assert variables["count"] == step
        return Inputs((), np.float32([step]))

    phase = dataclasses.replace(counting_phase([0], 25), inputs=inputs, refresh_every=10)
    assert fit([phase], Members())[0]["params"]["a"] == -(10 * 10 + 5 * 20)


@pytest.mark.parametrize("saves", [1, 3, 5])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch, saves):
    class Killed(Checkpoints):
        def save(self, checkpoint):
            super().save(checkpoint)
            if checkpoint.update == saves:
                raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    phases = [counting_phase([1, 2], 3, noise=1), counting_phase([3, 4], 4, "next", noise=1)]
    members = Members(2)
    with pytest.raises(KeyboardInterrupt):
        fit(phases, members, Killed(tmp_path))
    resumed, unbroken = fit(phases, members, Checkpoints(tmp_path)), fit(phases, members)
    jax.tree.map(np.testing.assert_array_equal, resumed, unbroken)


def test_a_convolution_which_a_cpu_runs_outside_the_scan_changes_no_update_or_log():
    plain = counting_phase([1, 2], 83, noise=1)

    def loss(*arguments):
        outcome = plain.loss(*arguments)
        return outcome._replace(total=jnp.convolve(outcome.total[None], jnp.ones(1))[0])

    convolved = dataclasses.replace(plain, loss=loss)
    members = Members(2)
    (variables, log), (expected, expected_log) = fit([convolved], members), fit([plain], members)
    np.testing.assert_allclose(variables["params"]["a"], expected["params"]["a"], rtol=1e-6)
    assert variables["count"].tolist() == [83, 83]
    for entry, other in zip(log, expected_log, strict=True):
        assert entry["update"] == other["update"]
        np.testing.assert_allclose(entry["total"], other["total"], rtol=1e-4)
