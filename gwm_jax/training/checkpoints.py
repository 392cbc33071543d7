"""Saving and restoring training in progress, with its log."""

import json
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from gwm_jax.files import PARTIAL_SUFFIX, write_text

# One entry a chunk: {"phase": name, "step": in the phase, "update": overall, term: [by member]}.
Log = list[dict[str, Any]]


def save_tree(path: Path, tree: Any) -> None:
    """Writes nested dicts and lists of NumPy arrays to a new folder, atomically."""
    partial = path.with_name(f".{path.name}{PARTIAL_SUFFIX}").absolute()
    with _checkpointer() as checkpointer:
        checkpointer.save(partial, tree, force=True)
    partial.rename(path)


def load_tree(path: Path) -> Any:
    """Reads what `save_tree` wrote, as NumPy arrays, whatever devices there are."""
    with _checkpointer() as checkpointer:
        return checkpointer.restore(path.absolute())


def _checkpointer() -> ocp.Checkpointer:
    """Trees are whole in every process, so none has to wait for the others."""
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


class Checkpoints:
    """The newest checkpoint of a run folder, named by the number of updates made."""

    def __init__(self, run: Path) -> None:
        self._folder, self._log = run / "checkpoints", run / "log.jsonl"

    def latest(self) -> tuple[int, Any, Log]:
        """The updates made, the saved tree (None if there is none) and the log up to there."""
        update = max((int(p.name) for p in self._folder.glob("*") if p.name.isdigit()), default=0)
        if not update:
            return 0, None, []
        log = [json.loads(line) for line in self._log.read_text().splitlines()]
        tree = load_tree(self._folder / str(update))
        return update, tree, [entry for entry in log if entry["update"] <= update]

    def save(self, update: int, tree: Any, log: Log) -> None:
        # In this order, a kill at any point leaves a whole checkpoint that the log covers.
        write_text(self._log, "".join(json.dumps(entry) + "\n" for entry in log))
        self._folder.mkdir(exist_ok=True)
        older = list(self._folder.iterdir())
        save_tree(self._folder / str(update), tree)
        for path in older:
            shutil.rmtree(path, ignore_errors=True)


def json_numbers(values: Any) -> Any:
    """Nested lists of floats, with None where JSON has no number."""
    array = np.asarray(values, float)
    return np.where(np.isfinite(array), array, np.array(None)).tolist()
