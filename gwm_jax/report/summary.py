"""Metrics in words and tables, for the terminal and the page alike."""

import collections
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gwm_jax.evaluation.trained import Metrics

_PARTS = {"test": "held out", "no_change": "no change", "train": "train"}
_SCORES = {"hits_at_1": "H@1", "hits_at_5": "H@5", "mrr": "MRR", "mrr_5_steps": "MRR, 5 steps"}
_PROBES = {
    ("probes", "heading_error"): "Heading error (°)",
    ("probes", "rotation_r2"): "Rotation R²",
    ("probes", "position_r2"): "Position R²",
    ("equivariance", "slots"): "Equivariance error: slots",
    ("equivariance", "library"): "library",
}
_STILL = 1e-3
_MOST_REASONS = 12


def mean_and_spread(values: Sequence[float | None], digits: int = 1) -> str:
    """The mean ± the standard deviation over seeds."""
    array = np.array(values, float)
    return f"{array.mean():.{digits}f}" + f" ± {array.std():.{digits}f}" * (len(array) > 1)


def score_table(metrics: Metrics) -> list[list[str]]:
    """A header, then one row for each part."""
    parts = {label: metrics[name] for name, label in _PARTS.items() if name in metrics}
    names = [name for name in _SCORES if any(name in part for part in parts.values())]
    return [["", *(_SCORES[name] for name in names), "candidates"]] + [
        [
            label,
            *(mean_and_spread(part[n]) if n in part else "" for n in names),
            str(part["candidates"]),
        ]
        for label, part in parts.items()
    ]


def seed_table(metrics: Metrics) -> list[list[str]]:
    """A header, then one row for each seed."""
    part = "test" if "test" in metrics else "train"
    columns = {"seed": metrics["seeds"], "status": metrics["status"]}
    columns |= {"verdict": metrics["verdict"]} if "verdict" in metrics else {}
    for name in ("hits_at_1", "mrr", "mrr_5_steps"):
        if name in metrics[part]:
            columns[f"{_PARTS[part]} {_SCORES[name]}"] = [f"{x:.1f}" for x in metrics[part][name]]
    for (kind, name), label in _PROBES.items():
        if name in metrics.get(kind, {}):
            columns[label] = [f"{x:.3f}" for x in np.array(metrics[kind][name], float)]
    return [
        list(columns),
        *([str(cell) for cell in row] for row in zip(*columns.values(), strict=True)),
    ]


def tidy(metrics: Metrics) -> list[dict[str, Any]]:
    """One row for each setting and seed. Scores without a prefix are the held-out ones."""
    columns = {
        "seed": metrics["seeds"],
        "status": metrics["status"],
        "verdict": metrics.get("verdict", [None] * len(metrics["seeds"])),
    }
    for part in _PARTS:
        prefix = "" if part == ("test" if "test" in metrics else "train") else f"{part}_"
        for name, values in metrics.get(part, {}).items():
            columns[prefix + name] = np.broadcast_to(values, len(metrics["seeds"])).tolist()
    swept = metrics.get("swept", [{}] * len(metrics["seeds"]))
    return [
        own | {name: cells[n] for name, cells in columns.items()} for n, own in enumerate(swept)
    ]


def sweep_table(metrics: Metrics) -> list[list[str]]:
    """A header, then one row for each setting."""
    names, groups = list(metrics["swept"][0]), collections.defaultdict(list)
    for row in tidy(metrics):
        groups[tuple(f"{row[name]:g}" for name in names)].append(row)
    scores = {"hits_at_1": "H@1", "mrr": "MRR", "no_change_hits_at_1": "no change, H@1"}
    return [[*names, *scores.values(), "candidates", "seeds that are good"]] + [
        [
            *setting,
            *(mean_and_spread([row[score] for row in rows]) for score in scores),
            str(rows[0]["candidates"]),
            f"{sum(row['verdict'] == 'good' for row in rows)} of {len(rows)}",
        ]
        for setting, rows in groups.items()
    ]


def main_tables(metrics: Metrics) -> list[list[list[str]]]:
    return (
        [sweep_table(metrics)]
        if "swept" in metrics
        else [score_table(metrics), seed_table(metrics)]
    )


def discovery_lines(found: Metrics) -> list[str]:
    """What `discover` returned, in sentences."""
    lines = [f"Verdict: {found['verdict'].replace('_', ' ')}. {found['reason']}"]
    for number, circle in enumerate(found["circles"]):
        if circle["period"] is None:
            lines.append(
                f"Circle {number}: the observations trace it, and the state sets its speed."
            )
        else:
            lines.append(
                f"Circle {number}: period {circle['period']:.2f}, turned by actions "
                f"{circle['actions']}, with residual {circle['residual']:.2g}."
            )
    return [*lines, f"Suggested latent: {found['latent']}"]


