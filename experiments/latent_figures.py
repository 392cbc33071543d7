"""The published pictures of latents: ring, torus, MiniGrid's grid, and ViZDoom's trajectory."""

from pathlib import Path
from typing import Any

import gwm_jax as gwm
from experiments import harness
from experiments.small_worlds import MODELS
from gwm_jax.envs import world as worlds
from gwm_jax.runs.setup import prepare
from gwm_jax.threads import cores


def drawn(folder: Path, results: harness.Results, world: gwm.World, **options: Any) -> harness.Row:
    """Trains one seed, and stores each picture of its report as a file."""
    options |= {"steps": 2} if harness.QUICK.value else {}
    run = gwm.train(world, out=folder, progress=True, **options)
    with prepare(world, {"model": run.config["model"]}) as setup:
        trained = setup.trained([run.model()])._replace(tour=worlds.tour(world))
        pictures = setup.settings.method.pictures(trained)
        for kind, picture in zip(("moves", "states", "trajectory"), pictures, strict=False):
            results.save(picture.figure, f"{folder.name}_{kind}")
    return run.metrics


def main() -> None:
    results, grid = harness.Results("latent_figures"), gwm.World("minigrid", size=3)
    for name in ("passage", "torus", "minigrid"):
        results.add(name, drawn, results, gwm.World(name))
    results.add("minigrid_3_group", drawn, results, grid)
    results.add("minigrid_3_plain", drawn, results, grid, **MODELS["flat_gentle"])
    transitions = 2500 if harness.QUICK.value else None
    room = gwm.World("vizdoom", transitions=transitions, workers=cores())
    results.add("vizdoom", drawn, results, room)
    results.publish({"H@1": harness.score("hits_at_1")})


if __name__ == "__main__":
    harness.launch(main)
