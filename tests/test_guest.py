"""The library behaves in someone else's process."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

import gwm_jax as gwm

# A package may import only those before it.
ORDER = [
    *("errors", "files", "config", "groups", "losses", "metrics", "data", "envs", "recipes"),
    *(
        "discovery",
        "models",
        "training",
        "methods",
        "evaluation",
        "report",
        "runs",
        "control",
        "cli",
    ),
]
ONLY = {"groups": set(), "losses": {"groups"}, "metrics": {"groups"}}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_one_way():
    root = Path(gwm.__file__).parent
    for path in set(root.rglob("*.py")) - set(root.glob("__*__.py")):
        package = path.relative_to(root).parts[0].removesuffix(".py")
        allowed = ONLY.get(package, set(ORDER[: ORDER.index(package)])) | {package}
        for top, *rest in imports(path):
            assert top != "gwm_jax" or not rest or rest[0] in allowed, path
            assert top not in ("gymnasium", "minigrid", "vizdoom") or package == "envs", path


@pytest.mark.parametrize(
    "line", ["--help", "train --help", "collect --env=vizdoom --transitions=5 --workers=1 --out=x"]
)
def test_help_and_collectors_never_load_jax(tmp_path, gwm_command, line):
    (tmp_path / "jax.py").write_text("raise SystemExit('JAX was imported')")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert gwm_command(*line.split(), cwd=tmp_path, env=environment).stdout


def test_training_sets_no_process_wide_option():
    script = """
import logging, os, jax, gwm_jax as gwm
data = gwm.World("passage").collect()
before = dict(jax.config.values), dict(os.environ), logging.root.level
gwm.train(data, "S1", steps=2, config={"spectral_steps": 0})
assert jax.device_count() == 1
assert before[0] == jax.config.values and before[2] == logging.root.level
assert not {name for name in os.environ.keys() - before[1].keys() if "JAX" in name or "XLA" in name}
"""
    subprocess.run([sys.executable, "-c", script], check=True)
