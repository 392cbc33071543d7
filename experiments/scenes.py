"""A new layout in every episode, with `latent="auto"`. TwoRoom needs the `bench` extra."""

import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np

import gwm_jax as gwm
from experiments import harness
from experiments.harness import Row
from experiments.scene_worlds import Grid, NewLayouts, TwoRoom, random_log
from gwm_jax.control import scoring

_LOG_SEED = 1  # tuning saw only 0
_SEEDS = 3
_FEW_LAYOUTS = (5, 20, 100)
_FEW_STEPS = 12_000
_PLAIN_UPDATES = {"two_room": 6000, "four_rooms_grid": 2000}  # for about as long as ours, or longer


class Test(NamedTuple):
    make: Callable[[], Any]
    limit: int  # steps
    is_rewarded: bool = False  # the goal is the world's own


class World(NamedTuple):
    make: Callable[[], Any]
    tests: dict[str, Test]
    steps: int = 30_000


def _grid(*arguments: str) -> Callable[[], Grid]:
    return functools.partial(Grid, *arguments)


def _any_pose(name: str, view: str) -> World:
    return World(_grid(name, view), {"any pose": Test(_grid(name, view, "pose"), 100)})


def _own_goal(name: str, view: str, *others: str) -> World:
    return World(_grid(name, view), {each: Test(_grid(each, view), 150, True) for each in others})


WORLDS = {
    "two_room": World(
        TwoRoom,
        {"new walls": Test(TwoRoom, 150), "new colours": Test(lambda: TwoRoom(True), 150)},
        24_000,
    ),
    "four_rooms_grid": _any_pose("FourRooms", "grid"),
    "four_rooms_pixels": _any_pose("FourRooms", "pixels"),
    "lava_grid": _any_pose("LavaCrossingS9N2", "grid"),
    "lava_pixels": _any_pose("LavaCrossingS9N2", "pixels"),
    "lava_larger": _own_goal("LavaCrossingS9N1", "grid", "LavaCrossingS11N5"),
    "door_key": _own_goal("DoorKey-6x6", "grid", "DoorKey-8x8", "DoorKey-16x16"),
}


