"""Losses of one transition at a time (Delliaux et al. 2025).

Each broadcasts over leading axes and returns one value for each transition.
"""

import chex
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from gwm_jax.groups import LatentGroup, Metric

_ROBUST_POWER = 0.8  # of a squared distance
_ROBUST_NEAR = 0.05  # below this distance, a robust error is a square too


def transition(
    group: LatentGroup, predicted: jax.Array, target: jax.Array, *, metric: Metric = "l2"
) -> jax.Array:
    """d(ẑ', z'), for points (..., size). Alone, a constant encoder minimises it.

    Example:
        >>> import jax.numpy as jnp
        >>> from gwm_jax import groups, losses
        >>> line, a, b = groups.Euclidean(1), jnp.array([0.0]), jnp.array([3.0])
        >>> float(losses.transition(line, a, b, metric="squared"))
        9.0
    """
    return group.distance(predicted, target, metric)


def volume(
    group: LatentGroup, z: jax.Array, z_next: jax.Array, *, radius: jax.Array | float = 1.0
) -> jax.Array:
    """max(‖z' − z‖₂ − radius, 0), for points (..., size): keeps consecutive states close.

    Example:
        >>> import jax.numpy as jnp
        >>> from gwm_jax import groups, losses
        >>> line, a, b = groups.Euclidean(1), jnp.array([0.0]), jnp.array([3.0])
        >>> float(losses.volume(line, a, b, radius=1.0))
        2.0
    """
    return jax.nn.relu(group.distance(z_next, z) - radius)


def disentanglement(step: jax.Array, moves: jax.Array) -> jax.Array:
    """The sum of |Δ| over the coordinates that the action must leave alone.

    Args:
        step: Δ(z, a), (..., step_size).
        moves: (..., step_size), true where the action may move a coordinate.

    Example:
        >>> import jax.numpy as jnp
        >>> from gwm_jax import losses
        >>> float(losses.disentanglement(jnp.array([5.0, -2.0]), jnp.array([True, False])))
        2.0
    """
    return jnp.sum(jnp.where(moves, 0.0, jnp.abs(step)), axis=-1)


def mask_step(step: jax.Array, moves: jax.Array) -> jax.Array:
    """Disentanglement as a constraint: `step` with its penalty made exactly 0.

    Example:
        >>> import jax.numpy as jnp
        >>> from gwm_jax import losses
        >>> losses.mask_step(jnp.array([5.0, -2.0]), jnp.array([True, False])).tolist()
        [5.0, 0.0]
    """
    return jnp.where(moves, step, 0.0)


def anchor(
    group: LatentGroup, z: jax.Array, place: jax.Array, *, robust: ArrayLike = True
) -> jax.Array:
    """Holds points (..., size) to their places on a map: d², or (d² + 0.05²)^0.8 if `robust`.

    For an encoder that outputs points of `group.embedded()`, a `Map`'s places are
    `group.embedded().exp(group.log(found.poses))`.

    Example:
        >>> import jax.numpy as jnp
        >>> from gwm_jax import groups, losses
        >>> float(losses.anchor(groups.Euclidean(1), jnp.ones(1), jnp.array([4.0]), robust=False))
        9.0
    """
    squares = group.distance(z, place, "squared")
    gentle = jnp.exp(_ROBUST_POWER * jnp.log(squares + _ROBUST_NEAR**2))  # a power is slow
    return jnp.where(robust, gentle, squares)


def reconstruction(decoded: jax.Array, observed: jax.Array) -> jax.Array:
    """Each row's squared error (B,), over the variance of the batch's observations (B, ...).

    Its mean is the share of the observations that the latent has lost: near 0 for a latent that
    tells all states apart, and large for one that is wound twice or folded.

    Example:
        >>> import jax.numpy as jnp
        >>> from gwm_jax import losses
        >>> print(f"{losses.reconstruction(jnp.ones((2, 1)), jnp.array([[0], [2]])).mean():.2f}")
        1.00
    """
    chex.assert_equal_shape([decoded, observed])
    errors = jnp.square(decoded - observed).reshape(len(observed), -1).sum(axis=1)
    return errors / (jnp.var(observed, axis=0).sum() + 1e-6)


def reward(predicted: jax.Array, observed: jax.Array) -> jax.Array:
    """Squared error between rewards (...,).

    Example:
        >>> import jax.numpy as jnp
        >>> from gwm_jax import losses
        >>> losses.reward(jnp.array([1.0]), jnp.array([3.0])).tolist()
        [4.0]
    """
    chex.assert_equal_shape([predicted, observed])
    return jnp.square(predicted - observed)


def termination(logit: jax.Array, ended: jax.Array) -> jax.Array:
    """Cross-entropy between the logit of an episode ending and whether it did, (...,).

    Example:
        >>> import jax.numpy as jnp
        >>> from gwm_jax import losses
        >>> print(f"{losses.termination(jnp.zeros(()), jnp.ones(())):.4f}")
        0.6931
    """
    chex.assert_equal_shape([logit, ended])
    return optax.sigmoid_binary_cross_entropy(logit, ended)


def binding(
    log_identity: jax.Array, slots: jax.Array, next_slots: jax.Array, moved: jax.Array
) -> jax.Array:
    """Cross-entropy for "the slot that changed shows the object that the action named".

    Args:
        log_identity: (..., S, N), each slot's log-probability of being each library object.
        slots: (..., S, F), before the action.
        next_slots: (..., S, F), after it, in any order.
        moved: (...,) the object that was acted on. If no slot changed, the loss is 0.

    Example:
        >>> import jax.numpy as jnp
        >>> from gwm_jax import losses
        >>> unsure, before = jnp.log(jnp.full((2, 2), 0.5)), jnp.array([[0.0], [50.0]])
        >>> print(f"{losses.binding(unsure, before, before.at[0].set(9), 0):.3f}")
        0.693
    """
    gaps = jnp.sum(jnp.square(slots[..., :, None, :] - next_slots[..., None, :, :]), axis=-1)
    change = jax.lax.stop_gradient(gaps.min(axis=-1))
    share = change / (change.sum(axis=-1, keepdims=True) + 1e-3)
    is_moved = jax.nn.one_hot(moved, log_identity.shape[-1])[..., None, :]
    return -jnp.sum(share * jnp.sum(log_identity * is_moved, axis=-1), axis=-1)
