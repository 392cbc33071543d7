"""The published table's small worlds, and larger ones: every model, by default and as published."""

import math
from typing import Any

import numpy as np

import gwm_jax as gwm
from experiments import harness

# The world, its size and the share held out.
PUBLISHED = [("torus", 5, 0.1), ("minigrid", 5, 0.1)]
WORKS = [("passage", 7, 0.1), *PUBLISHED, ("torus", 12, 0.5), ("minigrid", 10, 0.3)]
# The default pulls hard on a latent that starts from a map.
# Without that it can collapse one, so the plain latent also gets weaker settings.
GENTLE: dict[str, Any] = {
    "losses": {"transition": 1.0},
    "config": {"weight_decay": 0.1, "batch_size": 64},
}
MODELS: dict[str, dict[str, Any]] = {
    "group": {},
    "flat": {"model": "flat"},
    "flat_gentle": {"model": "flat", **GENTLE},
    "R16_gentle": {"latent": "R16", **GENTLE},
}
MORE_MODELS: dict[str, dict[str, Any]] = {
    "prae": {"model": "prae"},
    "quessard": {"model": "quessard"},
    "group_paper": {"preset": "paper", "seeds": 5},
    "flat_paper": {"preset": "paper", "seeds": 5, "model": "flat"},
    "R16_paper": {"preset": "paper", "seeds": 5, "latent": "R16"},
    "prae_paper": {"preset": "paper", "seeds": 2, "model": "prae"},
    "quessard_paper": {"preset": "paper", "seeds": 5, "model": "quessard"},
}


def _periods(row: harness.Row) -> str:
    """Each circle's period under the action that turns it most; the others barely turn it."""
    turns = np.array([np.abs(steps["turn"]).max(axis=0) for steps in row.get("steps", [])])
    return harness.spread((math.tau / turns[turns > 1e-3]).tolist(), 2)


def main() -> None:
    results = harness.Results("small_worlds")
    for work in WORKS:
        name, size, holdout = work
        world = gwm.World(name, size=size)
        for model, options in (MODELS | (MORE_MODELS if work in PUBLISHED else {})).items():
            results.add(
                f"{name}_{size}_{model}", harness.trained, world, holdout=holdout, **options
            )
    results.publish(
        {
            "seeds": lambda row: len(row["seeds"]),
            "H@1": harness.score("hits_at_1"),
            "H@5": harness.score("hits_at_5"),
            "MRR": harness.score("mrr"),
            "no change, H@1": harness.score("hits_at_1", "no_change"),
            "candidates": lambda row: row["test"]["candidates"],
            "period": _periods,
        }
    )


if __name__ == "__main__":
    harness.launch(main)
