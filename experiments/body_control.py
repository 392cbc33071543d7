"""Policies trained in a body's model: parking, and a swing-up learned online. Needs `bench`."""

import dataclasses
import importlib
import time
from pathlib import Path
from typing import Any

import gymnasium
import jax
import numpy as np

import gwm_jax as gwm
from experiments import body_worlds, harness
from experiments.harness import Row
from gwm_jax.control import scoring

_RANDOM_STEPS = 1000
_TRIALS = 100
FIRST_LOG = 20  # its seed. Tuning saw only those below.
_FIRST_TRIAL = 5_000_000  # its seed
_UPRIGHT = np.array([0, 1, 0, 0, 0], np.float32)
_HELD = 200  # the last steps of an episode
_UP = 0.95  # the cosine of the pole's angle


class _Observation(gymnasium.ObservationWrapper):  # type: ignore[type-arg]
    def observation(self, observation: Any) -> np.ndarray:
        return np.array(observation["observation"])


class Parking(gwm.control.Task):
    """The environment's own goals, and its own rule for success."""

    limit, width = 150, 10

    def __init__(self, count: int) -> None:
        self.count = count

    def make(self) -> Any:
        return _Observation(body_worlds.BODIES["parking"].make())

    def trials(self) -> list[gwm.control.Trial]:
        with body_worlds.BODIES["parking"].make() as env:
            seeds = range(_FIRST_TRIAL, _FIRST_TRIAL + self.count)
            return [gwm.control.Trial(env.reset(seed=n)[0]["desired_goal"], n) for n in seeds]

    def is_solved(
        self, trial: Any, obs: np.ndarray, terminated: bool, info: dict[str, Any]
    ) -> bool:
        return bool(info["is_success"])


def parking(folder: Path, seed: int, trials: int = _TRIALS) -> Row:
    """Each seed has its own log. Random actions are tried beside the first."""
    data = body_worlds.random_log(body_worlds.BODIES["parking"], _RANDOM_STEPS, FIRST_LOG + seed)
    start = time.perf_counter()
    model = gwm.train(data, "auto", out=folder, config={"first_seed": seed}).model()
    policy = jax.block_until_ready(gwm.planner(model, data))
    row: Row = {"training": time.perf_counter() - start}
    task = Parking(trials)
    row |= {"action": 1e3 * seconds_an_action(policy, data), "success": success(policy, task)}
    return row if seed else row | {"random": _played(scoring.at_random(0), task)}


def seconds_an_action(policy: gwm.control.Policy, data: gwm.Transitions) -> float:
    carry, key, times = policy.init(data.obs[9]), jax.random.key(0), []
    for obs in data.obs[:200]:
        start = time.perf_counter()
        carry, _ = jax.block_until_ready(policy.step(carry, key, obs))
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def success(policy: gwm.control.Policy, task: Parking) -> float:
    return _played(scoring.Acting(policy, 0), task)


def _played(actor: Any, task: Parking) -> float:
    trials = task.trials()
    return scoring.summary(trials, scoring.play(task, trials, actor))["success"]


class CartPole(gymnasium.Env):  # type: ignore[type-arg]
    """dm_control's swing-up, as Gymnasium has it. `success` says that the pole has stayed up."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (5,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        suite = importlib.import_module("dm_control.suite")
        self._env = suite.load("cartpole", "swingup", task_kwargs={"random": seed and seed % 2**32})
        self._up = 0
        return self._flat(self._env.reset()), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        obs = self._flat(now := self._env.step(action))
        self._up = (self._up + 1) * (obs[1] > _UP)
        return obs, 0.0, False, now.last(), {"success": now.last() and self._up >= _HELD}

    def _flat(self, now: Any) -> np.ndarray:
        return np.concatenate(list(now.observation.values()), dtype=np.float32)


@dataclasses.dataclass
class SwingUp(gwm.control.Task):
    limit, width = 1000, 10

    def make(self) -> Any:
        return gwm.World("CartPoleSwingUp-v0").make()

    def trials(self) -> list[gwm.control.Trial]:
        return [gwm.control.Trial(_UPRIGHT, _FIRST_TRIAL + n) for n in range(20)]

    def is_solved(
        self, trial: Any, obs: np.ndarray, terminated: bool, info: dict[str, Any]
    ) -> bool:
        return info["success"]


def swing_up(folder: Path, seed: int) -> Row:
    """1,000 random steps, and then four rounds of as many."""
    world = gwm.World("CartPoleSwingUp-v0", transitions=_RANDOM_STEPS, seed=seed)
    scores = gwm.run_agent(
        world, "planner", task=SwingUp(), rounds=4, out=folder, config={"first_seed": seed}
    )
    return {"success": scores["success"][0], "random": scores["random"]["success"]}


def main() -> None:
    results = harness.Results("body_control")
    for seed in range(3):
        results.add(f"parking_{seed}", parking, seed)
        results.add(f"swing_up_{seed}", swing_up, seed)
    results.publish(
        {
            "success (%)": lambda row: f"{row['success']:.0f}",
            "random (%)": lambda row: f"{row.get('random', np.nan):.0f}",
            "model and policy (s)": lambda row: f"{row.get('training', np.nan):.0f}",
            "an action (ms)": lambda row: f"{row.get('action', np.nan):.2f}",
        }
    )


gymnasium.register("CartPoleSwingUp-v0", CartPole)  # type: ignore[arg-type]

if __name__ == "__main__":
    harness.launch(main)
