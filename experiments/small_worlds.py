"""Held-out ranking on Passage, Torus and MiniGrid, with the group and without."""

import math
from pathlib import Path
from typing import Any

import numpy as np

import gwm_jax as gwm
from experiments import harness

# The world, its size, the share held out, and the plain latent of the same dimension.
WORKS = [
    ("passage", 7, 0.1, "R1"),
    ("torus", 5, 0.1, "R2"),
    ("torus", 12, 0.5, "R2"),
    ("minigrid", 5, 0.1, "R3"),
    ("minigrid", 10, 0.3, "R3"),
]
# The default pulls hard on a latent that the spectral start has already laid out. Without that
# start it can collapse one, so the plain latent also gets weaker settings.
GENTLE = {"losses": {"transition": 1.0}, "config": {"weight_decay": 0.1, "batch_size": 64}}


def trained(folder: Path, world: gwm.World, **options: Any) -> harness.Row:
    options = {"seeds": 8} | options | ({"seeds": 2, "steps": 5} if harness.QUICK.value else {})
    return gwm.train(world, out=folder, progress=True, **options).metrics


def _periods(row: harness.Row) -> str:
    turns = np.abs(np.array([steps["turn"] for steps in row["steps"]], float))
    return harness.spread((math.tau / turns[turns > 1e-3]).tolist(), 2)


def main() -> None:
    results = harness.Results("small_worlds")
    for name, size, holdout, plain in WORKS:
        world, label = gwm.World(name, size=size), f"{name}_{size}_holdout_{holdout}"
        results.add(f"{label}_group", trained, world, holdout=holdout)
        results.add(f"{label}_{plain}", trained, world, holdout=holdout, latent=plain)
        results.add(
            f"{label}_{plain}_gentle", trained, world, holdout=holdout, latent=plain, **GENTLE
        )
    results.publish(
        {
            "H@1": lambda row: harness.spread(row["test"]["hits_at_1"]),
            "MRR": lambda row: harness.spread(row["test"]["mrr"]),
            "no change, H@1": lambda row: harness.spread(row["no_change"]["hits_at_1"]),
            "candidates": lambda row: row["test"]["candidates"],
            "period": _periods,
        }
    )


if __name__ == "__main__":
    harness.launch(main)
