"""Finished runs: in memory, and read back from their folders."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from gwm_jax.data import Transitions
from gwm_jax.data.indexed import index
from gwm_jax.data.splits import Split, infer_kind, splits_of
from gwm_jax.data.views import as_seen
from gwm_jax.errors import InputError
from gwm_jax.evaluation import scores
from gwm_jax.groups import LatentGroup
from gwm_jax.methods import METHODS
from gwm_jax.methods.base import Plugins
from gwm_jax.models.world_model import WorldModel
from gwm_jax.runs.folder import Record
from gwm_jax.training.checkpoints import load_tree


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """What `train` returns.

    Attributes:
        config: every setting, resolved.
        metrics: the contents of metrics.json.
        log: the lines of log.jsonl.
        path: the run's folder, if it has one.
    """

    config: dict[str, Any]
    metrics: dict[str, Any] = dataclasses.field(repr=False)
    log: list[dict[str, Any]] = dataclasses.field(repr=False)
    path: Path | None
    _models: list[WorldModel] = dataclasses.field(repr=False)

    def model(self, seed: int = 0) -> WorldModel:
        """The best restart of a seed, counted from the run's first."""
        return _pick(self._models, seed)


def load(
    run: str | os.PathLike[str],
    seed: int = 0,
    *,
    latent: LatentGroup | None = None,
    encoder: nn.Module | None = None,
) -> WorldModel:
    """One seed's model from a run folder.

    A folder never holds code, so pass again any `latent` group or `encoder` of your own that the
    run was trained with.
    """
    return _pick(_load_models(Path(run), Plugins(latent, encoder))[1], seed)


def evaluate(
    run: str | os.PathLike[str],
    data: Transitions | None = None,
    *,
    candidates: int | None = None,
    seed: int | None = None,
    latent: LatentGroup | None = None,
    encoder: nn.Module | None = None,
) -> dict[str, Any]:
    """A run's metrics, shaped like metrics.json. Nothing is written.

    Without `data` these are the stored ones. The run's own data is scored again under each seed's
    split. Any other data is scored whole, as "test". `candidates` replaces the run's setting of
    that name, and `seed` scores that one alone. `latent` and `encoder` are as for `load`.
    """
    folder = Path(run)
    Record.read(folder)
    if not (folder / "metrics.json").exists():
        raise _unfinished(folder)
    stored = json.loads((folder / "metrics.json").read_text())
    if data is None:
        if (candidates, seed) != (None, None):
            raise InputError(
                "Choosing candidates or a seed scores the run again, so give data too."
            )
        return stored
    record, models = _load_models(folder, Plugins(latent, encoder))
    config = record.config.replace({} if candidates is None else {"candidates": candidates})
    about = {name: stored[name] for name in ("seeds", "status", "restart")}
    if seed is not None:
        models, about = [_pick(models, seed)], {name: [each[seed]] for name, each in about.items()}
        config = config.replace({"seeds": 1, "first_seed": about["seeds"][0]})
    data = as_seen(data, config)
    if data.frames.shape[1:] != record.observations.shape:
        raise InputError(
            f"'obs' has shape {data.frames.shape[1:]}, but the run was trained on "
            f"{record.observations.shape}. Store observations as they were in training."
        )
    indexed = index(data, record.actions)
    if indexed.fingerprint == record.data:
        splits = splits_of(indexed, config)
    else:
        config = config.replace({"split": infer_kind(indexed)})
        splits = [Split(train=np.arange(0), test=np.arange(len(indexed)))] * len(models)
    return (
        about
        | {"actions": stored["actions"]}
        | scores.measure(models, config, data, indexed, splits)
    )


def models_of(record: Record, plugins: Plugins, stacked: Any) -> list[WorldModel]:
    """One model for each index of the variables' leading axis."""
    formats = record.observations, record.actions
    network = METHODS[record.config.model].build_network(record.config, *formats, plugins)
    return [
        WorldModel(jax.tree.map(lambda leaf, at=at: leaf[at], stacked), network, *formats)
        for at in range(len(jax.tree.leaves(stacked)[0]))
    ]


def _load_models(folder: Path, plugins: Plugins) -> tuple[Record, list[WorldModel]]:
    record = Record.read(folder)
    for name, part in (("latent", plugins.group), ("encoder", plugins.encoder)):
        if part is None and name in record.plugins:
            raise InputError(
                f"{folder} was trained with your own {name}, {record.plugins[name]}. "
                f"Open it from Python, and pass that as {name}=."
            )
    if not (folder / "model").exists():
        raise _unfinished(folder)
    return record, models_of(record, plugins, load_tree(folder / "model"))


def _unfinished(folder: Path) -> InputError:
    return InputError(f"{folder} has not finished training. Run its command again to resume it.")


def _pick(models: list[WorldModel], seed: int) -> WorldModel:
    if not 0 <= seed < len(models):
        raise InputError(f"There is no seed {seed}; the run has seeds 0 to {len(models) - 1}.")
    return jax.device_put(models[seed])
