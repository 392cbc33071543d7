import json

import gymnasium
import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.envs import tasks

LAKE = gwm.World("FrozenLake-v1", transitions=3000, is_slippery=False)


class Corridor(gymnasium.Env):
    """Six cells, with a goal-conditioned dictionary as its observation."""

    def __init__(self):
        cell = gymnasium.spaces.Box(0, 5, (1,))
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = gymnasium.spaces.Dict(dict.fromkeys(keys, cell))
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.goal = self.np_random.choice(6, (2, 1), replace=False).astype(np.float32)
        return self._look(), {}

    def step(self, action):
        self.cell = np.clip(self.cell + 2 * int(action) - 1, 0, 5)
        return self._look(), -1.0, False, False, {"is_success": self.cell[0] == self.goal[0]}

    def _look(self):
        return {
            "observation": self.cell**2 / 5,
            "achieved_goal": self.cell.copy(),
            "desired_goal": self.goal.copy(),
        }


gymnasium.register("GwmCorridor-v0", Corridor, max_episode_steps=8)


def test_a_goal_conditioned_world_is_planned_in_without_its_goal_in_the_latent(tmp_path):
    world = gwm.World("GwmCorridor-v0", transitions=500)
    metrics = gwm.run_agent(world, "planner", latent="R1", config={"steps": 50}, out=tmp_path)
    assert metrics["success"] == [100]
    assert metrics["random"]["success"] < 70
    assert metrics["no_way"] == [0]
    parts = dict(gwm.load(tmp_path / "world_model").observations.parts)
    assert list(parts) == ["achieved_goal", "observation"]
    page = (tmp_path / "report.html").read_text()
    assert "Cost to go" in page
    assert page.count("data:image/gif") == 3


def test_the_command_crosses_a_lake_to_its_reward(tmp_path, gwm_command):
    flags = "--env=FrozenLake-v1", "--option=is_slippery=False", "--transitions=3000"
    how = "--agent=planner", "--goal=rewards", "--config.steps=50", f"--out={tmp_path}"
    gwm_command("control", *flags, *how)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (metrics["success"], metrics["return"], metrics["steps"]) == ([100], [1], [6])
    assert metrics["random"]["success"] < 10


def test_any_other_world_gets_goals_that_can_be_reached_and_are_not_yet():
    task = gwm.control.task_of(LAKE)
    cells = {int(trial.goal_obs.argmax()) for trial in task.trials()}
    assert len(task.trials()) == 100
    assert len(cells) > 3
    assert not cells & {0, 5, 7, 11, 12}  # the start, and the holes
    trial = task.trials()[0]
    solved = [task.is_solved(trial, obs, False, {}) for obs in np.eye(16)]
    assert solved == (trial.goal_obs == 1).tolist()


def test_for_a_learner_an_ending_is_no_success_unless_it_is_rewarded():
    task = tasks.for_learners(LAKE)
    assert [task.is_solved(None, None, True, {"reward": r}) for r in (0, 1)] == [False, True]
    balancing = tasks.for_learners(gwm.World("CartPole-v1", transitions=200))
    assert not balancing.is_solved(None, None, True, {"reward": 1})


@pytest.mark.parametrize(
    ("agent", "goal", "message"),
    [
        ("planner", "rewards", "mark no goal"),
        ("planner", "far", "choose from"),
        ("ddqn", "rewards", "for a planner"),
    ],
)
def test_goals_that_cannot_be_had_are_refused(tmp_path, agent, goal, message):
    world = gwm.World("CartPole-v1", transitions=200)
    with pytest.raises(gwm.InputError, match=message):
        gwm.run_agent(world, agent, goal=goal, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
