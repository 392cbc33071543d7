"""`train`: the library's main call."""

import contextlib
import logging
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gwm_jax import groups
from gwm_jax.data import Transitions, summary
from gwm_jax.envs import World
from gwm_jax.envs import world as worlds
from gwm_jax.errors import InputError
from gwm_jax.evaluation import novelty, selection
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.losses import Term
from gwm_jax.methods import Method
from gwm_jax.models.world_model import WorldModel
from gwm_jax.nets.own_encoders import Own
from gwm_jax.runs import folder, weights
from gwm_jax.runs.own_parts import OwnParts
from gwm_jax.runs.progress import Progress, summary_writer, tensorboard_writer
from gwm_jax.runs.setup import Setup, prepare
from gwm_jax.runs.start import Start
from gwm_jax.runs.stored import PROFILE, Run, measure
from gwm_jax.training.checkpoints import Checkpoints, Log
from gwm_jax.training.devices import is_first_process
from gwm_jax.training.loop import Chunk, fit
from gwm_jax.training.phase import Variables

_LOG = logging.getLogger(__name__)


def train(
    data: Transitions | World,
    latent: str | groups.LatentGroup | None = None,
    *,
    model: str | Method | None = None,
    preset: str | None = None,
    seeds: int | None = None,
    restarts: int | None = None,
    steps: int | None = None,
    holdout: float | None = None,
    split: str | None = None,
    actions: str | None = None,
    stack: int | None = None,
    memory: str | None = None,
    encoder: str | Own | None = None,
    losses: Mapping[str, float | Term] | None = None,
    sweep: Mapping[str, Collection[float]] | None = None,
    config: Mapping[str, Any] | None = None,
    start: WorldModel | Run | str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
    callback: Callable[[Progress], None] | None = None,
    tensorboard: bool = False,
) -> Run:
    """Trains and scores one world model for each seed. What is left as None suits the data.

    Args:
        data: transitions, or a world, which brings its own latent and model.
        latent: a spec such as "S1xR2", a group, or "auto" to choose one from the data.
        model: a built-in method's name (docs/reference.md lists them), or a `methods.Method`.
        preset: "default", or "paper" for the published settings.
        seeds: how many. Each has its own split and initial weights.
        restarts: tries for each seed, of which the lowest training loss is kept.
        steps: the exact number of updates in the main phase.
        holdout: the share to hold out; 0 trains on everything.
        split: what is held out whole: "pairs", "episodes", "time", "tail" or "scenes".
        actions: "discrete" or "continuous".
        stack: how many consecutive frames make one observation.
        memory: "on" keeps a belief, for hidden speeds or views that recur; "off" does not; "auto"
            decides from the data. docs/memory.md explains it.
        encoder: a built-in's name, or a Linen or NNX module from rescaled float observations,
            (B, D) or (B, H, W, C), to features (B, ...). One linear layer maps those to the
            latent. For a pretrained function, see `methods.Frozen`.
        losses: changes to the objective, by name: a built-in term's weight (0 removes it), or a
            `Term` of your own.
        sweep: values to try for learning_rate, temperature, holdout, "losses.NAME" and the like.
            Every combination gets every seed, in one compiled program. See `Run.table`.
        config: any other settings, by name; docs/reference.md lists them.
        start: a model to go on from, or a run or its folder, each of whose seeds then goes on.
            Its network and its latent's frame are kept, and its settings are the defaults.
        out: a folder for the run. The same call resumes it. Without it, nothing is written.
        progress: show progress bars, if standard error is a terminal.
        callback: called with a `Progress` after each chunk of updates, about 40 times a phase.
        tensorboard: write each loss term into `out`/tensorboard. Needs the extra of that name.

    Raises:
        InputError: for bad data or settings, or if `out` holds something else.

    Example:
        >>> import gwm_jax as gwm
        >>> run = gwm.train(gwm.World("passage").collect(), latent="S1", steps=50)
        >>> run.metrics["test"]["hits_at_1"], run.metrics["no_change"]["hits_at_1"]
        ([100.0], [0.0])
    """
    named = {
        "preset": preset,
        "seeds": seeds,
        "restarts": restarts,
        "steps": steps,
        "holdout": holdout,
        "split": split,
        "actions": actions,
        "stack": stack,
        "memory": memory,
        "sweep": sweep,
    }
    own, chosen = OwnParts.among(model, latent, encoder, losses)
    chosen = {**(config or {}), **chosen, **{k: v for k, v in named.items() if v is not None}}
    path = None if out is None else Path(out)
    writes = path if is_first_process() else None
    if tensorboard and summary_writer() and path is None:
        raise InputError("tensorboard writes into the run's folder, so give out= too.")
    earlier = None if start is None else Start.of(start, own)
    with prepare(data, chosen, own, progress=progress, folder=path, start=earlier) as setup:
        _announce(data, setup)
        training, members = setup.training(), setup.settings.members
        with (
            folder.claim(writes, setup.record) if writes else contextlib.nullcontext(),
            _observer(setup, callback, writes if tensorboard else None) as observe,
        ):
            checkpoints = Checkpoints(path) if path else None
            stacked, log = fit(training, members, checkpoints, progress=progress, observe=observe)
            del training  # its tables can be large
            trained, metrics = _scored(setup, stacked, log)
            if writes:
                _store(writes, data, setup, trained, metrics, log)
    return Run(dict(setup.record.config), metrics, log, path, list(trained.models))


