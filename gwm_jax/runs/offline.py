"""What an agent learns or plans from: a world's data, each seed's share of it, and its models."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from gwm_jax.data.dataset import Dataset
from gwm_jax.envs import World
from gwm_jax.envs import world as worlds
from gwm_jax.errors import InputError
from gwm_jax.methods import Method
from gwm_jax.models.world_model import WorldModel
from gwm_jax.runs.own_parts import OwnParts
from gwm_jax.runs.settings import Settings
from gwm_jax.runs.setup import prepare
from gwm_jax.runs.stored import Stored
from gwm_jax.runs.train import train
from gwm_jax.settings import Flat

_HOLDOUT = 0.2


class Offline(NamedTuple):
    settings: Settings
    data: Dataset
    train: list[np.ndarray]  # by seed, the rows that may be seen
    models: list[WorldModel]  # by seed; none for DDQN on observations


def offline_data(
    world: World, agent: str, chosen: Flat, run: str | os.PathLike[str] | None
) -> Callable[[Path | None, bool], Offline]:
    """Checks the request now, and returns the function (folder, progress) that carries it out."""
    method = chosen["model"] if isinstance(chosen.get("model"), Method) else None
    chosen = {name: value for name, value in chosen.items() if value is not method}
    if run is not None:
        offline = _from_run(world, agent, chosen, Stored.open(Path(run), OwnParts(method)), run)
        return lambda *_: offline
    holdout = worlds.settings(world, "default").get("holdout", _HOLDOUT)
    flat = {
        "holdout": holdout,
        **({"model": agent.removeprefix("ddqn_")} if agent.startswith("ddqn_") else {}),
        **chosen,
    }
    with prepare(world, flat, OwnParts(method)) as setup:
        settings, (data, rows) = setup.settings, setup.problem.at(0)
        _check(settings, agent)
        is_modelled = agent != "ddqn" and setup.network is not None

    def make(folder: Path | None, progress: bool) -> Offline:
        models = []
        if is_modelled:
            trained = train(world, model=method, config=flat, out=folder, progress=progress)
            models = [trained.model(seed) for seed in range(len(rows))]
        return Offline(settings, data, list(rows), models)

    return make


def _from_run(world: World, agent: str, chosen: Flat, stored: Stored, run: object) -> Offline:
    if agent == "ddqn":
        raise InputError("The agent 'ddqn' uses no model, so leave out --run.")
    for name, value in chosen.items():
        if (there := stored.record.config.get(name)) != value:
            raise InputError(f"{name} is {there!r} in {run}, not {value!r}. Leave it out.")
    settings = stored.settings
    _check(settings, agent)
    data = stored.read(worlds.cached_data(world))[1]
    # Nothing is known to be hidden from a model of other data.
    same = settings if data.fingerprint == stored.record.data else settings.changed({"holdout": 0})
    rows = [split.train for split in same.splits(data)]
    return Offline(settings, data, rows, list(map(jax.device_put, stored.models)))


def _check(settings: Settings, agent: str) -> None:
    is_plain = settings.stack == 1 and type(settings.method).preprocess is Method.preprocess
    if not is_plain or settings.online.rounds or settings.members.sweep:
        raise InputError(
            "Agents need a model of single frames and the world's own actions, trained offline "
            "and without a sweep."
        )
    has_heads = {"reward", "termination"} <= settings.flat().get("losses", {}).keys()
    if agent.startswith("ddqn_") and not has_heads:
        raise InputError(
            f"{agent} needs a group or flat model with reward and termination heads. Leave out "
            "--run, or train it on a world with a goal, as with --option=goal=4,4."
        )
