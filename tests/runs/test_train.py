import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.data.dataset import index
from gwm_jax.data.splits import draw_split


def turns(run):
    """Radians by seed, action and circle."""
    return np.array([steps["turn"] for steps in run.metrics["steps"]])


def test_minigrid_predicts_moves_that_it_never_saw():
    metrics = gwm.train(gwm.World("minigrid"), seeds=2).metrics
    assert metrics["test"]["hits_at_1"] == [100, 100]
    assert metrics["test"]["candidates"] == 100
    assert max(metrics["no_change"]["hits_at_1"]) < 40
    assert min(metrics["probes"]["position_r2"]) > 0.95


def test_passage_learns_a_seventh_of_a_turn():
    run = gwm.train(gwm.World("passage"), seeds=4, steps=200)
    np.testing.assert_allclose(np.abs(turns(run)), 2 * np.pi / 7, rtol=0.01)


def test_a_users_own_file_needs_only_a_latent(lattice, tmp_path, monkeypatch):
    arrays, columns = lattice([7, 11]), np.random.default_rng(0).permutation(18)
    data = gwm.Transitions(
        obs=arrays["obs"][:, columns] * 50,
        next_obs=arrays["next_obs"][:, columns] * 50,
        action=np.array([9, 4])[arrays["action"]],
    )
    monkeypatch.chdir(tmp_path)
    run = gwm.train(data, "S1xS1", seeds=2)
    assert run.metrics["test"]["hits_at_1"] == [100, 100]
    np.testing.assert_allclose(turns(run)[0], 2 * np.pi * np.diag([1 / 11, 1 / 7]), atol=1e-3)
    assert list(tmp_path.iterdir()) == []


def test_held_out_rows_and_the_true_state_never_reach_training(lattice):
    arrays = lattice([5, 4])
    data = gwm.Transitions(**arrays)
    test = draw_split(index(data), "time", 0.2, seed=0).test
    arrays["next_obs"][test] = 9 * np.random.default_rng(0).normal(size=(len(test), 9))
    spoiled = gwm.Transitions(**arrays, state=arrays["obs"], next_state=arrays["next_obs"])
    runs = [gwm.train(d, "T2", split="time", steps=30, restarts=2) for d in (data, spoiled)]
    jax.tree.map(np.testing.assert_array_equal, *(run.model().variables for run in runs))
    assert runs[0].metrics["test"] != runs[1].metrics["test"]


def test_the_restart_with_the_lowest_loss_is_kept():
    run = gwm.train(gwm.World("torus"), "R2", seeds=2, restarts=3, steps=40, holdout=0)
    final = np.mean([entry["total"] for entry in run.log[-4:]], axis=0).reshape(2, 3)
    assert run.metrics["restart"] == final.argmin(axis=1).tolist()
    assert "test" not in run.metrics


def test_diverged_and_collapsed_seeds_are_flagged_and_score_worst(tmp_path):
    class Blind(nn.Module):
        def __call__(self, x):
            return 0 * x

    poison = gwm.losses.Term(lambda group, x: jnp.sqrt(-1 - x.z**2))
    for status, options in {
        "collapsed": {"encoder": Blind()},
        "diverged": {"losses": {"poison": poison}},
    }.items():
        run = gwm.train(gwm.World("torus"), steps=3, out=tmp_path / status, **options)
        assert run.metrics["status"] == [status]
        assert run.metrics["test"]["mrr"] == [pytest.approx(100 / 25)]


def test_own_group_encoder_and_loss_plug_in(tmp_path):
    @dataclasses.dataclass(frozen=True)
    class Stretched(gwm.groups.Euclidean):
        def exp(self, step):
            return 2 * step

    parts = {"latent": Stretched(3), "encoder": nn.Dense(7)}
    pull = gwm.losses.Term(lambda group, x: jnp.square(x.z[:, 0] - 5), weight=10)
    data = gwm.World("torus").collect()
    run = gwm.train(data, losses={"pull": pull}, steps=400, out=tmp_path, **parts)
    assert "pull" in run.log[-1]
    np.testing.assert_allclose(gwm.load(tmp_path, **parts).encode(data.obs)[:, 0], 5, atol=0.5)
    with pytest.raises(gwm.InputError, match="your own latent"):
        gwm.load(tmp_path)


def test_the_heads_learn_reward_and_termination():
    data = gwm.World("torus", goal=(2, 2)).collect()
    model = gwm.train(data, "T2", holdout=0).model()
    z = model.encode(data.obs)
    np.testing.assert_allclose(model.reward(z, data.action), -1, atol=0.05)
    np.testing.assert_array_equal(model.termination(z, data.action) > 0.5, data.terminal)


def test_the_online_loop_collects_between_updates(monkeypatch):
    from gwm_jax.envs import episodes

    numbers, original = [], episodes.random_episode
    monkeypatch.setattr(episodes, "random_episode", lambda *a: numbers.append(a[2]) or original(*a))
    run = gwm.train(gwm.World("torus"), steps=400, config={"online_rounds": 8, "online_warmup": 4})
    assert numbers == list(range(12))
    assert run.metrics["test"]["hits_at_1"] == run.metrics["test"]["mrr_5_steps"] == [100]


def test_the_paper_preset_has_no_start_and_uses_the_penalty():
    run = gwm.train(gwm.World("minigrid"), preset="paper", steps=20)
    assert {entry["phase"] for entry in run.log} == {"main"}
    assert run.log[-1]["disentanglement"][0] > 0
    assert (run.config["optimizer"], run.config["moves"]) == ("rmsprop", "0:1,2 1:0")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"latent": "S3"}, "unknown factor 'S3'"),
        ({"latent": "T500"}, "^The latent has 500 factors, over the limit of 32"),
        ({"seeds": 0}, "seeds is 0"),
        ({"holdout": 1.0}, "holdout is 1.0"),
        ({"losses": {"volum": 1}}, "Unknown loss 'volum'"),
        ({"losses": {"reward": 1}}, "needs the array 'reward'"),
        ({"config": {"temprature": 1}}, "Try one of: temperature"),
        ({"config": {"moves": "0:0 1:0"}}, "freezes coordinate 1"),
        ({"encoder": "paper_cnn"}, "reads images"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(gwm.InputError, match=message):
        gwm.train(gwm.World("torus"), out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("length", [1, 100])
def test_a_circle_turns_in_proportion_to_a_continuous_action(length):
    rng = np.random.default_rng(0)
    action = rng.uniform(-20, 20, (4000 // length, length))
    angle = np.cumsum(np.column_stack([rng.uniform(0, 7, len(action)), action / 40]), axis=1)
    frames = np.stack([np.cos(angle), np.sin(angle)], axis=-1) @ rng.normal(size=(2, 5))
    obs, next_obs = frames[:, :-1].reshape(-1, 5), frames[:, 1:].reshape(-1, 5)
    data = gwm.Transitions(obs=obs, next_obs=next_obs, action=action.reshape(-1, 1))
    model = gwm.train(data, "S1", steps=100, config={"batch_size": 120}).model()
    z = model.encode(obs)
    np.testing.assert_allclose(model.group.distance(model.predict(z, [10.0]), z), 0.25, rtol=0.03)
    assert gwm.metrics.angle_error(z[:, 0], angle[:, :-1].ravel()) < 3
