"""A body's predictions, in the log's own columns."""

import math
from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.methods.body import scores
from gwm_jax.report.picture import Picture

_PANELS = 12
_ACROSS = 4
_STEPS = 100
_COLOURS = {"model": "#1f5fbf", "no_change": "#9aa5b1", "linear": "#d9922e", "mlp": "#b0418f"}


def pictures(trained: Trained) -> Iterator[Picture]:
    yield Picture(
        "Errors in the log's units",
        "The mean over seeds. The plain MLP has the same size and training, on the raw columns.",
        _errors(scores.measure(trained)["errors"]),
    )
    yield Picture(
        "One run, predicted from its first row",
        f"Seed {trained.seeds[0]} is given only the actions after that.",
        _run(trained),
    )


def _panels(count: int) -> tuple[Figure, list]:
    count = min(count, _PANELS)
    across, down = min(count, _ACROSS), math.ceil(count / _ACROSS)
    figure = Figure(figsize=(2.6 * across, 2 * down + 0.4), layout="constrained")
    panels = [figure.add_subplot(down, across, n + 1) for n in range(count)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _errors(errors: Metrics) -> Figure:
    figure, panels = _panels(len(errors["parts"]))
    for n, (axes, part) in enumerate(zip(panels, errors["parts"], strict=False)):
        means = {name: np.array(errors[name], float)[..., n].mean(axis=0) for name in _COLOURS}
        for name, label in {**scores.RIVALS, "model": "the model"}.items():
            axes.plot(errors["horizons"], means[name], ".-", color=_COLOURS[name], label=label)
        axes.set_title(part, size=9, parse_math=False)
        axes.set(xlabel="steps ahead", ylim=(0, 1.2 * np.nan_to_num(means["no_change"]).max() or 1))
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )
    return figure


def _run(trained: Trained) -> Figure:
    model, data, own = trained.models[0], trained.data, trained.scored[0]
    length = data.longest_run([own], _STEPS, share=0.01)
    rows = data.run_starts(own, length)[0] + np.arange(length)
    z, predicted = model.call("encode", data.read(data.source[rows[:1]])), []
    for action in data.action[rows]:
        z = model.call("predict", z, action[None])
        predicted.append(model.decode(z)[0])
    true = data.frames[data.target[rows]].reshape(length, -1)
    figure, panels = _panels(true.shape[1])
    for column, axes in enumerate(panels):
        axes.plot(true[:, column], color="black", lw=1, label="the log")
        axes.plot(
            np.reshape(predicted, true.shape)[:, column], color=_COLOURS["model"], label="the model"
        )
        names = data.observations.columns
        axes.set_title(names[column] if names else f"column {column}", size=9, parse_math=False)
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False
    )
    return figure
