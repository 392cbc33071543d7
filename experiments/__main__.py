"""Runs every experiment, one after another, each with the flags given here.

`real_logs` is left out, since it needs recordings that you must fetch.
"""

import subprocess
import sys
from collections.abc import Sequence

from absl import app

from experiments import harness

NAMES = (
    "small_worlds",
    "held_out_share",
    "learning_curves",
    "paper_search",
    "ablation",
    "latent_figures",
    "vizdoom_room",
    "objects",
    "control",
    "discovery",
    "more_groups",
    "benchmark",
    "scale",
    "reading",
    "calibration",
    "outside",
    "rotations",
    "pose_graphs",
    "planning",
    "push_t",
    "memory",
    "published",
    "worth",
    "bodies",
    "body_control",
    "sac_her",
    "scenes",
    "peer",
    "learner",
    "auxiliary_loss",
    "whole_jobs",
    "size",
)


def main(argv: Sequence[str]) -> None:
    if argv[1:]:
        raise app.UsageError(f"{argv[1]!r} is not a flag.")
    for name in NAMES:
        print(f"## {name}\n", flush=True)
        subprocess.run([sys.executable, "-m", f"experiments.{name}", *sys.argv[1:]], check=True)
    print(f"Tables and figures are in {harness.OUT.value}")


if __name__ == "__main__":
    app.run(main)
