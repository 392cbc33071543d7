"""report.html for an agent: its scores, its learning curve, and one episode."""

import io
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from gwm_jax.control.scoring import Result
from gwm_jax.envs.tasks import Trial
from gwm_jax.evaluation.trained import Metrics
from gwm_jax.models.world_model import WorldModel
from gwm_jax.report import latent, page, summary
from gwm_jax.report.object_pictures import as_picture
from gwm_jax.report.picture import Picture
from gwm_jax.settings import Flat
from gwm_jax.training.blocks import in_blocks

_MOST_FRAMES = 40


def write(
    folder: Path,
    settings: Flat,
    metrics: Metrics,
    episode: tuple[Trial, Result],
    model: WorldModel | None,
) -> None:
    """Writes the page into `folder`."""
    figure = Figure(figsize=(6, 3.2), layout="constrained")
    draw_curves(figure.add_subplot(), {metrics["agent"]: metrics})
    trials = metrics.get("curve", metrics)["trials"]
    caption = f"The mean over seeds and its standard error, on {trials} trials."
    pictures = [Picture("Return", caption, figure)]
    if np.asarray(episode[0].goal_obs).dtype.kind in "biuf":  # one with parts has no one picture
        caption = "The first seed. A star marks the goal."
        pictures.append(Picture("An episode", caption, _animation(*episode, model)))
    scores = summary.control_table(metrics)
    page.render("control.html", folder, pictures, config=settings, metrics=metrics, scores=scores)


def draw_curves(axes: Any, agents: Mapping[str, Metrics]) -> None:
    """Return against DDQN's steps. An agent that does not learn is a level band."""
    last = max(metrics.get("curve", {"step": [1]})["step"][-1] for metrics in agents.values())
    for name, metrics in agents.items():
        curve = metrics.get("curve", {"step": [0, last], "return": [metrics["return"]] * 2})
        values = np.array(curve["return"])
        mean, error = (
            values.mean(axis=1),
            values.std(axis=1) / math.sqrt(max(1, values.shape[1] - 1)),
        )
        axes.plot(curve["step"], mean, marker="." * ("curve" in metrics), label=name)
        axes.fill_between(curve["step"], mean - error, mean + error, alpha=0.2)
    if "optimal_return" in metrics:
        best = "true-pose policy" if "true_pose" in metrics else "optimal"
        axes.axhline(metrics["optimal_return"], color="k", ls="--", lw=1, label=best)
    axes.set(ylabel="return", xlabel="updates")
    axes.xaxis.set_visible(last > 1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)


def _animation(trial: Trial, result: Result, model: WorldModel | None) -> bytes:
    times = np.unique(np.linspace(0, len(result.frames) - 1, _MOST_FRAMES).round().astype(int))
    paths = (
        [] if model is None else _latent_paths(model, np.stack([*result.frames, trial.goal_obs]))
    )
    is_image = np.ndim(trial.goal_obs) == 3
    columns = 1 + is_image + len(paths)
    figure, shows = Figure(figsize=(3 * columns, 3.2), dpi=80), []
    world = figure.add_subplot(1, columns, 1, title="the world")
    if is_image:
        picture = world.imshow(as_picture(result.frames[0]))
        shows.append(lambda time: picture.set_data(as_picture(result.frames[time])))
        goal = figure.add_subplot(1, columns, 2, title="the goal", xticks=[], yticks=[])
        goal.imshow(as_picture(trial.goal_obs))
        world.set(xticks=[], yticks=[])
    else:
        end = (
            trial.goal
            if trial.goal is not None
            else result.states[-1] * (1 if result.success else np.nan)
        )
        end = end if np.shape(end) == np.shape(result.states[0]) else result.states[0] * np.nan
        cells = np.array([*result.states, end], float).reshape(len(result.states) + 1, -1)
        cells = np.pad(cells, ((0, 0), (0, 1)))[:, :2]
        world.locator_params(integer=True)
        shows.append(_trace(world, cells[:, None]))
    for number, (view, points) in enumerate(paths, start=2 + is_image):
        axes = figure.add_subplot(1, columns, number, projection=view.projection, title=view.title)
        view.decorate(axes)
        shows.append(_trace(axes, points))
    canvas, frames = FigureCanvasAgg(figure), []
    for time in times:
        for show in shows:
            show(time)
        canvas.draw()
        frames.append(Image.fromarray(np.array(canvas.buffer_rgba())).convert("RGB"))
    gif = io.BytesIO()
    durations = [250] * (len(frames) - 1) + [1500]
    frames[0].save(gif, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return gif.getvalue()


def _latent_paths(model: WorldModel, frames: np.ndarray) -> list[tuple[latent.View, np.ndarray]]:
    """For each view, where the latent or each of its objects lies, (T, K, 2 or 3)."""
    z = in_blocks(model.encode, frames)
    if isinstance(z, np.ndarray):
        periods, z = model.group.periods, z[:, None]
    else:
        lifted = np.asarray(model.group.lift(z))
        z = lifted[:, np.argsort(-np.ptp(lifted, axis=0).sum(axis=-1))[:5]]
        periods = (None,) * z.shape[-1]
    z = np.nan_to_num(z)
    views = latent.views(periods, (z - z.mean(axis=0)).reshape(-1, z.shape[-1]))
    return [(view, view.place(z)) for view in views]


def _trace(axes: Any, points: np.ndarray) -> Callable[[int], None]:
    """Draws paths (T + 1, K, ...) that end with their goals, and returns what moves their dots."""
    for path in points.swapaxes(0, 1):
        axes.plot(*path[:-1].T, color="#9aa5b1", lw=1)
    axes.plot(*points[-1].T, "*", color="#e6a700", ms=15)
    (dots,) = axes.plot(*points[0].T, "o", color="#1f3a5f")
    move = dots.set_data_3d if points.shape[-1] == 3 else dots.set_data
    return lambda time: move(*points[time].T)
