"""Worlds that need memory, beside frame stacking and a GRU; and a lake whose moves slip.

Each seed has its own log and its own layout, where the world has several. docs/results/memory.md
says which seeds were used in tuning. Scores are of the second half of fresh episodes.
"""

import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from absl import flags

import gwm_jax as gwm
from experiments import harness, memory_trials, outside_worlds, recurrent
from experiments.harness import QUICK, Results, Row
from gwm_jax.data.stacking import stack_frames
from gwm_jax.metrics import angle_error, r_squared

SEEDS = flags.DEFINE_integer("memory_seeds", 4, "How many seeds each world that needs memory gets.")
_FIRST_LAYOUT, _FIRST_LOG, _FRESH = 25, 120, 520
_STACK, _FEWEST_UPDATES = 4, 4000
_LEVEL = 0.9


class Setting(NamedTuple):
    collect: Callable[[int, int, int], gwm.Transitions]  # from the steps, a seed and a layout
    steps: int
    fresh_steps: int
    angle: int  # its column of the true state. The others are the position, or the speed.
    trial: Callable[[gwm.WorldModel, gwm.Transitions, int], Row] | None = None


def _grid(name: str) -> Setting:
    def source(layout: int) -> outside_worlds.Source:
        return outside_worlds.minigrid_source(f"MiniGrid-{name}-v0", layout, own_view=True)

    return Setting(
        lambda steps, seed, layout: outside_worlds.random_log(source(layout), steps, 100, seed),
        50_000,
        10_000,
        0,
        lambda model, log, layout: memory_trials.goals(model, log, source(layout)),
    )


WORLDS = {
    "empty": _grid("Empty-8x8"),
    "four_rooms": _grid("FourRooms"),
    "lava_gap": _grid("LavaGapS7"),
    "pendulum": Setting(
        lambda steps, seed, _: outside_worlds.pendulum_frames(steps, seed),
        20_000,
        4000,
        0,
        lambda model, log, _: memory_trials.swing_up(model, log),
    ),
    "my_way_home": Setting(
        lambda steps, seed, _: outside_worlds.my_way_home(steps, seed), 60_000, 20_000, 2
    ),
    "twins": Setting(
        lambda steps, seed, layout: outside_worlds.lidar(steps, seed, layout, twins=True),
        50_000,
        20_000,
        2,
        lambda model, log, layout: memory_trials.carried(model, layout),
    ),
}


def _logs(folder: Path, name: str, seed: int) -> list[gwm.Transitions]:
    """The one to train on, and a fresh one."""
    world, layout, logs = WORLDS[name], _FIRST_LAYOUT + seed, folder.parent / "logs"
    sizes = (8000, 1000) if QUICK.value else (world.steps, world.fresh_steps)
    return [
        harness.cached_log(
            logs / f"{name}_{number}.npz", functools.partial(world.collect, size, number, layout)
        )
        for size, number in zip(sizes, (_FIRST_LOG + seed, _FRESH + seed), strict=True)
    ]


def _is_late(log: gwm.Transitions) -> np.ndarray:
    _, first, episode, length = np.unique_all(np.asarray(log.episode))
    return np.arange(len(log)) - first[episode] >= length[episode] / 2


def _scores(angle: np.ndarray, rest: np.ndarray, true: np.ndarray, column: int) -> Row:
    others = np.delete(true, column, axis=1)
    return {"degrees": angle_error(angle, true[:, column]), "r2": r_squared(rest, others)}


def _of_latents(model: gwm.WorldModel, z: np.ndarray, true: np.ndarray, column: int) -> Row:
    circles = [n for n, period in enumerate(model.group.periods) if period]
    angle = z[:, circles[0]] if circles else 0 * z[:, 0]
    return _scores(angle, np.delete(z, circles, axis=1), true, column)


def ours(folder: Path, name: str, seed: int) -> Row:
    (log, fresh), world, start = _logs(folder, name, seed), WORLDS[name], time.perf_counter()
    steps = 20 if QUICK.value else None
    run = gwm.train(log, "auto", steps=steps, config={"first_seed": seed}, out=folder)
    row = {"training": time.perf_counter() - start, "verdict": run.metrics["verdict"][0]}
    model, is_late = run.model(), _is_late(fresh)
    beliefs = jax.tree.map(lambda x: x[is_late], memory_trials.beliefs_along(model, fresh))
    true = memory_trials.true_state(fresh)[is_late]
    row |= {each: run.config.get(each, "") for each in ("latent", "belief", "steps")}
    row |= _of_latents(model, beliefs.z, true, world.angle)
    row["step_ms"] = memory_trials.step_milliseconds(model, fresh)
    if name != "pendulum" and row["belief"]:
        row["held"] = _held(model, beliefs, true, fresh.episode[is_late], world.angle)  # type: ignore[index]
    return row | (world.trial(model, log, _FIRST_LAYOUT + seed) if world.trial else {})


