"""A LeRobot folder, of version 2 or 3: Parquet files, with cameras as videos or as pictures."""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gwm_jax.data import limits, roles
from gwm_jax.data.files import tables, video
from gwm_jax.data.files.stored import Arrays, Stored
from gwm_jax.data.formats import ObservationFormat
from gwm_jax.data.layouts.assembly import assemble, reading_of, with_first_picture
from gwm_jax.data.log import Log
from gwm_jax.errors import InputError


def read(folder: Path, choice: roles.Choice) -> Log:
    try:
        info = json.loads((folder / "meta" / "info.json").read_bytes())
        arrays = _arrays(folder, info)
    except (json.JSONDecodeError, KeyError, pa.ArrowException) as error:
        raise InputError(f"It is not a whole LeRobot data set ({error!r}).") from error
    keys = choice.keys and [key.removeprefix("observation.") for key in choice.keys]
    piece = with_first_picture(roles.assign(arrays, choice._replace(keys=keys)), any(choice))
    reading = reading_of(f"LeRobot {info.get('codebase_version', '')}", piece, arrays)
    return assemble([piece], reading, stays_on_disk=True).replace(is_aligned=True)


def _arrays(folder: Path, info: dict[str, Any]) -> Arrays:
    table = _tables(folder / "data")
    arrays = {}
    for name, feature in info["features"].items():
        if feature["dtype"] == "video":
            arrays[name] = _camera(folder, info, name, table)
        elif feature["dtype"] == "image":
            arrays[name] = video.pictures(name, table[name], folder)
        elif name in table.column_names:
            arrays[name] = tables.column(name, table[name], folder)
    # Timestamps are float32, so the frame rate says better how far apart rows are.
    times = np.round(table["timestamp"].to_numpy().astype(float) * info["fps"]) / info["fps"]
    return arrays | {"timestamp": Stored.of("timestamp", times)}


def _tables(folder: Path, columns: list[str] | None = None) -> pa.Table:
    if not (paths := sorted(folder.rglob("*.parquet"))):
        raise InputError(f"{folder} holds no Parquet file.")
    limits.require_size(sum(path.stat().st_size for path in paths))
    return pa.concat_tables(tables.read(path, columns) for path in paths)


def _camera(folder: Path, info: dict[str, Any], name: str, table: pa.Table) -> Stored:
    """Version 2 has a video for each episode. Version 3 lays episodes end to end in few."""
    episodes, episode = np.unique(table["episode_index"].to_numpy(), return_inverse=True)
    places = [
        {"episode_index": number, "episode_chunk": number // info["chunks_size"]}
        for number in episodes
    ]
    if (folder / "meta" / "episodes").is_dir():
        fields = [f"videos/{name}/{x}" for x in ("chunk_index", "file_index", "from_timestamp")]
        listed = _tables(folder / "meta" / "episodes", ["episode_index", *fields]).to_pylist()
        by_number = {row["episode_index"]: row for row in listed}
        places = [{k.split("/")[-1]: v for k, v in by_number[n].items()} for n in episodes]
    paths = [folder / info["video_path"].format(video_key=name, **place) for place in places]
    starts = np.array([place.get("from_timestamp", 0.0) for place in places])
    seconds = starts[episode] + table["timestamp"].to_numpy()
    files, file = np.unique(list(map(str, paths)), return_inverse=True)
    rows = functools.partial(video.frames, files, file[episode], seconds, info["fps"])
    shape = ObservationFormat(tuple(info["features"][name]["shape"])).image_shape
    load = functools.partial(rows, np.arange(len(table)))
    return Stored((name,), str(folder), (len(table), *shape[:2], 3), np.dtype(np.uint8), load, rows)
