"""Losses of one transition at a time (Delliaux et al. 2025).

Each broadcasts over leading axes and returns one value for each transition.
"""

import chex
import jax
import jax.numpy as jnp
import optax

from gwm_jax.groups import LatentGroup, Metric


def transition(
    group: LatentGroup, predicted: jax.Array, target: jax.Array, *, metric: Metric = "l2"
) -> jax.Array:
    """d(ẑ', z'), for points (..., size). Alone, a constant encoder minimises it."""
    return group.distance(predicted, target, metric)


def volume(
    group: LatentGroup, z: jax.Array, z_next: jax.Array, *, radius: jax.Array | float = 1.0
) -> jax.Array:
    """max(‖z' − z‖₂ − radius, 0), for points (..., size): keeps consecutive states close."""
    return jax.nn.relu(group.distance(z_next, z) - radius)


def disentanglement(step: jax.Array, moves: jax.Array) -> jax.Array:
    """The sum of |Δ| over the coordinates that the action must leave alone.

    Args:
        step: Δ(z, a), (..., step_size).
        moves: (..., step_size), true where the action may move a coordinate.
    """
    return jnp.sum(jnp.where(moves, 0.0, jnp.abs(step)), axis=-1)


def mask_step(step: jax.Array, moves: jax.Array) -> jax.Array:
    """Disentanglement as a constraint: `step` with its penalty made exactly 0."""
    return jnp.where(moves, step, 0.0)


def reward(predicted: jax.Array, observed: jax.Array) -> jax.Array:
    """Squared error between rewards (...,)."""
    chex.assert_equal_shape([predicted, observed])
    return jnp.square(predicted - observed)


def termination(logit: jax.Array, ended: jax.Array) -> jax.Array:
    """Cross-entropy between the logit of an episode ending and whether it did, (...,)."""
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
    """
    gaps = jnp.sum(jnp.square(slots[..., :, None, :] - next_slots[..., None, :, :]), axis=-1)
    change = jax.lax.stop_gradient(gaps.min(axis=-1))
    share = change / (change.sum(axis=-1, keepdims=True) + 1e-3)
    is_moved = jax.nn.one_hot(moved, log_identity.shape[-1])[..., None, :]
    return -jnp.sum(share * jnp.sum(log_identity * is_moved, axis=-1), axis=-1)
