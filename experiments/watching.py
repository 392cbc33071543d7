"""Scores taken while a run trains."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import gwm_jax as gwm
from gwm_jax.evaluation import scores
from gwm_jax.methods.base import Plugins, members
from gwm_jax.runs.setup import prepare
from gwm_jax.runs.stored import models_of
from gwm_jax.training.loop import fit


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
    with prepare(source, settings, Plugins()) as setup:
        config, (_, data, splits), began = setup.record.config, setup.at(0), time.perf_counter()
        variables, phases = setup.plan()
        phases = phases[: [phase.name for phase in phases].index("main") + 1]
        before = sum(phase.steps for phase in phases[:-1])

        def observe(update: int, variables: Any) -> None:
            nonlocal began
            step, now = update - before, time.perf_counter()
            if step * points < (len(entries) + 1) * config.steps:
                return
            entries.append({"step": step, "seconds": now - began})
            models = models_of(setup.record, setup.plugins, variables)
            for part in parts:
                rows = [getattr(split, part) for split in splits]
                entries[-1][part] = scores.ranking(models, config, data, rows, part)[0]
            began += time.perf_counter() - now

        fit(phases, variables, members(config), observe=observe)
    return entries
