"""What the group buys over a plain latent: data needed, long rollouts, unseen regions and planning.

One plain latent has the group's trained coordinates and its map. The other has 16 dimensions
and no map, and on a grid gentler settings, tuned for it. Scores are of fresh episodes.
"""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from matplotlib.figure import Figure

import gwm_jax as gwm
from experiments import harness, outside_worlds, planning_tasks
from experiments.harness import QUICK, Results, Row
from experiments.outside_worlds import Source
from experiments.small_worlds import GENTLE

_SEEDS, _LENGTH, _FRESH_STEPS, _CANDIDATES = 2, 50, 10_000, 1000
_MODELS = {"group": "group", "plain": "plain, same size and map", "wide": "plain, R^16"}
_FOUR_ROOMS = functools.partial(outside_worlds.minigrid_source, "MiniGrid-FourRooms-v0", 21)


class Setting(NamedTuple):
    source: Callable[[], Source]
    task: Callable[[], gwm.control.Task]
    latent: str
    sizes: tuple[int, ...]  # of the logs
    periods: tuple[float, ...]  # of the true state's columns, or 0
    region: tuple[int, int]  # two of those. The quadrant where both are high is left unseen.


class _KeepsState(gymnasium.Wrapper):
    def reset(self, **options: Any) -> Any:
        obs, self.info = self.env.reset(**options)
        return obs, self.info

    def step(self, action: Any) -> Any:
        *result, self.info = self.env.step(action)
        return *result, self.info


def _of_world(world: gwm.World, *rest: Any) -> Setting:
    def state(env: Any, _: object) -> np.ndarray:
        return np.ravel(env.info.get("state", getattr(env.unwrapped, "state", None)))

    def source() -> Source:
        return Source(_KeepsState(world.make()), lambda _, obs: obs, state)

    return Setting(source, lambda: gwm.control.task_of(world), *rest)


_GRIDS = "torus", "FourRooms"
_FEW = (250, 1000, 4000, 16_000)
WORLDS = {
    "torus": _of_world(gwm.World("torus", size=12), "T2", (100, 200, 400, 800), (12, 12), (0, 1)),
    "vehicle": _of_world(gwm.World("vehicle"), "SE2", _FEW, (0, 0, math.tau), (0, 1)),
    "gimbal": _of_world(gwm.World("gimbal"), "SO3", _FEW, (0,) * 9, (0, 1)),
    "FourRooms": Setting(
        _FOUR_ROOMS,
        lambda: planning_tasks.Grid(_FOUR_ROOMS),
        "SE2",
        (2500, 5000, 10_000, 20_000),
        (math.tau, 0, 0),
        (1, 2),
    ),
    "Pendulum": _of_world(gwm.World("Pendulum-v1"), "S1xR1", _FEW, (math.tau, 0), (0, 1)),
}


@functools.cache
def _log(name: str, steps: int, seed: int) -> gwm.Transitions:
    return outside_worlds.random_log(WORLDS[name].source(), steps, _LENGTH, seed)


def _rows(log: gwm.Transitions, is_kept: np.ndarray) -> gwm.Transitions:
    names = "obs_index", "next_index", "action", "episode"
    return log.replace(**{name: getattr(log, name)[is_kept] for name in names})


def _models(name: str, kind: str, log: gwm.Transitions) -> list[gwm.WorldModel]:
    latent = WORLDS[name].latent
    options: dict[str, Any] = {
        "group": {"latent": latent},
        "plain": {
            "latent": f"R{gwm.groups.parse(latent).embedded().size}",
            "model": "flat",
            "config": {"loop_closure": True},
        },
        "wide": {"latent": "R16", "model": "flat", **(GENTLE if name in _GRIDS else {})},
    }[kind]  # type: ignore[assignment]
    options |= {"steps": 5} if QUICK.value else {}
    run = gwm.train(log, seeds=_SEEDS, holdout=0, memory="off", **options)
    return [run.model(seed) for seed in range(_SEEDS)]


def _hits(models: list[gwm.WorldModel], fresh: gwm.Transitions) -> Row:
    """H@1 among the distinct frames that a thousand of its transitions lead to."""
    rows = np.random.default_rng(0).permutation(len(fresh))[:_CANDIDATES]
    frames, true = np.unique(fresh.frames[fresh.next_index[rows]], axis=0, return_inverse=True)
    row: Row = {"hits": [], "hits_no_change": [], "candidates": len(frames)}
    for model in models:
        z, candidates = model.encode(fresh.frames[fresh.obs_index[rows]]), model.encode(frames)
        for key, guess in (("hits", model.predict(z, fresh.action[rows])), ("hits_no_change", z)):
            apart = np.asarray(model.group.pairwise_distance(guess, candidates))
            farther = np.sum(apart > apart[np.arange(len(rows)), true][:, None], axis=1)
            row[key].append(100 * float(np.mean(farther == len(frames) - 1)))
    return row


