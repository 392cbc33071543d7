"""A finished run's weights: writing them, and refusing any that are not its own."""

import json
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from gwm_jax.errors import InputError
from gwm_jax.models.network import Network
from gwm_jax.models.world_model import Origin, WorldModel, abstract
from gwm_jax.runs import migration
from gwm_jax.runs.folder import FORMAT_VERSION, Record
from gwm_jax.runs.settings import Settings
from gwm_jax.training import trees
from gwm_jax.training.members import of_member
from gwm_jax.training.phase import Variables
from gwm_jax.training.store import Store

# Stored with the weights, as two architectures may well have arrays of the same shapes.
_ARCHITECTURE = ("model", "latent", "embedded", "mask", "stack")


def save(run: Path, record: Record, models: Sequence[WorldModel]) -> None:
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *(m.variables for m in models))
    of = {name: record.config[name] for name in _ARCHITECTURE if name in record.config}
    save_once(run / "model", {"variables": stacked, "of": json.dumps(of)})


def save_once(folder: Path, tree: Variables) -> None:
    """Leaves a sound tree that is there as it is, and replaces a damaged one."""
    try:
        Store(folder).load(0)
    except InputError:
        Store(folder).discard_after(-1)
        Store(folder).save(0, tree)


def load_tree(folder: Path, record: Record) -> Variables:
    """What `save_once` wrote, or an earlier release did."""
    is_current = record.format_version == FORMAT_VERSION
    return Store(folder).load(0) if is_current else migration.tree(folder, record.format_version)


def load(run: Path, record: Record, network: Network, count: int) -> Variables:
    """The variables of the run's `count` models, along a leading axis."""
    folder = run / "model"
    if record.format_version < FORMAT_VERSION:
        variables, of = migration.weights(run, record.format_version, record.config)
    elif Store(folder).steps() or (run / "metrics.json").exists():
        tree = Store(folder).load(0)
        variables, of = tree["variables"], json.loads(tree["of"])
    else:
        raise unfinished(run)
    one = abstract(network, record.observations, record.actions).variables
    expected = jax.tree.map(lambda x: jax.ShapeDtypeStruct((count, *x.shape), x.dtype), one)
    trees.require_alike(variables, expected, folder)
    for name, value in of.items():
        if value != record.config.get(name, value):
            raise InputError(
                f"{folder} holds the weights of another architecture: {name} is {value!r} there, "
                f"and {record.config[name]!r} in config.json."
            )
    return variables


def unfinished(run: Path) -> InputError:
    return InputError(f"{run} has not finished training. Run its command again to resume it.")


def require_finite(model: WorldModel, whose: str) -> WorldModel:
    for name, leaf in trees.named_leaves(model.variables).items():
        if not np.isfinite(leaf).all():
            raise InputError(
                f"{whose} has NaN or infinity in {name}, so it diverged or "
                "was damaged. Choose another seed, or train with a lower learning rate."
            )
    return model


def models_of(
    settings: Settings, network: Network, record: Record, stacked: Variables
) -> list[WorldModel]:
    """One model for each index of the variables' leading axis: each seed, or each member."""
    members, holdout, count = settings.members, settings.holdout, len(jax.tree.leaves(stacked)[0])
    parts, models = (network, record.observations, record.actions, settings.method.planner()), []
    for at in range(count):
        seed = at * len(members.swept) // count
        split = {
            "first_seed": members.seed_numbers[0 if holdout.is_shared else seed],
            "split": holdout.kind,
            "holdout": members.swept[seed].get("holdout", holdout.share),
            "shared_split": holdout.is_shared,
            "trained_rows": holdout.trained_rows,
        }
        origin = Origin(settings.method, split, record.data, record.rows)
        models.append(WorldModel(of_member(stacked, at), *parts, origin))
    return models
