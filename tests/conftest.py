import gc
import multiprocessing.forkserver
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import gwm_jax as gwm

# Tests whose programs run so briefly that optimising them would cost more than it saves.
BRIEF = (
    *("groups/", "losses/", "metrics/", "models/", "training/", "report/", "test_docstrings"),
    *("runs/test_train", "runs/test_own_parts", "runs/test_scale", "runs/test_own_data"),
    "runs/test_families",
    *(
        "envs/test_jax_envs",
        "runs/test_learner.py::test_it_lowers",
        "runs/test_learner.py::test_it_takes",
    ),
    *("runs/test_objects.py::test_each_model", "control/test_cost_to_go", "cli/", "test_wheel"),
)
# These start first, or one would end the run alone.
LONG = ("test_wheel.py", "test_rigid.py", "test_scale.py")
ALL_CORES = os.sched_getaffinity(0) if sys.platform == "linux" else None


def keep_to_own_cores():
    """Binds this thread, and all that it starts, to its worker's share of the cores.

    XLA's threads spin while they wait for work, which would take time from the other workers.
    """
    if ALL_CORES and (name := os.environ.get("PYTEST_XDIST_WORKER")):
        count = min(int(os.environ["PYTEST_XDIST_WORKER_COUNT"]), len(ALL_CORES))
        os.sched_setaffinity(0, sorted(ALL_CORES)[int(name.removeprefix("gw")) % count :: count])


def pytest_configure(config):
    gc.set_threshold(100_000)  # as `gwm` does
    jax.config.update("jax_num_cpu_devices", 2)
    # Most of the time goes into compiling, so XLA is asked for less, here and in child processes.
    flags = [
        "--xla_backend_optimization_level=1",
        "--xla_llvm_disable_expensive_passes",
        "--xla_cpu_parallel_codegen_split_count=1",
    ]
    if jax.__version_info__ < (0, 11):  # a flag that XLA has dropped would be fatal
        flags.append("--xla_cpu_use_fusion_emitters=false")
    os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ.get("XLA_FLAGS", "")])
    keep_to_own_cores()
    jax.devices()  # starts XLA's threads


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in LONG)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests share compiled programs with each other, and never with the user's cache."""
    base = tmp_path_factory.getbasetemp()
    cache = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(cache))
        for name, value in {
            "jax_compilation_cache_dir": str(cache / "gwm_jax" / "compiled"),
            "jax_persistent_cache_min_compile_time_secs": 0.0,
        }.items():
            jax.config.update(name, value)
            patch.setenv(name.upper(), str(value))  # for the processes that tests start
        yield


@pytest.fixture(autouse=True)
def set_up_by_length(request, monkeypatch):
    """Brief tests are not optimised, and get every core so that the package's own threads race."""
    name = request.node.nodeid.removeprefix("tests/")
    is_brief = name.startswith(BRIEF) and "tutorial" not in name
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", str(is_brief))
    jax.config.update("jax_disable_most_optimizations", is_brief)
    if is_brief and ALL_CORES:
        os.sched_setaffinity(0, ALL_CORES)
    yield
    keep_to_own_cores()
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(scope="session")
def forked():
    """Starts a function in a process that has already imported the package, which takes seconds."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["gwm_jax.runs.train", "gwm_jax.report.page", "pytest"])
    multiprocessing.forkserver.ensure_running()  # now, so that it keeps no one test's environment

    def start(function, *arguments):
        child = context.Process(target=function, args=arguments)
        child.start()
        return child

    return start


@pytest.fixture(scope="session")
def gwm_command():
    """Runs `gwm` in a new process."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "gwm_jax", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, **options)
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def lattice():
    """Makes every transition of a grid that wraps, as one-hot rows. `steps` is (actions, axes)."""

    def make(sizes, steps=None, walls=()):
        steps = np.eye(len(sizes), dtype=int) if steps is None else np.array(steps)
        state = np.repeat(list(np.ndindex(*sizes)), len(steps), axis=0)
        action = np.arange(len(state)) % len(steps)
        moved = state + steps[action]
        is_walled = np.isin(range(len(sizes)), walls)
        moved = np.where(is_walled, moved.clip(0, np.array(sizes) - 1), moved % sizes)
        obs, next_obs = (
            np.hstack([np.eye(n)[column] for n, column in zip(sizes, s.T, strict=True)])
            for s in (state, moved)
        )
        return {"obs": obs, "action": action, "next_obs": next_obs}

    return make


@pytest.fixture
def recompiled():
    """For a comparison with `torus_run` to the last bit."""
    jax.clear_caches()


@pytest.fixture(scope="session")
def torus_run(tmp_path_factory):
    """A finished run of two seeds on the 5×5 torus, in a folder."""
    jax.clear_caches()  # brief tests leave unoptimised programs there, which round differently
    folder = tmp_path_factory.mktemp("torus") / "run"
    return gwm.train(gwm.World("torus"), seeds=2, steps=400, out=folder)
