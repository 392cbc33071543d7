"""Saving and restoring training in progress, with its log."""

import json
import logging
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from gwm_jax.errors import InputError
from gwm_jax.files import write_text
from gwm_jax.training import trees
from gwm_jax.training.phase import Variables
from gwm_jax.training.store import Store

_LOG = logging.getLogger(__name__)
# One entry a chunk: {"phase": name, "step": in the phase, "update": overall, term: [by member]}.
Log = list[dict[str, Any]]


class Checkpoint(NamedTuple):
    update: int  # how many have been made
    variables: Variables
    optimizer: list[np.ndarray]  # the leaves of its state
    log: Log


class Checkpoints:
    """The last two checkpoints of a run folder, each named by the number of updates made."""

    def __init__(self, run: Path) -> None:
        self._store, self._log = Store(run / "checkpoints"), run / "log.jsonl"
        self._last_sound = 0

    def latest(self, like: Variables) -> Checkpoint | None:
        """The newest that is sound, if there is any. Its variables must be shaped `like` these."""
        errors = []
        for update in reversed(self._store.steps()):
            try:
                tree = self._store.load(update)
                trees.require_alike(tree["variables"], like, self._store.folder / str(update))
            except InputError as error:
                errors.append(error)
                continue
            for each in errors:
                _LOG.warning("%s Going on from the checkpoint at update %s.", each, update)
            self._last_sound, log = update, list(map(json.loads, tree["log"].splitlines()))
            return Checkpoint(update, tree["variables"], tree["optimizer"], log)
        if errors:
            raise InputError(
                f"{errors[0]} No checkpoint is sound; delete {self._store.folder} to begin again."
            )
        return None

    def save(self, checkpoint: Checkpoint) -> None:
        text = "".join(json.dumps(entry) + "\n" for entry in checkpoint.log)
        write_text(self._log, text)
        tree = {"variables": checkpoint.variables, "optimizer": checkpoint.optimizer, "log": text}
        self._store.discard_after(self._last_sound)
        self._store.save(checkpoint.update, tree)
        self._last_sound = checkpoint.update


def json_numbers(values: npt.ArrayLike) -> Any:
    """Nested lists of floats, with None where JSON has no number."""
    array = np.asarray(values, float)
    return np.where(np.isfinite(array), array, np.array(None)).tolist()
