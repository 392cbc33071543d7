"""Finished runs: in memory, and read back from their folders."""

import dataclasses
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from gwm_jax.data import Transitions
from gwm_jax.data.dataset import Dataset, index
from gwm_jax.data.matching import matched
from gwm_jax.data.splits import Split, infer_kind
from gwm_jax.errors import InputError
from gwm_jax.evaluation import novelty, scoring
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.groups import LatentGroup
from gwm_jax.methods import Method
from gwm_jax.models.world_model import WorldModel
from gwm_jax.nets.own_encoders import Own
from gwm_jax.report import summary
from gwm_jax.runs import folder, migration, weights
from gwm_jax.runs.folder import Record
from gwm_jax.runs.own_parts import OwnParts
from gwm_jax.runs.settings import Settings
from gwm_jax.training.checkpoints import Log

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LOG = logging.getLogger(__name__)
PROFILE = "data_profile"
_BY_SEED = ("seeds", "status", "restart", "swept", "history_gain")  # and not measured again


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """What `train` returns.

    Attributes:
        config: every setting of its family, resolved.
        metrics: the contents of metrics.json.
        log: the lines of log.jsonl.
        path: the run's folder, if it has one.
    """

    config: dict[str, Any]
    metrics: Metrics = dataclasses.field(repr=False)
    log: Log = dataclasses.field(repr=False)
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
    encoder: Own | None = None,
    model: Method | None = None,
) -> WorldModel:
    """One seed's model from a run folder.

    A folder never holds code, so pass again any `latent` group, `encoder` or `model` of your own
    that the run was trained with.

    Raises:
        InputError: if a file is damaged, or the weights are not finite or not this architecture's.

    Example:
        >>> import gwm_jax as gwm
        >>> run = gwm.train(gwm.World("passage"), steps=50, out="ring")
        >>> gwm.load("ring").group
        Circle(period=6.283185307179586)
    """
    stored = Stored.open(_folder(run), OwnParts(model, latent, encoder))
    return weights.require_finite(_pick(stored.models, seed), _whose(run, seed))


def evaluate(
    run: str | os.PathLike[str],
    data: Transitions | None = None,
    *,
    candidates: int | None = None,
    seed: int | None = None,
    latent: LatentGroup | None = None,
    encoder: Own | None = None,
    model: Method | None = None,
) -> Metrics:
    """A run's metrics, shaped like metrics.json. Nothing is written.

    Without `data` these are the stored ones. The run's own data is scored again under each seed's
    split. Any other data is scored whole, as "test", and gets a verdict of its own; its
    `unlike_training` is the share of rows that are far from the training data.
    `candidates` replaces the run's setting of
    that name, and `seed` scores that one alone. `latent`, `encoder` and `model` are as for `load`.

    Example:
        >>> import gwm_jax as gwm
        >>> run = gwm.train(gwm.World("passage"), steps=50, out="ring")
        >>> gwm.evaluate("ring", gwm.World("passage", transitions=99).collect())["test"]["mrr"]
        [100.0]
    """
    path = _folder(run)
    record = Record.read(path)
    is_saved = (path / folder.SAVED).exists()
    if not is_saved and not (path / "metrics.json").exists():
        raise weights.unfinished(path)
    metrics = folder.read_json(path / (folder.SAVED if is_saved else "metrics.json"))
    if data is None:
        if is_saved:
            raise InputError(f"{path} is a saved model, which has no scores. Give data too.")
        if (candidates, seed) != (None, None):
            raise InputError(
                "Choosing candidates or a seed scores the run again, so give data too."
            )
        return migration.metrics(metrics, record.format_version, record.config["model"])
    stored = Stored.open(path, OwnParts(model, latent, encoder)).sized_for(data)
    settings = stored.settings.changed({} if candidates is None else {"candidates": candidates})
    given, indexed = stored.read(data)
    if indexed.fingerprint == stored.record.data:
        splits, split = settings.splits(indexed), settings.holdout.kind
    else:
        whole = Split(train=np.arange(0), test=np.arange(len(indexed)))
        splits, split = [whole] * len(stored.models), infer_kind(indexed)
    numbers = range(len(stored.models)) if seed is None else [seed]
    models = [_pick(stored.models, number) for number in numbers]
    names = [name for name in _BY_SEED if name in metrics]
    about: Metrics = {name: [metrics[name][number] for number in numbers] for name in names}
    for number, each, status in zip(numbers, models, about["status"], strict=True):
        if status != "diverged":  # which still counts, with the worst scores
            weights.require_finite(each, _whose(path, number))
    splits = [splits[number] for number in numbers]
    trained = Trained(models, about["seeds"], splits, split, settings.ranking, indexed, given)
    about = {
        name: metrics[name] for name in ("actions", *record.metrics) if name in metrics
    } | about
    metrics = measure(settings, trained, about)
    is_same_size = stored.record.observations == record.observations
    if indexed.fingerprint != stored.record.data and is_same_size and (path / PROFILE).exists():
        profile = novelty.Profile(**weights.load_tree(path / PROFILE, record))
        metrics["unlike_training"] = share = profile.novel_share(indexed)
        for reasons in metrics["reasons"] if share > novelty.UNLIKE else ():
            reasons.insert(0, novelty.reason(share))
    return metrics


