"""The map of a world whose states recur: where it is free, and which moves are blocked."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy.spatial

from gwm_jax.mapping.pose_kind import LATTICE_STRIDE
from gwm_jax.methods.group.spectral_init import Initialisation

MOST_MOVES = 4096
# Squared distances. Two cells lie a stride apart, and the middles of two edges 0.7 of one.
_SAME_CELL = (LATTICE_STRIDE / 2) ** 2
_SAME_EDGE = (LATTICE_STRIDE / 3) ** 2
_OTHER_WAY = 0.01  # so that a record made from the same side wins a tie
_UNUSED = 1e4  # where a row that holds no record lies


class Walls(nn.Module):
    """A table of up to `size` recorded moves, which says whether another one goes through.

    A move is blocked if nothing was ever where it lands. Otherwise it goes as did the record across
    the same edge, from either side, whose other state is most alike. With none, it goes through.

    The constants, over a point's F features:
        start, end (size, F): where each move began, and where it would land.
        is_open (size,): whether it did.
        is_position, is_extra (F,): what each feature holds. With no position, all is open.
    """

    size: int

    @nn.compact
    def __call__(self, point: jax.Array, landing: jax.Array) -> jax.Array:
        """Whether each move (B,) goes through, from the features (B, F) of its two ends."""
        table = (self.size, point.shape[-1])
        start, end = (
            self.variable("constants", n, jnp.zeros, table).value for n in ("start", "end")
        )
        is_open = self.variable("constants", "is_open", jnp.zeros, self.size).value > 0
        position, extra = (
            self.variable("constants", name, jnp.zeros, table[1]).value
            for name in ("is_position", "is_extra")
        )

        def apart(a: jax.Array, b: jax.Array, features: jax.Array) -> jax.Array:
            across = jnp.matmul(a * features, b.T, precision="highest")
            return (
                (a * a * features).sum(axis=1)[:, None]
                + (b * b * features).sum(axis=1)
                - 2 * across
            )

        reached = jnp.where(is_open[:, None], end, start)
        nearest = jnp.minimum(apart(landing, start, position), apart(landing, reached, position))
        is_same_edge = apart((point + landing) / 2, (start + end) / 2, position) < _SAME_EDGE
        unlike = jnp.where(
            is_same_edge, apart(point, start, extra + _OTHER_WAY * position), jnp.inf
        )
        as_recorded = is_open[unlike.argmin(axis=1)] | ~is_same_edge.any(axis=1)
        stays = jnp.sum(jnp.square(landing - point) * position, axis=1) < _SAME_CELL
        return stays | ((nearest.min(axis=1) < _SAME_CELL) & as_recorded)


def constants(size: int, features: int, initial: Initialisation) -> dict[str, np.ndarray]:
    """Those of `Walls`, from the attempts that a map has recorded."""
    sizes = {"is_open": size, "is_position": features, "is_extra": features}
    table: dict[str, np.ndarray] = {name: np.zeros(count) for name, count in sizes.items()}
    table |= {name: np.full((size, features), _UNUSED) for name in ("start", "end")}
    if (attempts := initial.attempts) is not None:
        for name in ("start", "end", "is_open"):
            table[name][: len(attempts.start)] = getattr(attempts, name)
        table |= {"is_position": initial.is_position, "is_extra": initial.is_extra}
    return table


def leaves_cell(table: dict[str, np.ndarray], start: np.ndarray, landing: np.ndarray) -> np.ndarray:
    """(N,) whether moves between these features (N, F) would enter another cell."""
    return np.square(landing - start) @ table["is_position"] >= _SAME_CELL


def updated(
    table: dict[str, np.ndarray], start: np.ndarray, landing: np.ndarray, stays: np.ndarray
) -> dict[str, np.ndarray]:
    """The constants with N more moves, which overrule any earlier record of the same move."""
    if not table["is_position"].any():
        return table
    is_used, kept = table["start"][:, 0] != _UNUSED, table["is_position"] + table["is_extra"]
    is_open = ~(stays & leaves_cell(table, start, landing))
    records = {"start": start * kept, "end": landing * kept, "is_open": is_open}
    records = {name: np.concatenate([new, table[name][is_used]]) for name, new in records.items()}
    tree = scipy.spatial.KDTree(np.hstack([records["start"], records["end"]]))
    repeats = tree.query_pairs(np.sqrt(_SAME_EDGE), output_type="ndarray")[:, 1]
    table = {name: np.array(value) for name, value in table.items()}
    for name, values in records.items():
        values = np.delete(values, repeats, axis=0)[: len(is_used)]
        table[name][:], table[name][: len(values)] = 0 if name == "is_open" else _UNUSED, values
    return table
