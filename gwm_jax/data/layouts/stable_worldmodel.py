"""stable-worldmodel's flat columns: in HDF5 or a folder with `ep_len`, or in a Lance table."""

import dataclasses
from pathlib import Path

import numpy as np

from gwm_jax.data import roles
from gwm_jax.data.files import numpy_files
from gwm_jax.data.files.stored import Arrays, Contents, Stored
from gwm_jax.data.layouts.assembly import assemble, reading_of
from gwm_jax.data.log import Log, following
from gwm_jax.errors import InputError, needs_extra

_DEFAULTS = {"obs": ("pixels", "observation", "proprio"), "state": ("state", "qpos", "proprio")}


def open_folder(folder: Path) -> Contents:
    """Its folder format has an .npz for each column, and a folder of JPEGs for each camera."""
    arrays = {
        path.stem: dataclasses.replace(array, names=(path.stem,))
        for path in sorted(folder.glob("[!.]*.npz"))
        for array in numpy_files.open_npz(path).values()
    }
    steps = [(e, step) for e, count in enumerate(arrays["ep_len"].load()) for step in range(count)]
    for first in sorted(folder.glob("*/ep_0_step_0.*")):
        with needs_extra("data", f"Reading {folder}"):
            from gwm_jax.data.files import pictures

        def encoded(rows: np.ndarray, first: Path = first) -> list[bytes]:
            return [first.with_stem("ep_{}_step_{}".format(*steps[n])).read_bytes() for n in rows]

        name = first.parent.name
        arrays[name] = pictures.stored(name, folder, len(steps), encoded)
    if videos := sorted(folder.glob("*/ep_0.mp4")):
        raise InputError(
            f"{folder} is in stable-worldmodel's video format, with {videos[0].parent.name!r} as "
            "videos. Convert it to Lance or HDF5, with stable_worldmodel.data.convert."
        )
    return Contents([arrays])


def read(contents: Contents, choice: roles.Choice) -> Log | None:
    arrays = contents.pieces[0]
    if not contents.is_table and {"episode_idx", "step_idx"} <= arrays.keys():
        arrays = _listing(arrays) | arrays
    if not {"ep_len", "ep_offset"} <= arrays.keys():
        return None
    if len(contents.pieces) > 1:
        raise InputError("Each of its files is a whole data set. Name one of them.")
    columns = {**({"obs": choice.keys} if choice.keys else {}), **choice.columns}
    for role, names in _DEFAULTS.items():
        free = [n for n in names if n in arrays and not any(n in own for own in columns.values())]
        columns = ({role: free[:1]} if free else {}) | columns
    # The episodes are listed, so the flag for a time limit adds nothing.
    usable = {name: a for name, a in arrays.items() if name not in ("truncated", "observation")}
    usable |= {name: arrays[name] for own in columns.values() for name in own if name in arrays}
    piece = roles.assign(usable, roles.Choice(None, columns))
    reading = reading_of("stable-worldmodel", piece | {"offsets": arrays["ep_offset"]}, arrays)
    log = assemble([piece], reading, stays_on_disk=True)

    lengths, offsets = (arrays[name].load().astype(int) for name in ("ep_len", "ep_offset"))
    if (
        lengths.shape != offsets.shape
        or min(lengths.min(), offsets.min()) < 0
        or (offsets + lengths).max() > len(log)
    ):
        raise InputError(f"'ep_len' and 'ep_offset' do not describe its {len(log)} rows.")
    # The recorder moves each action back to the frame that it left, but not what came of it.
    arrivals = {n: following(log.by_row[n]) for n in ("reward", "terminal") if n in log.by_row}
    step = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    log = log.with_columns(**arrivals).take(np.repeat(offsets, lengths) + step)
    return log.ending_at(following(step) == 0).replace(episodes="listed", is_aligned=True)


def _listing(arrays: Arrays) -> Arrays:
    """The episodes of a Lance table, which only numbers each row's."""
    episode = arrays["episode_idx"].load().ravel()
    offsets = np.flatnonzero(np.diff(episode, prepend=np.nan) != 0)
    listed = {"ep_offset": offsets, "ep_len": np.diff(offsets, append=len(episode))}
    return {name: Stored.of(name, values) for name, values in listed.items()}
