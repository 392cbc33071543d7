"""A sweep's table and plot."""

import csv
import io
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from gwm_jax.evaluation.trained import Metrics
from gwm_jax.files import atomic_writer, write_text
from gwm_jax.report import summary


def write(folder: Path, metrics: Metrics) -> None:
    """Writes sweep.csv and sweep.png."""
    rows, text = summary.tidy(metrics), io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    write_text(folder / "sweep.csv", text.getvalue())
    with atomic_writer(folder / "sweep.png") as file:
        figure(metrics).savefig(file, format="png", dpi=100)


def figure(metrics: Metrics, score: str = "hits_at_1") -> Figure:
    """A panel for each swept setting, with a line for each value of the next one."""
    rows, names = summary.tidy(metrics), list(metrics["swept"][0])
    column = {name: np.array([row[name] for row in rows]) for name in (*names, score)}
    result = Figure(figsize=(min(12, 4.5 * len(names)), 3.4), layout="constrained")
    panels = result.subplots(1, len(names), sharey=True, squeeze=False)[0]
    for axes, name, other in zip(panels, names, [*names[1:], names[0]], strict=True):
        values = np.unique(column[name])
        lines = column[other] if other != name else np.zeros(len(rows))
        for line in np.unique(lines):
            cells = [column[score][(lines == line) & (column[name] == value)] for value in values]
            errors = [cell.std() / np.sqrt(max(1, len(cell) - 1)) for cell in cells]
            means = [cell.mean() for cell in cells]
            axes.errorbar(range(len(values)), means, errors, fmt="o-", capsize=2, label=f"{line:g}")
        axes.set_xticks(range(len(values)), [f"{value:g}" for value in values])
        axes.set_xlabel(name, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        if other != name:
            axes.legend(title=other, frameon=False).get_title().set_parse_math(False)
    panels[0].set_ylabel(f"{score} ± standard error")
    return result
