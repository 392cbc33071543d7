"""Each experiment makes its table from a few steps, and does not repeat finished rows."""

import runpy
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from experiments.__main__ import NAMES

ROWS = {
    "small_worlds": "passage_7_group",
    "held_out_share": "torus_plain",
    "learning_curves": "torus_plain",
    "paper_search": "search_torus_momentum_0.9_l2",
    "ablation": "torus_12_no_group",
    "latent_figures": "passage",
    "vizdoom_room": "10000_R3",
    "objects": "table_shapes_10_howm",
    "control": "torus_ddqn",
    "discovery": "world_torus",
    "more_groups": "rank_passage_flat",
    "benchmark": "command_help",
    "scale": "seeds_8",
    "reading": "inspect_csv_1000000_by_12",
    "calibration": "tune_passage_sound",
    "outside": "train_lava_gap_21_group",
    "rotations": "gimbal_without_a_map",
    "planning": "train_door_key",
    "push_t": "train_tabletop_state",
    "memory": "lake_0",
    "published": "shapes_cswm_n_5000",
    "worth": "torus_wide_100",
    "whole_jobs": "closure_100000",
    "learner": "scan_dial",
    "auxiliary_loss": "group_latent",
    "scenes": "new_lava_grid",
    "size": "groups",
}


def command_line(name, out):
    return [f"experiments.{name}", "--quick", f"--only={ROWS[name]}", f"--out={out}"]


def run(name, out):
    command = [sys.executable, "-m", *command_line(name, out)]
    return subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)


NEED_OTHER_EXTRAS = "peer", "pose_graphs", "bodies", "body_control", "sac_her"  # in every row


@pytest.mark.parametrize("name", [name for name in NAMES if name not in NEED_OTHER_EXTRAS])
def test_one_quick_row(tmp_path, forked, name):
    child = forked(as_main, command_line(name, tmp_path))
    child.join()
    assert child.exitcode == 0
    assert any(f"| {ROWS[name]} | " in table.read_text() for table in tmp_path.glob("*/*.md"))


def as_main(arguments):
    jax.config.update("jax_disable_most_optimizations", True)
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


def test_a_finished_row_is_not_made_again(tmp_path):
    table, stored = run("discovery", tmp_path), tmp_path / "discovery_quick" / "world_torus.json"
    first = stored.read_text()
    assert "| world_torus | " in table and run("discovery", tmp_path) == table
    assert stored.read_text() == first
