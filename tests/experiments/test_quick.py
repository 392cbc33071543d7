"""Each experiment makes its table from a few steps, and does not repeat finished rows."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("small_worlds", "passage_7_holdout_0.1_group"),
        ("vizdoom_room", "10000_R3"),
        ("objects", "table_shapes_10_howm"),
        ("control", "torus_ddqn"),
        ("benchmark", "command_minigrid"),
    ],
)
def test_one_quick_row(tmp_path, name, row):
    flags = "--quick", f"--only={row}", f"--out={tmp_path}"
    command = [sys.executable, "-m", f"experiments.{name}", *flags]
    root, stored = Path(__file__).parents[2], tmp_path / f"{name}_quick" / f"{row}.json"
    table = subprocess.check_output(command, cwd=root, text=True)
    assert f"| {row} | " in table
    first = stored.read_text()
    assert subprocess.check_output(command, cwd=root, text=True) == table
    assert stored.read_text() == first
