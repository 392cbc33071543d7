"""The pictures of a model that keeps a belief."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from gwm_jax.data.timeline import Timeline
from gwm_jax.evaluation.trained import Trained
from gwm_jax.methods.belief import filtering
from gwm_jax.models.belief import Belief
from gwm_jax.report import latent, latent_pictures
from gwm_jax.report.picture import Picture

_ROWS = 2000  # that are filtered
_STEPS = 100  # that are shown
_PANELS = 5
_BELIEF = "#1f5fbf"
_MAP = "#d9dee4"
_LIKELIEST = "#d62728"


def pictures(trained: Trained) -> Iterator[Picture]:
    model, data = trained.models[0], trained.data
    line = Timeline.of(data, trained.scored[0][:_ROWS])
    found = filtering.along(model, filtering.evidence_of(model, data, line), line, True)
    is_early = line.age <= _STEPS
    narrowed = np.bincount(line.run, found.spread * is_early * (_STEPS / 2 - line.age))
    steps = np.flatnonzero(is_early & (line.run == narrowed.argmax()))
    yield Picture(
        "A belief narrowing",
        f"Seed {trained.seeds[0]} starts from ignorance, in the episode where that shows best. "
        "Blue is the belief, red its likeliest pose, and grey the poses of other episodes.",
        _narrowing_figure(model.group.periods, found, steps),
    )
    yield from latent_pictures.pictures(filtering.as_filtered(trained, 0)[0], "It is filtered.")


def _narrowing_figure(
    periods: tuple[float | None, ...], found: Belief, steps: np.ndarray
) -> Figure:
    poses = found.z[:, : len(periods)]
    view = next((v for v in latent.views(periods, poses)[::-1] if not v.projection), None)
    place = view.place if view else lambda z: z[..., :2]
    figure = Figure(figsize=(10, 4))
    figure.subplots_adjust(0.07, 0.12, 0.99, 0.92, 0.08, 0.25)
    grid = figure.add_gridspec(2, _PANELS, height_ratios=(3, 2))
    ages = np.unique(np.geomspace(1, len(steps), _PANELS).round().astype(int) - 1)
    for column, (age, at) in enumerate(zip(ages, steps[ages], strict=True)):
        axes = figure.add_subplot(grid[0, column], title=f"step {age}", xticks=[], yticks=[])
        axes.plot(*place(poses).T, ".", color=_MAP, ms=4, zorder=0)
        strength = np.asarray(found.weights[at] / found.weights[at].max()).clip(0, 1)
        x, y = place(found.points[at]).T
        axes.scatter(x, y, s=18, c=_BELIEF, alpha=strength**0.5, lw=0)
        axes.plot(*place(poses[at]), "+", color=_LIKELIEST, ms=9)
        axes.set_aspect("equal", "datalim")
    axes = figure.add_subplot(grid[1, :], xlabel="step", ylabel="spread")
    axes.plot(found.spread[steps], color=_BELIEF)
    axes.set_ylim(0, None)
    axes.ticklabel_format(axis="y", scilimits=(-1, 3))  # long numbers would push the label out
    axes.spines[["top", "right"]].set_visible(False)
    return figure
