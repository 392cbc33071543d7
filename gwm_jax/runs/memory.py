"""`memory="auto"`: whether a run keeps a belief or draws its moves at random, and why."""

import dataclasses
import logging
from typing import Any, NamedTuple

import jax
import numpy as np

from gwm_jax.data.dataset import Dataset, preprocessed_copy
from gwm_jax.data.splits import runs_kind
from gwm_jax.data.timeline import Timeline
from gwm_jax.errors import InputError
from gwm_jax.evaluation.trained import Metrics
from gwm_jax.groups import SE2
from gwm_jax.mapping import choice, discover, findings, slips
from gwm_jax.mapping.candidate import Candidate
from gwm_jax.mapping.choice import Mapped
from gwm_jax.mapping.memory.frame import efforts
from gwm_jax.mapping.memory.grid import Grid
from gwm_jax.mapping.scans import floor_plan
from gwm_jax.methods import memory_survey
from gwm_jax.methods.base import latent_group
from gwm_jax.methods.group import GroupMethod
from gwm_jax.methods.heads import HEADS
from gwm_jax.methods.memory_survey import Survey
from gwm_jax.models import walls
from gwm_jax.models.encoders import SCAN_ENCODERS
from gwm_jax.runs.settings import Settings
from gwm_jax.settings import Flat

_LOG = logging.getLogger(__name__)
_OFF = {"memory": "off", "belief": "", "slips": 0}
_CELLS = {"steps": 300, "batch_size": 256, "learning_rate": 0.1, "weight_decay": 0.0}
_SENSOR = {"batch_size": 128, "learning_rate": 3e-3, "weight_decay": 0.1, "step_width": 64}
_SENSOR_STEPS = {"velocity": 4000, "particles": 16_000}
_SCAN_RATE = 5e-3
_TURNED = 0.3  # the share of a circle's steps that the actions may miss


class Decision(NamedTuple):
    settings: Settings
    reason: str
    discovery: Metrics | None = None  # the latent that the survey found, if it found a belief


def decide(settings: Settings, data: Dataset, chosen: Flat) -> Decision:
    """With `memory` on or off, and `belief` and `slips` as the training rows show them."""
    if "memory" in settings.paths and not settings.method._finds_latent:
        return Decision(settings, "")  # a user's own field of that name
    wish = settings.flat()["memory"]
    if obstacle := _obstacle(settings):
        decision = Decision(settings.changed({"memory": "off"}), obstacle)
    else:
        decision = _surveyed(settings.changed(_OFF), data, chosen, wish)
    flat = decision.settings.flat()
    if wish == "on" and flat["memory"] == "off":
        raise InputError(f"--memory=on cannot be had. {decision.reason}")
    if not settings.method._filters:
        return decision._replace(reason="")
    if wish != "off":
        _LOG.info("Memory: %s. %s", flat["memory"], decision.reason)
    return decision


def mapped(settings: Settings, data: Dataset) -> tuple[Settings, Dataset, Mapped | None]:
    """The first seed's training rows and their map, which the settings then carry to training.

    Where actions slip, the rows have the moves that were made.
    """
    method: Any = settings.method
    if isinstance(found := method.found, slips.Slips):
        known = found.as_moves(data).subset(np.flatnonzero(found.move >= 0))
        return settings, known, discover.of_dataset(known)
    rows = settings.splits(data)[0].train
    if not (found and found.mapped and found.is_of(rows)):
        if settings.online.rounds or (table := _table(method, data)) is None:
            return settings, data.subset(rows), discover.of_dataset(data.subset(rows))
        found = Survey("", table, Timeline.of(table, rows), choice.of_rows(table, rows))
    return _with(settings, found), data.subset(rows), found.mapped


def _obstacle(settings: Settings) -> str:
    """What rules out a filter, before the data is looked at."""
    method: Any = settings.method
    flat = settings.flat()
    if not method._filters:
        return "It is for the model 'group'."
    is_changed = method.objective.own or method.moves or settings.members.sweep
    obstacles = {
        "The frames are stacked instead.": settings.stack > 1,
        "An online run has no whole log to lay out.": settings.online.rounds,
        "It needs loop_closure and spectral_steps.": not flat["loop_closure"]
        * flat["spectral_steps"],
        "A filter reads no sweep, moves or loss of your own.": is_changed,
    }
    return next((reason for reason, holds in obstacles.items() if holds), "")


