"""A family is a folder: without it and its name, the others still train."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gwm_jax as gwm

SCRIPT = """
import math, sys, gwm_jax as gwm
ring = gwm.World("passage", transitions=400)
grid = gwm.World("MiniGrid-DoorKey-5x5-v0", view="grid", transitions=400)
RUNS = {
    "group": (ring, {"model": "group"}),
    "belief": (ring, {"model": "belief"}),
    "baselines": (ring, {"model": "prae", "latent": "R2"}),
    "objects": (gwm.World("shapes", transitions=200), {"model": "cswm_n"}),
    "rigid": (gwm.World("tabletop", transitions=400, pixels=False), {}),
    "body": (gwm.World("Pendulum-v1", transitions=400), {"model": "body"}),
    "scene": (grid, {"model": "scene"}),
}
assert gwm.__file__.startswith(sys.argv[1])
for family in sys.argv[2:]:
    world, options = RUNS[family]
    assert math.isfinite(gwm.train(world, steps=2, **options).log[-1]["total"][0])
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "kept", [("group",), ("belief", "body", "scene", "objects", "rigid", "baselines")]
)
def test_the_others_train_once_families_are_deleted(tmp_path, kept):
    methods = shutil.copytree(Path(gwm.__file__).parent, tmp_path / "gwm_jax") / "methods"
    for family in set(gwm.methods._FAMILIES) - set(kept):
        shutil.rmtree(methods / family)
    index = methods / "__init__.py"
    index.write_text(re.sub(r"_FAMILIES = .*", f"_FAMILIES = {kept}", index.read_text()))
    command = [sys.executable, "-c", SCRIPT, str(tmp_path), *kept]
    subprocess.run(command, check=True, cwd=tmp_path, env=os.environ | {"PYTHONPATH": ""})
