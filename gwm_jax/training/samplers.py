"""Drawing rows from tables whose length differs between members."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from gwm_jax.data.dataset import padded


class Pool(NamedTuple):
    """Row numbers to draw from, padded so that members can be stacked."""

    rows: np.ndarray  # (capacity,)
    length: np.uint32  # ()

    def draw(self, key: jax.Array, size: int) -> jax.Array:
        """`size` rows, uniformly and with replacement."""
        # One hash a draw, where `randint` takes three. The bias is at most length / 2³².
        bits = jax.random.bits(key, (size,))
        return self.rows[bits % self.length]  # type: ignore[return-value]  # traced


def pools(rows: Sequence[np.ndarray], capacity: int = 0) -> list[Pool]:
    """A pool for each array of `rows`, all of one capacity."""
    capacity = max(capacity, *map(len, rows))
    return [Pool(padded(r.astype(np.int32), capacity), np.uint32(len(r))) for r in rows]
