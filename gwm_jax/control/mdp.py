"""A Markov decision process over points of the latent, and its expected cost to a goal."""

from typing import Self

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from gwm_jax.groups import LatentGroup
from gwm_jax.groups.base import norm

MAX_PROTOTYPES = 5000
GIVE_UP = 20_000.0  # the cost of not arriving, in steps
_MOST_OUTCOMES = 8
_TOLERANCE = 0.01  # steps
_EXTRA_SWEEPS = 1000  # beyond one for each prototype, which is enough for sure moves
_NEVER = 1e-6  # a chance
_Sweeps = tuple[jax.Array, jax.Array, jax.Array]  # the values, whether they changed, and a count


@flax.struct.dataclass
class StepMetric:
    """The group's own distance or, with a `whitening` (F, F) of its features, one in steps.

    In steps, a point may have plain coordinates after the group's.
    """

    group: LatentGroup = flax.struct.field(pytree_node=False)
    whitening: jax.Array | None = None

    def __call__(self, a: jax.Array, b: jax.Array) -> jax.Array:
        if self.whitening is None:
            return self.group.distance(a, b)
        return norm(self.whitened(a) - self.whitened(b), "l2")

    def whitened(self, points: jax.Array | np.ndarray) -> jax.Array:
        z, rest = jnp.split(points, [self.group.size], axis=-1)
        white = jnp.sum(self.group.features(z)[..., None] * self.whitening, axis=-2)  # type: ignore[operator]
        return jnp.concatenate([white, rest], axis=-1)


@flax.struct.dataclass
class Mdp:
    """P prototypes and A actions. A move stays where it is, or has one of K outcomes."""

    metric: StepMetric
    points: jax.Array  # (P, D)
    following: jax.Array  # (K, A, P)
    chance: jax.Array  # (K, A, P) given that the move does not stay
    leaves: jax.Array  # (A, P) the chance that it does not
    cost: jax.Array  # (A, P) in steps
    travel: jax.Array  # (A, P) how far one step is sure to go, or 0
    spacing: jax.Array  # of the prototypes
    stride: jax.Array  # how far a quick step goes
    # Each state is a prototype of its own.
    is_exact: bool = flax.struct.field(pytree_node=False)
    # No wall or trap stands in the way, so the model, which has less noise, can steer throughout.
    is_open: bool = flax.struct.field(pytree_node=False)

    @classmethod
    def of(
        cls,
        metric: StepMetric,
        points: np.ndarray,
        outcomes: list[scipy.sparse.csr_array],
        is_final: np.ndarray,
        is_exact: bool,
        is_open: bool = False,
        **arrays: np.ndarray | float,
    ) -> Self:
        """From each action's weights (P, P) of outcomes. Nothing leaves a point that `is_final`."""
        table = scipy.sparse.vstack(outcomes).tocoo()
        row, column, count = table.row, table.col, table.shape[0]
        total = np.bincount(row, table.data, count)
        goes = (column != row % len(points)) & ~is_final[row % len(points)]
        row, column, weight = row[goes], column[goes], table.data[goes]
        leaves = np.bincount(row, weight, count) / np.maximum(total, _NEVER)
        order = np.lexsort((-weight, row))
        rank = np.arange(len(row)) - np.searchsorted(row[order], row[order])
        kept, rank = order[rank < _MOST_OUTCOMES], rank[rank < _MOST_OUTCOMES]
        shape = (rank.max(initial=0) + 1, len(outcomes), len(points))
        following = np.tile(np.arange(len(points), dtype=np.int32), (shape[0], shape[1]))
        chance = np.zeros(following.shape)
        chance[0] = _NEVER  # so that a move with no outcome leads to its own point
        following[rank, row[kept]], chance[rank, row[kept]] = column[kept], weight[kept]
        arrays |= {
            "points": points,
            "chance": (chance / chance.sum(axis=0)).reshape(shape),
            "leaves": np.maximum(leaves, _NEVER).reshape(shape[1:]),
        }
        floats = {name: jnp.asarray(array, jnp.float32) for name, array in arrays.items()}
        return cls(
            metric,
            following=jnp.asarray(following.reshape(shape)),
            is_exact=is_exact,
            is_open=is_open,
            **floats,
        )

    def at(self, nodes: jax.Array) -> Self:
        """With only the moves from these prototypes (N,), for `q`."""
        names = ("following", "chance", "leaves", "cost", "travel")
        return self.replace(**{n: getattr(self, n)[..., nodes] for n in names})  # type: ignore[attr-defined]

    def q(self, values: jax.Array, penalty: jax.Array | float) -> jax.Array:
        """(A, P) the cost to go, of trying an action until it moves."""
        after = sum(
            chance * values.at[following].get(mode="promise_in_bounds")
            for following, chance in zip(self.following, self.chance, strict=True)
        )
        return (self.cost + penalty) / self.leaves + after

    def solved(
        self,
        stop: jax.Array,
        values: jax.Array,
        penalty: jax.Array,
        sweeps: jax.Array | int | None = None,
    ) -> jax.Array:
        """Value iteration from `values` (P,), where to `stop` (P,) at a prototype costs so much."""
        most = len(stop) + _EXTRA_SWEEPS if sweeps is None else sweeps

        def sweep(state: _Sweeps) -> _Sweeps:
            values, _, done = state
            better = jnp.minimum(stop, self.q(values, penalty).min(axis=0))
            return better, jnp.any(jnp.abs(better - values) > _TOLERANCE), done + 1

        first = (values, jnp.array(True), jnp.array(0))
        return jax.lax.while_loop(lambda state: state[1] & (state[2] < most), sweep, first)[0]


def least(x: jax.Array, count: int) -> jax.Array:
    """Where the smallest entries are, in order."""
    # If it saw the result sliced, XLA would sort all of x.
    return jax.lax.optimization_barrier(jax.lax.top_k(-x, count))[1]


def counted(
    source: np.ndarray, target: np.ndarray, size: int, weight: np.ndarray | float = 1.0
) -> scipy.sparse.csr_array:
    """(size, size) the summed weights of the moves between points. The arrays broadcast."""
    source, target, weight = (x.ravel() for x in np.broadcast_arrays(source, target, weight))
    return scipy.sparse.csr_array((weight, (source, target)), shape=(size, size))


def final(entered: np.ndarray, terminal: np.ndarray | None, size: int) -> np.ndarray:
    """(size,) whether most moves that `entered` (N,) a point ended their episodes."""
    ends = np.bincount(entered, np.zeros(len(entered)) if terminal is None else terminal, size)
    return 2 * ends > np.bincount(entered, minlength=size)
