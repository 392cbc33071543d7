"""How cost grows: a sweep, ten times the work, and frames that stay on disk.

Run it alone on the machine. The last rows write 12 GB to a temporary folder under --out.
"""

import logging
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil

import gwm_jax as gwm
from experiments import harness, timing, watching
from gwm_jax.envs.world import cached_data
from gwm_jax.threads import cores

SWEEP = {"learning_rate": [0.001, 0.003, 0.01, 0.03], "temperature": [0.25, 0.5, 1.0, 2.0]}


def _sized(size: int) -> int:
    return max(1, size // 40) if harness.QUICK.value else size


def trained(folder: Path, world: gwm.World, **options: Any) -> harness.Row:
    """A whole run with nothing cached, in a process of its own."""
    options |= {"steps": 2} if harness.QUICK.value else {}
    return timing.apart(_train, folder, world, options)


def _train(folder: Path, world: gwm.World, options: dict[str, Any]) -> harness.Row:
    compiled = []

    def count(record: logging.LogRecord) -> bool:
        compiled.append(record.getMessage().startswith("Compiling jit(one_device)"))
        return False

    jax.config.update("jax_enable_compilation_cache", False)
    logger = logging.getLogger("jax._src.interpreters.pxla")
    logger.setLevel(logging.DEBUG)
    logger.addFilter(count)
    run = gwm.train(world, out=folder, **options)
    phases = len({entry["phase"] for entry in run.log})
    return {"note": f"{sum(compiled)} compilations of the trainer for {phases} phases"}


def ranked(_: Path, run: Path, candidates: int) -> harness.Row:
    return timing.apart(_rank, run, candidates)


def _rank(run: Path, candidates: int) -> harness.Row:
    data = gwm.World("gimbal", transitions=candidates, seed=1).collect()
    start = time.perf_counter()
    scores = gwm.evaluate(run, data, candidates=candidates + 1)["test"]
    return {"note": f"{scores['candidates']} ranked in {time.perf_counter() - start:.1f} s"}


def from_pixels(folder: Path, copies: int) -> harness.Row:
    """ViZDoom's frames on disk, as a shard for each of so many `copies`."""
    world = gwm.World("vizdoom", transitions=_sized(100_000), workers=cores())
    data = cached_data(world, progress=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        _write_copies(data, copies, Path(scratch))
        return timing.apart(_train_on_pixels, scratch, {"steps": _sized(2000)})


def _write_copies(data: gwm.Transitions, copies: int, folder: Path) -> None:
    frames, count = np.array(data.frames[:]), data.frames.shape[0]
    for copy in range(copies):
        frames[:, 0, 0, 0] = copy  # or the copies would count as one
        np.save(folder / f"frames-{copy}.npy", frames)
    for name, stride in (("obs_index", count), ("next_index", count), ("episode", count)):
        parts = [getattr(data, name) + copy * stride for copy in range(copies)]
        np.save(folder / f"{name}.npy", np.concatenate(parts))
    np.save(folder / "action.npy", np.tile(data.action, copies))


def _train_on_pixels(folder: str, settings: dict[str, Any]) -> harness.Row:
    peak = 0

    def watch() -> None:
        nonlocal peak
        while True:
            memory = psutil.Process().memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))  # less the mapped files
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    data = gwm.load_data(folder)
    first, *_, last = watching.curve(data, settings | {"latent": "S1xR2"}, 4, ["test"])
    rate = (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])
    hits = last["test"]["hits_at_1"][0]
    return {"private": peak / 1e9, "note": f"{rate:.1f} steps a second; H@1 {hits:.1f}"}


def main() -> None:
    results, grid = harness.Results("scale"), gwm.World("minigrid")
    results.add("sweep_16x8", trained, grid, seeds=_sized(8), sweep=SWEEP)
    for seeds in (8, 80):
        results.add(f"seeds_{seeds}", trained, grid, seeds=_sized(seeds))
    for count in (20_000, 200_000):
        results.add(f"transitions_{count}", trained, gwm.World("gimbal", transitions=_sized(count)))
    if "transitions_20000" in results.rows:
        for count in (10_000, 100_000):
            run = results.folder / "transitions_20000"
            results.add(f"candidates_{count}", ranked, run, _sized(count))
    results.add("frames_100000_on_disk", from_pixels, 1)
    results.add("frames_1000000_on_disk", from_pixels, 10)
    results.publish(
        {
            "peak memory (GB)": lambda row: f"{row.get('private', row['gigabytes']):.2f}",
            "note": lambda row: row["note"],
        }
    )


if __name__ == "__main__":
    harness.launch(main)
