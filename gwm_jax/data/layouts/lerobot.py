"""A LeRobot folder, of version 2 or 3: Parquet files, with cameras as videos or as pictures."""

import dataclasses
import functools
import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwm_jax.data import limits, roles
from gwm_jax.data.files import pictures, tables, video
from gwm_jax.data.files.stored import Arrays, Stored
from gwm_jax.data.formats import ObservationFormat
from gwm_jax.data.layouts.assembly import assemble, reading_of, with_first_picture
from gwm_jax.data.log import Log
from gwm_jax.errors import InputError

_TOP_DEPTH_CODE = 2**12 - 1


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
    files = _tables(folder / "data")
    episode, stamps = (_column(folder, files, n).load() for n in ("episode_index", "timestamp"))
    arrays = {}
    for name, feature in info["features"].items():
        if feature["dtype"] == "video":
            arrays[name] = _camera(folder, info, name, episode.ravel(), stamps.ravel())
        elif feature["dtype"] == "image":
            chunks = [each for file in files for each in file[name].chunks]
            cells = pa.chunked_array([pc.struct_field(each, "bytes") for each in chunks])
            arrays[name] = pictures.stored(name, folder, len(cells), functools.partial(_at, cells))
        elif name in files[0].column_names:
            arrays[name] = _column(folder, files, name)
    # Timestamps are float32, so the frame rate says better how far apart rows are.
    times = np.round(stamps.ravel().astype(float) * info["fps"]) / info["fps"]
    return arrays | {"timestamp": Stored.of("timestamp", times)}


def _at(cells: pa.ChunkedArray, rows: np.ndarray) -> list[bytes]:
    return [cells[row].as_py() for row in rows.tolist()]


def _tables(folder: Path, columns: list[str] | None = None) -> list[pa.Table]:
    if not (paths := sorted(folder.rglob("*.parquet"))):
        raise InputError(f"{folder} holds no Parquet file.")
    limits.require_size(sum(path.stat().st_size for path in paths))
    return [tables.read(path, columns) for path in paths]


def _column(folder: Path, files: list[pa.Table], name: str) -> Stored:
    """Joined as arrays, since merging data sets leaves files with different types of list."""
    each = [tables.column(name, file[name], folder) for file in files]
    shape = (sum(map(len, files)), *each[0].shape[1:])

    def load() -> np.ndarray:
        if (flat := np.concatenate([own.load().ravel() for own in each])).size != np.prod(shape):
            raise InputError(f"'{name}' has another shape in some files of {folder}.")
        return flat.reshape(shape)

    return dataclasses.replace(each[0], shape=shape, load=load)


def _camera(
    folder: Path, info: dict[str, Any], name: str, episode: np.ndarray, stamps: np.ndarray
) -> Stored:
    """Version 2 has a video for each episode. Version 3 lays episodes end to end in few."""
    episodes, episode = np.unique(episode, return_inverse=True)
    places = [
        {"episode_index": number, "episode_chunk": number // info["chunks_size"]}
        for number in episodes
    ]
    if (folder / "meta" / "episodes").is_dir():
        fields = [f"videos/{name}/{x}" for x in ("chunk_index", "file_index", "from_timestamp")]
        listed = _tables(folder / "meta" / "episodes", ["episode_index", *fields])
        by_number = {row["episode_index"]: row for file in listed for row in file.to_pylist()}
        places = [{k.split("/")[-1]: v for k, v in by_number[n].items()} for n in episodes]
    paths = [folder / info["video_path"].format(video_key=name, **place) for place in places]
    seconds = np.array([place.get("from_timestamp", 0.0) for place in places])[episode] + stamps
    files, file = np.unique(list(map(str, paths)), return_inverse=True)
    about = info["features"][name].get("info") or {}
    is_depth = bool(about.get("is_depth_map") or about.get("video.is_depth_map"))

    def rows(wanted: np.ndarray) -> np.ndarray:
        frames = video.frames(files, file[episode], seconds, info["fps"], is_depth, wanted)
        return _depths(frames, about) if is_depth else frames

    sides = ObservationFormat(tuple(info["features"][name]["shape"])).image_shape[:2]
    shape, dtype = (len(episode), *sides, 1 if is_depth else 3), "f4" if is_depth else "u1"
    load = functools.partial(rows, np.arange(len(episode)))
    return Stored((name,), str(folder), shape, np.dtype(dtype), load, rows)


def _depths(codes: np.ndarray, about: dict[str, Any]) -> np.ndarray:
    """In the feature's own unit. Codes are evenly spaced in metres, or in log(metres + shift)."""
    if "video.depth_max" not in about:
        return codes.astype(np.float32)
    near, far, count = about["video.depth_min"], about["video.depth_max"], _TOP_DEPTH_CODE + 1
    metres = np.linspace(near, far, count)
    if about.get("video.use_log"):
        shift = about.get("video.shift", 0.0)
        metres = np.geomspace(near + shift, far + shift, count) - shift
    depths = metres * (1000 if about.get("depth_unit") == "mm" else 1)
    return depths.astype(np.float32).take(codes, mode="clip")