def _surveyed(settings: Settings, data: Dataset, chosen: Flat, wish: str) -> Decision:
    is_grid = data.states_recur and data.actions.is_discrete
    share = slips.random_share(data) if is_grid else 0
    if (
        share > slips.RANDOM
        and chosen.get("slips") != 0
        and (slipping := _slipping(settings, data))
    ):
        return slipping
    if wish == "off":
        return Decision(settings, "It was asked for.")
    if is_grid and not share and wish == "auto":
        return Decision(settings, "Each observation and action has one outcome.")
    if chosen.get("split") == "pairs":
        return Decision(settings, "It needs whole runs, which --split=pairs breaks up.")
    in_runs = settings.changed({"shared_split": True})
    if settings.holdout.kind == "pairs":
        in_runs = in_runs.changed({"split": runs_kind(data), "holdout": chosen.get("holdout", 0.2)})
    if is_grid:  # views are then compared whole
        in_runs = in_runs.changed({"encoder": "mlp"})
    if (table := _table(in_runs.method, data)) is None:  # type: ignore[arg-type]
        return Decision(settings, "The frames are more than window_megabytes.")
    rows = in_runs.splits(data)[0].train
    latent = settings.method.latent  # type: ignore[attr-defined]
    group = None if latent == "auto" else latent_group(latent)
    has_encoder = "encoder" in chosen or in_runs.method.encoder.own is not None  # type: ignore[attr-defined]
    follows_scans = group in (None, SE2()) and not has_encoder
    found = (
        memory_survey.of_recurring(table, rows, wish == "on")
        if is_grid
        else memory_survey.of_continuous(table, rows, wish == "on", group, follows_scans)
    )
    if found.poses is None:
        return Decision(settings if is_grid else _with(settings, found), found.reason)
    discovery = _discovery(found)
    if group and not found.poses.frame.fits(group):
        reason = f"{found.reason} But its poses need --latent={discovery['latent']}."
        _LOG.warning("Memory would help. %s", reason)
        return Decision(settings, reason)
    return Decision(_with(_remembering(in_runs, found, chosen), found), found.reason, discovery)


def _slipping(settings: Settings, data: Dataset) -> Decision | None:
    settings = settings.changed({"shared_split": True})
    if (found := slips.find(data, settings.splits(data)[0].train)) is None:
        return None
    count, most = found.chances.shape[1] - 1, settings.flat()["map_size"]
    size = most and max(most, min(count * len(data.states()), walls.MOST_MOVES))
    reason = f"Each action picks one of {count} moves at random, with the same chances everywhere."
    return Decision(_with(settings.changed({"slips": count, "map_size": size}), found), reason)


def _table(method: GroupMethod, data: Dataset) -> Dataset | None:
    preprocess = jax.jit(method.encoder.build(data.observations, method.image)[1].__call__)
    frame = jax.eval_shape(preprocess, data.read(data.source[:1]))
    size = len(data.states()) * frame.size * frame.dtype.itemsize
    return preprocessed_copy(data, preprocess) if size <= method.window_megabytes * 1e6 else None


def _with(settings: Settings, found: Survey | slips.Slips) -> Settings:
    return dataclasses.replace(settings, method=dataclasses.replace(settings.method, found=found))  # type: ignore[call-arg]


def _remembering(settings: Settings, found: Survey, chosen: Flat) -> Settings:
    flat = settings.flat()
    suited: dict[str, Any] = _CELLS
    size = len(found.poses.view) if isinstance(found.poses, Grid) else 0
    if found.belief == "scans":
        size = floor_plan.side_of(found.mapped.graph.survey)  # type: ignore[union-attr, arg-type]
    elif not isinstance(found.poses, Grid):
        suited = _SENSOR | {"steps": _SENSOR_STEPS[found.belief]}
        suited |= {"learning_rate": _SCAN_RATE} if flat["encoder"] in SCAN_ENCODERS else {}
    facts = {
        "memory": "on",
        "belief": found.belief,
        "map_size": size,
        "losses": {name: weight for name, weight in flat["losses"].items() if name in HEADS},
    }
    return settings.changed({n: chosen.get(n, value) for n, value in suited.items()} | facts)


def _discovery(found: Survey) -> Metrics:
    """The survey's poses, as `discover` would tell of them."""
    assert found.poses is not None
    if found.belief == "scans":
        return (told := findings.of(found.mapped)) | {"candidates": [], "chosen": told["latent"]}
    (circles, _, has_body, _), line = found.poses.frame, found.line
    pose = found.poses.pose[found.poses.cell] if isinstance(found.poses, Grid) else found.poses.pose
    made, effort = np.angle(np.exp(1j * line.change(pose[:, :circles]))), efforts(found.table, line)
    if not found.table.actions.is_discrete:
        effort = found.table.actions.amounts(line.action)
    turns = np.linalg.lstsq(effort, made)[0]
    missed = made - effort @ turns
    turns *= (missed**2).sum(axis=0) < _TURNED * (made**2).sum(axis=0)
    turns *= np.abs(turns) > _TURNED / 3 * np.abs(turns).max(axis=0)
    residuals = np.mean(1 - np.cos(missed), axis=0).tolist()
    free = pose[:, circles:], np.zeros((len(turns), pose.shape[1] - circles))
    result = Candidate.of_parts("", list(zip(pose.T, turns.T, strict=False)), free, has_body)
    told = findings.as_dictionary(result, residuals, "", found.table.actions)
    maps = findings.of(found.mapped)["maps"]
    return told | {"reason": found.reason, "maps": maps, "candidates": [], "chosen": told["latent"]}
