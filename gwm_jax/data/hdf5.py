"""HDF5 files: D4RL's named arrays, or C-SWM's and HOWM's group for each episode."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gwm_jax.data import logs
from gwm_jax.data.indexed import first_seen_ids
from gwm_jax.data.on_disk import Shards
from gwm_jax.errors import InputError

_KEYS = ("obs", "next_obs", "action")


def read(path: Path, keys: Sequence[str] | None) -> dict[str, Any]:
    """The file's arrays by name. Those that are no part of a data set are None."""
    try:
        file = h5py.File(path, "r")
    except OSError as error:
        raise InputError(
            f"{path} is missing, empty, cut short or not HDF5 ({error}). Check the file."
        ) from error
    if episodes := [file[name] for name in sorted(filter(str.isdecimal, file), key=int)]:
        return _episodes(file, episodes, path)
    with file:
        every: list[str] = []
        file.visit(every.append)
        names = logs.wanted([name for name in every if isinstance(file[name], h5py.Dataset)], keys)
        logs.require_size(sum(file[name].nbytes for name in names), path)
        return dict.fromkeys(file) | {name: np.asarray(file[name][()]) for name in names}


def _episodes(file: h5py.File, episodes: list[h5py.Group], path: Path) -> dict[str, Any]:
    """Frames stay on disk. Scenes come from `ids`; a file without them has one."""
    for episode in episodes:
        _check(episode, episodes[0], path)
    actions = [episode["action"][:] for episode in episodes]
    lengths, first = np.array(list(map(len, actions))), episodes[0]["obs"]
    episode = np.repeat(np.arange(len(episodes)), lengths)
    names = [f"{group.name}/{key}" for group in episodes for key in _KEYS[:2]]
    starts = np.append(0, np.cumsum(np.repeat(lengths, 2)))
    obs_index = np.arange(len(episode)) + starts[2 * episode] // 2
    scene = np.zeros(len(episodes), int)
    if all("ids" in group for group in episodes):
        scene = first_seen_ids(np.sort([group["ids"][0] for group in episodes]))

    def rows_of(number: int, rows: np.ndarray) -> np.ndarray:
        # One slice is far quicker than a list of rows.
        return file[names[number]][rows.min() : rows.max() + 1][rows - rows.min()]

    labels = [f"'{name}' in {path}" for name in names]
    return {
        "frames": Shards(rows_of, labels, starts, first.shape[1:], first.dtype),
        "obs_index": obs_index,
        "next_index": obs_index + lengths[episode],
        "action": np.concatenate(actions),
        "episode": episode,
        "scene": scene[episode],
    }


def _check(episode: h5py.Group, first: h5py.Group, path: Path) -> None:
    for key in _KEYS:
        if not isinstance(episode, h5py.Group) or key not in episode:
            raise InputError(
                f"{path} has no '{episode.name}/{key}'. Give each episode all three of {_KEYS}."
            )
    expected = (len(episode["action"]), *first["obs"].shape[1:])
    for key in _KEYS[:2]:
        if episode[key].shape != expected:
            raise InputError(
                f"'{episode.name}/{key}' in {path} has shape {episode[key].shape}; make it "
                f"{expected}, with one row for each action."
            )
