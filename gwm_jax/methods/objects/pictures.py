"""The pictures of an object model: its slots, their binding, and a rollout."""

from collections.abc import Iterator

import jax
import numpy as np
from matplotlib.figure import Figure

from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation import geometry, scoring
from gwm_jax.evaluation.trained import Trained
from gwm_jax.models.world_model import WorldModel
from gwm_jax.report.picture import Picture, as_picture, grid

_FRAMES = 3
_MOST_SLOTS = 10
_STEPS = 7
_RIVALS = 1000


def pictures(trained: Trained) -> Iterator[Picture]:
    model, data, unseen = trained.models[0], trained.data, trained.scored[0]
    frames = data.source[geometry.spread(unseen, _FRAMES)]
    obs = data.read(frames)
    masks = np.asarray(model.call("masks", obs))[:, :_MOST_SLOTS]
    figure, panels = grid(len(obs), masks.shape[1] + 1)
    for row, frame, own in zip(panels, obs, masks, strict=True):
        row[0].imshow(as_picture(frame))
        for axes, mask in zip(row[1:], own, strict=True):
            axes.imshow(mask, cmap="gray", vmin=0, vmax=1)
    for number, axes in enumerate(panels[0]):
        axes.set_title(f"slot {number - 1}" if number else "frame")
    yield Picture(f"The slots of seed {trained.seeds[0]}", "Where each slot looks.", figure)

    if (binding := scoring.encode_frames(model, data, frames).binding) is not None:
        figure = Figure(figsize=(11, 2.4), layout="constrained")
        for axes, matrix in zip(
            figure.subplots(1, len(obs), squeeze=False)[0], binding, strict=True
        ):
            axes.imshow(matrix.T, cmap="Blues", vmin=0, vmax=1, aspect="auto")
            axes.set(xlabel="library object", ylabel="slot")
            axes.locator_params(integer=True)
        yield Picture("The binding", "Which object each slot shows, in the frames above.", figure)

    steps = data.longest_run([unseen], _STEPS, share=0.09)
    rivals = data.target[geometry.spread(unseen, min(_RIVALS, trained.ranking.candidates))]
    yield Picture(
        "A rollout",
        "The model sees only the first frame, then the actions. It draws nothing, so each "
        f"prediction is shown as the nearest of {len(rivals)} other frames and the true ones.",
        _rollout(model, data, data.run_starts(unseen, steps)[0] + np.arange(steps), rivals),
    )


def _rollout(model: WorldModel, data: Dataset, rows: np.ndarray, rivals: np.ndarray) -> Figure:
    true = np.append(data.source[rows[0]], data.target[rows])
    pool = np.concatenate([true, rivals])
    z = scoring.encode_frames(model, data, pool)
    path = [scoring.take(z, np.arange(1))]
    for row in rows:
        path.append(scoring.roll_out(model, data, path[-1], np.array([row]), 1))
    predicted = jax.tree.map(lambda *leaves: np.concatenate(leaves), *path)
    nearest = pool[np.argmin(jax.jit(model.group.pairwise_distance)(predicted, z), axis=1)]
    figure, panels = grid(2, len(true))
    for row, frames, label in zip(panels, (true, nearest), ("true", "predicted"), strict=True):
        row[0].set_ylabel(label)
        for axes, frame in zip(row, data.read(frames), strict=True):
            axes.imshow(as_picture(frame))
    for axes, action in zip(panels[0][1:], data.action[rows], strict=True):
        axes.set_title(f"action {data.actions.labels[action]}")
    return figure
