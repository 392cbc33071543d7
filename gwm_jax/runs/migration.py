"""Runs of formats 1 and 2, read as if they had the current one. Nothing is written.

Format 1 has bare orbax trees. Format 2 has one msgpack file for each, named by its checksum.
"""

import hashlib
import logging
from pathlib import Path
from typing import Any

import flax.serialization
import jax

from gwm_jax import methods
from gwm_jax.errors import InputError
from gwm_jax.evaluation.trained import Metrics
from gwm_jax.nets import own_encoders
from gwm_jax.settings import Flat
from gwm_jax.training.phase import Variables
from gwm_jax.training.store import read_tree

_LOG = logging.getLogger(__name__)
_LAST = 2  # of the formats that need this file
# What a run of format 1 did, as it had no such setting.
_UNSET = {
    "loop_closure": False,
    "map_size": 0,
    "memory": "off",
    "slips": 0,
    "collisions": False,
    "pseudo_inverse": True,
    "shared_split": False,
    "read_rings": False,
}


def record(stored: dict[str, Any]) -> dict[str, Any]:
    """The contents of config.json. It keeps other families' settings, which nothing reads."""
    if stored["format_version"] > _LAST:
        return stored
    config = _UNSET | stored["config"]
    if config["model"] == "group" and config.get("belief"):
        config["model"] = "belief"
    observations = {"stack": config["stack"], **stored["observations"]}
    # The entries of metrics.json that a new evaluation takes over.
    more = {"request": {}, "recipe": [], "metrics": dict.fromkeys(("memory", "discovery"))}
    return {"code": {}, **stored, **more, "config": config, "observations": observations}


def metrics(stored: Metrics, version: int, model: str) -> Metrics:
    """The contents of metrics.json, with the method's notes."""
    if version > _LAST or model not in methods.BUILT_IN:
        return stored
    return stored | (
        {"notes": notes} if (notes := list(methods.named(model).notes(stored))) else {}
    )


def encoder(given: Any, version: int) -> Any:
    """Format 1 left a user's NNX module as it was, and stored none of its weights."""
    return (lambda x: given(x)) if version == 1 and own_encoders.is_nnx(given) else given


def weights(run: Path, version: int, config: Flat) -> tuple[Variables, Flat]:
    """Each seed's variables, and the settings that were stored with them."""
    variables, of = _stored_weights(run, version, config)
    if config["model"] in ("group", "flat"):  # what it had fitted was among its constants
        constants, params = variables["constants"], variables["params"]
        constants["limits"] = constants.pop("step")
        params["gains"] = constants["limits"].pop("start")
        params |= {
            name: constants.pop(name) for name in ("readout", "chances") if name in constants
        }
    return variables, of


def _stored_weights(run: Path, version: int, config: Flat) -> tuple[Variables, Flat]:
    """An unfinished run has those of its last sound checkpoint, from each seed's first restart."""
    if (run / "model").exists():
        stored = tree(run / "model", version)
        if version == 1:
            return stored, {}
        is_filter = config["model"] == "belief"
        return stored["variables"], stored["of"] | ({"model": "belief"} if is_filter else {})
    errors = [InputError(f"{run} is an unfinished run of an earlier release, with no checkpoint.")]
    updates = [int(path.name) for path in run.glob("checkpoints/*") if path.name.isdecimal()]
    for update in sorted(updates, reverse=True):
        try:
            variables = tree(run / "checkpoints" / str(update), version)["variables"]
        except InputError as error:
            errors.append(error)
            continue
        _LOG.warning("%s is unfinished. This is its checkpoint after %d updates.", run, update)
        return jax.tree.map(lambda leaf: leaf[:: config["restarts"]], variables), {}
    raise errors[-1]


def tree(folder: Path, version: int) -> Variables:
    if version == 1:
        return read_tree(folder)
    paths = [path for path in folder.iterdir() if path.match("[!.]*.msgpack")]
    if len(paths) != 1:
        raise InputError(f"{folder} should hold one .msgpack file, and holds {len(paths)}.")
    content = paths[0].read_bytes()
    if paths[0].stem != f"sha256-{hashlib.sha256(content).hexdigest()[:32]}":
        raise InputError(f"{paths[0]} is damaged: it does not match the checksum in its name.")
    return flax.serialization.msgpack_restore(content)
