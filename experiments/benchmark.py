"""Speed and memory: whole commands, and the training step beside PyTorch's.

Run it alone on the machine, with the `benchmark` extra installed.
"""

import importlib.util
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import gwm_jax as gwm
from experiments import harness, timing, watching
from gwm_jax.runs.setup import prepare
from gwm_jax.training.phase import Inputs


class Workload(NamedTuple):
    world: gwm.World
    transitions: int | None  # enough to time a step, whose cost does not depend on their number
    seeds: int
    chunk: int  # steps in one call
    port: str
    gather: Callable[[Inputs, Any], tuple[np.ndarray, ...]]  # a batch, as the port takes it
    target: tuple[str, float]  # a held-out score


def _runs_of_frames(inputs: Inputs, batch: Any) -> tuple[np.ndarray, ...]:
    rows, action = np.asarray(batch[0]), np.array(batch[1], np.int64)
    if (anchor := inputs.own[1]) is None:
        return inputs.shared.frames[rows], action
    goes = ~((rows[:-1] == rows[1:]) & anchor.stops[action])
    return inputs.shared.frames[rows], action, anchor.last, anchor.targets.point[rows], goes


def _slots(inputs: Inputs, batch: Any) -> tuple[np.ndarray, ...]:
    frames, action = inputs.own.gather(batch, 1)
    return *frames, np.array(action, np.int64)


# The flags of each whole command, and the states of the cache that it is timed in.
COMMANDS = {
    "minigrid": ("--env=minigrid --seeds=8", ("cold", "warm")),
    "vizdoom": ("--env=vizdoom", ("cold",)),
    "shapes": ("--env=shapes --library=20", ("cold",)),
}
WORKLOADS = {
    "minigrid": Workload(
        gwm.World("minigrid"), None, 32, 50, "GroupModel", _runs_of_frames, ("hits_at_1", 98)
    ),
    "vizdoom": Workload(
        gwm.World("vizdoom"), 5000, 2, 20, "GroupModel", _runs_of_frames, ("hits_at_1", 75)
    ),
    "shapes": Workload(
        gwm.World("shapes", library=20), 5000, 2, 50, "SlotModel", _slots, ("mrr_5_steps", 97)
    ),
}
SIDES = ("gwm_jax", "eager", "compiled")


def _seconds() -> float:
    return 0.1 if harness.QUICK.value else 5


def whole_command(_: Path, flags: str, caches: tuple[str, ...]) -> harness.Row:
    """Cold starts from nothing. Warm has the compiled programs and data of the cold run."""
    quick = ["--steps=2", "--transitions=600"] * harness.QUICK.value
    with tempfile.TemporaryDirectory() as folder:
        return {
            cache: timing.command(
                ["train", *flags.split(), *quick, f"--out={folder}/{cache}"], folder
            )
            for cache in caches
        }


def help_text(_: Path) -> harness.Row:
    times = [timing.command(["--help"], tempfile.gettempdir()) for _ in range(5)]
    return {"cold": max(times, key=lambda each: each["wall"])}


def step(_: Path, name: str) -> harness.Row:
    """Seed-steps a second in the main phase, with each side in processes of its own."""
    row = {"gwm_jax": timing.apart(_our_step, name, _seconds())}
    port = row["gwm_jax"].pop("port")
    if importlib.util.find_spec("torch"):
        with tempfile.TemporaryDirectory() as cache:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
            row["eager"] = timing.in_torch(port, False, _seconds())
            row["compiled"] = timing.in_torch(port, True, _seconds())
    return row | timing.apart(timing.matrix_rate, _seconds() / 2)


