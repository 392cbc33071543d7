import json

import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.control import learners, scoring
from gwm_jax.data.dataset import index
from gwm_jax.data.splits import draw_split
from gwm_jax.envs import tasks

TORUS = gwm.World("torus")


def test_ddqn_on_the_group_model_is_optimal_with_a_fifth_hidden(tmp_path):
    metrics = gwm.run_agent(TORUS, "ddqn_group", seeds=2, steps=3000, out=tmp_path)
    # From the 24 other cells, each axis is 0 to 4 steps from the goal.
    assert metrics["optimal_return"] == pytest.approx(-100 / 24)
    assert metrics["success"] == [100, 100]
    assert metrics["return"] == pytest.approx([-100 / 24] * 2)
    assert np.shape(metrics["curve"]["return"]) == (8, 2)
    assert json.loads((tmp_path / "metrics.json").read_text()) == metrics
    assert "data:image/gif" in (tmp_path / "report.html").read_text()
    assert gwm.run_agent(TORUS, "ddqn_group", seeds=2, steps=3000, out=tmp_path) == metrics
    with pytest.raises(gwm.InputError, match="agent is 'ddqn_group' there and 'planner' here"):
        gwm.run_agent(TORUS, "planner", out=tmp_path)


def test_ddqn_on_observations_solves_a_world_that_it_sees_whole():
    metrics = gwm.run_agent(gwm.World("passage"), "ddqn", holdout=0, steps=1000)
    assert metrics["return"] == [metrics["optimal_return"]] == [-2]


def test_the_planner_reuses_a_run(torus_run, tmp_path, gwm_command):
    flags = "--env=torus", "--agent=planner", f"--run={torus_run.path}", f"--out={tmp_path}"
    assert "optimal" in gwm_command("control", *flags).stdout
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["success"] == [100, 100]
    assert metrics["return"] == [metrics["optimal_return"]] * 2
    assert not (tmp_path / "world_model").exists()


def test_the_planner_rearranges_objects_in_new_scenes(tmp_path):
    world = gwm.World("shapes", library=6, objects=2, transitions=6000)
    metrics = gwm.run_agent(world, "planner", config={"steps": 600}, out=tmp_path)
    assert metrics["success"][0] >= 90 > 30 > metrics["random"]["success"]


def test_a_way_into_the_goal_is_always_left_to_learn_from():
    data = index(tasks.with_rewards(TORUS).collect())
    assert all(data.terminal[draw_split(data, "pairs", 0.8, s).train].any() for s in range(30))


def test_imagined_rewards_lose_the_error_that_the_head_makes_at_their_state():
    class Hopeful(gwm.methods.Network):
        group = gwm.groups.parse("R10")

        def encode(self, obs):
            return obs.astype("float32")

        def predict(self, z, action):
            return z

        def outcome(self, z, action, name):
            return 3 * z[:, 0] + action

    data = index(tasks.with_rewards(TORUS).collect())
    model = gwm.WorldModel({}, Hopeful(), data.observations, data.actions)
    rows = np.flatnonzero(data.action == 0)
    imagined = learners._imagined(data, model, rows)[1].reward[len(rows) :]
    np.testing.assert_allclose(imagined.reshape(25, 2), [[-1, 0]] * 25)


def test_the_true_pose_policy_crosses_the_real_room():
    world = gwm.World("vizdoom", resolution=8)
    task = tasks.task_of(world)
    results = scoring.play(task, task.trials()[:5], scoring.by_oracle(task.oracle))
    assert all(result.success and result.steps < 60 for result in results)


@pytest.mark.parametrize(
    ("world", "agent", "options", "message"),
    [
        ("torus", "dqn", {}, "no agent 'dqn'"),
        ("shapes", "ddqn", {}, "has no reward"),
        ("torus", "ddqn_group", {"model": "quessard"}, "reward and termination heads"),
        ("torus", "ddqn_group", {"run": True}, "reward and termination heads"),
        ("torus", "planner", {"run": True, "seeds": 5}, "seeds is 2"),
        ("passage", "planner", {"run": True}, "was trained on"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(
    torus_run, tmp_path, world, agent, options, message
):
    options = options | ({"run": torus_run.path} if "run" in options else {})
    with pytest.raises(gwm.InputError, match=message):
        gwm.run_agent(gwm.World(world), agent, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
