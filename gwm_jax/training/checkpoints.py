"""Saving and restoring training in progress, with its log."""

import json
import logging
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from gwm_jax.errors import InputError
from gwm_jax.files import write_text
from gwm_jax.training import trees
from gwm_jax.training.phase import Variables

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
        self._folder, self._log = run / "checkpoints", run / "log.jsonl"
        self._last_sound = ""

    def latest(self, like: Variables) -> Checkpoint | None:
        """The newest that is sound, if there is any. Its variables must be shaped `like` these."""
        names = [path.name for path in self._folder.glob("*") if path.name.isdecimal()]
        errors = []
        for name in sorted(names, key=int, reverse=True):
            try:
                found = self._read(self._folder / name, like)
            except InputError as error:
                errors.append(error)
                continue
            for each in errors:
                _LOG.warning("%s Going on from the checkpoint at update %s.", each, name)
            self._last_sound = name
            return found
        if errors:
            raise InputError(
                f"{errors[0]} No checkpoint is sound; delete {self._folder} to begin again."
            )
        return None

    def save(self, checkpoint: Checkpoint) -> None:
        text = "".join(json.dumps(entry) + "\n" for entry in checkpoint.log)
        write_text(self._log, text)
        self._folder.mkdir(exist_ok=True)
        # In this order, a kill at any point leaves a sound checkpoint.
        for path in self._folder.iterdir():
            if path.name != self._last_sound:
                shutil.rmtree(path, ignore_errors=True)
        tree = {"variables": checkpoint.variables, "optimizer": checkpoint.optimizer, "log": text}
        trees.save(self._folder / str(checkpoint.update), tree)
        self._last_sound = str(checkpoint.update)

    def _read(self, folder: Path, like: Variables) -> Checkpoint:
        tree, update = trees.load(folder), int(folder.name)
        try:
            text = tree["log"] if "log" in tree else self._log.read_text()  # as in format 1
            log = [
                entry for entry in map(json.loads, text.splitlines()) if entry["update"] <= update
            ]
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"{self._log} is damaged or missing ({error}).") from error
        trees.require_alike(tree.get("variables", {}), like, folder)
        return Checkpoint(update, tree["variables"], tree["optimizer"], log)


def json_numbers(values: npt.ArrayLike) -> Any:
    """Nested lists of floats, with None where JSON has no number."""
    array = np.asarray(values, float)
    return np.where(np.isfinite(array), array, np.array(None)).tolist()
