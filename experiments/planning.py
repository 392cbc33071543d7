"""The default planner on other projects' benchmarks. Needs the `bench` extra.

Each world has one log and 3 models with `latent="auto"`. All of them play the same 100 trials.
"""

import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import gwm_jax as gwm
from experiments import harness, outside_worlds, recorders
from experiments import planning_tasks as tasks
from experiments.planning_pixels import PIXELS, Protocol

_SEEDS, _QUICK_STEPS = 3, 2000
_LAYOUTS = (21, 22, 23)  # the defaults were tuned on 0 to 15
_FRESH_STEPS, _FRESH_LENGTH = 4500, 150
_TIMED_GOALS, _TIMED_STEPS = 5, 200


def _minigrid(name: str) -> tuple[Callable[..., gwm.Transitions], int, dict[str, Any]]:
    name, layout = f"MiniGrid-{name}-v0", _LAYOUTS[0]
    task = tasks.Grid(functools.partial(outside_worlds.minigrid_source, name, layout))
    return functools.partial(outside_worlds.minigrid, name, layout=layout), 50_000, {"": task}


_DOOR_KEY = _minigrid("DoorKey-6x6")
# How to collect a world's log, its steps, and its tasks by name.
WORLDS: dict[str, tuple[Callable[..., gwm.Transitions], int, dict[str, Any]]] = {
    "two_room": (
        functools.partial(outside_worlds.recorded, "TwoRoom", seed=1),
        30_000,
        {
            "_25_50": Protocol("TwoRoom", 25, 50, is_expert=True),
            "_100_150": Protocol("TwoRoom", 100, 150),
            "_other_room": Protocol("TwoRoom", None, 150),
        },
    ),
    "reacher": (
        functools.partial(outside_worlds.recorded, "Reacher", seed=1),
        30_000,
        {"_25_50": Protocol("Reacher", 25, 50), "_held": Protocol("Reacher", 25, 50, held=5)},
    ),
    **{
        f"{maze}_{kind}": (
            functools.partial(tasks.maze_log, maze, kind),
            200_000,
            {"": tasks.Maze(maze)},
        )
        for maze, kind in (("giant", "stitch"), ("teleport", "navigate"))
    },
    "walled_room": (tasks.room_log, 280, {"": tasks.Grid(tasks.room_source)}),
    "four_rooms": _minigrid("FourRooms"),
    "door_key": _DOOR_KEY,
    # That log starts with the door locked, so it seldom has the key dropped behind it.
    "door_key_anywhere": (_DOOR_KEY[2][""].log, *_DOOR_KEY[1:]),
    "taxi": (outside_worlds.taxi, 50_000, {"": tasks.Grid(outside_worlds.taxi_source)}),
    **{
        f"lidar_{n}": (
            functools.partial(outside_worlds.lidar, layout=n),
            50_000,
            {"": tasks.Flat(n)},
        )
        for n in _LAYOUTS
    },
}


def collected(folder: Path, name: str) -> gwm.Transitions:
    """The world's log, collected once into `folder`."""
    (collect, steps, _), path = WORLDS[name], folder / "logs" / f"{name}.npz"
    return harness.cached_log(path, lambda: collect(_QUICK_STEPS if harness.QUICK.value else steps))


def fresh_log(folder: Path, task: Protocol) -> Path:
    """The file that the task's trials come from, recorded once into `folder`."""
    log = folder / "logs" / f"{task.world}_{'expert' if task.is_expert else 'random'}.h5"
    if not log.exists():
        recorders.record(task.world, log, _FRESH_STEPS, PIXELS, 0, _FRESH_LENGTH, task.is_expert)
    return log


def trained(folder: Path, name: str) -> harness.Row:
    data, start = collected(folder.parent, name), time.perf_counter()
    metrics = harness.trained(folder, data, latent="auto", seeds=_SEEDS)
    row = {key: metrics[key] for key in ("seeds", "verdict")}
    return row | {"latent": metrics["discovery"]["chosen"], "time": time.perf_counter() - start}


