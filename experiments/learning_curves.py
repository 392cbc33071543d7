"""The published train and test curves, with the group and without."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import gwm_jax as gwm
from experiments import harness, watching
from experiments.small_worlds import GENTLE

WORLDS = ("torus", "minigrid")
LINES = {"group": {}, "plain": {"model": "flat", "losses": GENTLE["losses"], **GENTLE["config"]}}


def watched(_: Path, name: str, settings: dict[str, Any]) -> harness.Row:
    size = {"seeds": 2, "steps": 2} if harness.QUICK.value else {"seeds": 8}
    return {"curve": watching.curve(gwm.World(name), settings | size, 40)}


def main() -> None:
    results = harness.Results("learning_curves")
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    for name, axes in zip(WORLDS, figure.subplots(1, 2, sharey=True), strict=True):
        for colour, (line, settings) in enumerate(LINES.items()):
            results.add(f"{name}_{line}", watched, name, settings)
            if row := results.rows.get(f"{name}_{line}"):
                for part, dashes in (("train", "--"), ("test", "-")):
                    steps = [entry["step"] for entry in row["curve"]]
                    hits = np.array([entry[part]["hits_at_1"] for entry in row["curve"]])
                    style = {"color": f"C{colour}", "ls": dashes, "label": f"{line}, {part}"}
                    harness.draw_mean(axes, steps, hits, **style)
                axes.legend(frameon=False)
        axes.set(title=name, xlabel="step", ylabel="H@1")
    results.save(figure, "learning_curves")
    results.publish(
        {
            "last train H@1": lambda row: harness.spread(row["curve"][-1]["train"]["hits_at_1"]),
            "last test H@1": lambda row: harness.spread(row["curve"][-1]["test"]["hits_at_1"]),
        }
    )


if __name__ == "__main__":
    harness.launch(main)