def _held(
    model: gwm.WorldModel, beliefs: gwm.Belief, true: np.ndarray, episode: np.ndarray, angle: int
) -> float:
    """The share of steps whose true pose lies in the belief's 90% region."""
    z = memory_trials.on_map(model, beliefs.z, true, episode, angle)
    rows = np.arange(0, len(z), 1 + len(z) // 2000)
    some = jax.tree.map(lambda x: x[rows], (beliefs, z))
    levels = jax.lax.map(lambda pair: model.credible_level(*pair), some)
    return 100 * float(np.mean(levels < _LEVEL))


def where_sure(folder: Path, name: str, seed: int) -> Row:
    """Our scores on the steps whose belief has one likely pose. A random walk may show no other."""
    fresh, model = _logs(folder, name, seed)[1], gwm.load(folder.with_name(f"ours_{name}_{seed}"))
    beliefs, is_late = memory_trials.beliefs_along(model, fresh), _is_late(fresh)
    is_sure = is_late & (beliefs.confidence > _LEVEL)
    true = memory_trials.true_state(fresh)[is_sure]
    row = _of_latents(model, beliefs.z[is_sure], true, WORLDS[name].angle)
    return row | {"share": 100 * float(is_sure.sum() / is_late.sum())}


def stacked(folder: Path, name: str, seed: int, latent: str) -> Row:
    """The model without memory on the last four frames. A hidden speed gets a coordinate."""
    log, fresh = _logs(folder, name, seed)
    options: Any = {"steps": 20} if QUICK.value else {}
    latent += "xR1" * (name == "pendulum")
    model = gwm.train(log, latent, stack=_STACK, config={"first_seed": seed}, **options).model()
    is_late, true = _is_late(fresh), memory_trials.true_state(fresh)
    z = np.asarray(model.encode(stack_frames(fresh, _STACK).obs[is_late]))
    return _of_latents(model, z, true[is_late], WORLDS[name].angle)


def gru(folder: Path, name: str, seed: int, updates: int) -> Row:
    """Its state has no coordinates, so a linear probe is fitted to the true states of its log."""
    (log, fresh), column = _logs(folder, name, seed), WORLDS[name].angle
    states = recurrent.trained(log, 5 if QUICK.value else max(updates, _FEWEST_UPDATES), seed)

    def table(log: gwm.Transitions) -> tuple[np.ndarray, np.ndarray]:
        x, is_late = np.pad(states(log), ((0, 0), (0, 1)), constant_values=1), _is_late(log)
        return x[is_late], memory_trials.true_state(log)[is_late]

    (x, known), (later, true) = table(log), table(fresh)
    wanted = np.column_stack([np.exp(1j * known[:, column]), np.delete(known, column, axis=1)])
    read = later @ np.linalg.lstsq(x, wanted)[0]
    return _scores(np.angle(read[:, 0]), read[:, 1:].real, true, column)


def lake(folder: Path, seed: int) -> Row:
    log = outside_worlds.lake(20_000 if QUICK.value else 200_000, _FIRST_LOG + seed)
    steps = 20 if QUICK.value else None
    run = gwm.train(log, "auto", steps=steps, config={"first_seed": seed}, out=folder)
    likelihoods = {name: own[0] for name, own in run.metrics.get("log_likelihood", {}).items()}
    return memory_trials.on_ice(run.model(), log) | likelihoods


def main() -> None:
    results, seeds = Results("memory"), range(1 if QUICK.value else SEEDS.value)
    for seed in seeds:
        for name in ["empty"] if QUICK.value else WORLDS:
            results.add(f"ours_{name}_{seed}", ours, name, seed)
            if own := results.rows.get(f"ours_{name}_{seed}"):
                results.add(f"sure_{name}_{seed}", where_sure, name, seed)
                results.add(f"stack_{name}_{seed}", stacked, name, seed, own["latent"])
                results.add(f"gru_{name}_{seed}", gru, name, seed, own["steps"])
        results.add(f"lake_{seed}", lake, seed)

    def cells(*names: str) -> dict[str, Callable[[Row], str]]:
        def cell(name: str, row: Row) -> str:
            return f"{row[name]:.3f}" if isinstance(row.get(name), float) else row.get(name, "")

        return {name: functools.partial(cell, name) for name in names}

    trials = "success", "random", "found", "found_or_twin", "found_by_one_view"
    costs = "step_ms", "training"
    results.publish(cells("belief", "verdict", "degrees", "r2", "held", *trials, *costs), "ours")
    results.publish(cells("share", "degrees", "r2"), "sure")
    results.publish(cells("degrees", "r2"), "stack")
    results.publish(cells("degrees", "r2"), "gru")
    chances = "variation", "variation_if_sure", "model", "actions_ignored"
    results.publish(cells(*chances, "success", "optimal", "random"), "lake")


if __name__ == "__main__":
    harness.launch(main)
