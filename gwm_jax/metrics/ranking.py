"""How well predictions pick out the true next state."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt


def rank(distances: jax.Array, true_index: jax.Array) -> jax.Array:
    """The rank of each prediction's true candidate, from 1.

    Ties and non-finite distances count against the model, so a collapsed one ranks last. Compute
    `distances` outside any jit that holds this call: the compiler may otherwise compute them twice,
    and round a tie apart.

    Args:
        distances: (Q, C), from each prediction to each of the distinct candidates.
        true_index: (Q,), the column of each prediction's true candidate.

    Example:
        >>> import jax.numpy as jnp
        >>> from gwm_jax import metrics
        >>> metrics.rank(jnp.array([[0.2, 0.1, 0.2]]), jnp.array([0])).tolist()
        [3]
    """
    chex.assert_rank([distances, true_index], [2, 1])
    true = jnp.take_along_axis(distances, true_index[:, None], axis=1)
    is_rival = jnp.arange(distances.shape[1]) != true_index[:, None]
    beaten = is_rival & jnp.isfinite(distances) & (distances > true)
    return distances.shape[1] - jnp.sum(beaten, axis=1)


def ranking_scores(ranks: npt.ArrayLike) -> dict[str, float]:
    """`hits_at_1`, `hits_at_5` and `mrr` (mean reciprocal rank), in percent.

    Example:
        >>> from gwm_jax import metrics
        >>> metrics.ranking_scores([1, 2])
        {'hits_at_1': 50.0, 'hits_at_5': 100.0, 'mrr': 75.0}
    """
    ranks = np.asarray(ranks, dtype=float)
    return {
        "hits_at_1": 100 * float(np.mean(ranks <= 1)),
        "hits_at_5": 100 * float(np.mean(ranks <= 5)),
        "mrr": 100 * float(np.mean(1 / ranks)),
    }
