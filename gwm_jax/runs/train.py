"""`train`: the library's main call."""

import contextlib
import dataclasses
import logging
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from gwm_jax import groups, recipes
from gwm_jax.config import Config
from gwm_jax.data import Transitions
from gwm_jax.data.formats import ActionFormat
from gwm_jax.data.indexed import Indexed, index
from gwm_jax.data.splits import Split, draw_split
from gwm_jax.envs import World
from gwm_jax.envs import world as worlds
from gwm_jax.errors import InputError
from gwm_jax.losses import Term
from gwm_jax.methods import METHODS
from gwm_jax.methods.base import Experience, Plugins, Snapshot, members
from gwm_jax.runs import evaluation, folder, selection
from gwm_jax.runs.online import ReplayBuffer
from gwm_jax.runs.stored import Run, models_of
from gwm_jax.training.checkpoints import Checkpoints, save_tree
from gwm_jax.training.loop import fit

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
    encoder: str | nn.Module | None = None,
    losses: Mapping[str, float | Term] | None = None,
    config: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Run:
    """Trains and scores one world model for each seed. What is left as None suits the data.

    Args:
        data: transitions, or a built-in world, which brings its own latent and model.
        latent: a spec such as "S1xR2", or a group.
        model: the method; docs/reference.md lists them.
        preset: "default", or "paper" for the published settings.
        seeds: how many. Each has its own split and initial weights.
        restarts: tries for each seed, of which the lowest training loss is kept.
        steps: the exact number of updates in the main phase.
        holdout: the share to hold out; 0 trains on everything.
        split: what is held out whole: "pairs", "episodes", "time" or "scenes".
        actions: "discrete" or "continuous".
        encoder: a built-in's name, or a Flax module from rescaled float observations, (B, D) or
            (B, H, W, C), to features (B, ...). One linear layer maps those to the latent.
        losses: changes to the objective, by name: a built-in term's weight (0 removes it), or a
            `Term` of your own.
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
    }
    chosen, plugins = _separate(latent, encoder, losses or {})
    chosen = {**(config or {}), **chosen, **{k: v for k, v in named.items() if v is not None}}
    asked = Config().replace(chosen)
    if isinstance(data, World):
        brought = worlds.settings(data, asked.preset)
        if "latent" in chosen and asked.latent != brought.get("latent"):
            brought.pop("moves", None)  # they number the coordinates of the world's own latent
        chosen = brought | chosen
    elif not isinstance(data, Transitions):
        raise InputError(f"data is a {type(data).__name__}; pass gwm.load_data(path) or a World.")
    path = None if out is None else Path(out)
    with contextlib.ExitStack() as stack:
        return _run(_supply(data, asked, progress, stack), data, chosen, plugins, path, progress)


def _separate(
    latent: Any, encoder: Any, losses: Mapping[str, float | Term]
) -> tuple[dict[str, Any], Plugins]:
    """Splits arguments into settings, which can be stored, and code, which cannot."""
    chosen: dict[str, Any] = {}
    group = None
    if isinstance(latent, groups.LatentGroup):
        chosen["latent"] = _describe(latent, str)
        group = None if _parses_to(chosen["latent"], latent) else latent
    elif latent is not None:
        try:
            chosen["latent"] = str(groups.parse(latent))
        except ValueError as error:
            raise InputError(str(error)) from error
    if isinstance(encoder, str):
        chosen["encoder"], encoder = encoder, None
    terms = {name: term for name, term in losses.items() if isinstance(term, Term)}
    if losses:
        chosen["losses"] = {n: float(getattr(term, "weight", term)) for n, term in losses.items()}  # type: ignore[arg-type]
    return chosen, Plugins(group, encoder, terms)


def _parses_to(spec: str, group: groups.LatentGroup) -> bool:
    with contextlib.suppress(ValueError):
        return groups.parse(spec) == group
    return False


def _describe(part: Any, show: Callable[[Any], str] = repr) -> str:
    """A description of the user's code that is the same in every process."""
    return " ".join(re.sub(r" at 0x\w+", "", show(part)).split())