@functools.lru_cache(_SEEDS)
def _policy(folder: Path, name: str, seed: int) -> gwm.control.Policy:
    return gwm.planner(gwm.load(folder / f"train_{name}", seed), collected(folder, name))


def scored(folder: Path, name: str, task: Any, seeds: list[int]) -> harness.Row:
    policies = [_policy(folder.parent, name, seed) for seed in seeds]
    if isinstance(task, Protocol):
        log = fresh_log(folder.parent, task)
        scores = [task.score(policy, log, seed) for seed, policy in enumerate(policies)]
        random, solved = task.score(None, log, 0), scores[0]["solved"]
    else:
        played = [gwm.control.score(policy, task, seed) for seed, policy in enumerate(policies)]
        scores, random, solved = played, played[0]["random"], 0.0
    row = {key: [each[key] for each in scores] for key in scores[0]}
    return row | {"random": random["success"], "solved": solved}


def timed(folder: Path, name: str) -> harness.Row:
    """Seconds, once compiled, from logged frames: for the slowest goal, and for the mean action.

    An action includes its encoding, and half of them are taken at the goal, under fine control.
    """
    data, model = collected(folder.parent, name), gwm.load(folder.parent / f"train_{name}")
    start, policy, key = time.perf_counter(), gwm.planner(model, data), jax.random.key(0)
    row = {"planner": time.perf_counter() - start}
    frames = data.frames[data.obs_index[np.linspace(0, len(data) - 1, _TIMED_STEPS).astype(int)]]

    def seconds(function: Callable[[np.ndarray], Any], inputs: np.ndarray) -> list[float]:
        times = []
        for obs in (inputs[0], *inputs):
            start = time.perf_counter()
            jax.block_until_ready(function(obs))
            times.append(time.perf_counter() - start)
        return times[1:]

    row["goal"] = max(seconds(policy.init, frames[:: _TIMED_STEPS // _TIMED_GOALS]))
    carry, goal = policy.init(frames[0]), frames[0].copy()
    frames[::2] = goal
    mpc = gwm.planner(model, data, horizon=gwm.control.MPC().horizon)
    ways = {
        "action": lambda obs: policy.step(carry, key, obs),
        "no_carry": lambda obs: policy(key, obs, goal),
        "mpc": lambda obs: mpc(key, obs, goal),
    }
    return row | {way: float(np.mean(seconds(act, frames))) for way, act in ways.items()}


def main() -> None:
    results = harness.Results("planning")
    for name, (_, _, own) in WORLDS.items():
        results.add(f"train_{name}", trained, name)
        if run := results.rows.get(f"train_{name}"):
            for suffix, task in own.items():
                results.add(f"score_{name}{suffix}", scored, name, task, run["seeds"])
            results.add(f"time_{name}", timed, name)
    results.publish(
        {
            "latent": lambda row: row["latent"],
            "verdicts": lambda row: ", ".join(row["verdict"]),
            "training (s)": lambda row: f"{row['time']:.0f}",
        },
        "train",
    )
    results.publish(
        {
            "success (%), by seed": lambda row: ", ".join(f"{x:.0f}" for x in row["success"]),
            "steps / fewest": lambda row: harness.spread(row.get("steps_over_shortest"), 2),
            "random (%)": lambda row: f"{row['random']:.0f}",
            "start solved (%)": lambda row: f"{row['solved']:.0f}",
        },
        "score",
    )
    units = {"planner": "s", "goal": "ms", "action": "ms", "no_carry": "ms", "mpc": "ms"}
    results.publish(
        {
            f"{key} ({unit})": lambda row, k=key, u=unit: f"{row[k] * (1 if u == 's' else 1e3):.1f}"  # type: ignore[misc]
            for key, unit in units.items()
        },
        "time",
    )


if __name__ == "__main__":
    harness.launch(main)
