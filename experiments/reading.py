"""Other people's logs: what `gwm inspect` costs on large ones, and a model of TwoRoom's own file.

The row `two_room` needs the `bench` extra.
"""

import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import gwm_jax as gwm
from experiments import harness, recorders

_EPISODE = 200
_SIDE = 64


def _walk(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Places (rows, 2) near the origin and the moves from them, in episodes."""
    move = rng.uniform(-0.03, 0.03, (rows // _EPISODE, _EPISODE, 2))
    place = rng.uniform(-0.6, 0.6, (len(move), 1, 2)) + np.cumsum(move, axis=1) - move
    return place.reshape(-1, 2), move.reshape(-1, 2)


def write_table(path: Path, rows: int, sensors: int) -> None:
    """A CSV of a time, an episode, some smooth sensors and two actions."""
    import pyarrow as pa
    import pyarrow.csv

    rng = np.random.default_rng(0)
    (place, move), axes = _walk(rng, rows), rng.normal(size=(sensors, 2))
    columns = {"time": np.arange(rows) / 10, "episode": np.arange(rows) // _EPISODE}
    columns |= {f"obs_{n}": np.tanh(place @ axis).round(5) for n, axis in enumerate(axes)}
    columns |= {f"action_{n}": move[:, n].round(5) for n in range(2)}
    pyarrow.csv.write_csv(pa.table(columns), path)


def write_frames(path: Path, rows: int) -> None:
    """An HDF5 file as stable-worldmodel lays it out, of a spot that moves."""
    import h5py

    place, move = _walk(np.random.default_rng(0), rows)
    with h5py.File(path, "w") as file:
        shape = (_SIDE, _SIDE, 3)
        pixels = file.create_dataset("pixels", (rows, *shape), np.uint8, chunks=(1, *shape))
        for start in range(0, rows, _EPISODE):
            apart = np.linspace(-1, 1, _SIDE) - place[start : start + _EPISODE, :, None]
            x, y = (15 * np.exp(-((apart / 0.2) ** 2))).astype(np.uint8).swapaxes(0, 1)
            pixels[start : start + _EPISODE] = np.stack([x[:, :, None] * y[:, None]] * 3, axis=-1)
        file["action"], file["ep_offset"] = move, np.arange(0, rows, _EPISODE)
        file["ep_len"] = np.full(rows // _EPISODE, _EPISODE)


def inspected(
    folder: Path, suffix: str, write: Callable[..., None], rows: int, *more: int
) -> harness.Row:
    """The whole command's time and peak memory, on a file that is then deleted."""
    path, rows = folder.with_suffix(suffix), 5 * _EPISODE if harness.QUICK.value else rows
    # In another process, since a child's peak memory starts from its parent's.
    writer = multiprocessing.get_context("spawn").Process(target=write, args=(path, rows, *more))
    try:
        writer.start()
        writer.join()
        start = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-m", "gwm_jax", "inspect", f"--data={path}"]
        ) as child:
            _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            raise RuntimeError(f"gwm inspect failed on {path}.")
        return {
            "file": path.stat().st_size / 1e9,
            "inspect": seconds,
            "peak": usage.ru_maxrss / 1e6,
        }
    finally:
        path.unlink(missing_ok=True)


def two_room(folder: Path) -> harness.Row:
    path = folder.with_suffix(".h5")
    if not path.exists():
        recorders.record("TwoRoom", path, 2000 if harness.QUICK.value else 30_000, _SIDE)
    return harness.trained(folder, gwm.load_data(path), latent="R2", seeds=2)


def main() -> None:
    results = harness.Results("reading")
    for rows, sensors in ((10**6, 8), (10**7, 8), (10**6, 36)):
        results.add(
            f"inspect_csv_{rows}_by_{sensors + 4}", inspected, ".csv", write_table, rows, sensors
        )
    for rows in (82_000, 820_000):
        results.add(f"inspect_hdf5_{rows}", inspected, ".h5", write_frames, rows)
    columns = {"file (GB)": "file", "gwm inspect (s)": "inspect", "peak memory (GB)": "peak"}
    results.publish(
        {title: lambda row, key=key: f"{row[key]:.2f}" for title, key in columns.items()}, "inspect"
    )  # type: ignore[misc]
    results.add("two_room", two_room)
    scores = {
        "position R²": lambda row: harness.spread(row["probes"]["position_r2"], 4),
        "H@1": harness.score("hits_at_1"),
        "no change": harness.score("hits_at_1", "no_change"),
    }
    results.publish(scores, "two_room")


if __name__ == "__main__":
    harness.launch(main)
