"""report.html for an agent: its scores, its learning curve or cost to go, and some episodes."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gwm_jax.control.policy import Policy
from gwm_jax.control.scoring import Shown
from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation.trained import Metrics
from gwm_jax.models.world_model import WorldModel
from gwm_jax.report import episodes, page, summary
from gwm_jax.report.picture import Picture
from gwm_jax.settings import Flat


def write(
    folder: Path,
    settings: Flat,
    metrics: Metrics,
    shown: Sequence[Shown],
    data: Dataset,
    model: WorldModel | None,
    policy: Policy,
) -> None:
    """Writes the page into `folder`. The episodes, model and policy are the first seed's."""
    pictures = []
    if "curve" in metrics:
        figure = Figure(figsize=(6, 3.2), layout="constrained")
        draw_curves(figure.add_subplot(), {metrics["agent"]: metrics})
        trials = metrics["curve"]["trials"]
        caption = f"The mean over seeds and its standard error, on {trials} trials."
        pictures.append(Picture("Return", caption, figure))
    elif "no_way" in metrics and model:
        caption = (
            "Logged states by the steps that the planner expects to the star, and grey where it "
            "knows no way. Its path is blue, and the random policy's is red."
        )
        figure = episodes.cost_map(policy, model, data, shown)
        pictures.append(Picture("Cost to go", caption, figure))
    for number, episode in enumerate(shown, start=1):
        caption = "The first seed. A star marks the goal."
        pictures.append(Picture(f"Episode {number}", caption, episodes.animation(episode, model)))
    scores = summary.control_table(metrics)
    page.render("control.html", folder, pictures, config=settings, metrics=metrics, scores=scores)


def draw_curves(axes: Any, agents: Mapping[str, Metrics]) -> None:
    """Return against DDQN's updates."""
    for name, metrics in agents.items():
        curve = metrics["curve"]
        values = np.array(curve["return"])
        mean, error = (
            values.mean(axis=1),
            values.std(axis=1) / math.sqrt(max(1, values.shape[1] - 1)),
        )
        axes.plot(curve["step"], mean, marker=".", label=name)
        axes.fill_between(curve["step"], mean - error, mean + error, alpha=0.2)
    if "optimal_return" in metrics:
        best = "true-pose policy" if "true_pose" in metrics else "optimal"
        axes.axhline(metrics["optimal_return"], color="k", ls="--", lw=1, label=best)
    axes.set(ylabel="return", xlabel="updates")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