def _supply(
    source: Transitions | World, asked: Config, progress: bool, stack: contextlib.ExitStack
) -> Callable[[int], Transitions]:
    """The data as it stands in each round."""
    if not asked.online_rounds:
        is_world = isinstance(source, World)
        data: Any = worlds.cached_data(source, progress=progress) if is_world else source  # type: ignore[arg-type]
        return lambda _: data
    if not isinstance(source, World):
        raise InputError("online_rounds collects as it trains, so it needs --env, not --data.")
    stream = stack.enter_context(contextlib.closing(worlds.episode_stream(source)))
    return ReplayBuffer(stream, asked.online_warmup).at


def _run(
    supply: Callable[[int], Transitions],
    source: Transitions | World,
    chosen: Mapping[str, Any],
    plugins: Plugins,
    path: Path | None,
    progress: bool,
) -> Run:
    first = supply(0)
    data = index(first, ActionFormat.infer(first.action, chosen.get("actions", "auto")))
    config = recipes.resolve(data, chosen)
    seeds = list(range(config.first_seed, config.first_seed + config.seeds))
    rounds = config.online_rounds or 1
    if rounds > config.steps:
        raise InputError(f"online_rounds is {rounds}, more than the {config.steps} steps.")

    def at(round_: int) -> tuple[Indexed, list[Split]]:
        now = index(supply(round_), data.actions) if round_ else data
        growing = bool(config.online_rounds)
        return now, [
            draw_split(now, config.split, config.holdout, s, growing=growing) for s in seeds
        ]

    def snapshot(round_: int) -> Snapshot:
        now, splits = at(round_)
        return Snapshot(now, [split.train for split in splits])

    capacity = 0
    if config.online_rounds and isinstance(source, World):
        capacity = (config.online_warmup + rounds) * (worlds.episode_length(source) + 1)
    parts = {"latent": plugins.group, "encoder": plugins.encoder}
    parts |= {f"loss {name}": term.function for name, term in plugins.terms.items()}
    described = {name: _describe(part) for name, part in parts.items() if part is not None}
    record = folder.Record(config, data.observations, data.actions, data.fingerprint, described)
    method = METHODS[config.model]
    network = method.build_network(config, data.observations, data.actions, plugins)
    if path:
        folder.check(path, record)
    _announce(config, data)
    plan = method.plan(network, config, Experience(snapshot, rounds, capacity), plugins)

    with folder.claim(path, record) if path else contextlib.nullcontext():
        checkpoints = Checkpoints(path) if path else None
        stacked, log = fit(
            plan.phases, plan.variables, members(config), checkpoints, progress=progress
        )
        data, splits = at(rounds - 1)
        every, tries = models_of(record, plugins, stacked), config.restarts
        best, status = zip(
            *(
                selection.choose(
                    every[n * tries : (n + 1) * tries], n * tries, log, data, split.train
                )
                for n, split in enumerate(splits)
            ),
            strict=True,
        )
        models = [every[n * tries + restart] for n, restart in enumerate(best)]
        given = supply(rounds - 1)
        metrics = {
            "seeds": seeds,
            "status": list(status),
            "restart": list(best),
            "actions": data.actions.labels,
        } | evaluation.measure(models, config, given, data, splits)
        for seed, word in zip(seeds, status, strict=True):
            if word != "ok":
                _LOG.warning("Seed %d %s. It still counts in every score.", seed, word)
        if path:
            from gwm_jax.report import page  # matplotlib takes a second to import

            if not (path / "model").exists():
                kept = jax.tree.map(
                    lambda *leaves: np.stack(leaves), *(m.variables for m in models)
                )
                save_tree(path / "model", kept)
            tour = worlds.tour(source) if isinstance(source, World) else None
            page.write(
                path, config, metrics, log, page.Exhibit(models[0], given, data, splits[0], tour)
            )
            folder.write_json(path / "metrics.json", metrics)
    return Run(dataclasses.asdict(config), metrics, log, path, models)


def _announce(config: Config, data: Indexed) -> None:
    _LOG.info(
        "%d transitions between %d distinct observations of shape %s; %d %s action%s.",
        *(len(data), len(data.states()), data.observations.shape, data.actions.width),
        *(config.actions, "s" if data.actions.is_discrete else " dimensions"),
    )
    _LOG.info("Split: %s, with %g%% held out.", config.split, 100 * config.holdout)
