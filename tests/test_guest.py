"""The library behaves in someone else's process."""

import ast
import graphlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

import gwm_jax as gwm
from gwm_jax.methods import _FAMILIES, BUILT_IN

# A package may import only those before it.
ORDER = [
    *("errors", "files", "progress", "threads", "settings", "groups", "losses", "metrics", "data"),
    *(
        "envs",
        "jax_envs",
        "blocks",
        "mapping",
        "nets",
        "models",
        "training",
        "evaluation",
        "control",
    ),
    *("report", "methods", "runs", "cli"),
]
ONLY = {"groups": set(), "losses": {"groups"}, "metrics": {"groups"}}
ONLY |= {"data": {"errors", "files", "threads"}}
ONLY |= {"envs": {"errors", "files", "progress", "threads", "data"}}
SOURCES = {
    path: path.relative_to(Path(gwm.__file__).parent).parts[0].removesuffix(".py")
    for path in Path(gwm.__file__).parent.rglob("*.py")
    if not path.match("gwm_jax/__*__.py")
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_one_way():
    for path, package in SOURCES.items():
        allowed = ONLY.get(package, set(ORDER[: ORDER.index(package)])) | {package}
        for top, *rest in imports(path):
            assert top != "gwm_jax" or not rest or rest[0] in allowed, path
            assert top not in ("gymnasium", "minigrid", "vizdoom") or package == "envs", path
            assert top not in ("jax", "flax", "optax") or package not in ("data", "envs"), path


def test_no_module_is_in_a_cycle_of_imports():
    root = Path(gwm.__file__).parents[1]
    names = {".".join(p.relative_to(root).with_suffix("").parts): p for p in SOURCES}
    names = {name.removesuffix(".__init__"): path for name, path in names.items()}
    graph = {
        name: {
            whole if (whole := ".".join(parts)) in names else ".".join(parts[:-1])
            for parts in imports(path)
        }
        for name, path in names.items()
    }
    graphlib.TopologicalSorter(graph).prepare()


def family_of(parts):
    return parts[2] if parts[:2] == ["gwm_jax", "methods"] and parts[2] in _FAMILIES else None


def test_nothing_outside_a_family_imports_it_or_tests_for_it():
    concrete = {*gwm.groups.__all__} - {"Group", "LatentGroup", "Metric", "parse"}
    for path, package in SOURCES.items():
        family = family_of(["gwm_jax", *path.relative_to(Path(gwm.__file__).parent).parts, ""])
        assert {family_of([*parts, "", ""]) for parts in imports(path)} <= {None, family}, path
        # A map is laid onto a latent factor by factor, and a released run has its model's name.
        is_placing = package in ("groups", "mapping") or path.name == "spectral_init.py"
        forbidden = set() if is_placing else set(concrete)
        forbidden |= set() if family or path.name == "migration.py" else set(BUILT_IN)
        forbidden -= {"scene"} if package == "data" else set()  # there it names an array
        for node in ast.walk(ast.parse(path.read_text())):
            is_isinstance = isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
            tested = [node.args[1]] if is_isinstance else getattr(node, "comparators", [])
            words = [n for each in tested for n in ast.walk(each)]
            if is_isinstance:
                named = {getattr(n, "attr", None) or getattr(n, "id", None) for n in words}
            else:
                named = {n.value for n in words if isinstance(n, ast.Constant)}
            assert not named & forbidden, (path, node.lineno)


@pytest.mark.parametrize(
    "line", ["--help", "train --help", "collect --env=vizdoom --transitions=5 --workers=1 --out=x"]
)
def test_help_and_collectors_never_load_jax(tmp_path, gwm_command, line):
    (tmp_path / "jax.py").write_text("raise SystemExit('JAX was imported')")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert gwm_command(*line.split(), cwd=tmp_path, env=environment).stdout


@pytest.mark.slow
def test_the_library_leaves_the_process_as_it_was(tmp_path):
    script = """
import logging, multiprocessing, os, pickle, random, signal, sys, threading
import flax.linen, jax, matplotlib, numpy as np

def state():
    return (
        dict(jax.config.values), logging.root.level, list(logging.root.handlers), os.getcwd(),
        {name: value for name, value in os.environ.items() if "JAX" in name or "XLA" in name},
        random.getstate(), pickle.dumps(np.random.get_state()), np.geterr(), sys.excepthook,
        signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT), threading.active_count(),
        multiprocessing.get_start_method(allow_none=True), matplotlib.rcParams._get("backend"),
    )

before = state()
import gwm_jax as gwm
data = gwm.World("passage", transitions=30).collect()
run = gwm.train(data, "S1", steps=2, config={"spectral_steps": 0}, out="run", progress=True)
gwm.load("run"), gwm.discover(data), gwm.World("vizdoom", transitions=2).collect()
assert jax.device_count() == 1
assert state() == before, [(a, b) for a, b in zip(before, state()) if a != b]
gwm.load(sys.argv[1])
assert not logging.root.handlers
"""
    old = Path(__file__).parent / "fixtures" / "v1" / "ring"
    subprocess.run([sys.executable, "-c", script, old], check=True, cwd=tmp_path)
