"""The pictures of a model whose latent is one point of a group."""

from collections.abc import Iterator

import numpy as np

from gwm_jax.evaluation import geometry, probes, rollouts, scoring
from gwm_jax.evaluation.trained import Trained
from gwm_jax.report import latent
from gwm_jax.report.picture import Picture

_TRAJECTORY_STEPS = 70
_FEWEST_STEPS = 5
_TRIED_WALKS = 64


def pictures(trained: Trained, how: str = "Each frame is encoded alone.") -> Iterator[Picture]:
    model, split = trained.models[0], trained.splits[0]
    given, data, tour = trained.given, trained.data, trained.tour
    periods, is_pairs = model.group.periods, trained.split == "pairs"
    share = 1200 / len(data.distinct(np.arange(len(data)))) if is_pairs else 300 / len(data)
    parts = [data.distinct(rows) for rows in (split.train, split.test)]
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
    state = geometry.true_state(given)
    if state is not None and len(known := unseen[np.isfinite(state[unseen]).all(axis=1)]):
        rows = geometry.spread(known, 3000)
        yield Picture(
            "The latent by true state",
            "Training never reads the true state. A smooth colour means that the latent tracks it.",
            latent.coloured_figure(
                periods,
                scoring.encode_frames(model, data, data.source[rows]),
                state[rows],
                probes.column_names(given, state.shape[1]),
            ),
        )
    if tour is not None:
        z, action = np.asarray(model.encode(tour.frames[:])), data.actions.canonical(tour.action)
        caption = "A scripted episode: forward, then idle, then once round to the right."
    else:
        path, is_real = rollouts.walks(data, unseen, _TRAJECTORY_STEPS, _TRIED_WALKS)
        longest = is_real.sum(axis=0).argmax()
        if len(rows := path[is_real[:, longest], longest]) < _FEWEST_STEPS:
            return
        z = scoring.encode_frames(model, data, np.append(data.source[rows[0]], data.target[rows]))
        action, caption = data.action[rows], f"{len(rows)} steps of the data."
    figure = latent.trajectory_figure(periods, z, action, data.actions.labels)
    yield Picture("A trajectory", f"{caption} {how}", figure)