def _true_points(name: str, log: gwm.Transitions) -> np.ndarray:
    """(F, K) each frame's true state, with angles on unit circles and the rest in deviations."""
    state, periods = np.asarray(log.state, float), np.array(WORLDS[name].periods)
    on_circles = np.exp(1j * math.tau * state / np.where(periods, periods, 1))
    return np.where(periods, on_circles, state / state.std(axis=0))


def _drift(name: str, model: gwm.WorldModel, fresh: gwm.Transitions) -> float:
    """The true error of the frame nearest to a whole episode's rollout, over that of no change."""
    episodes = np.unique_all(np.asarray(fresh.episode))
    rows = episodes.indices[episodes.counts == _LENGTH] + np.c_[:_LENGTH]  # some end early
    first, last, actions = fresh.obs_index[rows[0]], fresh.next_index[rows[-1]], fresh.action[rows]
    z, points = model.encode(fresh.frames[:]), _true_points(name, fresh)
    found = model.group.pairwise_distance(model.rollout(z[first], actions)[-1], z).argmin(axis=1)
    own, still = (np.linalg.norm(points[at] - points[last], axis=1).mean() for at in (found, first))
    return 100 * float(own / still)


def by_size(_: Path, name: str, kind: str, size: int) -> Row:
    log, fresh = _log(name, size, 1), _log(name, _FRESH_STEPS, 2)
    row = _hits(models := _models(name, kind, log), fresh)
    if size == WORLDS[name].sizes[-1]:
        task = WORLDS[name].task()
        played = [gwm.control.score(gwm.planner(model, log), task) for model in models]
        row["drift"] = [_drift(name, model, fresh) for model in models]
        row["success"] = [each["success"] for each in played]
        row["random"] = played[0]["random"]["success"]
    return row


def unseen(_: Path, name: str, kind: str) -> Row:
    world = WORLDS[name]
    log, fresh = _log(name, world.sizes[-1], 1), _log(name, _FRESH_STEPS, 2)

    def place(log: gwm.Transitions) -> np.ndarray:
        state, periods = np.asarray(log.state, float), np.array(world.periods)
        return np.where(periods, state % np.where(periods, periods, 1), state)[:, world.region]

    middle = np.median(place(fresh), axis=0)
    known, new = (np.all(place(each) > middle, axis=1) for each in (log, fresh))
    models = _models(name, kind, _rows(log, ~known[log.obs_index] & ~known[log.next_index]))
    return _hits(models, _rows(fresh, new[fresh.obs_index] & new[fresh.next_index]))


def _figure(rows: dict[str, Row]) -> Figure:
    figure = Figure(figsize=(2.4 * len(WORLDS), 8), layout="constrained")
    grid = figure.subplots(4, len(WORLDS), sharey="row")
    labels = "H@1 (%)", "50-step error\n(% of no change)", "unseen region, H@1", "goals reached (%)"
    for axes, label in zip(grid[:, 0], labels, strict=True):
        axes.set(ylabel=label, ylim=(-3, 125 if "error" in label else 103))
    for (curve, *bars), (name, world) in zip(grid.T, WORLDS.items(), strict=True):
        curve.set(title=f"{name}, {world.latent}", xscale="log", xlabel="transitions")
        curve.set_xticks(world.sizes[::3], map(str, world.sizes[::3]))
        curve.minorticks_off()
        for n, (kind, label) in enumerate(_MODELS.items()):
            own = [rows.get(f"{name}_{kind}_{part}", {}) for part in (*world.sizes, "unseen")]
            hits = np.array([row.get("hits", [np.nan] * _SEEDS) for row in own[:-1]])
            harness.draw_mean(curve, world.sizes, hits, label=label, marker=".")
            most, region = own[-2:]
            values = most.get("drift"), region.get("hits"), most.get("success")
            trivial = 100, np.mean(region.get("hits_no_change", np.nan)), most.get("random", np.nan)
            for axes, each, level in zip(bars, values, trivial, strict=True):
                axes.set_xticks([])
                if each:
                    axes.bar(n, np.mean(each), color=f"C{n}")
                    axes.plot([n] * len(each), each, "k.")
                    axes.hlines(level, n - 0.5, n + 0.5, "0.3", ":")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def main() -> None:
    results = Results("worth")
    for name, world in WORLDS.items():
        for kind in _MODELS:
            for size in world.sizes:
                results.add(f"{name}_{kind}_{size}", by_size, name, kind, size)
            results.add(f"{name}_{kind}_unseen", unseen, name, kind)
    results.save(_figure(results.rows), "worth")

    def cell(key: str, row: Row) -> str:
        return harness.spread(np.ravel(row.get(key, [])).tolist())

    keys = "hits", "hits_no_change", "candidates", "drift", "success", "random"
    results.publish({key: functools.partial(cell, key) for key in keys})


if __name__ == "__main__":
    harness.launch(main)
