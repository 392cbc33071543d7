"""Running a compiled function over more rows than should be in memory at once."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from gwm_jax.data.dataset import padded

_BLOCK = 256


def in_blocks(function: Callable[..., Any], *batches: Any) -> Any:
    """`function(*batches)` on the host, in padded blocks: bounded memory and one compilation."""
    count = len(jax.tree.leaves(batches)[0])
    results = []
    for at in range(0, count, _BLOCK):
        block = jax.tree.map(lambda leaf, at=at: padded(leaf[at : at + _BLOCK], _BLOCK), batches)
        results.append(jax.device_get(function(*block)))
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count], *results)
