"""Running a compiled function once, or over more rows than should be in memory at once."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np

from gwm_jax.data.dataset import padded
from gwm_jax.threads import in_threads

_BLOCK_BYTES = 2**24
_NARROWER = {"float64": "float32", "int64": "int32"}
_Function = TypeVar("_Function", bound=Callable[..., Any])

# Optimising such a program would take longer than running it.
jit_for_one_use = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def in_single_precision(function: _Function) -> _Function:
    """Under `jax_enable_x64`, any constant would widen a result, which no scan or cond allows."""

    def narrowed(x: Any) -> Any:
        narrow = isinstance(x, jax.Array) and _NARROWER.get(x.dtype.name)
        return x.astype(narrow) if narrow else x

    @functools.wraps(function)
    def wrapped(*arguments: Any) -> Any:
        arguments = jax.tree.map(narrowed, arguments)
        with jax.enable_x64(False):
            return function(*arguments)

    return cast(_Function, wrapped)


def in_blocks(
    function: Callable[..., Any],
    *batches: Any,
    read: Callable[[Any], Any] = lambda block: block,
    size: int = 256,
) -> Any:
    """`function(*batches)` on the host, in padded blocks: bounded memory and one compilation.

    A block has up to `size` rows, and fewer if they are large. Blocks run side by side, but go
    through `read` one at a time. It may turn rows into frames.
    """

    def block(at: int) -> list[Any]:
        parts = jax.tree.map(lambda leaf: padded(leaf[at : at + size], size), batches)
        return list(map(read, parts))

    count = len(jax.tree.leaves(batches)[0])
    one = [read(each) for each in jax.tree.map(lambda leaf: padded(leaf[:1], 1), batches)]
    while size > 1 and size * sum(leaf.nbytes for leaf in jax.tree.leaves(one)) > _BLOCK_BYTES:
        size //= 2
    blocks = map(block, range(0, max(count, 1), size))
    results = in_threads(lambda parts: jax.device_get(function(*parts)), blocks)
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count], *results)
