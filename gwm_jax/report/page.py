"""report.html: one self-contained page for a run."""

import base64
import dataclasses
import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from matplotlib.figure import Figure

from gwm_jax.config import Config
from gwm_jax.data import Transitions
from gwm_jax.data.indexed import Indexed
from gwm_jax.data.splits import Split
from gwm_jax.evaluation import geometry, scoring
from gwm_jax.files import write_text
from gwm_jax.models.world_model import WorldModel
from gwm_jax.report import curves, latent, summary
from gwm_jax.training.checkpoints import Log

_TRAJECTORY_STEPS = 70


class Exhibit(NamedTuple):
    """The seed whose latent is drawn, with its data."""

    model: WorldModel
    given: Transitions
    data: Indexed
    split: Split
    tour: Transitions | None  # a scripted episode


class Picture(NamedTuple):
    title: str
    caption: str
    figure: Figure


def write(
    folder: Path, config: Config, metrics: Mapping[str, Any], log: Log, exhibit: Exhibit
) -> None:
    """Writes the page into `folder`."""
    pictures = [] if metrics["status"][0] == "diverged" else list(_latent_pictures(config, exhibit))
    caption = "The mean of each term, with one line for each seed and restart."
    pictures.append(Picture("Training", caption, curves.figure(log)))
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("gwm_jax", "report"), autoescape=True
    )
    text = templates.get_template("page.html").render(
        name=folder.absolute().name,
        config=dataclasses.asdict(config),
        metrics=metrics,
        scores=summary.score_table(metrics),
        seeds=summary.seed_table(metrics),
        steps=[summary.step_sentences(metrics, seed) for seed in range(config.seeds)],
        pictures=[(picture.title, picture.caption, _png(picture.figure)) for picture in pictures],
    )
    write_text(folder / "report.html", text)


def _latent_pictures(config: Config, exhibit: Exhibit) -> Iterator[Picture]:
    model, given, data, split, tour = exhibit
    periods, is_pairs = model.group.periods, config.split == "pairs"
    share = 1200 / len(data.distinct(np.arange(len(data)))) if is_pairs else 300 / len(data)
    parts = [data.distinct(rows) for rows in split]
    rows = np.concatenate([geometry.spread(part, int(share * len(part)) + 1) for part in parts])
    z = scoring.encode_frames(model, data, data.source[rows])
    predicted = scoring.roll_out(model, data, z, rows, 1)
    yield Picture(
        f"The latent space of seed {config.first_seed}",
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


def _png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=90, metadata={"Software": None})
    return base64.b64encode(buffer.getvalue()).decode()
