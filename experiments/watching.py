"""Scores taken while a run trains."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import gwm_jax as gwm
from gwm_jax.evaluation import scores
from gwm_jax.runs.setup import prepare
from gwm_jax.training.loop import Chunk, fit


def curve(
    source: gwm.World | gwm.Transitions,
    settings: Mapping[str, Any],
    points: int,
    parts: Sequence[str] = ("train", "test"),
) -> list[dict[str, Any]]:
    """Scores at even points of the main phase, each with its step and the seconds spent training.

    The clock includes the start and compilation, and stops for scoring.
    """
    entries: list[dict[str, Any]] = []
    with prepare(source, settings) as setup:
        trained, began = setup.trained([]), time.perf_counter()
        variables, phases = setup.training()
        phases = phases[: [phase.name for phase in phases].index("main") + 1]

        def observe(chunk: Chunk) -> None:
            nonlocal began
            step, now = chunk.entry["step"], time.perf_counter()
            is_due = step * points >= (len(entries) + 1) * phases[-1].steps
            if chunk.entry["phase"] != "main" or not is_due:
                return
            entries.append({"step": step, "seconds": now - began})
            current = trained._replace(models=setup.models(chunk.variables()))
            for part in parts:
                rows = [getattr(split, part) for split in trained.splits]
                entries[-1][part] = scores.ranking(current, rows, part)[0]
            began += time.perf_counter() - now

        fit(gwm.methods.Training(variables, phases), setup.settings.members, observe=observe)
    return entries
