"""What each ingredient of the default buys, by taking one away at a time."""

from typing import Any

import gwm_jax as gwm
from experiments import harness
from gwm_jax.envs import world as worlds

# The world, its size and the share held out. The last two leave the default room to fail.
WORKS = [
    ("minigrid", 5, 0.1),
    ("minigrid", 10, 0.3),
    ("torus", 12, 0.5),
    ("minigrid", 6, 0.6),
    ("torus", 5, 0.5),
]


def variants(world: gwm.World) -> dict[str, dict[str, Any]]:
    # The start also finds which action moves what. Without it, that is given, as in the paper.
    unstarted = {"spectral_steps": 0, "moves": worlds.settings(world, "paper")["moves"]}
    penalty = {"losses": {"disentanglement": 1.0}}
    return {
        "default": {},
        "no_group": {"model": "flat"},
        "negatives_of_any_action": {"config": {"same_action": False}},
        "penalty_for_mask": {"config": {"mask": False}, **penalty},
        "no_volume": {"losses": {"volume": 0}},
        "no_start": {"config": unstarted},
        "no_start_negatives_of_any_action": {"config": unstarted | {"same_action": False}},
        "no_start_penalty_for_mask": {"config": unstarted | {"mask": False}, **penalty},
        "no_start_no_volume": {"config": unstarted, "losses": {"volume": 0}},
        "no_start_4_restarts": {"config": unstarted, "restarts": 4},
    }


def main() -> None:
    results = harness.Results("ablation")
    for name, size, holdout in WORKS:
        world = gwm.World(name, size=size)
        for label, options in variants(world).items():
            results.add(
                f"{name}_{size}_{label}", harness.trained, world, holdout=holdout, **options
            )
    results.publish({"H@1": harness.score("hits_at_1"), "MRR": harness.score("mrr")})


if __name__ == "__main__":
    harness.launch(main)
