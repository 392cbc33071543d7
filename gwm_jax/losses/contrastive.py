"""Losses that push different states apart (Delliaux et al. 2025)."""

import chex
import jax
import jax.numpy as jnp

from gwm_jax.groups import LatentGroup, Metric


def infonce(
    group: LatentGroup,
    predicted: jax.Array,
    target: jax.Array,
    *,
    temperature: jax.Array | float = 1.0,
    metric: Metric = "l2",
    action: jax.Array | None = None,
    symmetric: bool = False,
) -> jax.Array:
    """−log softmax of −d(ẑ', ·) / temperature at the true z', against the batch's other z'.

    Args:
        group: the latent space.
        predicted: ẑ', (B, size). The first axis supplies the negatives.
        target: z', (B, size).
        temperature: in the units of `metric`.
        metric: the distance.
        action: (B,) integers. If given, only transitions with the same action are negatives.
        symmetric: average with the transpose, in which each z' picks its own prediction.

    Returns:
        The loss of each transition, (B,).

    Example:
        >>> import jax.numpy as jnp
        >>> from gwm_jax import groups, losses
        >>> z = jnp.array([[0.0], [1.0]])
        >>> print(f"{losses.infonce(groups.Euclidean(1), z, z)[0]:.4f}")  # log(1 + 1/e)
        0.3133
    """
    chex.assert_rank([predicted, target], 2)
    chex.assert_equal_shape([predicted, target])
    logits = group.pairwise_distance(predicted, target, metric) * (-1 / temperature)
    if action is not None:
        chex.assert_shape(action, predicted.shape[:1])
        logits = jnp.where(action[:, None] == action[None], logits, -jnp.inf)
    normaliser = jax.nn.logsumexp(logits, axis=1)
    if symmetric:
        normaliser = (normaliser + jax.nn.logsumexp(logits, axis=0)) / 2
    # Recomputing the diagonal is cheaper than the scatter that slicing it costs in the gradient.
    return normaliser + group.distance(predicted, target, metric) / temperature


def entropy(
    group: LatentGroup,
    z: jax.Array,
    other: jax.Array,
    *,
    scale: jax.Array | float = 1.0,
    metric: Metric = "l2",
) -> jax.Array:
    """exp(−scale · d(z, other)), for the points (..., size) of two unrelated states.

    Example:
        >>> import jax.numpy as jnp
        >>> from gwm_jax import groups, losses
        >>> line, a, b = groups.Euclidean(1), jnp.array([0.0]), jnp.array([3.0])
        >>> print(f"{losses.entropy(line, a, b):.4f}")
        0.0498
    """
    return jnp.exp(-scale * group.distance(z, other, metric))


def hinge(
    group: LatentGroup,
    z: jax.Array,
    negative: jax.Array,
    *,
    margin: jax.Array | float = 1.0,
    metric: Metric = "l2",
) -> jax.Array:
    """max(0, margin − d(z, negative)), for points (..., size) (Kipf et al. 2020).

    Example:
        >>> import jax.numpy as jnp
        >>> from gwm_jax import groups, losses
        >>> line, a, b = groups.Euclidean(1), jnp.array([0.0]), jnp.array([3.0])
        >>> float(losses.hinge(line, a, b, margin=5.0))
        2.0
    """
    return jax.nn.relu(margin - group.distance(z, negative, metric))
