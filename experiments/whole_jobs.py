"""Whole commands from an empty cache: from a file to a report. Run it alone on the machine.

The simulators need the `bench` extra, and the real logs `--recordings`. The largest log takes
12 GB, in memory while it is collected and then on disk until its row is done.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from absl import flags

import gwm_jax as gwm
from experiments import (
    bodies,
    body_worlds,
    calibration_worlds,
    harness,
    outside_worlds,
    rotations,
    scene_worlds,
    timing,
)
from experiments.harness import QUICK, Results, Row
from experiments.real_logs import RECORDINGS
from gwm_jax.threads import cores


class Job(NamedTuple):
    collect: Callable[[int], gwm.Transitions]  # so many times the usual data
    flags: str = "--latent=auto"
    score: str = "hits_at_1"
    is_real: bool = False


def _joined(logs: Iterable[gwm.Transitions], count: int) -> gwm.Transitions:
    """So many logs of about one size, end to end. The frames are never held twice."""
    frames, filled, parts = np.empty(0), 0, []
    for log in logs:
        own = log.replace().arrays()
        size = len(new := own.pop("frames"))
        if not filled:
            frames = np.empty((2 * count * size, *new.shape[1:]), new.dtype)
        frames[filled : filled + size] = new
        own.setdefault("episode", np.zeros(len(log), int))
        parts.append(own | {n: own[n] + filled for n in ("obs_index", "next_index", "episode")})
        filled += size
    rest = {name: np.concatenate([each[name] for each in parts]) for name in parts[0]}
    return gwm.Transitions(frames=frames[:filled], **rest)


def _rooms(count: int) -> gwm.Transitions:
    worlds = (
        gwm.World("vizdoom", seed=n, transitions=100_000, workers=cores()) for n in range(count)
    )
    return _joined((world.collect() for world in worlds), count)


def _real(read: Callable[[], gwm.Transitions], noise: float = 1e-4) -> Job:
    """There is no more of a recording, so it is repeated. That measures cost alone.

    Each copy gets `noise`, as a share of the spread of a column's steps.
    """

    def repeated(times: int) -> gwm.Transitions:
        data, rng = read().replace(state=None), np.random.default_rng(0)
        frames = np.asarray(data.frames)
        is_clipped = (frames == 0) | (frames == frames.max())  # a beam with no return
        noises = rng.normal(0, noise * np.diff(frames, axis=0).std(axis=0), (times, *frames.shape))
        copies = (frames + noises * ~is_clipped).astype(frames.dtype)
        return _joined((data.replace(frames=each) for each in copies), times)

    return Job(lambda times: read() if times == 1 else repeated(times), is_real=True)


JOBS = {
    "intel": _real(lambda: calibration_worlds.building("intel")),
    "uwb": _real(calibration_worlds.beacons, 0.7),  # its steps are mostly noise, as large as this
    "drone": _real(lambda: bodies.drone_log("square", "random", "chirp")),
    "parking": Job(lambda n: body_worlds.random_log(body_worlds.BODIES["parking"], 1000 * n, 0)),
    "box": Job(lambda n: rotations.solid_log("box", rotations.RUNS * n, 0)),
    "two_room": Job(lambda n: scene_worlds.random_log(scene_worlds.TwoRoom(), 24_000 * n, 1)[0]),
    "push_t": Job(lambda n: outside_worlds.recorded("PushT", 3000 * n), "--model=rigid"),
    "vizdoom": Job(_rooms, "--latent=S1xR2"),
    "shapes": Job(
        lambda _: gwm.World("shapes", library=20, transitions=210_000).collect(),
        "--model=howm",
        "mrr_5_steps",
    ),
}


def _store(path: Path, name: str, times: int, argv: list[str]) -> Row:
    flags.FLAGS(argv, known_only=True)
    harness.cached_log(path, lambda: JOBS[name].collect(times))
    return {}


def command(folder: Path, name: str, times: int) -> Row:
    """`gwm train` on a stored log."""
    job, path = JOBS[name], folder.with_suffix(".npz")
    # Apart, as the kernel starts a child's peak memory from its parent's.
    timing.apart(_store, path, name, times, sys.argv)
    arguments = [
        f"--data={path}",
        f"--out={folder}",
        *job.flags.split(),
        *["--steps=2"] * QUICK.value,
    ]
    with tempfile.TemporaryDirectory() as cache:
        row: Row = timing.command(["train", *arguments], cache)
    if times > 1:
        path.unlink()
    metrics = json.loads((folder / "metrics.json").read_text())
    ours, trivial = (metrics[part][job.score][0] for part in ("test", "no_change"))
    note = f"{metrics['verdict'][0]}; {job.score} {ours:.1f}, and {trivial:.1f} for no change"
    return row | {"note": note}


def loop_closure(folder: Path, steps: int) -> Row:
    """`gwm discover` on the lidar robot's log."""
    world = gwm.World("lidar", transitions=steps, workers=cores())
    harness.cached_log(path := folder.with_suffix(".npz"), world.collect)
    return timing.apart(_discover, path)


def _discover(path: Path) -> Row:
    start = time.perf_counter()
    return {
        "note": gwm.discover(gwm.load_data(path))["latent"],
        "wall": time.perf_counter() - start,
    }


def main() -> None:
    results = Results("whole_jobs")
    for name, job in JOBS.items():
        if not job.is_real or Path(RECORDINGS.value).is_dir():
            results.add(f"once_{name}", command, name, 1)
            if name != "shapes":  # ten times its frames are more than a world may collect
                results.add(f"tenfold_{name}", command, name, 10)
    results.add("closure_100000", loop_closure, 2000 if QUICK.value else 100_000)
    results.publish(
        {
            "time (s)": lambda row: f"{row['wall']:.0f}",
            "peak memory (GB)": lambda row: f"{row['gigabytes']:.1f}",
            "note": lambda row: row["note"],
        }
    )


if __name__ == "__main__":
    harness.launch(main)
