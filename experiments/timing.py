"""Stopwatches: for a whole command, and for a training step in gwm_jax and in PyTorch."""

import concurrent.futures
import dataclasses
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gwm_jax.cli import process
from gwm_jax.threads import cores

_AT_START = dict(os.environ)  # without this process's own XLA flags


@dataclasses.dataclass(frozen=True)
class Port:
    """What PyTorch needs to repeat one seed's main phase."""

    model: str  # a class in `in_torch`
    config: dict[str, Any]
    variables: dict[str, Any]
    batches: list[tuple[np.ndarray, ...]]  # already gathered, which only helps PyTorch
    first_loss: float  # ours, on the first batch


def command(arguments: Sequence[str], cache: str) -> dict[str, float]:
    """The wall time of `gwm` with these arguments, and the peak memory of all its processes."""
    import psutil

    start, peak = time.perf_counter(), 0
    child = psutil.Popen(
        [sys.executable, "-m", "gwm_jax", *arguments],
        env=_AT_START | {"XDG_CACHE_HOME": cache, "JAX_COMPILATION_CACHE_DIR": cache},
        stdout=subprocess.DEVNULL,
    )
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        try:
            peak = max(peak, sum(p.memory_info().rss for p in [child, *child.children(True)]))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.05)
    if ended[1]:
        raise RuntimeError(f"gwm {' '.join(arguments)} failed.")
    # Sampling can miss a short peak, which the kernel's count for the main process has.
    gigabytes = max(peak / 1e9, _gigabytes(ended[2]))
    return {"wall": time.perf_counter() - start, "gigabytes": gigabytes}


def calls_per_second(call: Callable[[], Any], seconds: float) -> float:
    """The median rate over five stretches that last `seconds` together."""
    rates = []
    for _ in range(5):
        start, calls = time.perf_counter(), 0
        while not calls or time.perf_counter() - start < seconds / 5:
            call()
            calls += 1
        rates.append(calls / (time.perf_counter() - start))
    return statistics.median(rates)


def matrix_rate(seconds: float) -> dict[str, float]:
    """The operations a second in a large float32 product on every core: the machine's limit."""
    matrix = np.ones((2048, 2048), np.float32)
    return {"flops": 2 * len(matrix) ** 3 * calls_per_second(lambda: matrix @ matrix, seconds)}


def apart(function: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    """`function(*arguments)` from a new process, with that process's peak memory added."""
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, process.configure_jax) as pool:
        return pool.submit(function, *arguments).result() | pool.submit(_peak_memory).result()


def _peak_memory() -> dict[str, float]:
    return {"gigabytes": _gigabytes(resource.getrusage(resource.RUSAGE_SELF))}


def _gigabytes(usage: Any) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def phase_rate(
    phase: Any, variables: Any, members: Any, length: int, seconds: float
) -> dict[str, float]:
    """Seed-steps a second, by the trainer's own chunk of `length` steps, and its compile time."""
    import jax

    from gwm_jax.training import chunk, devices

    placement = devices.Placement(len(members))
    state, keys = placement.scatter((chunk.initial_state(phase, variables), members.keys(1)))
    inputs = placement.place(phase.inputs(variables, 0))
    arguments = state, keys, inputs, np.int32(0), np.int32(length)
    start = time.perf_counter()
    advance = chunk.compile_chunk(phase, length, placement, state, keys, inputs)
    jax.block_until_ready(advance(*arguments))
    first = time.perf_counter() - start
    calls = calls_per_second(lambda: jax.block_until_ready(advance(*arguments)), seconds)
    rate = calls * length * placement.members
    return {"compile": first - 1 / calls, "rate": rate}


def phases(world: Any, settings: dict[str, Any], seconds: float) -> dict[str, Any]:
    """`phase_rate` for each phase of a run."""
    from gwm_jax.runs.setup import prepare

    with prepare(world, settings) as setup:
        variables, each = setup.training()
    members = setup.settings.members
    return {"phases": {p.name: phase_rate(p, variables, members, 2, seconds) for p in each}}


def in_torch(port: Port, is_compiled: bool, seconds: float) -> dict[str, float]:
    """PyTorch on every core: the faster of a seed on each core, and one seed with all threads."""
    context, results = multiprocessing.get_context("spawn"), []
    for processes in sorted({1, cores()}):
        threads = cores() // processes
        with (
            context.Manager() as manager,
            concurrent.futures.ProcessPoolExecutor(processes, context) as pool,
        ):
            job = _one_torch_seed, port, is_compiled, threads, seconds, manager.Barrier(processes)
            each = [future.result() for future in [pool.submit(*job) for _ in range(processes)]]
        totals = {name: sum(result[name] for result in each) for name in ("rate", "gigabytes")}
        results.append(each[0] | totals | {"processes": processes})
    return max(results, key=lambda result: result["rate"])


def _one_torch_seed(
    port: Port, is_compiled: bool, threads: int, seconds: float, barrier: Any
) -> dict[str, float]:
    import itertools

    import torch

    from experiments import in_torch

    try:
        torch.set_num_threads(threads)
        torch.set_flush_denormal(True)  # as XLA does
        model = getattr(in_torch, port.model)(port.config, port.variables)
        step, batches = (
            in_torch.train_step(model, port.config, is_compiled),
            itertools.cycle(port.batches),
        )
        start = time.perf_counter()
        loss = float(step(*next(batches)))
        first = time.perf_counter() - start
        np.testing.assert_allclose(loss, port.first_loss, 1e-3, err_msg="The losses differ.")
    except BaseException:
        barrier.abort()
        raise
    barrier.wait()
    rate = calls_per_second(lambda: step(*next(batches)), seconds)
    flops = in_torch.matrix_flops(model, port.batches[0])
    return {"compile": first, "rate": rate, "flops": flops, **_peak_memory()}
