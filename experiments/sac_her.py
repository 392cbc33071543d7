"""What it costs to park in 90% of trials: ours, beside Stable-Baselines3's SAC with HER.

Needs the `bench` and `benchmark` extras. Both play the trials of `body_control`, and
time spent on those is not counted. SAC has the settings of that library's own parking example.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from absl import flags

import gwm_jax as gwm
from experiments import body_control, body_worlds, harness, timing
from experiments.harness import QUICK, Row

_PARKING = body_worlds.BODIES["parking"]
_TARGET = 90  # percent of the trials
_TRIALS = 100
_CUT = 1800  # CPU seconds
_STEPS_BETWEEN_SCORES = 2500
_LOG_SIZES = 1000, 2000, 4000  # steps. Ours takes the next only if it misses the target.


def _parks(agent: Any, env: Any, seed: int | None) -> bool:
    obs, _ = env.reset(seed=seed)
    for _ in range(body_control.Parking.limit):
        obs, _, ended, timed_out, info = env.step(agent.predict(obs, deterministic=True)[0])
        if ended or timed_out:
            break
    return bool(info["is_success"])


def _success(agent: Any, least: float) -> float | None:
    """In percent, or None as soon as it cannot reach `least`."""
    trials, failures = body_control.Parking(2 if QUICK.value else _TRIALS).trials(), 0
    with _PARKING.make() as env:
        for trial in trials:
            failures += not _parks(agent, env, trial.seed)
            if (success := 100 - 100 * failures / len(trials)) < least:
                return None
    return success


def sac_with_her(_: Path) -> Row:
    import torch
    from stable_baselines3 import SAC, HerReplayBuffer

    torch.set_num_threads(1)  # a second thread would add to its CPU time
    agent = SAC(
        "MultiInputPolicy",
        _PARKING.make(),
        learning_rate=1e-3,
        learning_starts=1000,  # HER needs a whole episode first
        batch_size=256,
        gamma=0.95,
        replay_buffer_class=HerReplayBuffer,
        replay_buffer_kwargs={"n_sampled_goal": 4, "goal_selection_strategy": "future"},
        policy_kwargs={"net_arch": [256, 256, 256]},
        seed=0,
        device="cpu",
    )
    spent, success = 0.0, None
    while success is None:
        start = time.process_time()
        agent.learn(_STEPS_BETWEEN_SCORES, reset_num_timesteps=False)
        spent += time.process_time() - start
        success = _success(agent, 0 if spent > _CUT or QUICK.value else _TARGET)
        print(f"SAC: {agent.num_timesteps} steps, {spent:.0f} s", file=sys.stderr)
    return {"steps": agent.num_timesteps, "cpu": spent, "success": success}


def _ours(seed: int, argv: list[str]) -> Row:
    flags.FLAGS(argv, known_only=True)
    spent = 0.0
    for steps in _LOG_SIZES:
        start = time.process_time()
        data = body_worlds.random_log(_PARKING, steps, body_control.FIRST_LOG + seed)
        model = gwm.train(data, "auto", config={"first_seed": seed}).model()
        policy = gwm.planner(model, data)
        body_control.seconds_an_action(policy, data)  # so that its compilation counts
        spent += time.process_time() - start
        success = body_control.success(policy, body_control.Parking(2 if QUICK.value else _TRIALS))
        if success >= _TARGET:
            break
    return {"steps": steps, "cpu": spent, "success": success}


def ours(_: Path, seed: int) -> Row:
    """Collecting, the model and the policy, in a new process with nothing compiled before."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
        return timing.apart(_ours, seed, sys.argv)


def main() -> None:
    results = harness.Results("sac_her")
    results.add("sac_with_her", sac_with_her)
    for seed in range(3):
        results.add(f"ours_{seed}", ours, seed)
    results.publish(
        {
            "real steps": lambda row: f"{row['steps']:,}",
            "CPU time (s)": lambda row: f"{row['cpu']:.0f}",
            "success (%)": lambda row: f"{row['success']:.0f}",
        }
    )


if __name__ == "__main__":
    harness.launch(main)
