"""report.html: one self-contained page for a run."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from gwm_jax.evaluation.trained import Metrics
from gwm_jax.files import write_text
from gwm_jax.report import curves, summary, sweeps
from gwm_jax.report.picture import Picture
from gwm_jax.settings import Flat
from gwm_jax.training.checkpoints import Log


def write(
    folder: Path,
    config: Flat,
    recipe: Sequence[Mapping[str, Any]],
    metrics: Metrics,
    log: Log,
    pictures: Iterable[Picture],
    facts: list[tuple[str, str]],
) -> None:
    """Writes a training run's page into `folder`."""
    pictures = [Picture(*each) for each in pictures]
    if "swept" in metrics:
        caption = "Over seeds and any other settings. The pictures below are of the first setting."
        pictures.insert(0, Picture("The sweep", caption, sweeps.figure(metrics)))
    caption = "The mean of each term, with one line for each seed and restart."
    render(
        "page.html",
        folder,
        [*pictures, Picture("Training", caption, curves.figure(log))],
        config=config,
        recipe=recipe,
        metrics=metrics,
        facts=facts,
        updates=max((entry["step"] for entry in log if entry["phase"] == "main"), default=0),
        tables=summary.main_tables(metrics),
        verdict=summary.verdict_counts(metrics),
        reasons=summary.reason_lines(metrics),
        notes=summary.notes(metrics),
        discovery=summary.discovery_lines(metrics["discovery"]) if "discovery" in metrics else [],
        steps=[summary.step_sentences(metrics, seed) for seed in range(config["seeds"])],
    )


def render(template: str, folder: Path, pictures: Iterable[Picture], **values: object) -> None:
    """Fills a template, with every value escaped, as `folder`'s report.html."""
    loader = jinja2.PackageLoader("gwm_jax", "report")
    text = (
        jinja2.Environment(loader=loader, autoescape=True)
        .get_template(template)
        .render(
            name=folder.absolute().name,
            pictures=[
                (picture.title, picture.caption, _source(picture.figure)) for picture in pictures
            ],
            **values,
        )
    )
    write_text(folder / "report.html", text)


def _source(picture: Figure | bytes) -> str:
    if isinstance(picture, bytes):
        return f"data:image/gif;base64,{base64.b64encode(picture).decode()}"
    buffer = io.BytesIO()
    picture.savefig(buffer, format="png", dpi=90, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
