"""`train`: the library's main call."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from gwm_jax import groups
from gwm_jax.config import Config
from gwm_jax.data import Transitions, summary
from gwm_jax.data.indexed import Indexed
from gwm_jax.data.views import as_seen
from gwm_jax.envs import World
from gwm_jax.envs import world as worlds
from gwm_jax.evaluation import scores, selection
from gwm_jax.losses import Term
from gwm_jax.methods.base import members
from gwm_jax.models.world_model import WorldModel
from gwm_jax.runs import arguments, folder
from gwm_jax.runs.setup import Round, Setup, prepare
from gwm_jax.runs.stored import Run, models_of
from gwm_jax.training.checkpoints import Checkpoints, Log, save_tree
from gwm_jax.training.devices import is_first_process
from gwm_jax.training.loop import fit
from gwm_jax.training.phase import Variables

_LOG = logging.getLogger(__name__)


def train(
    data: Transitions | World,
    latent: str | groups.LatentGroup | None = None,
    *,
    model: str | None = None,
    preset: str | None = None,
    seeds: int | None = None,
    restarts: int | None = None,
    steps: int | None = None,
    holdout: float | None = None,
    split: str | None = None,
    actions: str | None = None,
    stack: int | None = None,
    encoder: str | nn.Module | None = None,
    losses: Mapping[str, float | Term] | None = None,
    sweep: Mapping[str, Collection[float]] | None = None,
    config: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Run:
    """Trains and scores one world model for each seed. What is left as None suits the data.

    Args:
        data: transitions, or a world, which brings its own latent and model.
        latent: a spec such as "S1xR2", a group, or "auto" to choose one from the data.
        model: the method; docs/reference.md lists them.
        preset: "default", or "paper" for the published settings.
        seeds: how many. Each has its own split and initial weights.
        restarts: tries for each seed, of which the lowest training loss is kept.
        steps: the exact number of updates in the main phase.
        holdout: the share to hold out; 0 trains on everything.
        split: what is held out whole: "pairs", "episodes", "time" or "scenes".
        actions: "discrete" or "continuous".
        stack: how many consecutive frames make one observation.
        encoder: a built-in's name, or a Flax module from rescaled float observations, (B, D) or
            (B, H, W, C), to features (B, ...). One linear layer maps those to the latent.
        losses: changes to the objective, by name: a built-in term's weight (0 removes it), or a
            `Term` of your own.
        sweep: values to try for learning_rate, temperature, holdout, "losses.NAME" and the like.
            Every combination gets every seed, in one compiled program. See `Run.table`.
        config: any other settings, by name; docs/reference.md lists them.
        out: a folder for the run. The same call resumes it. Without it, nothing is written.
        progress: show progress bars, if standard error is a terminal.

    Raises:
        InputError: for bad data or settings, or if `out` holds something else.
    """
    named = {
        "model": model,
        "preset": preset,
        "seeds": seeds,
        "restarts": restarts,
        "steps": steps,
        "holdout": holdout,
        "split": split,
        "actions": actions,
        "stack": stack,
        "sweep": sweep,
    }
    chosen, plugins = arguments.separate(latent, encoder, losses or {})
    chosen = {**(config or {}), **chosen, **{k: v for k, v in named.items() if v is not None}}
    path = None if out is None else Path(out)
    with prepare(data, chosen, plugins, progress) as setup:
        if path and is_first_process():
            folder.check(path, setup.record)
        for line in summary.in_brief(data) if isinstance(data, Transitions) else ():
            _LOG.info(line)
        _announce(setup.record.config, setup.at(0).data)
        plan = setup.plan()
        writes = path if is_first_process() else None
        with folder.claim(writes, setup.record) if writes else contextlib.nullcontext():
            everyone = members(setup.record.config)
            checkpoints = Checkpoints(path) if path else None
            stacked, log = fit(
                plan.phases,
                plan.variables,
                everyone,
                checkpoints,
                batch_devices=setup.record.config.batch_devices,
                progress=progress,
            )
            del plan  # its tables can be large
            last = setup.at(setup.rounds - 1)
            models, metrics = _judge(setup, last, stacked, log)
            if writes:
                tour = worlds.tour(data) if isinstance(data, World) else None
                facts = summary.facts(data if isinstance(data, Transitions) else last.given)
                _store(writes, setup.record.config, last, models, metrics, log, tour, facts)
    return Run(dataclasses.asdict(setup.record.config), metrics, log, path, models)


def _judge(
    setup: Setup, last: Round, stacked: Variables, log: Log
) -> tuple[list[WorldModel], dict[str, Any]]:
    """Each seed's best restart, and their metrics."""
    config, every = setup.record.config, models_of(setup.record, setup.plugins, stacked)
    metrics: dict[str, Any] = {"seeds": config.seed_numbers, "status": [], "restart": []}
    models = []
    for number, (seed, split) in enumerate(zip(config.seed_numbers, last.splits, strict=True)):
        first = number * config.restarts
        restarts = every[first : first + config.restarts]
        best, status = selection.choose(restarts, first, log, last.data, split.train)
        if status != "ok":
            _LOG.warning("Seed %d %s. It still counts in every score.", seed, status)
        models.append(restarts[best])
        metrics["status"].append(status)
        metrics["restart"].append(best)
    metrics["actions"] = last.data.actions.labels
    metrics |= {"swept": config.swept} if config.sweep else {}
    metrics |= {"discovery": setup.discovery} if setup.discovery else {}
    return models, metrics | scores.measure(models, config, *last)


def _store(
    path: Path,
    config: Config,
    last: Round,
    models: list[WorldModel],
    metrics: dict[str, Any],
    log: Log,
    tour: Transitions | None,
    facts: list[tuple[str, str]],
) -> None:
    """Writes the results. metrics.json goes last, as it marks the run as finished."""
    from gwm_jax.report import page, sweeps  # matplotlib takes a second to import

    if not (path / "model").exists():
        kept = jax.tree.map(lambda *leaves: np.stack(leaves), *(m.variables for m in models))
        save_tree(path / "model", kept)
    tour = tour and as_seen(tour, config)
    exhibit = page.Exhibit(models[0], last.given, last.data, last.splits[0], tour)
    page.write(path, config, metrics, log, exhibit, facts)
    if config.sweep:
        sweeps.write(path, metrics)
    folder.write_json(path / "metrics.json", metrics)


def _announce(config: Config, data: Indexed) -> None:
    _LOG.info(
        "%d transitions between %d distinct observations of shape %s; %d %s action%s.",
        *(len(data), len(data.states()), data.observations.shape, data.actions.width),
        *(config.actions, "s" if data.actions.is_discrete else " dimensions"),
    )
    _LOG.info("Split: %s, with %g%% held out.", config.split, 100 * config.holdout)
