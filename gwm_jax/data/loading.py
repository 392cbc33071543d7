"""Opening a log: its container, then its layout, then the checks."""

import logging
import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from gwm_jax.data import checks, files, layouts, roles
from gwm_jax.data.checks.assumptions import Assumptions
from gwm_jax.data.files.stored import Contents, Stored
from gwm_jax.data.layouts import frame_table, stable_worldmodel
from gwm_jax.data.log import Log
from gwm_jax.data.transitions import Reading, Transitions
from gwm_jax.errors import InputError, needs_extra

_LOG = logging.getLogger(__name__)


def load_data(
    path: str | os.PathLike[str],
    *,
    keys: Sequence[str] | None = None,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    assume: Mapping[str, str | int] | None = None,
) -> Transitions:
    """Reads a log as its writer left it. docs/data.md lists the layouts and the checks.

    A fault for which the evidence is clear is mended, with a warning that gives its count.

    Args:
        path: an .npz, HDF5, CSV, TSV or Parquet file; a folder of such files or of .npy files; a
            Zarr, Lance or LeRobot data set; or a Minari folder or id.
        keys: the entries of dictionary observations to use. By default, all that are numbers.
        columns: the columns or arrays that have each role, as in `{"obs": "r*", "action": "v,w"}`.
            The roles are obs, action, time, episode, state, reward, and some rarer ones.
        assume: how to read what the evidence leaves open, as in `{"action": "led_here"}`.

    Raises:
        InputError: if it is unreadable or too large, holds pickles or bad values, or has two
            readings that the evidence does not decide between.

    Example:
        >>> import numpy as np, gwm_jax as gwm
        >>> np.savez("walk.npz", obs=[[0.0], [1.0], [3.0]], action=[[1.0], [2.0]])
        >>> gwm.load_data("walk.npz").next_obs.ravel()
        array([1., 3.])
    """
    assumed, held = Assumptions.of(assume or {}), []  # type: ignore[var-annotated]
    choice = roles.choose(keys, columns)
    try:
        data = checks.mend(_read(Path(path), choice, held), assumed).transitions()
    except InputError as error:
        if not held:
            raise
        holds = textwrap.shorten(", ".join(held), 300, placeholder=" ...")
        raise InputError(f"{path} (which holds {holds}): {error}") from error
    return _announced(data)


def from_arrays(
    arrays: Mapping[str, np.ndarray],
    columns: Mapping[str, str | Sequence[str]] | None,
    assume: Mapping[str, str | int] | None,
) -> Transitions:
    """`load_data`, of arrays in memory."""
    contents = Contents([{name: Stored.of(name, array) for name, array in arrays.items()}])
    log = layouts.interpret(contents, roles.choose(None, columns))
    return _announced(checks.mend(log, Assumptions.of(assume or {})).transitions())


def checked(data: Transitions, source: str) -> Transitions:
    """Collected transitions after the same checks. Their order and their resets are known."""
    log = frame_table.log_of(data, Reading(source, {"terminal": ("terminated",)}, ()))
    known = Assumptions(action="leads_on", reset="none", jumps="real", envs=1)
    mended = checks.mend(log, known)
    return _announced(mended.transitions()) if mended.is_mended else data


def _announced(data: Transitions) -> Transitions:
    for note in data._reading.notes if data._reading else ():
        if note.is_mend:
            _LOG.warning(note.text)
    return data


def _read(path: Path, choice: roles.Choice, held: list[str]) -> Log:
    """Adds the names of the arrays to `held` as soon as they are known, for messages."""
    if (path / "meta" / "info.json").is_file():
        held.append("a LeRobot data set")
        with needs_extra("data", f"Reading {path}"):
            from gwm_jax.data.layouts import lerobot
        return lerobot.read(path, choice)
    if folder := _minari_folder(path):
        if not (folder / "metadata.json").is_file():  # before 0.5, that was in the HDF5 file
            return _read(folder / "main_data.hdf5", choice, held)
        held.append("a Minari data set")
        with needs_extra("data", f"Reading {path}"):
            from gwm_jax.data.layouts import minari_sets
        return minari_sets.read(folder, choice)
    is_columns = (path / "ep_len.npz").is_file() and (path / "ep_offset.npz").is_file()
    contents = stable_worldmodel.open_folder(path) if is_columns else files.open_path(path)
    held.extend(contents.pieces[0] or ["no arrays"])
    return layouts.interpret(contents, choice)


def _minari_folder(path: Path) -> Path | None:
    """The folder with Minari's files, if `path` is a Minari set's id, folder or HDF5 file."""
    if not path.exists():
        root = os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")
        path = Path(root).expanduser() / path
    elif path.name == "main_data.hdf5":
        return path.parent if (path.parent / "metadata.json").is_file() else None
    for folder in (path / "data", path):
        is_minari = (folder / "main_data.hdf5").is_file() or (
            (folder / "metadata.json").is_file() and (folder / "0").is_dir()
        )
        if is_minari:
            return folder
    return None
