"""What an agent learns or plans from: offline data, each seed's share of it, and its models."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gwm_jax.config import OBJECT_MODELS, Config
from gwm_jax.data.indexed import Indexed, index
from gwm_jax.data.splits import splits_of
from gwm_jax.envs import World
from gwm_jax.envs import world as worlds
from gwm_jax.errors import InputError
from gwm_jax.methods.base import Plugins
from gwm_jax.models.world_model import WorldModel
from gwm_jax.runs import stored
from gwm_jax.runs.folder import Record
from gwm_jax.runs.setup import prepare
from gwm_jax.runs.train import train

_HOLDOUT = 0.2


class Subject(NamedTuple):
    config: Config
    data: Indexed
    train: list[np.ndarray]  # by seed, the rows that may be seen
    models: list[WorldModel]  # by seed; none for DDQN on observations


def subject_of(
    world: World, agent: str, chosen: Mapping[str, Any], run: str | os.PathLike[str] | None
) -> Callable[[Path | None, bool], Subject]:
    """Checks the request now, and returns the function (folder, progress) that carries it out."""
    brought = worlds.settings(world, "default")
    if brought.get("model") in OBJECT_MODELS and agent != "planner":
        raise InputError(f"The world {world.name!r} has no reward, so use --agent=planner.")
    if run is not None:
        subject = _from_run(world, agent, chosen, Path(run))
        return lambda *_: subject
    method = {"model": "flat"} if agent == "ddqn_flat" else {}
    settings = {"holdout": brought.get("holdout", _HOLDOUT), **method, **chosen}
    with prepare(world, settings, Plugins()) as setup:
        config, data = setup.record.config, setup.at(0).data
        _check(config, agent)
        if agent != "ddqn":
            setup.network()

    def make(folder: Path | None, progress: bool) -> Subject:
        models = []
        if agent != "ddqn":
            trained = train(world, config=settings, out=folder, progress=progress)
            models = [trained.model(seed) for seed in range(config.seeds)]
        return Subject(config, data, [split.train for split in splits_of(data, config)], models)

    return make


def _from_run(world: World, agent: str, chosen: Mapping[str, Any], run: Path) -> Subject:
    record = Record.read(run)
    config = record.config
    if agent == "ddqn":
        raise InputError("The agent 'ddqn' uses no model, so leave out --run.")
    for name, value in chosen.items():
        if getattr(config, name, None) != value:
            raise InputError(
                f"{name} is {getattr(config, name, None)!r} in {run}, not {value!r}. Leave it out."
            )
    _check(config, agent)
    given = worlds.cached_data(world)
    record.observations.require(given.frames, str(run))
    data = index(given, record.actions, record.observations)
    # Nothing is known to be hidden from a model of other data.
    same = config if data.fingerprint == record.data else config.replace({"holdout": 0})
    models = [stored.load(run, seed) for seed in range(config.seeds)]
    return Subject(config, data, [split.train for split in splits_of(data, same)], models)


def _check(config: Config, agent: str) -> None:
    if config.stack > 1 or config.online_rounds or config.sweep or config.model == "cswm_k":
        raise InputError(
            "Agents need a model of single frames and the world's own actions, trained offline "
            "and without a sweep."
        )
    if agent.startswith("ddqn_") and not {"reward", "termination"} <= config.losses.keys():
        raise InputError(
            f"{agent} needs a group or flat model with reward and termination heads. Leave out "
            "--run, or train it on a world with a goal, as with --option=goal=4,4."
        )
