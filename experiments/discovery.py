"""How often `discover` is right: on random lattices, and on the built-in worlds."""

import time
from pathlib import Path

import gwm_jax as gwm
from experiments import harness, lattices
from gwm_jax.envs.world import cached_data
from gwm_jax.threads import cores

SEEDS = range(6000, 6100)  # the method was tuned on lower ones


def _answer(data: gwm.Transitions) -> harness.Row:
    start = time.perf_counter()
    return gwm.discover(data) | {"time": time.perf_counter() - start}


def on_lattices(_: Path) -> harness.Row:
    answers = []
    for seed in SEEDS[: 2 if harness.QUICK.value else None]:
        world = lattices.generate(seed)
        answer = _answer(world.data)
        answers.append(answer | {"seed": seed, "is_right": lattices.is_right(world, answer)})
    return {"answers": answers}


def on_world(_: Path, name: str) -> harness.Row:
    transitions = 2500 if harness.QUICK.value else None
    return _answer(cached_data(gwm.World(name, transitions=transitions, workers=cores())))


def main() -> None:
    results = harness.Results("discovery")
    results.add("lattices", on_lattices)
    for name in ("torus", "minigrid", "vehicle", "vizdoom", "Pendulum-v1"):
        results.add(f"world_{name}", on_world, name)
    results.publish(
        {
            "worlds": lambda row: len(row["answers"]),
            "right": lambda row: sum(a["is_right"] for a in row["answers"]),
            "cannot tell": lambda row: sum(a["verdict"] == "cannot_tell" for a in row["answers"]),
            "wrong": lambda row: [
                (a["seed"], a["verdict"]) for a in row["answers"] if not a["is_right"]
            ],
            "longest (s)": lambda row: f"{max(a['time'] for a in row['answers']):.1f}",
        },
        "lattices",
    )
    results.publish(
        {
            "verdict": lambda row: row["verdict"],
            "latent": lambda row: row["latent"],
            "periods": lambda row: [circle["period"] for circle in row["circles"]],
            "time (s)": lambda row: f"{row['time']:.1f}",
        },
        "world",
    )


if __name__ == "__main__":
    harness.launch(main)