class Convolutions(nn.Module):
    """The plain model's encoder. Each kernel is as wide as its stride, which a CPU does quickly."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        while x.shape[1] > 10:
            side = 4 if x.shape[1] > 32 else 2
            x = jax.numpy.pad(x, [(0, 0), *((0, -n % side) for n in x.shape[1:3]), (0, 0)])
            patches = x.reshape(len(x), x.shape[1] // side, side, x.shape[2] // side, -1)
            patches = patches.swapaxes(2, 3)
            x = nn.relu(nn.Dense(16)(patches.reshape(*patches.shape[:3], -1)))
        return nn.relu(nn.Dense(128)(x.reshape(len(x), -1)))


def _task(test: Test, data: gwm.Transitions, known: set[bytes]) -> NewLayouts:
    rewarded: Any = gwm.control.Goal.rewarded(data).obs if test.is_rewarded else None
    return NewLayouts(test.make, known, test.limit, rewarded, 2 if harness.QUICK.value else 100)


def _played(task: NewLayouts, actor: scoring.Actor) -> dict[str, float]:
    return scoring.summary(task.trials(), scoring.play(task, task.trials(), actor))


def _times(policy: Any, task: NewLayouts) -> Row:
    """Median seconds for a new scene and goal, and milliseconds for a later action."""
    env, key, seconds = task.make(), jax.random.key(0), np.zeros((len(task.trials()[:5]), 5))
    for trial, own in zip(task.trials(), seconds, strict=False):
        obs, carry = env.reset(seed=trial.seed)[0], None
        for step in range(len(own)):
            start = time.perf_counter()
            carry = carry if step else policy.init(scoring.goal_of(trial, policy))
            carry, action = jax.block_until_ready(policy.step(carry, key, obs))
            own[step] = time.perf_counter() - start
            obs = env.step(np.asarray(action))[0]
    return {"plan": np.median(seconds[:, 0]), "action": 1e3 * np.median(seconds[:, 1:])}


def scored(folder: Path, world: World) -> Row:
    """The seeds share one log."""
    is_quick = harness.QUICK.value
    data, known = random_log(world.make(), 2000 if is_quick else world.steps, _LOG_SEED)
    start = time.perf_counter()
    run = gwm.train(data, "auto", steps=5 if is_quick else None, out=folder / "0")
    row: Row = {"training": time.perf_counter() - start, "layouts": len(known), "tests": {}}
    runs = [run]
    if not is_quick:
        runs.append(gwm.train(data, "auto", seeds=_SEEDS - 1, config={"first_seed": 1}))
    models = [each.model(n) for each in runs for n in range(len(each.metrics["seeds"]))]
    for name, test in world.tests.items():
        task, policies = _task(test, data, known), [gwm.planner(model, data) for model in models]
        row["tests"][name] = _times(policies[0], task) | {
            "ours": [_played(task, scoring.Acting(policy, 0)) for policy in policies],
            "random": _played(task, scoring.at_random(0))["success"],
            "straight": task.straight(),
            "left_out": task.left_out,
        }
    row["r2"] = [x for each in runs for x in each.metrics["probes"]["position_r2"]]
    return row | {"verdict": [x for each in runs for x in each.metrics["verdict"]]}


def from_few(_: Path, world: World, layouts: int, updates: int) -> Row:
    """One seed of ours, and of a plain latent with a convolutional encoder, on the same log."""
    data, known = random_log(world.make(), _FEW_STEPS, _LOG_SEED, layouts)
    task, row = _task(next(iter(world.tests.values())), data, known), Row()
    plain: Any = {"model": "flat", "latent": "R8", "encoder": Convolutions(), "steps": updates}
    plain["config"] = {"batch_size": 120}
    for name, options in (("ours", {"model": "scene"}), ("plain", plain)):
        start = time.perf_counter()
        run = gwm.train(data, holdout=0, **options)
        row[f"{name}_time"] = time.perf_counter() - start
        row[name] = _played(task, scoring.Acting(gwm.planner(run.model(), data), 0))["success"]
    return row


def main() -> None:
    results = harness.Results("scenes")
    for name, world in WORLDS.items():
        results.add(f"new_{name}", scored, world)
    for name, updates in _PLAIN_UPDATES.items():
        for layouts in _FEW_LAYOUTS:
            results.add(f"few_{name}_{layouts}", from_few, WORLDS[name], layouts, updates)

    def of_tests(cell: Callable[[Row], str]) -> Callable[[Row], str]:
        return lambda row: "; ".join(map(cell, row["tests"].values()))

    def of_seeds(name: str, digits: int) -> Callable[[Row], str]:
        return of_tests(
            lambda test: ", ".join(f"{x.get(name, np.nan):.{digits}f}" for x in test["ours"])
        )

    columns = {
        "tests": lambda row: "; ".join(row["tests"]),
        "success (%)": of_seeds("success", 0),
        "steps / shortest": of_seeds("steps_over_shortest", 2),
        **{
            name: of_tests(lambda test, name=name: f"{test[name]:.3g}")  # type: ignore[misc]
            for name in ("random", "straight", "left_out", "plan", "action")
        },
        "position R²": lambda row: harness.spread(row["r2"], 4),
        "verdict": lambda row: ", ".join(row["verdict"]),
        "training (s)": lambda row: f"{row['training']:.0f}",
    }
    results.publish(columns, "new")
    names = "ours", "plain", "ours_time", "plain_time"
    results.publish({name: lambda row, name=name: f"{row[name]:.0f}" for name in names}, "few")  # type: ignore[misc]


if __name__ == "__main__":
    harness.launch(main)
