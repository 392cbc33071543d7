"""The HDF5 files of C-SWM and HOWM: one group for each episode. Frames stay on disk."""

import dataclasses
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gwm_jax.data.indexed import first_seen_ids
from gwm_jax.data.transitions import Transitions
from gwm_jax.errors import InputError

_KEYS = ("obs", "next_obs", "action")


@dataclasses.dataclass(frozen=True, eq=False)
class _OnDisk:
    """Arrays in a file, read as if they were joined end to end."""

    file: h5py.File
    names: list[str]
    starts: np.ndarray  # the first row of each, and then the total
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, rows: Any) -> np.ndarray:
        rows = np.arange(self.shape[0])[rows]
        part = np.searchsorted(self.starts, rows, side="right") - 1
        result = np.empty((*np.shape(rows), *self.shape[1:]), self.dtype)
        for number in np.unique(part):
            name, wanted = (
                self.names[number],
                np.asarray(rows)[part == number] - self.starts[number],
            )
            # One slice is far quicker than a list of rows.
            frames = self.file[name][wanted.min() : wanted.max() + 1][wanted - wanted.min()]
            if not (is_finite := np.isfinite(frames).reshape(len(frames), -1).all(1)).all():
                raise InputError(
                    f"'{name}' in {self.file.filename} has NaN or infinity in row "
                    f"{wanted[np.argmin(is_finite)]}; mend or drop that episode."
                )
            result[part == number] = frames
        return result


def read(path: Path) -> Transitions:
    """The episodes in numerical order. Scenes come from `ids`; a file without them has one."""
    try:
        file = h5py.File(path, "r")
    except OSError as error:
        raise InputError(
            f"{path} is missing, empty, cut short or not HDF5 ({error}). Check the file."
        ) from error
    episodes = [file[name] for name in sorted(filter(str.isdecimal, file), key=int)]
    if not episodes:
        raise InputError(f"{path} has no episodes. They are the groups named 0, 1 and so on.")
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
    return Transitions(
        frames=_OnDisk(file, names, starts, (int(starts[-1]), *first.shape[1:]), first.dtype),
        obs_index=obs_index,
        next_index=obs_index + lengths[episode],
        action=np.concatenate(actions),
        episode=episode,
        scene=scene[episode],
    )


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
