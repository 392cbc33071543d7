"""Minari data sets that are on this machine. Nothing is downloaded."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import minari
import numpy as np

from gwm_jax.data import logs, parts
from gwm_jax.errors import InputError


def read(folder: Path, keys: Sequence[str] | None) -> dict[str, Any]:
    """The arrays of the data set whose metadata.json is in `folder`, in the frames layout."""
    columns: dict[str, list[np.ndarray]] = {}
    filled = 0
    try:
        dataset = minari.MinariDataset(folder)
        for number, episode in enumerate(dataset.iterate_episodes()):
            frames = parts.gather("observations", dict(_leaves(episode.observations)), keys)
            if not number:
                logs.require_size(frames[:1].nbytes * (dataset.total_steps + len(dataset)), folder)
            action = parts.gather("actions", dict(_leaves(episode.actions)))
            if action.dtype.names or len(frames) - len(action) not in (0, 1):
                raise InputError(
                    f"'actions' in episode {number} of {folder} must be one array, with a row for "
                    f"each of its {len(frames) - 1} steps."
                )
            # Some published episodes lack the last observation.
            steps = np.arange(len(frames) - 1)
            for name, array in {
                "frames": frames,
                "obs_index": filled + steps,
                "next_index": filled + steps + 1,
                "action": action[steps],
                "reward": episode.rewards[steps],
                "terminal": episode.terminations[steps],
                "episode": np.full(len(steps), number),
            }.items():
                columns.setdefault(name, []).append(array)
            filled += len(frames)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, ImportError) as error:
        raise InputError(f"Minari cannot read {folder} ({error}). Check the data set.") from error
    return {name: np.concatenate(arrays) for name, arrays in columns.items()}


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | tuple):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(part, f"{name}/{key}".lstrip("/"))
    else:
        yield name, value
