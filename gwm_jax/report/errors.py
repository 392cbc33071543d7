"""Pictures of a model's errors: against horizon, the worst ones, and where they lie."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation import rollouts, scoring
from gwm_jax.evaluation.geometry import spread
from gwm_jax.evaluation.nearest import nearest
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.report import latent
from gwm_jax.report.picture import Picture, as_picture, grid

_SAMPLE = 1024
_WORST = 4
_MODEL = "#1f5fbf"
_TRIVIAL = "#9aa5b1"


def against_horizon(evidence: Sequence[Metrics]) -> Picture:
    return Picture(
        "Error against horizon",
        "The model is shown where it starts, and then only the actions. Each seed has a line.",
        _horizon_figure(evidence),
    )


def of_what_was_lost(data: Dataset, evidence: Sequence[Metrics]) -> Iterator[Picture]:
    """For the first seed that has lost a part of the frame, if any has."""
    for own in [each for each in evidence if "shortfall" in each][:1]:
        figure, ((frame, loss),) = grid(1, 2, 2.8)
        frame.imshow(as_picture(data.read(data.source[:1])[0]))
        loss.imshow(np.array(own["shortfall"], float), cmap="Reds", vmin=0)
        frame.set_title("a frame")
        loss.set_title("what was lost")
        caption = "The redder a place, the more a plain reference adds to what the model foresees."
        yield Picture("What the latent lost", caption, figure)


def of_single_steps(trained: Trained) -> Iterator[Picture]:
    """The first seed's."""
    model, data, rows = trained.models[0], trained.data, trained.scored[0]
    rows = spread(data.distinct(rows) if data.states_recur else rows, _SAMPLE)
    z, true = (
        scoring.encode_frames(model, data, ends[rows]) for ends in (data.source, data.target)
    )
    predicted = scoring.roll_out(model, data, scoring.with_past(model, data, z, rows), rows, 1)
    errors = rollouts.distances(model, predicted, true)
    worst = np.argsort(-errors, kind="stable")[:_WORST]
    known = np.union1d(spread(data.states(), _SAMPLE), data.states(rows[worst]))
    guessed = nearest(model, data, scoring.take(predicted, worst), known)[:, 0]
    errors = errors / (rollouts.distances(model, z, true).mean() or 1)
    yield Picture(
        "The worst predictions",
        f"Of {len(rows)} by seed {trained.seeds[0]}. A prediction is "
        f"shown as the nearest of {len(known)} recorded observations.",
        _worst_figure(data, rows[worst], guessed, errors[worst]),
    )
    if isinstance(z, np.ndarray):
        yield Picture(
            "Where the errors lie",
            "Each dot is the start of a step, coloured by its error in steps' lengths. A seam of "
            "errors is a wall or a tear.",
            latent.error_figure(model.group.periods, z, errors),
        )


def _horizon_figure(evidence: Sequence[Metrics]) -> Figure:
    figure = Figure(figsize=(5.5, 3))
    figure.subplots_adjust(0.12, 0.16, 0.98, 0.96)
    axes = figure.add_subplot(xlabel="steps ahead", ylabel="error, in steps' lengths")
    for name, label, colour in (
        ("no_change", "no change", _TRIVIAL),
        ("error", "the model", _MODEL),
    ):
        for own in evidence[:32]:
            (line,) = axes.plot(
                own["horizons"], np.array(own[name], float), ".-", color=colour, lw=1
            )
        line.set_label(label)
    axes.set(xticks=evidence[0]["horizons"], ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


def _worst_figure(
    data: Dataset, rows: np.ndarray, guessed: np.ndarray, errors: np.ndarray
) -> Figure:
    frames = np.column_stack([data.source[rows], guessed, data.target[rows]])
    obs = data.read(frames.ravel())
    if part := data.observations.image_part:
        start, image = part
        obs = image.canonical(obs[:, start : start + image.size].reshape(-1, *image.shape))
    height = 1.5 if obs.ndim == 4 else 0.5
    figure = Figure(figsize=(6.5, height * len(rows) + 0.35))
    figure.subplots_adjust(0.2, 0.02, 0.99, 1 - 0.33 / figure.get_figheight(), 0.06, 0.12)
    panels = figure.subplots(len(rows), 3, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for axes, each in zip(panels.flat, obs, strict=True):
        _draw(axes, each, obs)
    for axes, title in zip(panels[0], ("now", "predicted", "true next"), strict=True):
        axes.set_title(title)
    for axes, action, error in zip(panels[:, 0], data.action[rows], errors, strict=True):
        is_label = data.actions.is_discrete
        name = (
            data.actions.labels[action]
            if is_label
            else " ".join(f"{x:.2g}" for x in action[: min(2, data.actions.width)])
        )
        gap = " " if is_label else "\n"
        axes.set_ylabel(
            f"action{gap}{name}\n{error:.2f} steps off", rotation=0, ha="right", va="center", size=9
        )
    return figure


def _draw(axes: Axes, obs: np.ndarray, every: np.ndarray) -> None:
    """A picture as it is, and a vector as a strip with one colour scale for all."""
    if obs.ndim == 3:
        axes.imshow(as_picture(obs))
    else:
        axes.imshow(
            obs[None].astype(float),
            aspect="auto",
            cmap="Blues",
            vmin=float(every.min()),
            vmax=float(every.max()),
        )
