"""Each kind of bad run is told so, and following the advice helps."""

import json
import re

import numpy as np
import pytest

import gwm_jax as gwm

QUICK = {"steps": 1000, "config": {"batch_size": 64, "spectral_steps": 100}}


def told(metrics):
    return metrics["verdict"][0], " ".join(metrics["reasons"][0])


def error(metrics):
    evidence = metrics["evidence"][0]
    return evidence["error"][0] / evidence["no_change"][0]


@pytest.fixture(scope="module")
def walk():
    return gwm.World("torus", size=5, transitions=1000).collect()


def test_a_sound_run_is_good_in_its_metrics_and_at_the_top_of_its_report(torus_run):
    stored = json.loads((torus_run.path / "metrics.json").read_text())
    assert set(stored["verdict"]) == {"good"}
    assert not any(stored["reasons"])
    page = (torus_run.path / "report.html").read_text()
    assert page.index("Verdict: ") < page.index("<table")
    for title in ("Error against horizon", "The worst predictions", "Where the errors lie"):
        assert title in page
    assert "A trajectory" in page


def test_too_few_steps(walk):
    short = gwm.train(walk, "T2", steps=2, config={"batch_size": 64, "spectral_steps": 0})
    verdict, reasons = told(short.metrics)
    assert verdict != "good" and "train for more than 2 steps" in reasons
    assert told(gwm.train(walk, "T2", **QUICK).metrics) == ("good", "")


def test_a_latent_that_drops_a_circle_is_weak_though_it_predicts_itself(walk):
    metrics = gwm.train(walk, "S1", **QUICK).metrics
    verdict, reasons = told(metrics)
    assert error(metrics) < 0.3
    assert verdict == "weak" and "it has lost column" in reasons
    assert "try --latent=S1xS1, which the log's map shows" in reasons
    assert told(gwm.train(walk, "S1xS1", **QUICK).metrics) == ("good", "")


def drifting(count=2000):
    """Three coordinates that wander, and the actions that push them."""
    rng = np.random.default_rng(0)
    place, action = rng.uniform(-3, 3, (count, 3)), rng.uniform(-0.5, 0.5, (count, 3))
    return gwm.Transitions(obs=place, action=action, next_obs=place + action)


def test_a_latent_that_is_too_small_is_given_room_and_then_loses_nothing():
    options = {"steps": 1000, "config": {"batch_size": 64, "spectral_steps": 0}}
    small = gwm.train(drifting(), "R1", **options).metrics
    advised = re.search(r"give it room, with --latent=(\w+)", told(small)[1])[1]
    assert small["evidence"][0]["foreseen"] < 0.5
    assert told(gwm.train(drifting(), advised, **options).metrics) == ("good", "")


def test_states_that_are_only_numbered_are_told_by_the_nearest_one():
    """No regression joins one state's observation to another's."""
    metrics = gwm.train(gwm.World("Taxi-v4", transitions=50_000), "auto").metrics
    assert metrics["test"]["hits_at_1"][0] > 95
    assert metrics["evidence"][0]["foreseen"] > 0.97 and metrics["verdict"] == ["good"]


def test_auto_adds_coordinates_until_nothing_is_lost():
    rng = np.random.default_rng(0)
    place, action = rng.uniform(-3, 3, (2000, 5)), rng.uniform(-0.5, 0.5, (2000, 5))
    data = gwm.Transitions(obs=place, action=action, next_obs=place + action)
    metrics = gwm.train(data, "auto", model="group", **QUICK).metrics
    *smaller, chosen = metrics["discovery"]["candidates"]
    assert all(each["has_lost"] for each in smaller) and smaller
    assert chosen["latent"] == metrics["discovery"]["chosen"] and not chosen["has_lost"]
    assert "latent=" not in told(metrics)[1]


def test_shuffled_actions(walk):
    shuffled = walk.replace(action=np.random.default_rng(0).permutation(walk.action))
    verdict, reasons = told(gwm.train(shuffled, "T2", **QUICK).metrics)
    assert verdict != "good" and "the actions explain almost nothing" in reasons


def test_late_actions(walk, tmp_path):
    late = walk.replace(action=np.roll(walk.action, 1))
    verdict, reasons = told(gwm.train(late, "T2", **QUICK).metrics)
    assert verdict != "good" and "gwm inspect" in reasons
    np.savez(tmp_path / "late.npz", **late.arrays())
    mended = gwm.load_data(tmp_path / "late.npz")
    assert told(gwm.train(mended, "T2", **QUICK).metrics) == ("good", "")


@pytest.mark.slow
def test_a_hidden_velocity():
    data = gwm.World("Pendulum-v1", transitions=4000).collect()
    data = data.replace(frames=data.frames[:, :2], reward=None)
    single, stacked = (
        gwm.train(data, "S1xR1", stack=n, memory="off", **QUICK).metrics for n in (1, 2)
    )
    assert told(single)[0] != "good" and "try --memory=auto" in told(single)[1]
    assert told(gwm.train(data, "S1xR1", memory="auto").metrics) == ("good", "")
    assert stacked["test"]["mrr"][0] > single["test"]["mrr"][0] + 20
    assert error(stacked) < error(single) / 2


@pytest.mark.slow
def test_too_little_data():
    def steps(count):
        rng = np.random.default_rng(0)
        action = rng.uniform(-1, 1, (count, 2))
        place = rng.uniform(-5, 5, (count, 2))
        weights, phases = np.split(np.random.default_rng(1).normal(size=(3, 64)), [2])
        obs, next_obs = (np.sin(0.5 * x @ weights + 3 * phases) for x in (place, place + action))
        return gwm.Transitions(obs=obs, action=action, next_obs=next_obs)

    few, many = (gwm.train(steps(n), "R2", **QUICK).metrics for n in (20, 3000))
    assert told(few)[0] != "good" and "collect more data" in told(few)[1]
    assert told(many) == ("good", "")


def test_new_data_gets_a_verdict_and_is_told_when_it_is_unlike(torus_run, lattice):
    arrays = {name: x[::-1][:40] for name, x in lattice([5, 5]).items()}
    alike = gwm.evaluate(torus_run.path, gwm.Transitions(**arrays))
    assert alike["unlike_training"] == 0 and told(alike)[0] != "failed"
    dim = arrays | {name: 1 - arrays[name] for name in ("obs", "next_obs")}
    unlike = gwm.evaluate(torus_run.path, gwm.Transitions(**dim))
    assert unlike["unlike_training"] == 1 and "unlike the training data" in told(unlike)[1]
    swapped = gwm.evaluate(
        torus_run.path, gwm.Transitions(**arrays | {"action": 1 - arrays["action"]})
    )
    assert told(swapped)[0] == "failed"