def encode(
    run: str | os.PathLike[str],
    data: Transitions,
    *,
    seed: int = 0,
    latent: LatentGroup | None = None,
    encoder: Own | None = None,
    model: Method | None = None,
) -> dict[str, np.ndarray]:
    """A data set's latents `z` and `next_z`, and the model's `predicted` ones, each (N, D).

    The data's `action`, `reward`, `terminal` and `episode` come along. An object model's latent is
    its slots, and each has its binding beside it, as `z_binding` and so on. The rigid-body model's
    is its poses, with `z_seen` and the rest beside them.

    Example:
        >>> import gwm_jax as gwm
        >>> run = gwm.train(gwm.World("passage"), steps=50, out="ring")
        >>> gwm.encode("ring", gwm.World("passage").collect())["z"].shape
        (14, 1)
    """
    stored = Stored.open(_folder(run), OwnParts(model, latent, encoder)).sized_for(data)
    chosen = weights.require_finite(_pick(stored.models, seed), _whose(run, seed))
    (data, indexed), rows = stored.read(data), np.arange(len(data))
    both = scoring.encode_frames(chosen, indexed, np.append(indexed.source, indexed.target))
    latents = {"z": scoring.take(both, rows), "next_z": scoring.take(both, len(data) + rows)}
    latents["predicted"] = scoring.roll_out(chosen, indexed, latents["z"], rows, 1)
    arrays = {name: getattr(data, name) for name in ("action", "reward", "terminal", "episode")}
    for name, z in latents.items():
        (_, first), *others = jax.tree.leaves_with_path(z)
        arrays[name] = first
        arrays |= {f"{name}_{jax.tree_util.keystr(at, simple=True)}": leaf for at, leaf in others}
    return {name: array for name, array in arrays.items() if array is not None}


def measure(settings: Settings, trained: Trained, about: Metrics) -> Metrics:
    """`about` the seeds, with every method's scores, this one's diagnostics and the verdict."""
    metrics = settings.method.measure(trained, about)
    return metrics | ({"notes": notes} if (notes := list(settings.method.notes(metrics))) else {})


class Stored(NamedTuple):
    """A finished run, read back."""

    record: Record
    settings: Settings
    models: list[WorldModel]

    @classmethod
    def open(cls, path: Path, own: OwnParts) -> "Stored":
        record = Record.read(path)
        own = _own_parts(path, record, own)
        settings = Settings.of(own.method_of(record.config["model"]), record.config).with_own(own)
        network = settings.method.network(record.observations, record.actions)
        stacked = weights.load(path, record, network, len(settings.members.seed_numbers))
        return cls(record, settings, weights.models_of(settings, network, record, stacked))

    def sized_for(self, data: Transitions) -> "Stored":
        """For the data's frames, if its models take any size."""
        models = [model.sized_for(getattr(data, "frames", ())) for model in self.models]
        record = dataclasses.replace(self.record, observations=models[0].observations)
        return Stored(record, self.settings, models)

    def read(self, data: Transitions) -> tuple[Transitions, Dataset]:
        """`data` as the run's models see it."""
        data = matched(data, self.record.observations, self.record.actions)
        given = self.settings.preprocess(data)
        self.record.observations.require(given.frames, "the run")
        return given, index(given, self.record.actions, self.record.observations)


def _own_parts(path: Path, record: Record, own: OwnParts) -> OwnParts:
    """Those that the run needs, which the caller must have given."""
    if not isinstance(own.method, Method | None):
        raise InputError(f"model is {own.method!r}; it is only for a Method of your own.")
    given = own.fingerprints()
    for name in ("model", "latent", "encoder"):
        if name in record.plugins and name not in given:
            raise InputError(
                f"{path} was trained with your own {name}, {record.plugins[name]}. "
                f"Open it from Python, and pass that as {name}=."
            )
        if name in record.code and record.code[name] != given[name]:
            _LOG.warning(
                "Your own %s has other code or values than when %s was trained.", name, path
            )
    return dataclasses.replace(own, encoder=migration.encoder(own.encoder, record.format_version))


def _folder(run: object) -> Path:
    if not isinstance(run, str | os.PathLike):
        raise InputError(f"run is a {type(run).__name__}; pass its folder, such as run.path.")
    return Path(run)


def _whose(run: str | os.PathLike[str], seed: int) -> str:
    return f"Seed {seed} of {Path(run, 'model')}"


def _pick(models: list[WorldModel], seed: int) -> WorldModel:
    if not 0 <= seed < len(models):
        raise InputError(f"There is no seed {seed}; the run has seeds 0 to {len(models) - 1}.")
    return jax.device_put(models[seed])