@contextlib.contextmanager
def _observer(
    setup: Setup, callback: Callable[[Progress], None] | None, board: Path | None
) -> Iterator[Callable[[Chunk], None]]:
    with contextlib.ExitStack() as stack:
        callbacks = [callback] if callback else []
        if board:
            writer = tensorboard_writer(board / "tensorboard", setup.settings.members)
            callbacks.append(stack.enter_context(writer))

        def observe(chunk: Chunk) -> None:
            entry = dict(chunk.entry)
            where = [entry.pop(name) for name in ("phase", "step", "update")]
            losses = {name: np.array(values, float) for name, values in entry.items()}
            for each in callbacks:
                each(Progress(*where, losses, lambda: setup.models(chunk.variables())))  # type: ignore[call-arg]

        yield observe


def _scored(setup: Setup, stacked: Variables, log: Log) -> tuple[Trained, Metrics]:
    """Each seed's best restart, and their metrics."""
    members, every, trained = setup.settings.members, setup.models(stacked), setup.trained([])
    metrics: Metrics = {"seeds": members.seed_numbers, "status": [], "restart": []}
    models = []
    for number, (seed, split) in enumerate(zip(trained.seeds, trained.splits, strict=True)):
        first = number * members.restarts
        restarts = every[first : first + members.restarts]
        best, status = selection.choose(restarts, first, log, trained.data, split.train)
        if status != "ok":
            _LOG.warning("Seed %d %s. It still counts in every score.", seed, status)
        models.append(restarts[best])
        metrics["status"].append(status)
        metrics["restart"].append(best)
    metrics["actions"] = trained.data.actions.labels
    metrics |= {"swept": members.swept} if members.sweep else {}
    metrics |= setup.record.metrics
    trained = trained._replace(models=models)
    return trained, measure(setup.settings, trained, metrics)


def _store(
    path: Path,
    source: Transitions | World,
    setup: Setup,
    trained: Trained,
    metrics: Metrics,
    log: Log,
) -> None:
    """Writes the results. metrics.json goes last, as it marks the run as finished."""
    from gwm_jax.report import errors, page, sweeps  # matplotlib takes a second to import

    weights.save(path, setup.record, trained.models)
    weights.save_once(path / PROFILE, novelty.Profile.of(trained.data)._asdict())
    method, pictures = setup.settings.method, list[page.Picture]()
    if isinstance(source, World) and not method.traits.reads_episodes:
        tour = worlds.tour(source)
        trained = trained._replace(tour=tour and setup.settings.preprocess(tour))
    if metrics["status"][0] != "diverged":
        pictures += errors.of_what_was_lost(trained.data, metrics["evidence"])
        pictures += [*method.pictures(trained), errors.against_horizon(metrics["evidence"])]
        # No one observation stands for a filter's prediction.
        pictures += [] if method.traits.reads_episodes else errors.of_single_steps(trained)
    facts = summary.facts(
        source if isinstance(source, Transitions) else setup.at(setup.problem.rounds - 1)[0]
    )
    page.write(path, setup.record.config, setup.record.recipe, metrics, log, pictures, facts)
    if "swept" in metrics:
        sweeps.write(path, metrics)
    folder.write_json(path / "metrics.json", metrics)


def _announce(source: Transitions | World, setup: Setup) -> None:
    for line in summary.in_brief(source) if isinstance(source, Transitions) else ():
        _LOG.info(line)
    data, settings = setup.problem.data, setup.settings
    _LOG.info(
        "%d transitions between %d distinct observations of shape %s; %d %s action%s.",
        *(len(data), len(data.states()), data.observations.shape, data.actions.width),
        *(settings.actions, "s" if data.actions.is_discrete else " dimensions"),
    )
    if data.actions.are_increments:
        _LOG.info("The actions fit the steps as increments, so they are not scaled by time.")
    _LOG.info("Split: %s, with %g%% held out.", settings.holdout.kind, 100 * settings.holdout.share)
