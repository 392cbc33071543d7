"""Models that are written by hand, so that what each has lost is known."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.data.dataset import index
from gwm_jax.data.splits import Split
from gwm_jax.evaluation import foresight, readout, rollouts
from gwm_jax.evaluation.trained import Ranking, Trained
from gwm_jax.models.network import Network
from gwm_jax.report import errors

EPISODES, STEPS = 50, 40


class Exact(Network):
    """Keeps `kept` of the place that `read` finds in an observation."""

    group: Any
    read: Any
    kept: Any

    def encode(self, obs):
        return self.read(obs)

    def predict(self, z, action):
        return z + action

    def readout_features(self, z):
        return self.kept(z)


def walks():
    rng = np.random.default_rng(0)
    action = rng.uniform(-0.5, 0.5, (EPISODES, STEPS, 2))
    action[:, :, 0] += np.sin(np.arange(STEPS) / 2) / 2
    place = np.pad(action.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
    place += rng.uniform(-2, 2, (EPISODES, 1, 2)) - place.mean(axis=1, keepdims=True)
    return place, action, rng


def judged(frames, action, read, kept):
    given = gwm.Transitions(
        obs=np.concatenate(frames[:, :-1]),
        next_obs=np.concatenate(frames[:, 1:]),
        action=np.concatenate(action),
        episode=np.arange(EPISODES).repeat(STEPS),
    )
    data = index(given)
    network = Exact(gwm.groups.Euclidean(2), read, kept)
    model = gwm.WorldModel({}, network, data.observations, data.actions)
    split = Split(*np.split(np.arange(len(data)), [40 * STEPS]))
    return foresight.measure(Trained([model], [0], [split], "episodes", Ranking(), data), 0), data


def whole(z):
    return z


def without_y(z):
    return z[:, :1]


def folded(z):
    return jnp.column_stack([z[:, 0], jnp.abs(z[:, 1])])


@pytest.mark.parametrize(
    ("kept", "lost"), [(whole, None), (without_y, ["column 1"]), (folded, ["column 1"])]
)
def test_a_lost_column_is_named_and_neither_noise_nor_a_label_is(kept, lost):
    place, action, rng = walks()
    noise = rng.normal(size=(EPISODES, STEPS + 1, 1))
    frames = np.dstack([place, noise, noise[:, :1] + 0 * noise])
    evidence, _ = judged(frames, action, lambda obs: obs[:, :2], kept)
    assert evidence.get("lost_columns") == lost
    assert evidence["together"] == pytest.approx(2 / 3, abs=0.05)  # the noise is the other third


def centroid(obs):
    ink = jnp.abs(obs - obs[:, :1, :1]).sum(axis=-1)
    grid = np.linspace(-8, 8, 16)
    return jnp.column_stack([ink.sum(1) @ grid, ink.sum(2) @ grid]) / ink.sum((1, 2))[:, None]


@pytest.mark.parametrize("kept", [whole, without_y, folded])
def test_a_body_must_be_kept_but_not_the_colours_of_its_episode(kept):
    place, action, rng = walks()
    x, y = np.moveaxis(np.exp(-((np.linspace(-8, 8, 16) - place[..., None]) ** 2) / 2), 2, 0)
    floor, body = rng.random((2, EPISODES, 1, 1, 1, 3))
    frames = floor + (body - floor) * (y[..., None] * x[:, :, None])[..., None]
    evidence, data = judged(frames, action, centroid, kept)
    assert foresight.has_lost(evidence) == (kept is not whole)
    assert len(list(errors.of_what_was_lost(data, [evidence]))) == (kept is not whole)
    if kept is not whole:
        shortfall = np.array(evidence["shortfall"])
        assert shortfall[4:12, 4:12].sum() > 0.8 * shortfall.sum()  # where the body goes


def test_walls_that_show_through_the_body_in_one_channel_cost_it_nothing():
    place, action, rng = walks()
    x, y = np.moveaxis(np.exp(-((np.linspace(-8, 8, 16) - place[..., None]) ** 2) / 2), 2, 0)
    floor = 1.0 * (np.arange(16) != rng.integers(16, size=(EPISODES, 1, 1, 1)))[..., None]
    frames = floor + ([1, 0, 0] - floor) * (y[..., None] * x[:, :, None])[..., None]

    def red(obs):
        return centroid(obs[..., :1] - obs[..., 1:2])

    evidence, _ = judged(frames, action, red, whole)
    assert evidence["foreseen"] > 0.8 and not foresight.has_lost(evidence)


class Drifting(Exact):
    def predict(self, z, action):
        return z + 1 + action


@pytest.mark.parametrize("is_driven", [True, False])
def test_a_weak_motor_is_told_from_none(is_driven):
    rng = np.random.default_rng(0)
    place, noise, push, other = rng.normal(size=(4, 2000, 2)) * np.c_[[9, 0.1, 0.03, 0.03]][:, None]
    action = push if is_driven else other
    data = index(gwm.Transitions(obs=place, action=action, next_obs=place + 1 + push + noise))
    network = Drifting(gwm.groups.Euclidean(2), whole, whole)
    model = gwm.WorldModel({}, network, data.observations, data.actions)
    evidence = rollouts.measure(model, data, np.arange(2000), np.arange(0))
    assert (evidence["action_effect"] > 4) == is_driven


def test_a_small_body_is_read_off_a_thin_sample():
    rng, grid = np.random.default_rng(0), np.indices((16, 16)).reshape(2, -1).T
    place = rng.uniform(0, 15, (500, 2))
    frames = np.exp(-np.sum((place[:, None] - grid) ** 2, axis=2) / 2).astype(np.float32)
    guesses = readout.guesses(place[:400], frames[:400], place[400:], frames[400:])
    assert min(np.mean((guess - frames[400:]) ** 2) for guess in guesses) < 0.02 * frames.var()


def test_many_guesses_of_noise_explain_none_of_it():
    rng = np.random.default_rng(0)
    true = rng.normal(size=(40, 500))
    guess = readout.best(0.2 * rng.normal(size=(200, 40, 500)), true)
    assert np.mean((guess - true) ** 2) > np.mean(true**2)


def test_a_guess_that_is_not_finite_is_never_chosen():
    true = np.arange(4.0)[:, None]
    exact_but_for_one = np.where(true == 1, np.nan, true)
    np.testing.assert_array_equal(readout.best([true + 1, exact_but_for_one], true), true + 1)
