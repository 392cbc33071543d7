"""How far a transition model is from commuting with a group (Zhao et al. 2022)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt


def equivariance_error(
    predict: Callable[[Any, Any], Any],
    z: Any,
    action: Any,
    *,
    on_state: Callable[[Any], Any],
    on_action: Callable[[Any], Any] = lambda action: action,
    distance: Callable[[Any, Any], jax.Array],
) -> jax.Array:
    """The mean of d(T(gz, ga), g·T(z, a)), where `on_state` and `on_action` apply g to a batch.

    Example:
        >>> import jax.numpy as jnp
        >>> from gwm_jax import metrics
        >>> g = {"on_state": jnp.negative, "distance": lambda a, b: jnp.abs(a - b)}
        >>> float(metrics.equivariance_error(jnp.add, jnp.zeros(3), jnp.ones(3), **g))
        2.0
    """
    return jnp.mean(distance(predict(on_state(z), on_action(action)), on_state(predict(z, action))))


def table_equivariance_error(
    transition: npt.ArrayLike, on_states: npt.ArrayLike, on_actions: npt.ArrayLike
) -> float:
    """λ, the mean of |T(s' | s, a) − T(gs' | gs, ga)| over every g, s, a and s'.

    Args:
        transition: (S, A, S) probabilities.
        on_states: (G, S), the state to which each g sends each state.
        on_actions: (G, A), likewise.

    Example:
        >>> from gwm_jax import metrics
        >>> swaps = [[[0, 1]], [[1, 0]]]
        >>> metrics.table_equivariance_error(swaps, on_states=[[1, 0]], on_actions=[[0]])
        0.0
    """
    table = np.asarray(transition)
    pairs = zip(np.asarray(on_states), np.asarray(on_actions), strict=True)
    return float(np.mean([np.abs(table - table[np.ix_(s, a, s)]).mean() for s, a in pairs]))