def verdict_counts(metrics: Metrics) -> str:
    """As in "good", or "2 good, 1 failed"."""
    counts = collections.Counter[str](metrics["verdict"])
    if len(metrics["verdict"]) == 1:
        return metrics["verdict"][0]
    return ", ".join(
        f"{counts[each]} {each}" for each in ("good", "weak", "failed") if counts[each]
    )


def reason_lines(metrics: Metrics) -> list[str]:
    """Each reason once, after the seeds that it is given for. A long list is cut."""
    seeds = collections.defaultdict(list)
    for seed, verdict, reasons in zip(
        metrics["seeds"], metrics["verdict"], metrics["reasons"], strict=True
    ):
        for reason in reasons:
            seeds[verdict, reason].append(str(seed))
    lines = [
        f"Seed{'s' * (len(own) > 1)} {', '.join(own)} ({verdict}): {reason}"
        if len(metrics["seeds"]) > 1
        else reason
        for (verdict, reason), own in seeds.items()
    ]
    more = len(lines) - _MOST_REASONS
    return lines[:_MOST_REASONS] + [f"metrics.json has {more} more reasons."] * (more > 0)


def notes(metrics: Metrics) -> list[str]:
    """What was left unscored, the method's own notes, and what the first seed's factors follow."""
    lines = []
    if any(copies := metrics.get("held_out_copies", ())):
        counts = f"{min(copies)}" + f" to {max(copies)}" * (min(copies) < max(copies))
        lines.append(
            f"Left unscored: {counts} held-out transitions with a copy among the training rows."
        )
    if "test" not in metrics:
        lines.append("Nothing is held out, so the scores and the verdict are of the training rows.")
    lines += metrics.get("notes", ())
    for each in metrics.get("probes", {}).get("follows", [[]])[0][:_MOST_REASONS]:
        fit = f"within {each['degrees']:.1f}°" if "degrees" in each else f"with R² {each['r2']:.3f}"
        lines.append(
            f"In seed {metrics['seeds'][0]}, {each['factor']} follows {each['column']} {fit}."
        )
    return lines


def control_table(metrics: Metrics) -> list[list[str]]:
    """A header, then rows for an agent, each of its seeds, and what it is compared with."""
    labels = {"success": "success (%)", "return": "return", "steps": "steps"}
    labels |= {"steps_over_shortest": "steps / fewest"} if "steps_over_shortest" in metrics else {}
    rows = {metrics["agent"]: [metrics[name] for name in labels]}
    for number, seed in enumerate(metrics["seeds"]):
        rows[f"seed {seed}"] = [[metrics[name][number]] for name in labels]
    for other in sorted({"random", "true_pose"} & metrics.keys()):
        rows[f"{other.replace('_', ' ')} policy"] = [[metrics[other][name]] for name in labels]
    table = [[f"{metrics['trials']} trials", *labels.values()]]
    table += [[name, *(mean_and_spread(cell, 2) for cell in row)] for name, row in rows.items()]
    if any(metrics.get("no_way", ())):
        table.append(
            ["knew no way", mean_and_spread(metrics["no_way"], 2), *[""] * (len(labels) - 1)]
        )
    if "true_pose" in metrics or "optimal_return" not in metrics:
        return table
    best = ["optimal", "", f"{metrics['optimal_return']:.2f}", *[""] * (len(labels) - 2)]
    return [*table, best]


def step_sentences(metrics: Metrics, seed: int = 0) -> list[str]:
    """What each action does, as in "action 1 turns circle 0 by 2π/4.00"."""
    if "steps" not in metrics or metrics["status"][seed] == "diverged":
        return []
    steps, sentences = metrics["steps"][seed], []
    for number, label in enumerate(metrics["actions"]):
        turns, shift = steps["turn"][number], steps["shift"][number]
        effects = [
            f"turns circle {circle} by {'-' * (turn < 0)}2π/{math.tau / abs(turn):.2f}"
            for circle, turn in enumerate(turns)
            if abs(turn) > _STILL
        ]
        if "rotation" in steps and (angle := steps["rotation"][number]) > _STILL:
            effects.append(f"rotates by {math.degrees(angle):.1f}°")
        if shift > _STILL:
            effects.append(f"moves the free coordinates by {shift:.2f} on average")
        sentences.append(f"action {label} {' and '.join(effects) or 'moves nothing'}")
    return sentences


def as_text(metrics: Metrics) -> str:
    """Everything above, for a terminal."""
    sections = list(map(aligned, main_tables(metrics)))
    if sentences := step_sentences(metrics):
        sections.append("\n  ".join([f"Seed {metrics['seeds'][0]}:", *sentences]))
    sections.append("\n".join(notes(metrics)))
    if "verdict" in metrics:  # which a run of format 1 lacks
        sections.append(
            "\n  ".join([f"Verdict: {verdict_counts(metrics)}", *reason_lines(metrics)])
        )
    return "\n\n".join(filter(None, sections))


def aligned(table: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in table)