def _our_step(name: str, seconds: float) -> harness.Row:
    jax.config.update("jax_enable_compilation_cache", False)
    workload = WORKLOADS[name]
    world = workload.world.replace(transitions=workload.transitions)
    with prepare(world, {"seeds": workload.seeds}) as setup:
        variables, phases = setup.training()
    config, phase = setup.record.config, next(p for p in phases if p.name == "main")
    row = timing.phase_rate(phase, variables, setup.settings.members, workload.chunk, seconds)
    inputs = phase.inputs(variables, 0)
    variables, own = jax.tree.map(lambda leaf: leaf[0], (variables, inputs.own))
    inputs = jax.tree.map(jax.numpy.asarray, Inputs(inputs.shared, own))
    batches = [phase.sample(jax.random.key(n), inputs) for n in range(16)]
    port = timing.Port(
        workload.port,
        dict(config),
        variables,
        [jax.tree.map(np.array, workload.gather(inputs, batch)) for batch in batches],
        float(phase.loss(variables, batches[0], inputs, jax.numpy.ones(())).total),
    )
    return row | {"port": port, "seeds": workload.seeds}


def to_target(_: Path, workload: Workload) -> harness.Row:
    """The first of ten points in a default run at which the seeds' mean score is on target."""
    (score, target), world, settings = workload.target, workload.world, {"seeds": workload.seeds}
    if harness.QUICK.value:
        world, settings = world.replace(transitions=workload.transitions), {"steps": 2}
    curve = watching.curve(world, settings, 10, ["test"])
    reached = [entry for entry in curve if np.mean(entry["test"][score]) >= target]
    return {"target": f"{score} ≥ {target}", "reached": reached[0] if reached else None}


def _cost(cache: str) -> Callable[[harness.Row], str]:
    return lambda row: (
        f"{row[cache]['wall']:.2f} s, {row[cache]['gigabytes']:.2f} GB" if cache in row else ""
    )


def _each_side(cell: Callable[[harness.Row, harness.Row], str]) -> Callable[[harness.Row], str]:
    return lambda row: " / ".join(cell(row, row[side]) for side in SIDES if side in row)


def _share(row: harness.Row, side: harness.Row) -> str:
    return f"{side['rate'] * row['eager']['flops'] / row['flops']:.1%}" if "eager" in row else ""


def _times_to_target(row: harness.Row, rates: harness.Row) -> str:
    """Ours is measured. PyTorch makes the same updates, so its time follows from its rate."""
    if not row["reached"]:
        return "not reached"
    work = row["reached"]["step"] * rates.get("gwm_jax", {}).get("seeds", 0)
    theirs = [rates[s]["compile"] + work / rates[s]["rate"] for s in SIDES[1:] if s in rates]
    return " / ".join(f"{seconds:.0f}" for seconds in (row["reached"]["seconds"], *theirs))


def main() -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    results = harness.Results("benchmark")
    # Work in this process comes last, as the kernel starts a child's peak memory from its parent's.
    results.add("command_help", help_text)
    for name, command in COMMANDS.items():
        results.add(f"command_{name}", whole_command, *command)
    for name in WORKLOADS:
        results.add(f"step_{name}", step, name)
    for name, workload in WORKLOADS.items():
        results.add(f"target_{name}", to_target, workload)
        if row := results.rows.get(f"target_{name}"):
            row["times"] = _times_to_target(row, results.rows.get(f"step_{name}", {}))
    results.publish({"cold cache": _cost("cold"), "warm cache": _cost("warm")}, "command")
    print(f"Cells with several numbers give {' / '.join(SIDES)}.\n")
    results.publish(
        {
            "seed-steps a second": _each_side(lambda _, side: f"{side['rate']:.0f}"),
            "ours over it": _each_side(lambda r, s: f"{r['gwm_jax']['rate'] / s['rate']:.1f}×"),
            "compilation (s)": _each_side(lambda _, side: f"{side['compile']:.1f}"),
            "peak memory (GB)": _each_side(lambda _, side: f"{side['gigabytes']:.2f}"),
            "share of the matrix rate": _each_side(_share),
            "that rate (GFLOP/s)": lambda row: f"{row['flops'] / 1e9:.0f}",
        },
        "step",
    )
    results.publish(
        {
            "target": lambda row: row["target"],
            "step": lambda row: row["reached"] and row["reached"]["step"],
            "time to it (s)": lambda row: row["times"],
        },
        "target",
    )


if __name__ == "__main__":
    harness.launch(main)
