"""Running a compiled function once, or over more rows than should be in memory at once."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from gwm_jax.data.dataset import padded
from gwm_jax.threads import in_threads

# Optimising such a program would take longer than running it.
jit_for_one_use = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def in_blocks(
    function: Callable[..., Any],
    *batches: Any,
    read: Callable[[Any], Any] = lambda block: block,
    size: int = 256,
) -> Any:
    """`function(*batches)` on the host, in padded blocks: bounded memory and one compilation.

    Blocks run side by side, but go through `read` one at a time. It may turn rows into frames.
    """

    def block(at: int) -> list[Any]:
        parts = jax.tree.map(lambda leaf: padded(leaf[at : at + size], size), batches)
        return list(map(read, parts))

    count = len(jax.tree.leaves(batches)[0])
    blocks = map(block, range(0, max(count, 1), size))
    results = in_threads(lambda parts: jax.device_get(function(*parts)), blocks)
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count], *results)
