"""The pictures of a model whose latent is one point of a group."""

from collections.abc import Iterator

import numpy as np

from gwm_jax.evaluation import geometry, scoring
from gwm_jax.evaluation.trained import Trained
from gwm_jax.report import latent
from gwm_jax.report.picture import Picture

_TRAJECTORY_STEPS = 70


def pictures(trained: Trained) -> Iterator[Picture]:
    model, split = trained.models[0], trained.splits[0]
    given, data, tour = trained.given, trained.data, trained.tour
    periods, is_pairs = model.group.periods, trained.split == "pairs"
    share = 1200 / len(data.distinct(np.arange(len(data)))) if is_pairs else 300 / len(data)
    parts = [data.distinct(rows) for rows in split]
    rows = np.concatenate([geometry.spread(part, int(share * len(part)) + 1) for part in parts])
    z = scoring.encode_frames(model, data, data.source[rows])
    predicted = scoring.roll_out(model, data, z, rows, 1)
    yield Picture(
        f"The latent space of seed {trained.seeds[0]}",
        "Dots are states, and lines lead to the model's predictions. Held-out transitions are red, "
        "with a ring where each is predicted to land.",
        latent.transitions_figure(periods, z, predicted, np.isin(rows, split.test)),
    )
    unseen = split.test if len(split.test) and not is_pairs else np.arange(len(data))
    if (state := geometry.true_state(given)) is not None:
        rows = geometry.spread(unseen, 3000)
        yield Picture(
            "The latent by true state",
            "Training never reads the true state. A smooth colour means that the latent tracks it.",
            latent.coloured_figure(
                periods, scoring.encode_frames(model, data, data.source[rows]), state[rows]
            ),
        )
    if tour is not None:
        z, action = np.asarray(model.encode(tour.frames[:])), data.actions.canonical(tour.action)
        caption = "A scripted episode: forward, then idle, then once round to the right."
    elif (
        not is_pairs
        and data.actions.is_discrete
        and len(starts := data.run_starts(unseen, _TRAJECTORY_STEPS))
    ):
        rows = starts[0] + np.arange(_TRAJECTORY_STEPS)
        z = scoring.encode_frames(model, data, np.append(data.source[rows[0]], data.target[rows]))
        action, caption = data.action[rows], f"{_TRAJECTORY_STEPS} steps of the data."
    else:
        return
    figure = latent.trajectory_figure(periods, z, action, data.actions.labels)
    yield Picture("A trajectory", f"{caption} Each frame is encoded alone.", figure)
