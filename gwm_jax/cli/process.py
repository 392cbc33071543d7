"""Process-wide options. Only programs set these; the library never does."""

import contextlib
import gc
import io
import logging
import os
import sys
from collections.abc import Iterator

from gwm_jax.errors import InputError
from gwm_jax.files import cache_folder
from gwm_jax.threads import cores

_BETWEEN_COLLECTIONS = 100_000  # new objects. Importing and tracing make many, and little garbage.
_THIS_MACHINE = ("localhost", "127.0.0.1", "[::1]")


def configure_jax() -> None:
    """One CPU device for each core, and quick compiling, unless the environment says else."""
    gc.set_threshold(_BETWEEN_COLLECTIONS)
    flags = os.environ.get("XLA_FLAGS", "")
    if "xla_backend_optimization_level" not in flags:  # the default, 3, makes these no faster
        os.environ["XLA_FLAGS"] = f"{flags} --xla_backend_optimization_level=2".lstrip()
    import jax

    is_forced = "xla_force_host_platform_device_count" in flags
    if "JAX_NUM_CPU_DEVICES" not in os.environ and not is_forced:
        jax.config.update("jax_num_cpu_devices", cores())
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def join_hosts(coordinator: str | None, processes: int | None, number: int | None) -> None:
    """Connects this process to the others of a run on many hosts, if there are any."""
    import jax

    if (coordinator, processes, number) == (None, None, None):
        return
    if not coordinator or processes is None or number is None or not 0 <= number < processes:
        raise InputError("Give --coordinator=HOST:PORT, --processes=N and a --process below N.")
    # On one machine, each would otherwise claim every GPU, and most of its memory.
    is_local = coordinator.rpartition(":")[0] in _THIS_MACHINE
    own = [number] if is_local and "JAX_LOCAL_DEVICE_IDS" not in os.environ else None
    jax.distributed.initialize(
        coordinator, processes, number, own, coordinator_bind_address=coordinator
    )


def configure_output() -> None:
    """A file or console whose encoding lacks a sign such as π gets an escape in its place."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def configure_logging() -> None:
    """Our own messages go to standard error as plain lines; other libraries' only if they warn."""
    logging.getLogger().setLevel(logging.WARNING)
    logging.getLogger("absl").setLevel(logging.ERROR)
    ours = logging.getLogger("gwm_jax")
    ours.handlers, ours.propagate = [logging.StreamHandler(sys.stderr)], False
    ours.setLevel(logging.INFO)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Holds back our own warnings."""
    ours = logging.getLogger("gwm_jax")
    level = ours.level
    ours.setLevel(logging.ERROR)
    try:
        yield
    finally:
        ours.setLevel(level)
