"""Speed and memory: whole commands, and the training step beside PyTorch's.

Run it alone on the machine, with the `benchmark` extra installed.
"""

import dataclasses
import importlib.util
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import gwm_jax as gwm
from experiments import harness, timing
from gwm_jax.methods.base import Plugins
from gwm_jax.runs.setup import prepare
from gwm_jax.training.phase import Inputs


class Workload(NamedTuple):
    world: gwm.World  # for the step, whose cost does not depend on the amount of data
    seeds: int
    chunk: int  # steps in one call
    port: str
    gather: Callable[[Inputs, Any], tuple[np.ndarray, ...]]  # a batch, as the port takes it


def _runs_of_frames(inputs: Inputs, batch: Any) -> tuple[np.ndarray, ...]:
    return inputs.shared.frames[np.asarray(batch[0])], np.array(batch[1], np.int64)


# The flags of each whole command, and the states of the cache that it is timed in.
COMMANDS = {
    "minigrid": ("--env=minigrid --seeds=8", ("cold", "warm")),
    "vizdoom": ("--env=vizdoom", ("cold",)),
    "shapes": ("--env=shapes --library=20", ("cold",)),
}
WORKLOADS = {
    "minigrid": Workload(gwm.World("minigrid"), 8, 50, "GroupModel", _runs_of_frames),
    "vizdoom": Workload(
        gwm.World("vizdoom", transitions=5000),
        2,
        20,
        "GroupModel",
        _runs_of_frames,
    ),
}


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


def step(_: Path, workload: Workload) -> harness.Row:
    """Seed-steps a second in the main phase, by the trainer's own compiled chunk."""
    seconds = 0.1 if harness.QUICK.value else 5
    with prepare(workload.world, {"seeds": workload.seeds}, Plugins()) as setup:
        variables, phases = setup.plan()
    config, phase = setup.record.config, next(p for p in phases if p.name == "main")
    row = {"gwm_jax": timing.phase_rate(phase, variables, config, workload.chunk, seconds)}
    if importlib.util.find_spec("torch"):
        inputs = phase.inputs(variables, 0)
        variables, own = jax.tree.map(lambda leaf: leaf[0], (variables, inputs.own))
        inputs = jax.tree.map(jax.numpy.asarray, Inputs(inputs.shared, own))
        batches = [phase.sample(jax.random.key(n), inputs) for n in range(16)]
        port = timing.Port(
            workload.port,
            dataclasses.asdict(config),
            variables,
            [jax.tree.map(np.array, workload.gather(inputs, batch)) for batch in batches],
            float(phase.loss(variables, batches[0], inputs, jax.numpy.ones(())).total),
        )
        row["eager"] = timing.in_torch(port, False, seconds)
    return row


def _beside(side: str) -> Callable[[harness.Row], str]:
    def cell(row: harness.Row) -> str:
        if side not in row:
            return "not installed"
        return (
            f"{row[side]['rate']:.0f} (ours is {row['gwm_jax']['rate'] / row[side]['rate']:.1f}×)"
        )

    return cell


def _cost(cache: str) -> Callable[[harness.Row], str]:
    return lambda row: (
        f"{row[cache]['wall']:.1f} s, {row[cache]['gigabytes']:.2f} GB" if cache in row else ""
    )


def main() -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    results = harness.Results("benchmark")
    # First, because the kernel starts a child's peak memory from its parent's.
    for name, command in COMMANDS.items():
        results.add(f"command_{name}", whole_command, *command)
    for name, workload in WORKLOADS.items():
        results.add(f"step_{name}", step, workload)
    results.publish({"cold cache": _cost("cold"), "warm cache": _cost("warm")}, "command")
    results.publish(
        {
            "compilation (s)": lambda row: f"{row['gwm_jax']['compile']:.1f}",
            "seed-steps a second": lambda row: f"{row['gwm_jax']['rate']:.0f}",
            "eager PyTorch": _beside("eager"),
        },
        "step",
    )


if __name__ == "__main__":
    harness.launch(main)
