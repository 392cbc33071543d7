"""A quick cost to go, for a caller who keeps no carry and so cannot afford to solve for it."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse.csgraph

from gwm_jax.control.covering import farthest_points
from gwm_jax.control.mdp import GIVE_UP, Mdp, least

_LANDMARKS, _POLISHING_SWEEPS = 128, 40
_WINDOW, _WINDOW_SWEEPS = 256, 12
_DETOUR = 3.0  # to go by way of the landmark costs this many times its distance from the goal


def table(mdp: Mdp) -> jax.Array:
    """(P, L) the rough cost from each prototype to each of some landmarks among them."""
    white = np.asarray(mdp.ruler.whitened(mdp.points))
    landmarks, size = farthest_points(white, _LANDMARKS)[0], len(white)
    # An edge is as long as it takes on average to get that outcome, by the best action for it.
    lengths = np.asarray(mdp.cost / mdp.leaves / jnp.maximum(mdp.chance, 1e-6)).ravel()
    edges = np.asarray(mdp.following * size + np.arange(size)).ravel()
    order = np.argsort(lengths)
    edges, best = np.unique(edges[order], return_index=True)
    backwards = scipy.sparse.csr_array((lengths[order][best], np.divmod(edges, size)), (size, size))
    rough = scipy.sparse.csgraph.dijkstra(backwards, indices=landmarks).T
    return _polished(mdp, jnp.minimum(rough, GIVE_UP), rough == 0)


@jax.jit
def _polished(mdp: Mdp, values: jax.Array, is_landmark: jax.Array) -> jax.Array:
    def sweep(_: int, values: jax.Array) -> jax.Array:
        pairs = zip(mdp.following, mdp.chance, strict=True)
        after = sum(chance[..., None] * values[following] for following, chance in pairs)
        best = jnp.min((mdp.cost / mdp.leaves)[..., None] + after, axis=0)
        return jnp.where(is_landmark, 0, jnp.minimum(best, GIVE_UP))

    return jax.lax.fori_loop(0, _POLISHING_SWEEPS, sweep, values)


def values(mdp: Mdp, table: jax.Array, stop: jax.Array) -> jax.Array:
    """(P,) the cost to the landmark that is nearest to the goal, and close by, to the goal."""
    window = least(stop, min(_WINDOW, len(stop)))
    to_landmark = table[:, table[window[0]].argmin()]
    near, detour = mdp.at(window), _DETOUR * (to_landmark[window[0]] + mdp.cost.max())

    def sweep(_: int, values: jax.Array) -> jax.Array:
        return values.at[window].min(near.q(values, 0.0).min(axis=0))

    return jax.lax.fori_loop(0, _WINDOW_SWEEPS, sweep, jnp.minimum(stop, to_landmark + detour))
