"""Data larger than memory: a folder of .npy files, whose frames are mapped rather than read."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gwm_jax.data import logs
from gwm_jax.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False)
class Shards:
    """Arrays that are read as if they were joined end to end."""

    read: Callable[[int, np.ndarray], np.ndarray]  # these rows of that shard
    names: Sequence[str]
    starts: np.ndarray  # the first row of each, and then the total
    frame_shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return (int(self.starts[-1]), *self.frame_shape)

    def __getitem__(self, rows: Any) -> np.ndarray:
        rows = (
            np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else np.asarray(rows)
        )
        shard = np.searchsorted(self.starts, rows, side="right") - 1
        result = np.empty((*rows.shape, *self.frame_shape), self.dtype)
        for number in np.unique(shard):
            wanted = rows[shard == number] - self.starts[number]
            result[shard == number] = frames = self.read(number, wanted)
            if self.dtype.kind == "f" and not np.isfinite(frames).all():
                row = wanted[np.argmin(np.isfinite(frames).reshape(len(frames), -1).all(1))]
                raise InputError(
                    f"{self.names[number]} has NaN or infinity in row {row}; mend or drop that row."
                )
        return result


def read(folder: Path, keys: Sequence[str] | None) -> dict[str, Any]:
    """The folder's arrays by name. `frames-0.npy`, `frames-1.npy` and so on are one array."""
    files = {path.stem: path for path in folder.glob("*.npy")}
    arrays = dict.fromkeys(files) | {
        name: _mapped(files[name]) for name in logs.wanted(files, keys)
    }
    numbered = [
        (int(m[1]), path) for n, path in files.items() if (m := re.fullmatch(r"frames.(\d+)", n))
    ]
    if not numbered:
        return arrays
    if "frames" in arrays:
        raise InputError(
            f"{folder} has both frames.npy and numbered shards. Keep one or the other."
        )
    paths = [path for _, path in sorted(numbered)]
    shards = list(map(_mapped, paths))
    for path, shard in zip(paths, shards, strict=True):
        if (shard.shape[1:], shard.dtype) != (shards[0].shape[1:], shards[0].dtype):
            raise InputError(f"{path} differs from {paths[0]} in shape or type. Store them alike.")
    frames = Shards(
        lambda number, rows: shards[number][rows],
        list(map(str, paths)),
        np.cumsum([0, *map(len, shards)]),
        shards[0].shape[1:],
        shards[0].dtype,
    )
    return arrays | {"frames": frames}


def _mapped(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError) as error:
        raise InputError(
            f"{path} is empty, cut short or pickled ({error}). Save numbers with numpy.save."
        ) from error
