"""The built package, used from outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.S))
}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder with the wheel installed in it."""
    folder = tmp_path_factory.mktemp("wheel")
    shutil.copytree(ROOT / "gwm_jax", folder / "source" / "gwm_jax")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder / "source")
    install = "pip", "install", "--no-deps", "--no-build-isolation", "--target=site", "./source"
    subprocess.run([sys.executable, "-m", *install], cwd=folder, check=True, capture_output=True)
    return folder / "site"


def test_the_core_trains_with_no_extra(installed, tmp_path, lattice, gwm_command):
    for extra in (
        "gymnasium",
        "minigrid",
        "vizdoom",
        "h5py",
        "minari",
        "torch",
        "pyarrow",
        "psutil",
    ):
        (tmp_path / f"{extra}.py").write_text(f"raise ModuleNotFoundError(name={extra!r})")
    np.savez(tmp_path / "ring.npz", **lattice([6], [[1], [-1]]))
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(installed)}}
    where = [sys.executable, "-c", "import gwm_jax; print(gwm_jax.__file__)"]
    assert subprocess.check_output(where, text=True, **options).startswith(str(installed))
    assert (installed / "gwm_jax" / "py.typed").exists()

    gwm_command("train", "--data=ring.npz", "--latent=S1", "--steps=50", "--out=run", **options)
    assert "2π/6.00" in (tmp_path / "run" / "report.html").read_text()
    refusal = gwm_command("train", "--env=torus", "--out=other", status=2, **options)
    assert "`envs` extra" in refusal.stderr


@pytest.mark.parametrize("blocks", EXAMPLES.values(), ids=EXAMPLES)
def test_a_page_of_the_manual_runs_from_top_to_bottom(installed, tmp_path, blocks):
    path = os.pathsep.join([str(installed / "bin"), os.environ["PATH"]])
    environment = os.environ | {"PYTHONPATH": str(installed), "PATH": path}
    for language, code in blocks:
        if module := re.match(r"# (\w+\.py)\n", code):  # which a later block imports
            assert len(code.splitlines()) < 40
            (tmp_path / module[1]).write_text(code)
            continue
        command = [sys.executable, "-c"] if language == "python" else ["sh", "-ec"]
        result = subprocess.run(
            [*command, code], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        assert result.stdout or "assert " in code
