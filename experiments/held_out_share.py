"""The published figure of scores against the share of pairs held out."""

import numpy as np
from matplotlib.figure import Figure

import gwm_jax as gwm
from experiments import harness
from experiments.small_worlds import MODELS, MORE_MODELS

SHARES = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]
WORLDS = ("torus", "minigrid")
LINES = {"group": MODELS["group"], "plain": MODELS["flat_gentle"], "prae": MORE_MODELS["prae"]}


def _by_share(row: harness.Row) -> np.ndarray:
    """H@1, (shares, seeds)."""
    return np.reshape(row["test"]["hits_at_1"], (len(SHARES), -1))


def main() -> None:
    results = harness.Results("held_out_share")
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    for name, axes in zip(WORLDS, figure.subplots(1, 2, sharey=True), strict=True):
        for line, options in LINES.items():
            label, sweep = f"{name}_{line}", {"holdout": SHARES}
            results.add(label, harness.trained, gwm.World(name), seeds=5, sweep=sweep, **options)
            if label in results.rows:
                harness.draw_mean(axes, SHARES, _by_share(results.rows[label]), label=line)
                axes.legend(frameon=False)
        axes.set(title=name, xlabel="share of pairs held out", ylabel="held-out H@1")
    results.save(figure, "held_out_share")
    results.publish(
        {
            f"H@1 at {share}": lambda row, at=at: f"{_by_share(row)[at].mean():.1f}"  # type: ignore[misc]
            for at, share in enumerate(SHARES)
        }
    )


if __name__ == "__main__":
    harness.launch(main)
