"""A finished run's weights: writing them, and refusing any that are not its own."""

import contextlib
import shutil
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from gwm_jax.errors import InputError
from gwm_jax.methods import Method
from gwm_jax.models.network import Network
from gwm_jax.models.world_model import WorldModel, abstract
from gwm_jax.runs.folder import Record
from gwm_jax.training import trees
from gwm_jax.training.members import of_member
from gwm_jax.training.phase import Variables

# Stored with the weights, as two architectures may well have arrays of the same shapes.
_ARCHITECTURE = ("model", "latent", "embedded", "mask", "stack")


def save(run: Path, record: Record, models: Sequence[WorldModel]) -> None:
    """Leaves sound weights that are there as they are, and replaces damaged ones."""
    if (folder := run / "model").exists():
        with contextlib.suppress(InputError):
            trees.load(folder)
            return
        shutil.rmtree(folder)
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *(m.variables for m in models))
    trees.save(folder, {"variables": stacked, "of": {n: record.config[n] for n in _ARCHITECTURE}})


def load(run: Path, record: Record, network: Network, count: int) -> Variables:
    """The variables of the run's `count` models, along a leading axis."""
    tree = trees.load(folder := run / "model")
    variables = tree if trees.is_orbax(folder) else tree["variables"]
    one = abstract(network, record.observations, record.actions).variables
    expected = jax.tree.map(lambda x: jax.ShapeDtypeStruct((count, *x.shape), x.dtype), one)
    trees.require_alike(variables, expected, folder)
    for name, value in tree.get("of", {}).items():
        if value != record.config[name]:
            raise InputError(
                f"{folder} holds the weights of another architecture: {name} is {value!r} there, "
                f"and {record.config[name]!r} in config.json."
            )
    return variables


def require_finite(model: WorldModel, run: Path, seed: int) -> WorldModel:
    for name, leaf in trees.named_leaves(model.variables).items():
        if not np.isfinite(leaf).all():
            raise InputError(
                f"Seed {seed} of {run / 'model'} has NaN or infinity in {name}, so it diverged or "
                "was damaged. Choose another seed, or train with a lower learning rate."
            )
    return model


def models_of(
    method: Method, network: Network, record: Record, stacked: Variables
) -> list[WorldModel]:
    """One model for each index of the variables' leading axis."""
    parts = network, record.observations, record.actions, method.planner()
    count = len(jax.tree.leaves(stacked)[0])
    return [WorldModel(of_member(stacked, at), *parts) for at in range(count)]
