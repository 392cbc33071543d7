"""Finished runs: in memory, and read back from their folders."""

import dataclasses
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import numpy as np

from gwm_jax.data import Transitions
from gwm_jax.data.indexed import index
from gwm_jax.data.splits import Split, infer_kind, splits_of
from gwm_jax.data.views import as_seen
from gwm_jax.errors import InputError
from gwm_jax.evaluation import scores, scoring
from gwm_jax.groups import LatentGroup
from gwm_jax.methods import METHODS
from gwm_jax.methods.base import Plugins
from gwm_jax.models.world_model import WorldModel
from gwm_jax.report import summary
from gwm_jax.runs.folder import Record
from gwm_jax.training.checkpoints import load_tree

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
        """The best restart of a seed, counted from the run's first, or of a row of `table`."""
        return _pick(self._models, seed)

    def table(self) -> list[dict[str, Any]]:
        """One row for each setting and seed, with its scores: what `pandas.DataFrame` takes."""
        return summary.tidy(self.metrics)

    def plot(self, score: str = "hits_at_1") -> "Figure":
        """A score against each swept setting, as a Matplotlib figure."""
        from gwm_jax.report import sweeps  # matplotlib takes a second to import

        if "swept" not in self.metrics or score not in self.table()[0]:
            raise InputError("plot needs a run with sweep=, and a column of table() as its score.")
        return sweeps.figure(self.metrics, score)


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
    about = {
        name: stored[name] for name in ("seeds", "status", "restart", "swept") if name in stored
    }
    if seed is not None:
        models, about = [_pick(models, seed)], {name: [each[seed]] for name, each in about.items()}
        first = config.first_seed if config.shared_split else about["seeds"][0]
        holdout = config.swept[seed].get("holdout", config.holdout)
        config = config.replace({"seeds": 1, "first_seed": first, "holdout": holdout, "sweep": {}})
    data = as_seen(data, config)
    record.observations.require(data.frames, "the run")
    indexed = index(data, record.actions, record.observations)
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


def encode(
    run: str | os.PathLike[str],
    data: Transitions,
    *,
    seed: int = 0,
    latent: LatentGroup | None = None,
    encoder: nn.Module | None = None,
) -> dict[str, np.ndarray]:
    """A data set's latents `z` and `next_z`, and the model's `predicted` ones, with a row a step.

    The data's `action`, `reward`, `terminal` and `episode` come along. An object model's latent is
    its slots, and each has its binding beside it, as `z_binding` and so on.
    """
    record, models = _load_models(Path(run), Plugins(latent, encoder))
    model, seen = _pick(models, seed), as_seen(data, record.config)
    record.observations.require(seen.frames, "the run")
    indexed, rows = index(seen, record.actions, record.observations), np.arange(len(data))
    both = scoring.encode_frames(model, indexed, np.append(indexed.source, indexed.target))
    latents = {"z": scoring.take(both, rows), "next_z": scoring.take(both, len(data) + rows)}
    latents["predicted"] = scoring.roll_out(model, indexed, latents["z"], rows, 1)
    arrays = {name: getattr(data, name) for name in ("action", "reward", "terminal", "episode")}
    for name, z in latents.items():
        arrays |= {name: getattr(z, "slots", z), f"{name}_binding": getattr(z, "binding", None)}
    return {name: array for name, array in arrays.items() if array is not None}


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
