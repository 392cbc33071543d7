import dataclasses

import jax
import numpy as np
import pytest

import gwm_jax as gwm

WORLD = gwm.World("tabletop", transitions=3000)


def learns_to_push(run):
    errors = run.metrics["body_errors"]
    assert errors["error"][0][0] < 0.5 * errors["no_change"][0][0]
    assert run.metrics["probes"]["heading_error"][0] < 1
    assert run.metrics["verdict"] == ["good"]
    page = (run.path / "report.html").read_text()
    assert all(text in page for text in ("Body 1 is round", "The poses", "A rollout", "image/gif"))


def keeps_a_hidden_body(model):
    env, action = WORLD.make(), np.float32([[-1, 0]] * 3 + [[0, 0.5]] + [[1, 0]] * 3)
    steps = [env.reset(options={"state": [6, 20, 40, 40, 0]}), *map(env.step, action)]
    frames, state = np.array([s[0] for s in steps]), np.array([s[-1]["state"] for s in steps])
    z = jax.jit(model.filter)(frames, action)
    assert z.seen[np.array([0, 3, 4, 7]), 1].round().tolist() == [1, 0, 0, 1]
    np.testing.assert_allclose(z.pose[:, 1, :2] + 0.5, state[:, :2], atol=0.6)
    np.testing.assert_allclose(z.step[1:, 1, :2], 4 * action, atol=0.3)


def goes_round_the_block(model, data):
    """The pusher starts on the side that the block must move to."""
    start, goal = np.array([45, 32, 30, 32, 0.0]), np.array([30, 20, 42, 32, 0.0])
    task = gwm.control.task_of(WORLD)
    picture = WORLD.make().reset(options={"state": goal})[0]
    trials = [gwm.control.Trial(picture, options={"state": start}, goal=goal), *task.trials()[:3]]

    class Few(type(task)):
        width = 1

        def trials(self):
            return trials

    scores = gwm.control.score(gwm.planner(model, data), Few(WORLD))
    assert (scores["success"], scores["random"]["success"]) == (100, 0)


def says_when_the_frames_are_not_its_own(run):
    other = gwm.World("tabletop", blocks="ell+bar", transitions=300).collect()
    metrics = gwm.evaluate(run.path, other)
    assert metrics["verdict"] != ["good"]
    assert any("frames unexplained" in reason for reason in metrics["reasons"][0])


def test_from_frames_to_a_planner(tmp_path):
    """As one test, or each of pytest's workers would train the model."""
    run = gwm.train(WORLD, steps=4000, config={"candidates": 100, "queries": 100}, out=tmp_path)
    model = gwm.load(run.path)
    learns_to_push(run)
    keeps_a_hidden_body(model)
    goes_round_the_block(model, WORLD.collect())
    says_when_the_frames_are_not_its_own(run)

    idle = dataclasses.replace(
        model.group, each=tuple(b._replace(drive="none") for b in model.group.each)
    )
    with pytest.raises(gwm.InputError, match="drives none of the bodies"):
        gwm.planner(model.replace(network=model.network.clone(group=idle)), WORLD.collect())


def test_stacked_frames_are_refused():
    with pytest.raises(gwm.InputError, match="Leave out --stack"):
        gwm.train(WORLD.replace(transitions=300, pixels=False), stack=2)


def test_a_vector_of_poses_and_speeds_has_lost_nothing():
    """Its angle wraps, and its speeds are in the latent only as each body's last step."""
    log = WORLD.replace(pixels=False).collect()
    speed = log.next_obs[:, :2] - log.obs[:, :2]
    goes_on = np.append(False, log.episode[1:] == log.episode[:-1])
    earlier = np.roll(speed, 1, axis=0) * goes_on[:, None]
    data = gwm.Transitions(
        obs=np.hstack([log.obs, earlier]),
        action=log.action,
        next_obs=np.hstack([log.next_obs, speed]),
        episode=log.episode,
    )
    metrics = gwm.train(data, model="rigid", steps=1000).metrics
    assert metrics["evidence"][0]["lost"] == 0
    assert metrics["verdict"] == ["good"]
