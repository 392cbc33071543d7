"""Minari data sets that are on this machine. Nothing is downloaded."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import minari
import numpy as np

from gwm_jax.data import limits, parts, roles, spaces
from gwm_jax.data.files.stored import Arrays, Stored
from gwm_jax.data.layouts.assembly import assemble, reading_of
from gwm_jax.data.log import Log
from gwm_jax.errors import InputError

_FIRST_WITH_JPEG = [0, 5, 3]


def read(folder: Path, choice: roles.Choice) -> Log:
    """The data set whose metadata.json is in `folder`."""
    if choice.columns:
        raise InputError("Minari says what each array is. Choose with --keys, not --columns.")
    version = "an unknown version"
    try:
        metadata = json.loads((folder / "metadata.json").read_bytes())
        version = f"version {metadata['minari_version']}"
        dataset = _open(folder, metadata)
        actions = spaces.Actions(dataset.action_space)
        pieces = list(_episodes(dataset, actions, choice, folder))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, ImportError, AssertionError) as error:
        raise InputError(
            f"Minari cannot read {folder} ({error!r}). It was written by {version}, and this is "
            f"{minari.__version__}. Check the data set, or save it again with this version."
        ) from error
    if not pieces:
        raise InputError("It has no episodes.")
    observed = dict(spaces.leaves(dataset.observation_space))
    reading = reading_of(
        f"Minari, {version}", pieces[0], [f"observations/{n}" for n in observed if n]
    )
    extras = {
        "obs_categories": spaces.observation_categories(observed, choice.keys),
        "action_categories": actions.categories,
    }
    return assemble(pieces, reading).replace(episodes="listed", extras=extras)


def _open(folder: Path, metadata: dict[str, Any]) -> minari.MinariDataset:
    dataset = minari.MinariDataset(folder)
    version = list(map(int, re.findall(r"\d+", metadata["minari_version"])))
    if "jpeg_encoding" in metadata or version >= _FIRST_WITH_JPEG:
        return dataset
    # Minari takes a missing entry to mean JPEG, which these versions never wrote.
    kinds = dataset.observation_space, dataset.action_space
    return minari.MinariDataset(type(dataset.storage)(folder, *kinds, jpeg_encoding=False))


def _episodes(
    dataset: minari.MinariDataset, actions: spaces.Actions, choice: roles.Choice, folder: Path
) -> Iterator[Arrays]:
    for number, episode in enumerate(dataset.iterate_episodes()):
        observed = dict(spaces.values(dataset.observation_space, episode.observations))
        frames = parts.gather("observations", observed, choice.keys)
        if not number:
            limits.require_size(frames[:1].nbytes * (dataset.total_steps + len(dataset)), folder)
        names = [
            n
            for n in sorted(choice.keys or observed)
            if np.asarray(observed[n]).dtype.kind in "biuf"
        ]
        piece = {
            f"obs/{key}".rstrip("/"): Stored.of(f"observations/{name}".rstrip("/"), array)
            for name, (key, array) in zip(names, parts.fields(frames).items(), strict=True)
        }
        yield piece | {
            "action": Stored.of(
                "actions",
                actions.stored(dict(spaces.values(dataset.action_space, episode.actions))),
            ),
            "reward": Stored.of("rewards", episode.rewards),
            "terminal": Stored.of("terminations", episode.terminations),
        }
