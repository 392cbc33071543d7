"""Whole jobs from an empty cache: beside the first release, and on long logs.

Run it alone on the machine, in a git clone, with the `dev` extra for that release's needs.
"""

import contextlib
import json
import subprocess
import tempfile
import time
from pathlib import Path

import gwm_jax as gwm
from experiments import harness, timing
from experiments.harness import QUICK, Results, Row
from gwm_jax.threads import cores

_RELEASE = "9d659b1c750b9c75c207b2a6330cdb3ff94946eb"
_COMMANDS = {
    "vizdoom": ("--env=vizdoom", "hits_at_1"),
    "shapes": ("--env=shapes --library=20", "mrr_5_steps"),
}


def command(_: Path, flags: str, score: str, commit: str) -> Row:
    """`gwm train` as that commit had it, collection and report included."""
    root, quick = Path(__file__).parents[1], ["--steps=2", "--transitions=600"] * QUICK.value
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        source = subprocess.check_output(["git", "archive", commit, "gwm_jax"], cwd=root)
        subprocess.run(["tar", "-x"], input=source, check=True)  # `python -m` looks here first
        row: Row = timing.command(["train", *flags.split(), *quick, "--out=run"], folder)
        metrics = json.loads(Path("run/metrics.json").read_text())
    scores = {part: metrics[part][score][0] for part in ("test", "no_change")}
    return row | {
        "note": f"{score} {scores['test']:.1f}, and {scores['no_change']:.1f} for no change"
    }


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
    # Work in this process comes last, as the kernel starts a child's peak memory from its parent's.
    for name, (flags, score) in _COMMANDS.items():
        for label, commit in (("release", _RELEASE), ("head", "HEAD")):
            results.add(f"{name}_{label}", command, flags, score, commit)
    for steps in (100_000, 1_000_000):
        results.add(f"closure_{steps}", loop_closure, steps // (50 if QUICK.value else 1))
    results.publish(
        {
            "time (s)": lambda row: f"{row['wall']:.0f}",
            "peak memory (GB)": lambda row: f"{row['gigabytes']:.1f}",
            "note": lambda row: row["note"],
        }
    )


if __name__ == "__main__":
    harness.launch(main)
