"""Heading and position from ViZDoom's pixels, with the group and without, by amount of data."""

from pathlib import Path
from typing import Any

import numpy as np

import gwm_jax as gwm
from experiments import harness
from gwm_jax.envs import world as worlds
from gwm_jax.threads import cores

OTHER_ROOM = {
    "size": 1024,
    "turn": 20,
    "walls": "BROWN96,GRAY1,STONE3,TEKWALL4,ROCK1,METAL1,PIPE4,ZIMMER3",
    "floor": "FLAT5_1",
    "ceiling": "FLAT20",
}


def trained(
    folder: Path, transitions: int, room: dict[str, Any], seeds: int, **options: Any
) -> harness.Row:
    """Trains from the collected transitions alone, as from a user's file."""
    if harness.QUICK.value:
        transitions, seeds = 2500, 1
        options |= {"steps": 2, "config": options.get("config", {}) | {"batch_size": 30}}
    world = gwm.World("vizdoom", transitions=transitions, workers=cores(), **room)
    data = worlds.cached_data(world, progress=True)
    run = gwm.train(data, seeds=seeds, out=folder, progress=True, **options)
    return run.metrics | {"among_200": gwm.evaluate(folder, data, candidates=200)}


def _turn(row: harness.Row) -> str:
    turns = np.abs(np.array([steps["turn"][2:] for steps in row["steps"]], float))
    return harness.spread(np.degrees(turns).ravel().tolist(), 2)


def main() -> None:
    results = harness.Results("vizdoom_room")
    # A fifth is held out, so 12,500 transitions give 10,000 to train on.
    for training, seeds in ((80_000, 5), (40_000, 2), (10_000, 2)):
        for latent in ("S1xR2", "R3"):
            results.add(
                f"{training}_{latent}", trained, training * 5 // 4, {}, seeds, latent=latent
            )
    results.add("two_frames", trained, 100_000, {}, 2, latent="S1xR2", stack=2)
    results.add("other_room", trained, 100_000, OTHER_ROOM, 2, latent="S1xR2")
    results.add("80000_prae", trained, 100_000, {}, 2, model="prae")
    results.publish(
        {
            "seeds": lambda row: len(row["seeds"]),
            "H@1 of 200": lambda row: harness.spread(row["among_200"]["test"]["hits_at_1"]),
            "H@1 of 1,000": lambda row: harness.spread(row["test"]["hits_at_1"]),
            "H@5 of 200": lambda row: harness.spread(row["among_200"]["test"]["hits_at_5"]),
            "MRR of 200": lambda row: harness.spread(row["among_200"]["test"]["mrr"]),
            "MRR of 1,000": lambda row: harness.spread(row["test"]["mrr"]),
            "no change, H@1 of 200": lambda row: harness.spread(
                row["among_200"]["no_change"]["hits_at_1"]
            ),
            "no change, H@1 of 1,000": lambda row: harness.spread(row["no_change"]["hits_at_1"]),
            "heading error (°)": lambda row: harness.spread(row["probes"].get("heading_error")),
            "position R²": lambda row: harness.spread(row["probes"]["position_r2"], 3),
            "turn (°)": _turn,
        }
    )


if __name__ == "__main__":
    harness.launch(main)
